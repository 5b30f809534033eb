"""Running stored networks with Keras, in float32."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ovary.data.sample import Arrays
from keras_ovary.errors import Refusal
from keras_ovary.networks.build import build

MAX_BATCH_SIZE = 16


class KerasExecutor:
    """A name keeps its traced model, so another fold's weights cost no new trace."""

    def __init__(self) -> None:
        self.models: dict[str, keras.Model] = {}
        # Keras does not guarantee that a model is thread-safe, and one call uses all cores.
        self._lock = threading.Lock()

    def get_model(self, name: str, config: Mapping[str, Any]) -> keras.Model:
        if name not in self.models:
            self.models[name] = build(dict(config))
        return self.models[name]

    def load(self, name: str, config: Mapping[str, Any], weights: Path) -> keras.Model:
        try:
            self.get_model(name, config).load_weights(weights)
        except (OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise Refusal(f"{weights} is damaged ({reason}). Copy the model again from its source.") from error
        return self.models[name]

    def __call__(self, name: str, images: np.ndarray) -> Arrays:
        starts = range(0, len(images), MAX_BATCH_SIZE)
        with self._lock:
            outputs = [self.models[name].predict_on_batch(images[start : start + MAX_BATCH_SIZE]) for start in starts]
        return {key: np.concatenate([output[key] for output in outputs]) for key in outputs[0]}
