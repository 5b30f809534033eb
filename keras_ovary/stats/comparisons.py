"""Models, rules and comparators in one table, as in Table 2 of Christiansen et al. 2021, with paired tests."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_ovary.stats.auc import compare_paired_aucs
from keras_ovary.stats.predictions import INCONCLUSIVE, MISSING, Predictions
from keras_ovary.stats.proportions import compute_predictive_values, run_mcnemar_test
from keras_ovary.stats.scores import compute_inconclusive_fraction, compute_rates, make_worst_case

ALL, CONCLUSIVE, WORST = "all cases", "conclusive cases only", "worst case: inconclusive counted as wrong"

PredictionsByName = Mapping[str, Predictions]


def build_performance_rows(
    models: PredictionsByName, comparators: PredictionsByName, prevalence: float | None
) -> list[dict[str, Any]]:
    """A row for each model and comparator, or several where it leaves cases inconclusive."""
    rows = []
    for name, predictions in [*models.items(), *comparators.items()]:
        for handling, resolved in (
            _list_handlings(predictions, comparators).items() if predictions.has_predicted_labels else ()
        ):
            rated = resolved.select(resolved.predicted_labels != MISSING)
            row: dict[str, Any] = {"name": name, "handling": handling, "missing": len(resolved) - len(rated)}
            row |= {"inconclusive": compute_inconclusive_fraction(rated), **compute_rates(rated)}
            if prevalence is not None and predictions.positive is not None:
                row["at_prevalence"] = compute_predictive_values(row["sensitivity"], row["specificity"], prevalence)
            rows.append(row)
    return rows


def compare_all_predicted_labels(models: PredictionsByName, comparators: PredictionsByName) -> list[dict[str, Any]]:
    """McNemar tests of each model against each comparator, for each way to count inconclusive cases but the worst."""
    tests = []
    for name, model in models.items():
        for comparator_name, comparator in comparators.items():
            if not (model.has_predicted_labels and comparator.has_predicted_labels):
                continue
            model_handlings, comparator_handlings = (
                _list_handlings(model, comparators),
                _list_handlings(comparator, comparators),
            )
            for handling in [key for key in model_handlings | comparator_handlings if key not in (ALL, WORST)] or [ALL]:
                pair = compare_predicted_labels(
                    model_handlings.get(handling, model), comparator_handlings.get(handling, comparator)
                )
                tests.append({"first": name, "second": comparator_name, "handling": handling, **pair})
    return tests


def compare_predicted_labels(first: Predictions, second: Predictions) -> dict[str, Any]:
    """McNemar tests on the `cases` to which both give a class."""
    is_paired = first.is_conclusive & second.is_conclusive
    subsets = {"accuracy": is_paired}
    if first.positive is not None:
        positive = first.truth == first.positive
        subsets = {"sensitivity": is_paired & positive, "specificity": is_paired & ~positive} | subsets
    tests = {
        rate: run_mcnemar_test(first.is_correct[rows], second.is_correct[rows], first.patients[rows])
        for rate, rows in subsets.items()
    }
    return {"cases": int(is_paired.sum()), "total": len(first), **tests}


def compare_aucs(first: Predictions, second: Predictions) -> dict[str, Any]:
    """The first AUC minus the second, on the `cases` that both score. For two classes."""
    is_paired = first.is_scored & second.is_scored
    first_scores, second_scores = (predictions.scores[is_paired, first.positive] for predictions in (first, second))
    test = compare_paired_aucs(
        first.truth[is_paired] == first.positive, first_scores, second_scores, first.patients[is_paired]
    )
    return test | {"cases": int(is_paired.sum()), "total": len(first)}


def _list_handlings(predictions: Predictions, comparators: PredictionsByName) -> dict[str, Predictions]:
    """The ways to count inconclusive cases. The first comparator that predicts labels acts as the second stage."""
    if not np.any(predictions.predicted_labels == INCONCLUSIVE):
        return {ALL: predictions}
    handlings = {CONCLUSIVE: predictions}
    if predictions.positive is not None:
        handlings[f"inconclusive counted as {predictions.classes[predictions.positive]}"] = (
            predictions.resolve_inconclusive(predictions.positive)
        )
    second_stage = next((name for name, comparator in comparators.items() if comparator.has_predicted_labels), None)
    if second_stage is not None and comparators[second_stage] is not predictions:
        handlings[f"inconclusive settled by {second_stage}"] = predictions.resolve_inconclusive(
            comparators[second_stage].predicted_labels
        )
    return handlings | {WORST: make_worst_case(predictions)}
