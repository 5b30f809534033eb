"""Digests of settings that are equal in every process, unlike `repr`, which can hold a memory address."""

import dataclasses
import functools
import hashlib
import json
import sys
import sysconfig
import types
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

_LIBRARY_ROOTS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])


def compute_fingerprint(value: Any) -> str:
    """SHA-256 of `value`'s canonical form. Library code counts by its name, and a user's code by its content."""
    return hashlib.sha256(json.dumps(_canonicalize(value, ())).encode()).hexdigest()


def _canonicalize(value: Any, ancestor_ids: tuple[int, ...]) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if id(value) in ancestor_ids:
        return "cycle"
    return _list_components(value, functools.partial(_canonicalize, ancestor_ids=(*ancestor_ids, id(value))))


def _list_components(value: Any, visit: Any) -> Any:
    match value:
        case PurePath() | bytes() | np.dtype() | range() | slice():
            return str(value)
        case np.ndarray() | np.generic():
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        case types.ModuleType():
            return value.__name__
        case types.CodeType():
            return [value.co_code.hex(), value.co_names, visit(value.co_consts)]
        case types.MethodType():
            return visit((value.__func__, value.__self__))
        case functools.partial():
            return visit((value.func, value.args, value.keywords))
        case property():
            return visit(value.fget)
        case staticmethod() | classmethod():
            return visit(value.__func__)
        case set() | frozenset():
            return sorted(map(visit, value), key=json.dumps)
        case list() | tuple():
            return [visit(element) for element in value]
        case Mapping():
            return [type(value).__name__, [visit(pair) for pair in value.items()]]
        case type() | types.FunctionType():
            return [value.__qualname__, visit(_get_definition(value))]
    return [visit(type(value)), visit(_get_settings(value))]


def _get_definition(value: Any) -> Any:
    """What decides the behaviour of a class or function, beyond its name."""
    if isinstance(value, type):
        if _is_library_module(value.__module__):
            return None
        members = {name: member for name, member in vars(value).items() if not name.startswith("_abc")}
        return value.__bases__, {name: members[name] for name in sorted(members) if _is_behaviour(name)}
    closure = [cell.cell_contents for cell in value.__closure__ or ()]
    if _is_library_module(value.__module__):
        return closure if "<locals>" in value.__qualname__ else None
    names = _list_global_names(value.__code__)
    used_globals = {name: value.__globals__[name] for name in names if name in value.__globals__}
    return value.__code__, value.__defaults__, value.__kwdefaults__, closure, used_globals


def _is_behaviour(member_name: str) -> bool:
    return not member_name.startswith("__") or member_name in ("__call__", "__post_init__")


def _list_global_names(code: types.CodeType) -> list[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for inner in nested for name in _list_global_names(inner))]


def _get_settings(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "get_config"):  # Keras numbers default names by order of creation.
        return {key: setting for key, setting in value.get_config().items() if key != "name"}
    if hasattr(value, "get_params"):
        return value.get_params(deep=False)
    return getattr(value, "__name__", None) or getattr(value, "__dict__", None)


@functools.cache
def _is_library_module(name: str | None) -> bool:
    if name not in sys.modules or name == "__main__":
        return False
    path = Path(getattr(sys.modules[name], "__file__", None) or _LIBRARY_ROOTS[0])
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts) or any(
        map(path.is_relative_to, _LIBRARY_ROOTS)
    )
