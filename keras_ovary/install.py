"""Error messages for packages that the light install omits."""

import functools
from collections.abc import Callable
from importlib.util import find_spec
from typing import ParamSpec, TypeVar

from keras_ovary.errors import Refusal

P = ParamSpec("P")
T = TypeVar("T")
FULL_INSTALL_HINT = "Run `pip install .` in keras-ovary's source directory, without --no-deps."


def explain_missing_packages(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate `function` to raise a Refusal that names a package which is not installed."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except ModuleNotFoundError as error:
            # A module that is missing from an installed package is a bug, not a missing dependency.
            if not error.name or find_spec(package := error.name.partition(".")[0]):
                raise
            raise Refusal(f"This needs the package {package}, which is not installed. {FULL_INSTALL_HINT}") from error

    return wrapper
