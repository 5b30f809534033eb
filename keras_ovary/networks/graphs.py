"""A user's Keras model as a flat graph of blocks, and that graph as JSON without code."""

import json
import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import KerasTensor, layers, tree

from keras_ovary.errors import Refusal
from keras_ovary.networks.backbones.base import Graph, Scaling
from keras_ovary.networks.layers import Standardise, create_input, list_sublayers


class FlatGraph(NamedTuple):
    json: str
    scaling: Scaling
    weight_indices: dict[str, list[int]]
    """For each layer, the indices of its weights among those of the user's model."""


class _Call(NamedTuple):
    operation: keras.Operation
    inputs: list[KerasTensor]
    outputs: list[KerasTensor]


@contextmanager
def seed_initializers(seed: int) -> Iterator[None]:
    """Keras draws the seed of an unseeded initializer from Python's generator."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def flatten_model(model: keras.Model, size: int, scaling: Scaling, title: str) -> FlatGraph:
    """Inline nested models, and name each operation "block.part" by its position alone."""
    images, x = create_input(size, scaling)
    clones: dict[int, keras.Operation] = {}
    sources: dict[int, list[keras.Variable]] = {}
    calls: list[_Call] = []

    def call_clone(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        # Only a layer with weights is shared between its calls.
        if id(operation) not in clones or not _get_weights(operation):
            clones[id(operation)] = _clone_operation(operation, title)
        clone = clones[id(operation)]
        # The schedule decides when BatchNorm and dropout are in training mode.
        outputs = clone(*args, **{key: value for key, value in kwargs.items() if key != "training" or value})
        sources[id(clone)] = _get_weights(operation) if _get_weights(clone) else []
        inputs = [value for value in tree.flatten((args, kwargs)) if isinstance(value, KerasTensor)]
        calls.append(_Call(clone, inputs, tree.flatten(outputs)))
        return outputs

    outputs = _select_outputs(tree.flatten(_replay(model, x, call_clone)), calls, title)
    indices, weight_indices = {id(weight): index for index, weight in enumerate(model.weights)}, {}
    for position, (call, block) in enumerate(zip(calls, _number_blocks(calls), strict=True)):
        call.operation.name = f"block{block}.{type(call.operation).__name__.lower()}{position}"
        weight_indices[call.operation.name] = [indices[id(weight)] for weight in sources[id(call.operation)]]
    text = json.dumps(json.loads(keras.Model(images, outputs, name="backbone").to_json()), separators=(",", ":"))
    load_model(text, title)
    return FlatGraph(text, scaling, weight_indices)


def load_model(text: str, title: str = "The model's backbone") -> keras.Model:
    config = json.loads(text)
    names = [entry["name"] for entry in config["config"]["layers"]]
    with _explain_storage_error(title):
        model = keras.saving.deserialize_keras_object(config, {"Standardise": Standardise}, safe_mode=True)
    for operation, name in zip(model.operations, names, strict=True):
        operation.name = name  # A custom layer's config may omit its name.
    return model


def load_graph(text: str) -> Graph:
    model = load_model(text)
    feature_map, *pooled = model.outputs
    return Graph(model.inputs[0], [feature_map], *pooled)


def check_equivalence(original: keras.Model, network: keras.Model, title: str) -> None:
    """Raise unless the backbone of `network`, rebuilt from JSON, computes what `original` does."""
    images = np.random.default_rng(0).uniform(0, 255, (1, *network.input.shape[1:])).astype(np.float32)
    taps = [network.get_layer(name).output for name in ("standardise", "pooled")]
    inputs, actual = map(keras.ops.convert_to_numpy, keras.Model(network.input, taps)(images))
    expected = keras.ops.convert_to_numpy(keras.ops.cast(tree.flatten(original(inputs))[0], "float32"))
    expected = expected.mean(axis=(1, 2)) if expected.ndim == 4 else expected
    tolerance = 1e-3 if all(layer.compute_dtype == "float32" for layer in list_sublayers(original)) else 0.1
    if not np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected):
        raise Refusal(
            f"{title} cannot be stored: rebuilt from its config and weights, it gives other outputs. Return every "
            "argument of a custom layer from its get_config(), and call no layer with training=True."
        )


def list_leading_operations(model: keras.Model) -> list[keras.Operation]:
    """The operations and nested models up to the first layer with a kernel."""
    operations = []
    for operation in _list_operations(model):
        operations.append(operation)
        if _has_kernel(operation) and not isinstance(operation, keras.Model):
            break
    return operations


def is_rescaling(operation: keras.Operation) -> bool:
    arithmetic = "TrueDivide", "Divide", "Multiply", "Subtract", "Add"
    return type(operation).__name__ in ("Rescaling", "Normalization", *arithmetic)


def is_trained(model: keras.Model) -> bool:
    """Biases, scales and moving statistics are initialised to constants."""
    return any(np.ptp(weight.numpy()) > 0 for weight in model.weights if len(weight.shape) == 1)


def _list_operations(operation: keras.Operation) -> Iterator[keras.Operation]:
    yield operation
    if isinstance(operation, keras.Model):
        for child in operation.operations if isinstance(operation, keras.Function) else operation.layers:
            yield from _list_operations(child)


def _replay(operation: keras.Operation, inputs: Any, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Pass symbolic tensors through `call` for each layer. A subclassed model counts as one layer."""
    if isinstance(operation, keras.Sequential):
        for layer in operation.layers:
            inputs = _replay(layer, inputs, call)
        return inputs
    if not isinstance(operation, keras.Function):
        return call(operation, inputs, *args, **kwargs)

    def call_node(node: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        return _replay(node, args[0], call, *args[1:], **kwargs) if args else call(node, **kwargs)

    outputs = operation._run_through_graph(inputs, call_fn=call_node)
    return outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs


def _clone_operation(operation: keras.Operation, title: str) -> keras.Operation:
    with _explain_storage_error(f"The layer {operation.name} of {title}"):
        entry = keras.saving.serialize_keras_object(operation)
        if isinstance(operation, layers.Layer) and "dtype" in entry["config"]:
            entry["config"]["dtype"] = "float32"
        if isinstance(operation, layers.Normalization) and operation.weights:
            # It copies its weights into constants, which neither set_weights nor a traced graph would update.
            entry["config"] |= {"mean": operation.adapt_mean.numpy(), "variance": operation.adapt_variance.numpy()}
        return keras.saving.deserialize_keras_object(entry, safe_mode=True)


@contextmanager
def _explain_storage_error(subject: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, NotImplementedError) as error:
        reason = str(error).strip().partition(". ")[0].partition("\n")[0]
        raise Refusal(
            f"{subject} cannot be rebuilt without code ({reason}). Replace a Lambda with keras.ops or a Layer. Give a "
            "custom class get_config() and @keras.saving.register_keras_serializable(), and import its module "
            "first, or add --import with that module's name or path."
        ) from error


def _select_outputs(outputs: list[KerasTensor], calls: list[_Call], title: str) -> list[KerasTensor]:
    """The last feature map and, unless that is all or is only averaged, the vector that the model makes of it."""
    if len(outputs) == 1 and len(outputs[0].shape) == 4 and None not in outputs[0].shape[1:]:
        return outputs
    map_indices = [index for index, call in enumerate(calls) if math.prod(call.outputs[0].shape[1:-1]) > 1]
    if not map_indices:  # A small input can shrink to one cell.
        map_indices = [index for index, call in enumerate(calls) if len(call.outputs[0].shape) == 4]
    index = map_indices[-1] if map_indices else -1
    if len(outputs) == 1 and len(outputs[0].shape) == 2 and index in _find_cut_points(calls):
        feature_map, tail = calls[index].outputs[0], [type(call.operation) for call in calls[index + 1 :]]
        if len(feature_map.shape) == 4:
            return [feature_map] if tail == [layers.GlobalAveragePooling2D] else [feature_map, *outputs]
    raise Refusal(
        f"{title} returns the shapes {[output.shape for output in outputs]}, and Grad-CAM needs a feature map. Return "
        "one tensor (N, height, width, channels), or a vector that a Functional or Sequential model pools from one."
    )


def _find_cut_points(calls: list[_Call]) -> set[int]:
    """The indices of the calls whose one output is all that later calls read, and that share no layer with them."""
    last_use = {id(part): index for index, call in enumerate(calls) for part in (call.operation, *call.inputs)}
    first_use = {id(call.operation): index for index, call in reversed(list(enumerate(calls)))}
    cut_points, horizon = set(), 0
    for index, call in enumerate(calls):
        horizon = max(horizon, *(last_use[id(part)] for part in (call.operation, *call.inputs)))
        if horizon <= index and len(call.outputs) == 1 and first_use[id(call.operation)] == index:
            cut_points.add(index)
        horizon = max(horizon, *(last_use.get(id(output), 0) for output in call.outputs))
    return cut_points


def _number_blocks(calls: list[_Call]) -> list[int]:
    """A block starts at the last cut point before a kernel, so normalisation and pooling end the previous block."""
    cut_points, starts, candidate, has_kernel = _find_cut_points(calls), [], None, False
    for index, call in enumerate(calls):
        if _has_kernel(call.operation):
            if has_kernel and candidate is not None:
                starts.append(candidate)
            candidate, has_kernel = None, True
        if index in cut_points:
            candidate = index + 1
    return np.searchsorted(starts, range(len(calls)), side="right").tolist()


def _get_weights(operation: keras.Operation) -> list[keras.Variable]:
    return operation.weights if isinstance(operation, layers.Layer) else []


def _has_kernel(operation: keras.Operation) -> bool:
    return any(len(weight.shape) > 1 for weight in _get_weights(operation))
