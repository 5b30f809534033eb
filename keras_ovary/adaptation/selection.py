"""Selecting the changes to a model by cross-validation, and scoring that selection in an outer cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from keras_ovary.adaptation.correction import Correction, CorrectionFitter
from keras_ovary.adaptation.heads import add_residuals
from keras_ovary.adaptation.rules import compute_decision_gain, refit_rule, rescale_rule
from keras_ovary.adaptation.site import SiteCase
from keras_ovary.pipeline.decide import Rule
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.stats.auc import make_weighted_auc
from keras_ovary.stats.predictions import INCONCLUSIVE
from keras_ovary.study.parts.decision import CaseScores
from keras_ovary.study.splits import assign_groups

# More folds keep small training sets close to the whole, which the thresholds need.
SMALL_SITE_FOLDS, LARGE_SITE_FOLDS, LARGE_SITE_GROUPS = 10, 5, 100
MIN_HEAD_GROUPS = 20
MIN_PROBABILITY = 1e-6
# Rescaled thresholds may move a borderline case, which must not block better probabilities.
DECISION_TOLERANCE = 1

Level = Literal["stored", "calibration", "heads"]
"""How much of the probabilities is refitted. "heads" includes the calibration."""
LEVELS: tuple[Level, ...] = ("stored", "calibration", "heads")
RuleChange = Literal["stored", "rescaled", "refitted"]


class Outputs(NamedTuple):
    probabilities: np.ndarray
    """(cases, classes); NaN for a case without any."""
    decisions: np.ndarray
    """Class indices, or INCONCLUSIVE."""


@dataclass(frozen=True)
class Candidate:
    level: Level
    rule_change: RuleChange
    correction: Correction
    rule: Rule

    @property
    def is_change(self) -> bool:
        return (self.level, self.rule_change) != ("stored", "stored")

    def apply_to(self, pipeline: Pipeline) -> Pipeline:
        adapted = replace(pipeline, combiner=self.correction.combiner, rule=self.rule)
        return add_residuals(adapted, self.correction.residuals)


@dataclass(frozen=True)
class Selection:
    applied: Candidate
    before: Outputs
    after: Outputs
    """For each case, of the candidate that was selected and fitted without the case's group."""
    fold_count: int
    has_heads: bool


# The matrices are small, and further BLAS threads would only spin.
@threadpool_limits.wrap(limits=1)
def select_adaptation(
    pipeline: Pipeline, cases: Sequence[SiteCase], error_rate: float | None = None, seed: int = 0
) -> Selection:
    """The candidate to apply, which is the stored model unless the outer cross-validation confirms a gain.

    A candidate that is not confirmed gives way to those of lower levels, in a fixed order: scores never rank them.
    With `error_rate`, conformal floors at that rate replace the stored rule whether or not they gain.
    """
    selector = _Selector(pipeline, cases, error_rate, seed)
    indices, rejected = np.arange(len(cases)), list[Outputs]()
    fold_count, has_heads = len(selector.split_folds(indices)), selector.fitter.has_heads
    levels = LEVELS[1:]
    while True:
        candidate = selector.select_candidate(indices, levels)
        if candidate.is_change or not rejected:
            after = selector.cross_validate(levels)
            if selector.is_confirmed(candidate, after):
                return Selection(candidate, selector.before, after, fold_count, has_heads)
            rejected.append(after)
        if candidate.level == "stored":
            return Selection(selector.stored, selector.before, rejected[0], fold_count, has_heads)
        levels = LEVELS[1 : LEVELS.index(candidate.level)]


def compute_log_losses(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For each case; NaN where it has no probabilities."""
    return np.asarray(-np.log(probabilities[np.arange(len(labels)), labels].clip(MIN_PROBABILITY)))


class _Selector:
    def __init__(self, pipeline: Pipeline, cases: Sequence[SiteCase], error_rate: float | None, seed: int) -> None:
        self._pipeline, self._cases, self._seed = pipeline, cases, seed
        self._labels, self._groups = np.array([(case.label, case.group) for case in cases]).T
        self._rule, self._is_refit_required = pipeline.rule, error_rate is not None
        if error_rate is not None:
            floors, critical_class = (0.0,) * len(pipeline.classes), pipeline.rule.critical_class
            self._rule = Rule(
                pipeline.rule.positive, floors=floors, critical_class=critical_class, error_rate=error_rate
            )
        self.fitter = CorrectionFitter(pipeline, cases)
        self.stored = Candidate("stored", "stored", Correction(pipeline.combiner), pipeline.rule)
        self.before = self._predict(self.stored.correction, pipeline.rule, np.arange(len(cases)))
        self._is_scored = ~np.isnan(self.before.probabilities[:, 0])

    def split_folds(self, indices: np.ndarray) -> list[np.ndarray]:
        """For each fold, which of `indices` it holds out."""
        groups = self._groups[indices].tolist()
        count = SMALL_SITE_FOLDS if len(set(groups)) < LARGE_SITE_GROUPS else LARGE_SITE_FOLDS
        folds = np.array(assign_groups(groups, self._labels[indices].tolist(), [1 / count] * count, self._seed))
        return [folds == fold for fold in np.unique(folds)]

    def cross_validate(self, levels: Sequence[Level]) -> Outputs:
        indices = np.arange(len(self._cases))
        probabilities, decisions = (values.copy() for values in self.before)
        for is_test in self.split_folds(indices):
            candidate = self.select_candidate(indices[~is_test], levels)
            outputs = self._predict(candidate.correction, candidate.rule, indices[is_test])
            probabilities[is_test], decisions[is_test] = outputs
        return Outputs(probabilities, decisions)

    def is_confirmed(self, candidate: Candidate, after: Outputs) -> bool:
        gain = compute_decision_gain(self._rule, self._labels, self.before.decisions, after.decisions)
        if candidate.level == "stored":
            return self._is_refit_required or gain > 0
        indices = np.flatnonzero(self._is_scored)
        is_better = self._is_better(
            candidate.level, indices, self.before.probabilities[indices], after.probabilities[indices]
        )
        return is_better and (self._is_refit_required or gain >= -DECISION_TOLERANCE)

    def select_candidate(self, indices: np.ndarray, levels: Sequence[Level]) -> Candidate:
        """The highest level that lowers the log loss and has a rule whose decisions are no worse."""
        indices = indices[self._is_scored[indices]]
        folds = self.split_folds(indices)
        accepted: list[tuple[Level, list[Correction], np.ndarray]] = [
            ("stored", [self.stored.correction] * len(folds), self.before.probabilities[indices])
        ]
        for level in levels:
            if level == "heads" and not (self.fitter.has_heads and len(set(self._groups[indices])) >= MIN_HEAD_GROUPS):
                continue
            corrections = [self.fitter.fit_correction(indices[~is_test], level == "heads") for is_test in folds]
            probabilities = np.zeros_like(accepted[0][2])
            for is_test, correction in zip(folds, corrections, strict=True):
                probabilities[is_test] = self._predict_probabilities(correction, indices[is_test])
            if self._is_better(level, indices, accepted[-1][2], probabilities):
                accepted.append((level, corrections, probabilities))
        for level, corrections, probabilities in reversed(accepted):
            if change := self._select_rule_change(level, indices, folds, corrections, probabilities):
                is_stored = level == "stored"
                correction = corrections[0] if is_stored else self.fitter.fit_correction(indices, level == "heads")
                return Candidate(level, change, correction, self._fit_rule(change, indices, probabilities))
        return self.stored

    def _select_rule_change(
        self,
        level: Level,
        indices: np.ndarray,
        folds: Sequence[np.ndarray],
        corrections: Sequence[Correction],
        probabilities: np.ndarray,
    ) -> RuleChange | None:
        if self._is_refit_required:
            return "refitted"
        preferred: RuleChange = "stored" if self._rule.error_rate is None else "refitted"
        min_gains: dict[RuleChange, int] = (
            {preferred: 1} if level == "stored" else {preferred: 0, "rescaled": -DECISION_TOLERANCE}
        )
        for change, min_gain in min_gains.items():
            decisions = np.zeros(len(indices), int)
            for is_test, correction in zip(folds, corrections, strict=True):
                rule = self._fit_rule(change, indices[~is_test], probabilities[~is_test])
                decisions[is_test] = self._predict(correction, rule, indices[is_test]).decisions
            before = self.before.decisions[indices]
            if compute_decision_gain(self._rule, self._labels[indices], before, decisions) >= min_gain:
                return change
        return None

    def _fit_rule(self, change: RuleChange, indices: np.ndarray, probabilities: np.ndarray) -> Rule:
        """`probabilities` are the out-of-fold ones of those cases."""
        if change == "rescaled":
            return rescale_rule(self._rule, self.before.probabilities[indices], probabilities)
        return refit_rule(self._rule, CaseScores(self._labels[indices], probabilities, self._groups[indices]))

    def _predict(self, correction: Correction, rule: Rule, indices: np.ndarray) -> Outputs:
        pipeline = replace(self._pipeline, combiner=correction.combiner, rule=rule)
        records = [pipeline.predict_cases(correction.correct_results(self._cases[index]))[0] for index in indices]
        classes = {name: index for index, name in enumerate(pipeline.classes)}
        return Outputs(
            np.array([[record[f"p_{name}"] for name in classes] for record in records]),
            np.array([classes.get(record["decision"], INCONCLUSIVE) for record in records]),
        )

    def _predict_probabilities(self, correction: Correction, indices: np.ndarray) -> np.ndarray:
        pipeline = replace(self._pipeline, combiner=correction.combiner)
        return np.array([pipeline.predict_probabilities(correction.correct_results(self._cases[i])) for i in indices])

    def _is_better(self, level: Level, indices: np.ndarray, before: np.ndarray, after: np.ndarray) -> bool:
        """The log loss must fall. Heads also change the ranking of the cases, so their AUC must not fall."""
        labels = self._labels[indices]
        has_lower_loss = compute_log_losses(labels, after).mean() < compute_log_losses(labels, before).mean()
        return has_lower_loss and (level != "heads" or _compute_auc(labels, after) >= _compute_auc(labels, before))


def _compute_auc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean over the classes that are present."""
    statistics = [make_weighted_auc(labels == index, probabilities[:, index]) for index in np.unique(labels)]
    return float(np.mean([statistic(np.ones((1, len(labels)))) for statistic in statistics]))
