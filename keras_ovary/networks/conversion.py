"""Keras networks as TFLite files and SavedModels, and running the latter with plain TensorFlow."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_ovary.data.sample import Arrays
from keras_ovary.errors import Refusal
from keras_ovary.files import write_atomically
from keras_ovary.networks.hardware import can_convert


def convert_network(model: keras.Model, form: str, path: Path) -> None:
    """Either form has one signature, from `image` to the model's named outputs. TFLite takes one image a call."""
    if not can_convert():
        raise Refusal("Converting a model needs TensorFlow. Run this command again with KERAS_BACKEND=tensorflow.")
    serve, holder = _trace_model(model, 1 if form == "tflite" else None)
    with write_atomically(path) as temporary_path:
        if form == "tflite":
            temporary_path.write_bytes(_convert_to_tflite(serve, holder))
        else:
            tf.saved_model.save(holder, str(temporary_path), signatures=serve)


def check_conversion(model: keras.Model, title: str) -> None:
    """Raise unless TFLite's built-in operators can express the model. Another backend cannot tell."""
    try:
        if can_convert():
            _convert_to_tflite(*_trace_model(model, 1))
    except Exception as error:  # The converter's error class is private.
        operators = sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))
        reason = f"it has no built-in operator for {', '.join(operators)}" if operators else str(error)[:500]
        raise Refusal(f"{title} cannot be exported to TFLite: {reason}. Replace the layers concerned.") from error


def convert_function(function: Callable[..., Mapping[str, Any]], shapes: Mapping[str, tuple[int, ...]]) -> bytes:
    """A TensorFlow function of float32 tensors, which it takes and returns by name."""
    inputs = {name: tf.TensorSpec(shape, tf.float32, name=name) for name, shape in shapes.items()}
    return _convert_to_tflite(tf.function(function, autograph=False).get_concrete_function(**inputs), tf.Module())


def _trace_model(model: keras.Model, batch_size: int | None) -> tuple[Any, tf.Module]:
    image = tf.TensorSpec((batch_size, *model.input.shape[1:]), tf.float32, name="image")
    serve = tf.function(lambda image: model(image, training=False), autograph=False).get_concrete_function(image)
    holder = tf.Module()
    holder.weights = [variable.value for variable in model.variables]
    return serve, holder


def _convert_to_tflite(function: Any, holder: tf.Module) -> bytes:
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], holder)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    return bytes(converter.convert())


class SavedModelExecutor:
    def __init__(self, directories: Mapping[str, Path]) -> None:
        self._loaded = {name: tf.saved_model.load(str(directory)) for name, directory in directories.items()}

    def __call__(self, name: str, images: np.ndarray) -> Arrays:
        outputs = self._loaded[name].signatures["serving_default"](image=tf.constant(images))
        return {key: output.numpy() for key, output in outputs.items()}
