"""Listing the built-in recipes, and fetching their weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_ovary.data.fingerprint import compute_fingerprint
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.study.profile import Profile
from keras_ovary.study.recipe import Recipe, list_built_in_recipes, read_title


def list_recipes() -> dict[str, str]:
    """List the built-in recipes.

    Returns
    -------
    dict of str to str
        Each recipe's title, by its name.

    Examples
    --------
    >>> "ovry_dx" in ko.list_recipes()
    True
    """
    return {name: read_title(path) for name, path in list_built_in_recipes().items()}


def fetch_weights(
    recipe: str | Path, out: str | Path, *, profile: str = "fast", settings: Mapping[str, Any] | None = None
) -> list[Path]:
    """Copy a recipe's pretrained weights into a directory, for a machine without a network connection.

    Parameters
    ----------
    recipe : str or Path
        A built-in recipe's name, or a recipe file.
    out : str or Path
        The directory, which then serves as the recipe's setting `weights`.
    profile : {"fast", "paper", "smoke"}
        Profiles may use different weights.
    settings : mapping, optional
        The recipe's settings, as for `run`.

    Returns
    -------
    list of Path
        The files. A network that starts at random needs none.

    Examples
    --------
    >>> ko.fetch_weights("skin_attention", "weights", settings={"weights": "none"})
    []
    """
    loaded = Recipe.load(recipe)
    values, errors = loaded.parse_settings(settings or {})
    raise_if_errors(errors)
    parts = loaded.study(Profile(profile), **values).parts.values()
    plans = [plan for part in parts for plan in part.list_plans(class_count=2) if plan.weights != "none"]
    directory, fingerprints = Path(out).expanduser(), dict[str, str]()
    for backbone in filter(None, (plan.backbone for plan in plans)):
        if fingerprints.setdefault(backbone.name, fingerprint := compute_fingerprint(backbone)) != fingerprint:
            raise Refusal(f"Two backbones are named {backbone.name}. Give each its own: ko.Backbone(..., name=NAME).")
    return sorted(
        {plan.backbone.copy_weights(plan.config["size"], plan.weights, directory) for plan in plans if plan.backbone}
    )
