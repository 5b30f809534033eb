"""All statistics of one model's predictions, whether they come from a run or a user's table."""

from typing import Any

import numpy as np

from keras_ovary.stats import curves
from keras_ovary.stats.calibration import assess_calibration
from keras_ovary.stats.clinical.equal_sensitivity import compare_at_equal_sensitivity
from keras_ovary.stats.clinical.sample_size import estimate_sample_sizes
from keras_ovary.stats.comparisons import (
    PredictionsByName,
    build_performance_rows,
    compare_all_predicted_labels,
    compare_aucs,
    compare_predicted_labels,
)
from keras_ovary.stats.predictions import Predictions
from keras_ovary.stats.proportions import compute_predictive_values
from keras_ovary.stats.scores import compute_class_scores, compute_scores

MODEL = "Model"


def evaluate_predictions(
    model: Predictions,
    members: PredictionsByName,
    rules: PredictionsByName,
    comparators: PredictionsByName,
    prevalence: float | None,
    margin: float | None = None,
) -> dict[str, Any]:
    """The model's figures at the top level, and the others' by name. All describe the same cases, in one order."""
    matching_rule = next(
        (name for name, rule in rules.items() if np.array_equal(rule.predicted_labels, model.predicted_labels)), None
    )
    models = {MODEL if matching_rule is None else f"{MODEL} ({matching_rule})": model}
    models |= {name: rule for name, rule in rules.items() if name != matching_rule}
    result: dict[str, Any] = {
        "classes": list(model.classes),
        "positive": None if model.positive is None else model.classes[model.positive],
        "class_counts": {name: int((model.truth == index).sum()) for index, name in enumerate(model.classes)},
        **_score_with_curve(model),
        "members": {name: _score_against_model(model, member) for name, member in members.items()},
        "rules": {name: compute_scores(rule) for name, rule in rules.items()},
        "comparators": {name: _score_against_model(model, other) for name, other in comparators.items()},
        "performance": build_performance_rows(models, comparators, prevalence),
        "paired_tests": compare_all_predicted_labels(models, comparators),
        "calibration": assess_calibration(model),
        "decision_curve": curves.compute_decision_curve(model, comparators),
        "abstention_curve": curves.compute_abstention_curve(model),
    }
    if model.positive is None:
        result["per_class"] = compute_class_scores(model)
        result["class_rocs"] = {name: curves.compute_roc(model, index) for index, name in enumerate(model.classes)}
        return result
    positive_fraction = float(np.mean(model.truth == model.positive))
    result["sample_size"] = estimate_sample_sizes(result["auc"]["value"], positive_fraction, model.is_probability)
    for name, comparator in comparators.items():
        if model.has_scores and comparator.has_predicted_labels:
            tests = result["comparators"][name]["against_model"]
            tests["equal_sensitivity"] = compare_at_equal_sensitivity(model, comparator, margin)
    if prevalence is not None:
        values = compute_predictive_values(result["sensitivity"], result["specificity"], prevalence)
        result["at_prevalence"] = {"prevalence": prevalence, **values}
    return result


def _score_with_curve(predictions: Predictions) -> dict[str, Any]:
    return compute_scores(predictions) | {
        "roc": None if predictions.positive is None else curves.compute_roc(predictions, predictions.positive)
    }


def _score_against_model(model: Predictions, other: Predictions) -> dict[str, Any]:
    """Another method's scores, and under `against_model` the paired tests of the model against it."""
    tests = {}
    if model.positive is not None and model.has_scores and other.has_scores:
        tests["auc"] = compare_aucs(model, other)
    if model.has_predicted_labels and other.has_predicted_labels:
        tests["calls"] = compare_predicted_labels(model, other)
    return _score_with_curve(other) | {"against_model": tests}
