"""The state of a training after an epoch, in one checksummed file."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ovary.data.cache import load_arrays, pack_json, save_arrays, unpack_json
from keras_ovary.data.sample import Arrays
from keras_ovary.training.plan import Epoch

RETRAIN_FIX = "Delete this file and repeat the command, which then trains this network again."
_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "dict": dict}
# The loop sets `params`, and Keras flips the sign of `min_delta` when a callback first runs.
_UNSAVED_ATTRIBUTES = ("params", "min_delta")


@dataclass
class TrainingState:
    phase: int = 0
    best_loss: float = math.inf
    history: list[Epoch] = field(default_factory=list)
    stale_epochs: int = 0
    """The epochs of this phase since the best one."""
    scores: list[float] = field(default_factory=list)
    """The validation score of each epoch of this phase."""
    best_weights: list[np.ndarray] = field(default_factory=list)
    is_stopped: bool = False
    """By a callback."""


def save_checkpoint(path: Path, state: TrainingState, model: keras.Model, callbacks: Sequence[Any]) -> None:
    """A later phase's model holds all the weights that earlier ones changed, so it alone is saved."""
    arrays = {f"variable {index}": variable.numpy() for index, variable in enumerate(_list_variables(model))}
    records: list[dict[str, Any]] = [{} for _ in callbacks]
    for callback, record in zip(callbacks, records, strict=True):
        for name, value in vars(callback).items():
            with suppress(TypeError):  # Functions and open files are not state; on_train_begin restores them.
                if name not in _UNSAVED_ATTRIBUTES:
                    record[name] = _encode(value, arrays)
    index = {"state": _encode(vars(state), arrays), "callbacks": records}
    save_arrays(path, arrays | {"index": pack_json(index)})


def load_training_state(path: Path) -> TrainingState:
    if not path.exists():
        return TrainingState()
    arrays = load_arrays(path, fix=RETRAIN_FIX)
    return TrainingState(**_decode(unpack_json(arrays["index"])["state"], arrays))


def restore_checkpoint(path: Path, model: keras.Model, callbacks: Sequence[Any]) -> None:
    arrays = load_arrays(path, fix=RETRAIN_FIX)
    for index, variable in enumerate(_list_variables(model)):
        variable.assign(arrays[f"variable {index}"])
    for callback, record in zip(callbacks, unpack_json(arrays["index"])["callbacks"], strict=True):
        vars(callback).update({name: _decode(value, arrays) for name, value in record.items()})


def _list_variables(model: keras.Model) -> list[keras.Variable]:
    return [*model.variables, *model.optimizer.variables]


def _encode(value: Any, arrays: Arrays) -> Any:
    """JSON for plain data, whose arrays are added to `arrays`."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        arrays[name := f"array {len(arrays)}"] = np.asarray(value)
        return ["array", name]
    if type(value) in _CONTAINERS.values():
        elements = value.items() if isinstance(value, dict) else value
        return [type(value).__name__, [_encode(element, arrays) for element in elements]]
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(type(value))


def _decode(value: Any, arrays: Arrays) -> Any:
    if not isinstance(value, list):
        return value
    kind, content = value
    return arrays[content][()] if kind == "array" else _CONTAINERS[kind](_decode(part, arrays) for part in content)
