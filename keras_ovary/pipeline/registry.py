"""The names under which steps and their components are stored. A model names classes and never holds their code."""

import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from keras_ovary.errors import Refusal

T = TypeVar("T", bound=type)
RESERVED_NAMES = ("array", "mapping")


class Registration(NamedTuple):
    name: str
    module: str
    """What a user imports to register the class; empty for this package's own."""


_classes: dict[str, type] = {}


def register(name: str) -> Callable[[T], T]:
    """Make a dataclass storable in a model, under `name`.

    A model stores `name` and the values of the fields, and no code. To load it, import the module that defines the
    class first, or give that module to ``keras-ovary --import``.

    Parameters
    ----------
    name : str
        A name that no class of another module has.

    Returns
    -------
    callable
        A class decorator. The fields may hold numbers, strings, None, NumPy arrays, tuples, mappings with string keys
        and other registered dataclasses.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @ko.register("example.gain")
    ... @dataclass(frozen=True)
    ... class Gain(ko.Step):
    ...     factor: float
    ...     def transform_sample(self, sample, runtime):
    ...         sample.frames = (sample.frames * self.factor).clip(0, 255).astype(sample.frames.dtype)
    >>> Gain.registration.name
    'example.gain'
    """
    caller = inspect.currentframe().f_back.f_globals  # type: ignore[union-attr]
    module = caller.get("__name__", "")
    if module.startswith("keras_ovary.pipeline."):
        module = ""
    elif module in ("__main__", "<run_path>") and "__file__" in caller:
        module = Path(caller["__file__"]).name

    def decorate(cls: T) -> T:
        if not dataclasses.is_dataclass(cls):
            raise Refusal(f"register({name!r}) needs a dataclass. Put @dataclass below it on {cls.__name__}.")
        existing = _classes.get(name, cls)
        # A recipe's file, or a notebook's cell, defines its classes again each time that it runs.
        if name in RESERVED_NAMES or existing.__qualname__ != cls.__qualname__ or (_is_built_in(existing) and module):
            raise Refusal(f"The name {name!r} is already registered. Give {cls.__name__} another.")
        cls.registration = Registration(name, module)  # type: ignore[attr-defined]
        _classes[name] = cls
        return cls

    return decorate


def get_registration(cls: type) -> Registration | None:
    """None for a class that is not itself registered, even if its base is."""
    return vars(cls).get("registration")


def get_registered_class(registration: Registration) -> type:
    if registration.name in _classes:
        return _classes[registration.name]
    if not registration.module:
        raise KeyError(registration.name)
    raise Refusal(
        f"The model uses {registration.name!r}, which {registration.module!r} defines, and loading a model never "
        f"imports code. Import that module first, or add --import {registration.module} (a file's path or a module)."
    )


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("keras_ovary.pipeline.")
