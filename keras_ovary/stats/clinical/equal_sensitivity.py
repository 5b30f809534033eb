"""A model's specificity at a comparator's own sensitivity, and non-inferiority."""

from typing import Any

import numpy as np

from keras_ovary.stats import resampling
from keras_ovary.stats.auc import TOO_FEW_PATIENTS
from keras_ovary.stats.estimates import Estimate, make_estimate, make_undefined
from keras_ovary.stats.predictions import INCONCLUSIVE, MISSING, Predictions
from keras_ovary.stats.proportions import estimate_proportion

DEFAULT_MARGIN = 0.05


def compare_at_equal_sensitivity(model: Predictions, comparator: Predictions, margin: float | None) -> dict[str, Any]:
    """The model at the highest threshold that reaches the comparator's sensitivity, on the cases that it rated.

    A case that the comparator leaves inconclusive, or that the model does not score, counts as called positive.
    `difference` is the model's specificity minus the comparator's.
    """
    is_rated = comparator.predicted_labels != MISSING
    model, labels = model.select(is_rated), comparator.predicted_labels[is_rated]
    truth, patients = model.truth == model.positive, model.patients
    is_called = (labels == model.positive) | (labels == INCONCLUSIVE)
    scores = np.where(model.is_scored, model.scores[:, model.positive], np.inf)
    result: dict[str, Any] = {
        "cases": len(model),
        "total": len(is_rated),
        "unresolved": int(((labels == INCONCLUSIVE) | ~model.is_scored).sum()),
        "margin": DEFAULT_MARGIN if margin is None else margin,
    }
    if min(len(np.unique(patients[in_class])) for in_class in (truth, ~truth)) < 2:
        return result | {"difference": make_undefined(f"it {TOO_FEW_PATIENTS}")}
    if not is_called[truth].any():
        return result | {"difference": make_undefined("the comparator's sensitivity is 0")}
    threshold = np.sort(scores[truth])[(truth & ~is_called).sum()]
    for name, is_predicted_positive in {"model": scores >= threshold, "comparator": is_called}.items():
        result[name] = {
            "sensitivity": estimate_proportion(is_predicted_positive[truth], patients[truth]),
            "specificity": estimate_proportion(~is_predicted_positive[~truth], patients[~truth]),
        }
    value = result["model"]["specificity"]["value"] - result["comparator"]["specificity"]["value"]
    specificities, differences = _draw_specificities(truth, scores, is_called, patients)
    result["model"]["specificity"] |= _make_interval(result["model"]["specificity"]["value"], specificities)
    difference = _make_interval(value, differences)
    return result | {
        "threshold": float(threshold) if model.is_probability and np.isfinite(threshold) else None,
        "difference": difference,
        "conclusion": _classify_difference(difference, result["margin"]),
    }


def _draw_specificities(
    truth: np.ndarray, scores: np.ndarray, is_called: np.ndarray, patients: np.ndarray
) -> np.ndarray:
    """(2, resamples): the model's specificity and the difference, by a Bayesian bootstrap of patients (Rubin 1981).

    Each draw finds the comparator's sensitivity and the model's threshold anew. The ordinary bootstrap never draws a
    threshold below the lowest positive score, so it overstates the specificity at a high sensitivity. Here the ROC
    curve continues in a straight line from that score to a specificity of 0, over the weight of one further patient.
    """
    order = np.argsort(scores)
    positives, negatives = order[truth[order]], order[~truth[order]]
    below = np.r_[0, np.searchsorted(scores[negatives], scores[positives], "left"), len(negatives)]
    codes = resampling.encode_patients(patients)
    cases_per_patient = len(codes) / (codes.max() + 1)
    generator, block_size = np.random.default_rng(resampling.SEED), max(1, resampling.WEIGHTS_PER_BLOCK // len(codes))
    blocks = []
    for start in range(0, resampling.RESAMPLES, block_size):
        size = min(block_size, resampling.RESAMPLES - start)
        weights = generator.standard_exponential((size, codes.max() + 1))
        positive_weights, negative_weights = weights[:, codes[positives]], weights[:, codes[negatives]]
        # Half a patient is Jeffreys's prior, which keeps a rate of 0 or 1 uncertain.
        tail, prior_misses, prior_gain, prior_loss = cases_per_patient * generator.standard_gamma(
            [[1.0], [0.5], [0.5], [0.5]], (4, size)
        )
        allowed_misses = positive_weights @ ~is_called[positives] + prior_misses
        misses = np.column_stack([np.zeros(size), tail, positive_weights]).cumsum(axis=1)
        true_negatives = np.column_stack([np.zeros(size), negative_weights]).cumsum(axis=1)[:, below]
        rows, upper = np.arange(size), (misses < allowed_misses[:, None]).sum(axis=1).clip(1, len(below) - 1)
        fraction = (allowed_misses - misses[rows, upper - 1]) / (misses[rows, upper] - misses[rows, upper - 1])
        low, high = true_negatives[rows, upper - 1], true_negatives[rows, upper]
        model_weight = low + fraction.clip(0, 1) * (high - low) + prior_gain
        comparator_weight = negative_weights @ ~is_called[negatives] + prior_loss
        total_weight = negative_weights.sum(axis=1) + prior_gain + prior_loss
        blocks.append(np.array([model_weight, model_weight - comparator_weight]) / total_weight)
    return np.hstack(blocks)


def _make_interval(value: float, draws: np.ndarray) -> Estimate:
    low, high = np.quantile(draws, [0.025, 0.975])
    return make_estimate(value, min(low, value), max(high, value))


def _classify_difference(difference: Estimate, margin: float) -> str:
    if difference["low"] > -margin:
        return "superior" if difference["low"] > 0 else "non-inferior"
    return "inferior" if difference["high"] < -margin else "non-inferiority not shown"
