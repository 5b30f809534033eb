"""Turning probabilities into decisions by a threshold."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from keras_ovary.errors import Refusal
from keras_ovary.pipeline.decide import Rule
from keras_ovary.stats.thresholds import count_required_patients, find_error_threshold
from keras_ovary.study.job import Job


class CaseScores(NamedTuple):
    """Held-out cases."""

    labels: np.ndarray
    probabilities: np.ndarray
    groups: np.ndarray


def shift_odds(probability: float, target: float) -> float:
    """`probability` after the shift in log odds that takes 0.5 to `target`."""
    return probability * target / (probability * target + (1 - probability) * (1 - target))


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A threshold for two classes. With more, the most probable class is chosen.

    Parameters
    ----------
    sensitivity : float, optional
        Between 0 and 1. Choose the threshold for it on out-of-fold scores, in place of 0.5.
    inconclusive : float
        The half-width of the inconclusive band round 0.5. The band moves with the threshold, in log odds.
    second_stage : str, optional
        A column of labels that settles inconclusive cases.
    names : tuple of str
        What the report calls the rule without the band, and with it.

    Examples
    --------
    >>> ko.Decision(inconclusive=0.1).describe_rule(class_count=2)
    'The threshold was 0.5. Probabilities from 0.4 to 0.6 were called inconclusive.'
    """

    title: ClassVar[str] = "a threshold or the most probable class"
    sensitivity: float | None = None
    inconclusive: float = 0.0
    second_stage: str | None = None
    names: tuple[str, str] = ("one threshold", "with an inconclusive band")

    def __post_init__(self) -> None:
        if self.sensitivity is not None and not 0 < self.sensitivity < 1:
            raise Refusal(f"sensitivity must lie between 0 and 1, such as 0.95, but is {self.sensitivity}.")
        if not 0 <= self.inconclusive < 0.5:
            raise Refusal(f"inconclusive is the band's half-width, from 0 to below 0.5, but is {self.inconclusive}.")
        if self.second_stage and not self.inconclusive:
            raise Refusal("A second stage settles inconclusive cases, but inconclusive is 0. Set it, say, to 0.1.")

    @property
    def column(self) -> str | None:
        return self.second_stage and self.second_stage.strip().lower()

    def get_error_rate(self, class_count: int) -> float | None:
        """The fraction of a class's cases that it promises to miss at most, if it makes a promise."""
        return None if self.sensitivity is None else 1 - self.sensitivity

    def fit_rule(self, scores: CaseScores, positive: int | None, job: Job) -> Rule:
        if positive is None:
            return Rule()
        threshold = 0.5 if self.sensitivity is None else self._fit_floor(scores, positive, 1 - self.sensitivity, job)
        edges = (0.5 - self.inconclusive, 0.5 + self.inconclusive) if self.inconclusive else ()
        band = tuple(shift_odds(edge, threshold) for edge in edges)
        return Rule(positive, threshold, band, second_stage=self.column, error_rate=self.get_error_rate(2))

    def list_variants(self, rule: Rule) -> dict[str, Rule]:
        """The rules that the report sets side by side."""
        if not rule.band:
            return {}
        plain_name, banded_name = self.names
        variants = {plain_name: Rule(rule.positive, rule.threshold, majority=rule.majority)}
        variants[banded_name] = replace(rule, second_stage=None)
        return variants | ({f"{banded_name} + {self.second_stage}": rule} if rule.second_stage else {})

    def describe_rule(self, class_count: int) -> str:
        if class_count > 2:
            return "The most probable class was chosen."
        text = "The threshold was 0.5."
        if self.sensitivity is not None:
            text = (
                f"The threshold was chosen for a sensitivity of {self.sensitivity:.0%}, on scores of training patients "
                "from fits that had not seen them."
            )
        if self.inconclusive:
            band = f"{0.5 - self.inconclusive:g} to {0.5 + self.inconclusive:g}"
            shift = ", moved with the threshold in log odds," * (self.sensitivity is not None)
            text += f" Probabilities from {band}{shift} were called inconclusive."
        return text + (f" The column '{self.second_stage}' settled those cases." if self.second_stage else "")

    @staticmethod
    def _fit_floor(scores: CaseScores, class_index: int, error_rate: float, job: Job, limit: float = 1.0) -> float:
        """The probability below which that class is ruled out."""
        is_member, label = scores.labels == class_index, job.classes[class_index]
        groups = scores.groups[is_member]
        floor = min(limit, find_error_threshold(scores.probabilities[is_member, class_index], groups, error_rate))
        patient_count, required_count = len(set(groups)), count_required_patients(error_rate)
        if patient_count < required_count:
            job.log.caveats.append(
                f"The class {label} is never ruled out: an error rate of {error_rate:.0%} needs {required_count} of "
                "its patients in training, each with a score, and there were fewer."
            )
        figures = {"class": label, "held-out patients": patient_count, "ruled out below": round(floor, 4)}
        job.add_record("Thresholds", **figures)
        return floor
