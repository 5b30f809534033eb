"""Registered dataclasses as plain JSON and arrays."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_ovary.data.sample import Arrays
from keras_ovary.errors import Refusal
from keras_ovary.pipeline.registry import Registration, get_registered_class, get_registration


def encode_value(value: Any, arrays: Arrays) -> Any:
    """Plain JSON for `value`, whose arrays are added to `arrays`."""
    if registration := get_registration(type(value)):
        fields = {field.name: encode_value(getattr(value, field.name), arrays) for field in dataclasses.fields(value)}
        return {"is": registration.name, **({"from": registration.module} if registration.module else {}), **fields}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        name = str(len(arrays))
        arrays[name] = np.array(value, order="C")
        return {"is": "array", "name": name}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"is": "mapping", "items": {key: encode_value(element, arrays) for key, element in value.items()}}
    if isinstance(value, list | tuple):
        return [encode_value(element, arrays) for element in value]
    scalar = value.item() if isinstance(value, np.generic) else value
    if scalar is None or isinstance(scalar, int | str) or (isinstance(scalar, float) and np.isfinite(scalar)):
        return scalar
    raise Refusal(
        f"A model cannot store {type(value).__name__} ({value!r:.80}). It stores finite numbers, strings, numeric "
        "arrays, tuples, mappings with string keys, and dataclasses that are decorated with @ko.register(NAME)."
    )


def decode_value(value: Any, arrays: Arrays) -> Any:
    """The inverse of `encode_value`. It builds registered classes only, and imports nothing."""
    if isinstance(value, list):
        return tuple(decode_value(element, arrays) for element in value)
    if not isinstance(value, dict):
        return value
    if value["is"] == "array":
        return arrays[value["name"]]
    if value["is"] == "mapping":
        return {key: decode_value(element, arrays) for key, element in value["items"].items()}
    cls = get_registered_class(Registration(value["is"], value.get("from", "")))
    return cls(**{key: decode_value(element, arrays) for key, element in value.items() if key not in ("is", "from")})
