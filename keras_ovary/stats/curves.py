"""ROC curves, decision curves, and accuracy against the inconclusive fraction."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_ovary.stats.predictions import MISSING, Predictions

MAX_POINTS = 400
RISK_THRESHOLDS = np.arange(1, 100) / 100
MAX_ABSTENTION_FRACTION = 0.6


def compute_roc(model: Predictions, index: int) -> dict[str, list[float]] | None:
    """The curve of one class against the rest, or None where either is absent."""
    model = model.select(model.is_scored)
    truth = model.truth == index
    if truth.all() or not truth.any():
        return None
    order, counts = _sort_descending(model.scores[:, index])
    true_positives = np.r_[0, truth[order].cumsum()][counts]
    return {
        "false_positive_rate": ((counts - true_positives) / (~truth).sum()).round(5).tolist(),
        "sensitivity": (true_positives / truth.sum()).round(5).tolist(),
    }


def compute_decision_curve(model: Predictions, comparators: Mapping[str, Predictions]) -> dict[str, Any] | None:
    """Net benefit (Vickers and Elkin 2006) of treating at each risk threshold, for two classes and probabilities.

    A case without a probability, or one that a comparator leaves inconclusive, counts as treated. A comparator
    with missing cells has no curve, because it would describe other cases.
    """
    truth = model.truth == model.positive
    if not model.is_probability or model.positive is None or truth.all() or not truth.any():
        return None

    def compute_net_benefit(is_treated: np.ndarray, threshold: Any) -> Any:
        return (is_treated & truth).mean() - (is_treated & ~truth).mean() * threshold / (1 - threshold)

    def compute_curve(predictions: Predictions) -> list[float]:
        if not predictions.is_probability:
            return compute_net_benefit(
                (predictions.predicted_labels == model.positive) | ~predictions.is_conclusive, RISK_THRESHOLDS
            ).tolist()
        risks = np.nan_to_num(predictions.scores[:, model.positive], nan=1)
        return [float(compute_net_benefit(risks >= threshold, threshold)) for threshold in RISK_THRESHOLDS]

    complete = {
        name: other
        for name, other in comparators.items()
        if other.has_predicted_labels and MISSING not in other.predicted_labels
    }
    return {
        "threshold": RISK_THRESHOLDS.tolist(),
        "model": compute_curve(model),
        "all": compute_net_benefit(np.ones(len(truth), bool), RISK_THRESHOLDS).tolist(),
        "comparators": {name: compute_curve(other) for name, other in complete.items()},
    }


def compute_abstention_curve(model: Predictions) -> dict[str, list[float]] | None:
    """Accuracy of the likeliest class as the least confident cases are excluded, after those with no probability."""
    scored = model.select(model.is_scored)
    if not model.is_probability or not len(scored):
        return None
    order, retained_counts = _sort_descending(scored.scores.max(axis=1))
    predicted_labels = scored.scores.argmax(axis=1)
    if model.positive is not None:
        predicted_labels = np.where(scored.scores[:, model.positive] >= 0.5, model.positive, 1 - model.positive)
    retained_counts = retained_counts[retained_counts >= (1 - MAX_ABSTENTION_FRACTION) * len(scored)][::-1]
    correct_counts = (predicted_labels == scored.truth)[order].cumsum()[retained_counts - 1]
    return {
        "inconclusive": (1 - retained_counts / len(model)).tolist(),
        "accuracy": (correct_counts / retained_counts).tolist(),
    }


def _sort_descending(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order from the highest score, and the counts from 0 at which it can be cut without splitting a tie."""
    order = np.argsort(-scores)
    counts = np.r_[0, np.flatnonzero(np.diff(scores[order])) + 1, len(scores)]
    return order, counts[np.linspace(0, len(counts) - 1, min(len(counts), MAX_POINTS)).round().astype(int)]
