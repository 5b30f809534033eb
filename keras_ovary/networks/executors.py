"""Choosing what executes a stored model's networks."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from keras_ovary.inference.litert import LiteExecutor
from keras_ovary.networks.hardware import can_convert
from keras_ovary.pipeline.step import NetworkExecutor
from keras_ovary.pipeline.storage import NETWORKS, StoredModel, record_checksum
from keras_ovary.progress import log_message

if TYPE_CHECKING:
    from keras_ovary.networks.keras_executor import KerasExecutor


def create_executor(model: StoredModel, callers: int = 1) -> NetworkExecutor:
    """LiteRT where possible, since it starts ten times faster than Keras. Any thread may call the result.

    `callers` is how many threads are expected to do so at once.
    """
    names = model.pipeline.networks
    if model.form == "savedmodel":
        from keras_ovary.networks.conversion import SavedModelExecutor

        return SavedModelExecutor({name: model.get_network_path(name) for name in names})
    if not ensure_tflite(model):
        return create_keras_executor(model)
    return LiteExecutor({name: model.get_network_path(name, "tflite") for name in names}, callers)


def ensure_tflite(stored: StoredModel, models: KerasExecutor | None = None) -> bool:
    """Derive the float32 .tflite files that a model lacks. False if this backend or a read-only directory forbids it.

    `models` provides networks that are already built; the stored weights are loaded into them.
    """
    missing_names = [name for name in stored.pipeline.networks if not stored.has_network(name, "tflite")]
    if not missing_names:
        return True
    if not can_convert() or not os.access(stored.directory / NETWORKS, os.W_OK):
        return False
    from keras_ovary.networks.conversion import convert_network
    from keras_ovary.networks.keras_executor import KerasExecutor

    if models is None:
        log_message("Converting the model's networks once, for quick prediction.")
        models = KerasExecutor()
    for name in missing_names:
        model = models.load(name, stored.pipeline.networks[name], stored.get_network_path(name))
        convert_network(model, "tflite", stored.get_network_path(name, "tflite"))
        record_checksum(stored, stored.get_network_path(name, "tflite"))
    return True


def create_keras_executor(model: StoredModel) -> KerasExecutor:
    from keras_ovary.networks.keras_executor import KerasExecutor

    networks = KerasExecutor()
    for name, config in model.pipeline.networks.items():
        networks.load(name, config, model.get_network_path(name))
    return networks
