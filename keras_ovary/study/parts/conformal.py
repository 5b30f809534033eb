"""Abstention at a stated error rate: conformal prediction, class by class (Vovk 2012)."""

from dataclasses import dataclass
from typing import ClassVar

from keras_ovary.errors import Refusal
from keras_ovary.pipeline.decide import Rule
from keras_ovary.study.job import Job
from keras_ovary.study.parts.decision import CaseScores, Decision

# With many classes, nearly every case keeps a second candidate at the stricter rate.
BINARY_ERROR_RATE, MULTICLASS_ERROR_RATE = 0.1, 0.25
# A class that is more likely than not is never ruled out.
MAX_FLOOR = 0.5


@dataclass(frozen=True, kw_only=True)
class Conformal(Decision):
    """Decide only where every class but the most probable one is ruled out.

    A class with too few patients to keep the rate is never ruled out, and the report and the model say so.

    Parameters
    ----------
    error : float, optional
        The fraction of each class's cases that may get a wrong decision: by default 0.1 for two classes, and 0.25
        for more.
    names : tuple of two str
        The report's titles of the rule without and with abstention.
    sensitivity, inconclusive, second_stage
        Inherited from `Decision`, and rejected: the error rate sets the thresholds.

    Examples
    --------
    >>> ko.Conformal().get_error_rate(class_count=8)
    0.25
    """

    title: ClassVar[str] = "conformal abstention"
    error: float | None = None
    names: tuple[str, str] = ("the most probable class", "with abstention")

    def __post_init__(self) -> None:
        if self.error is not None and not 0 < self.error < 1:
            raise Refusal(f"error must lie between 0 and 1, such as 0.1, but is {self.error}.")
        if self.sensitivity or self.inconclusive or self.second_stage:
            raise Refusal("Conformal sets its own thresholds. For sensitivity, a band or a second stage, use Decision.")

    def get_error_rate(self, class_count: int) -> float:
        return self.error or (BINARY_ERROR_RATE if class_count == 2 else MULTICLASS_ERROR_RATE)

    def fit_rule(self, scores: CaseScores, positive: int | None, job: Job) -> Rule:
        error_rate, indices = self.get_error_rate(len(job.classes)), range(len(job.classes))
        floors = tuple(self._fit_floor(scores, index, error_rate, job, MAX_FLOOR) for index in indices)
        return Rule(positive, floors=floors, error_rate=error_rate)

    def list_variants(self, rule: Rule) -> dict[str, Rule]:
        return dict(zip(self.names, (Rule(rule.positive), rule), strict=True))

    def describe_rule(self, class_count: int) -> str:
        return (
            "Abstention followed class-wise conformal prediction: each class was ruled out below a probability chosen "
            f"so that at most {self.get_error_rate(class_count):.0%} of its cases are expected to be decided wrongly, "
            "on scores of training patients from fits that had not seen them. A case was inconclusive unless every "
            "class but the most probable was ruled out."
        )
