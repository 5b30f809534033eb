"""The three sizes in which every recipe runs."""

from dataclasses import dataclass
from typing import Any

from keras_ovary.errors import Refusal

PROFILES = ("paper", "fast", "smoke")


@dataclass(frozen=True)
class Profile:
    """The size in which a recipe runs.

    Parameters
    ----------
    name : {"paper", "fast", "smoke"}
        The published protocol, a form sized for a laptop, or one that only proves that the study runs.

    Examples
    --------
    >>> ko.Profile("smoke").pick(paper=224, fast=128)
    128
    """

    name: str

    def __post_init__(self) -> None:
        if self.name not in PROFILES:
            raise Refusal(f"There is no profile {self.name!r}. Choose one of: {', '.join(PROFILES)}.")

    def pick(self, *, paper: Any, **others: Any) -> Any:
        """This profile's value. Without one of its own, `smoke` takes `fast`'s and `fast` takes `paper`'s."""
        for name in others:
            Profile(name)
        fast = others.get("fast", paper)
        return {"paper": paper, "fast": fast, "smoke": others.get("smoke", fast)}[self.name]
