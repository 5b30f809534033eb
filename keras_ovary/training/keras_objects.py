"""Describing, checking and cloning the optimisers and callbacks that a recipe takes from Keras."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from keras_ovary.errors import Refusal

_UNDESCRIBED = ("name", "verbose", "dtype")


def describe_keras_object(value: Any, *omitted: str) -> str:
    """Its class, with the numeric settings that differ from the defaults. Text could be a path, so it is left out."""
    config = value.get_config() if hasattr(value, "get_config") else vars(value)
    settings = [
        f"{name} {config[name]:g}" if type(config[name]) is float else f"{name} {config[name]}"
        for name, parameter in inspect.signature(type(value)).parameters.items()
        if name in config and name not in (*_UNDESCRIBED, *omitted) and config[name] != parameter.default
        if isinstance(config[name], int | float) or name == "monitor" or _is_numeric_list(config[name])
    ]
    return type(value).__name__ + (f" ({', '.join(settings)})" if settings else "")


def get_default_rate(optimizer: Any) -> Any:
    parameter = inspect.signature(type(optimizer)).parameters.get("learning_rate")
    return parameter and parameter.default


def clone_callbacks(callbacks: Sequence[Any]) -> list[Any]:
    try:
        clones = copy.deepcopy(list(callbacks))
    except (TypeError, copy.Error) as error:
        raise Refusal(f"callbacks cannot be copied for each fold: {error}. Open files in on_train_begin.") from error
    for callback in clones:
        # Keras would look the direction up among compiled metrics, but the training loop computes the score itself.
        if getattr(callback, "mode", None) == "auto" and hasattr(callback, "monitor"):
            callback.mode = "min" if callback.monitor.endswith("loss") else "max"
    return clones


def find_callback_errors(callbacks: Sequence[Any], log_keys: Sequence[str]) -> Iterator[str]:
    from keras.callbacks import BackupAndRestore, Callback, ModelCheckpoint

    for callback in clone_callbacks(callbacks):
        name = type(callback).__name__
        if not isinstance(callback, Callback):
            yield f"callbacks must hold instances of keras.callbacks.Callback, not {callback!r}."
        elif isinstance(callback, BackupAndRestore | ModelCheckpoint):
            yield f"Every fold would share the file of {name}. Remove it: a run writes its own checkpoints and model."
        elif getattr(callback, "monitor", log_keys[0]) not in log_keys:
            yield f"{name} has monitor={callback.monitor!r}, but the logs hold only {', '.join(log_keys)}."


def _is_numeric_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(element, int | float) for element in value)
