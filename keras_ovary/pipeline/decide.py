"""From a case's probabilities to a decision."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_ovary.data.tables.labels import get_polarity, is_positive_class_reversed
from keras_ovary.pipeline.registry import register


def find_critical_class(classes: Sequence[str], positive: int | None) -> int | None:
    """The class that must not be averaged away: the one whose name states malignancy, else the positive one.

    A positive class such as benign or 0 is never critical: the other class is.
    """
    if "malignant" in classes:
        return classes.index("malignant")
    if positive is not None:
        return 1 - positive if is_positive_class_reversed(classes, positive) else positive
    malignant_indices = [index for index, name in enumerate(classes) if get_polarity(name) > 0]
    return malignant_indices[0] if len(malignant_indices) == 1 else None


@register("rule")
@dataclass(frozen=True)
class Rule:
    positive: int | None = None
    """The positive class's index. Without one, the most probable class is chosen."""
    threshold: float = 0.5
    band: tuple[float, ...] = ()
    """Probabilities of the positive class from the first to the second value are inconclusive."""
    majority: bool = False
    """The members' own decisions are counted; their mean breaks a tie."""
    second_stage: str | None = None
    """The column whose label settles inconclusive cases."""
    floors: tuple[float, ...] = ()
    """A class is ruled out below its floor. A case is decided where all but the most probable class are."""
    critical_class: int | None = None
    """A case gets no other class while one of its scans has this one, or is unreadable."""
    error_rate: float | None = None
    """What `floors` were fitted for, in each class; without floors, what `threshold` was, in the positive class."""

    @property
    def inconclusive_band(self) -> tuple[float, ...]:
        """The positive class's probabilities that decide nothing; empty if there are none, or many classes."""
        if self.floors and self.positive is not None:
            return self.floors[self.positive], 1 - self.floors[1 - self.positive]
        return self.band

    def decide(self, probabilities: np.ndarray, member_probabilities: Sequence[np.ndarray] = ()) -> int | None:
        """A class's index, or None for inconclusive."""
        if self.floors:
            best = self._select_class(probabilities)
            return None if np.delete(probabilities >= self.floors, best).any() else best
        if self.band and self.positive is not None and self.band[0] <= probabilities[self.positive] <= self.band[1]:
            return None
        if self.majority and member_probabilities:
            votes = np.bincount([self._select_class(member) for member in member_probabilities])
            if (votes == votes.max()).sum() == 1:
                return int(votes.argmax())
        return self._select_class(probabilities)

    def list_possible_classes(self, probabilities: np.ndarray, has_conflict: bool = False) -> list[int]:
        """The classes that are not ruled out, most probable first. Without floors, none is.

        The most probable class is always possible, and so is the critical class of a case whose scans conflict.
        """
        ranking = np.argsort(-probabilities, kind="stable").tolist()
        kept = {ranking[0], self.critical_class if has_conflict else None}
        return [
            index for index in ranking if not self.floors or index in kept or probabilities[index] >= self.floors[index]
        ]

    def _select_class(self, probabilities: np.ndarray) -> int:
        if self.positive is None:
            return int(probabilities.argmax())
        return self.positive if probabilities[self.positive] >= self.threshold else 1 - self.positive
