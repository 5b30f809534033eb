"""Several models on the same cases: each pair's tests, corrected for the number of pairs."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from keras_ovary.stats import resampling
from keras_ovary.stats.auc import ONE_CLASS, compare_paired_aucs, make_weighted_auc
from keras_ovary.stats.estimates import Z_95, Estimate, make_estimate, make_undefined, make_untested
from keras_ovary.stats.predictions import Predictions
from keras_ovary.stats.proportions import run_mcnemar_test

MEASURES = ("auc", "accuracy", "accuracy_worst_case", "dice")
NO_VARIANCE_REASON = "the difference does not vary between patients"


def find_common_scored(models: Mapping[str, Predictions]) -> np.ndarray:
    return np.logical_and.reduce([model.is_scored for model in models.values()])


def compare_all_pairs(
    models: Mapping[str, Predictions], dice: Mapping[str, np.ndarray], dice_patients: np.ndarray
) -> list[dict[str, Any]]:
    """For each pair and measure, the first's estimate minus the second's, with `p` and `p_holm`.

    The models hold the same cases in one order, and `dice` holds the same images for those models that have any.
    """
    scored, pairs = find_common_scored(models), []
    for (first, first_model), (second, second_model) in itertools.combinations(models.items(), 2):
        both_conclusive = first_model.is_conclusive & second_model.is_conclusive
        tests = {
            "auc": compare_scored_aucs(first_model.select(scored), second_model.select(scored)),
            "accuracy": _compare_accuracies(first_model.select(both_conclusive), second_model.select(both_conclusive)),
        }
        if not all(model.is_conclusive.all() for model in models.values()):
            tests["accuracy_worst_case"] = _compare_accuracies(first_model, second_model)
        if first in dice and second in dice:
            tests["dice"] = estimate_mean_difference(dice[first] - dice[second], dice_patients)
        pairs.append({"first": first, "second": second, **tests})
    for measure in MEASURES:
        family: list[Any] = [pair[measure] for pair in pairs if measure in pair]
        for test, adjusted in zip(family, adjust_holm([test["p"] for test in family]), strict=True):
            test["p_holm"] = adjusted
    return pairs


def adjust_holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down adjustment (1979). A test that could not be made stays None and does not count."""
    tested = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    steps = itertools.accumulate((min(1.0, p * (len(tested) - rank)) for rank, (p, _) in enumerate(tested)), max)
    adjusted = {index: step for (_, index), step in zip(tested, steps, strict=True)}
    return [adjusted.get(index) for index in range(len(p_values))]


def estimate_mean_difference(differences: np.ndarray, patients: np.ndarray) -> Estimate:
    """The paired t test with an error clustered by patient, which is the usual one where each has one row."""
    patient_count, mean = len(np.unique(patients)), float(differences.mean())
    if patient_count < 2:
        return make_estimate(mean, np.nan, np.nan) | make_untested("needs two patients")
    sums = np.bincount(resampling.encode_patients(patients), differences - mean)
    standard_error = math.sqrt(patient_count / (patient_count - 1) * (sums @ sums)) / len(differences)
    if standard_error < 1e-12:
        return make_estimate(mean, np.nan, np.nan) | make_untested(NO_VARIANCE_REASON)
    margin = stdtrit(patient_count - 1, 0.975) * standard_error
    return make_estimate(mean, mean - margin, mean + margin) | {
        "p": float(2 * stdtr(patient_count - 1, -abs(mean) / standard_error))
    }


def compare_scored_aucs(first: Predictions, second: Predictions) -> Estimate:
    """The first AUC, or mean AUC over classes, minus the second. Both score every case."""
    present = np.unique(first.truth)
    if len(present) < 2:
        return make_undefined(ONE_CLASS) | make_untested(ONE_CLASS)
    if (positive := first.positive) is not None:
        return compare_paired_aucs(
            first.truth == positive, first.scores[:, positive], second.scores[:, positive], first.patients
        )
    auc_functions = [
        [make_weighted_auc(model.truth == index, model.scores[:, index]) for model in (first, second)]
        for index in present
    ]

    def compute_difference(weights: np.ndarray) -> np.ndarray:
        return resampling.average_defined(
            np.column_stack([first_auc(weights) - second_auc(weights) for first_auc, second_auc in auc_functions])
        )

    (result,) = resampling.bootstrap(compute_difference, first.patients)
    if result["low"] is None or result["low"] == result["high"]:
        return result | make_untested(NO_VARIANCE_REASON)
    # The interval's width gives the standard error, and the interval is centred so that it agrees with the test.
    value, margin = result["value"], (result["high"] - result["low"]) / 2
    return make_estimate(value, value - margin, value + margin) | {"p": float(2 * ndtr(-abs(value) * Z_95 / margin))}


def _compare_accuracies(first: Predictions, second: Predictions) -> dict[str, Any]:
    """An inconclusive case counts as wrong."""
    difference = float(first.is_correct.mean() - second.is_correct.mean()) if len(first) else None
    return {"value": difference, **run_mcnemar_test(first.is_correct, second.is_correct, first.patients)}
