"""Finding a recipe, and reading its settings."""

from __future__ import annotations

import ast
import inspect
import runpy
import types
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_ovary.errors import Refusal

if TYPE_CHECKING:
    from keras_ovary.study.study import Study

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def list_built_in_recipes() -> dict[str, Path]:
    directory = Path(str(files("keras_ovary.recipes")))
    return {path.stem: path for path in sorted(directory.glob("[!_]*.py"))}


def read_title(path: Path) -> str:
    return (ast.get_docstring(ast.parse(path.read_bytes())) or path.stem).partition("\n")[0].rstrip(".")


@dataclass(frozen=True)
class Recipe:
    name: str
    title: str
    study: Callable[..., Study]
    source: str = ""
    """The text of its file, if it has one."""

    @classmethod
    def load(cls, recipe: str | Path | Callable[..., Study]) -> Recipe:
        """A built-in recipe's name, a file, or a function like a file's `study`."""
        if callable(recipe):
            return cls(recipe.__name__, (recipe.__doc__ or recipe.__name__).partition("\n")[0].rstrip("."), recipe)
        built_in, path = list_built_in_recipes(), Path(recipe)
        if not path.is_file():
            # The README's recipes/NAME.py also works away from a checkout.
            if path.stem not in built_in or path.parent not in (Path(), Path("recipes")):
                raise Refusal(f"{recipe} is neither a file nor a built-in recipe. Those are: {', '.join(built_in)}.")
            path = built_in[path.stem]
        try:
            study = runpy.run_path(str(path)).get("study")
        except Refusal:
            raise
        except (SyntaxError, ValueError, NameError, ImportError) as error:
            if path in built_in.values():  # The installation is incomplete, which the caller explains.
                raise
            raise Refusal(
                f"{path} is not a working recipe: {error}. Give a Python file that defines study()."
            ) from error
        if not callable(study):
            raise Refusal(f"{path} is not a recipe: it must define the function study(profile, ...).")
        return cls(path.stem, read_title(path), study, path.read_text(encoding="utf-8"))

    @property
    def defaults(self) -> dict[str, Any]:
        parameters = list(inspect.signature(self.study).parameters.values())[1:]
        return {parameter.name: parameter.default for parameter in parameters}

    def parse_settings(self, requested: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Every setting's value, and an error for each requested one that had to keep its default."""
        values, errors, hints = self.defaults, [], typing.get_type_hints(self.study)
        for name, value in requested.items():
            if name not in values:
                errors.append(f"{self.name} has no setting {name!r}. Its settings are: {', '.join(values) or 'none'}.")
                continue
            annotation = hints.get(name, str if values[name] is None else type(values[name]))
            try:
                values[name] = _parse_value(str(value), annotation)
            except ValueError:
                errors.append(f"The setting {name} must be {_describe_type(annotation)}, but is {value!r}.")
        return values, errors


def _parse_value(text: str, annotation: Any) -> Any:
    origin, parts, word = typing.get_origin(annotation), typing.get_args(annotation), text.strip().lower()
    if origin in (types.UnionType, typing.Union):
        # Only a setting that cannot be text reads "none" as nothing: weights=none is a choice of its own.
        if type(None) in parts and (text == "None" or not word or (word == "none" and str not in parts)):
            return None
        for part in parts:
            with suppress(ValueError):
                return _parse_value(text, part)
    elif origin is typing.Literal:
        for choice in parts:
            if str(choice).lower() == word:
                return choice
    elif annotation is bool and word in _BOOLEANS:
        return _BOOLEANS[word]
    elif annotation in (int, float, str):
        return annotation(text)
    raise ValueError(text)


def _describe_type(annotation: Any) -> str:
    if typing.get_origin(annotation) is typing.Literal:
        return "one of " + ", ".join(map(str, typing.get_args(annotation)))
    if typing.get_args(annotation):
        return " or ".join(map(_describe_type, typing.get_args(annotation)))
    return {int: "a whole number", float: "a number", bool: "yes or no", type(None): "none"}.get(annotation, "text")
