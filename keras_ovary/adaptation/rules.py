"""A decision rule for a new site, and how two sets of decisions compare."""

from dataclasses import replace

import numpy as np

from keras_ovary.pipeline.decide import Rule
from keras_ovary.stats.thresholds import find_error_threshold
from keras_ovary.study.parts.conformal import BINARY_ERROR_RATE, MAX_FLOOR
from keras_ovary.study.parts.decision import CaseScores, shift_odds


def list_controlled_classes(rule: Rule) -> list[int]:
    """The classes to which `rule.error_rate` applies."""
    if rule.error_rate is None:
        return []
    return list(range(len(rule.floors))) if rule.floors or rule.positive is None else [rule.positive]


def refit_rule(rule: Rule, scores: CaseScores) -> Rule:
    """The thresholds that keep `rule.error_rate` on held-out `scores`. A rule that states no rate is unchanged."""
    if rule.error_rate is None:
        return rule
    floors = [
        find_error_threshold(scores.probabilities[is_member, index], scores.groups[is_member], rule.error_rate)
        for index in list_controlled_classes(rule)
        for is_member in [scores.labels == index]
    ]
    if rule.floors:
        return replace(rule, threshold=0.5, floors=tuple(min(floor, MAX_FLOOR) for floor in floors))
    band = tuple(shift_odds(shift_odds(edge, 1 - rule.threshold), floors[0]) for edge in rule.band if rule.threshold)
    return replace(rule, threshold=floors[0], band=band)


def rescale_rule(rule: Rule, stored: np.ndarray, corrected: np.ndarray) -> Rule:
    """Move each threshold to the same quantile of the `corrected` probabilities as it has of the `stored` ones."""
    stored, corrected = (np.pad(np.sort(values, axis=0), [(1, 1), (0, 0)]) for values in (stored, corrected))
    stored[-1] = corrected[-1] = 1

    def rescale(value: float, index: int) -> float:
        return float(np.interp(value, stored[:, index], corrected[:, index]))

    if rule.floors:
        floors = (min(rescale(floor, index), MAX_FLOOR) for index, floor in enumerate(rule.floors))
        return replace(rule, floors=tuple(floors))
    if (positive := rule.positive) is None:
        return rule
    band = tuple(rescale(edge, positive) for edge in rule.band)
    return replace(rule, threshold=rescale(rule.threshold, positive), band=band)


def count_errors(labels: np.ndarray, decisions: np.ndarray, class_index: int) -> int:
    """The cases of one class that were called another. A negative decision is inconclusive."""
    return int(((labels == class_index) & (decisions >= 0) & (decisions != class_index)).sum())


def compute_decision_gain(rule: Rule, labels: np.ndarray, before: np.ndarray, after: np.ndarray) -> float:
    """The gain in correct decisions, where each error above a class's limit costs 1 / error rate of them.

    The limit is the stated rate of the class's cases, rounded up. Without a rate, the critical class is limited to its
    errors `before`.
    """
    error_rate = rule.error_rate or BINARY_ERROR_RATE
    limits = {index: np.ceil(error_rate * (labels == index).sum() - 1e-9) for index in list_controlled_classes(rule)}
    if rule.critical_class is not None:
        limits.setdefault(rule.critical_class, count_errors(labels, before, rule.critical_class))

    def compute_utility(decisions: np.ndarray) -> float:
        excess = sum(max(0, count_errors(labels, decisions, index) - limit) for index, limit in limits.items())
        return float((decisions == labels).sum() - excess / error_rate)

    return compute_utility(after) - compute_utility(before)
