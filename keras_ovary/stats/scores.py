"""The scores of one set of predictions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from keras_ovary.stats import resampling
from keras_ovary.stats.auc import ONE_CLASS, bootstrap_auc, estimate_auc, make_weighted_auc
from keras_ovary.stats.estimates import Estimate, make_estimate, make_undefined
from keras_ovary.stats.predictions import CLASS_SEPARATOR, MISSING, Predictions
from keras_ovary.stats.proportions import estimate_proportion

RATES = ("sensitivity", "specificity", "accuracy", "ppv", "npv")
CLASS_SCORES = ("auc", "accuracy", "f1", "sensitivity", "specificity")
NO_CUT_OFF = "the score is not a probability and has no cut-off"
NO_SCORES = "decisions give one operating point, not a curve"


def compute_scores(model: Predictions) -> dict[str, Any]:
    """AUC, the rates among conclusive cases and, where some are inconclusive, the other ways to count those."""
    missing = model.predicted_labels == MISSING
    model = model.select(~missing)
    result = {
        "cases": len(model),
        "patients": len(np.unique(model.patients)),
        "missing": int(missing.sum()),
        "auc": compute_auc(model, resample=True),
        **compute_rates(model),
        "inconclusive": compute_inconclusive_fraction(model),
    }
    if model.has_scores and not model.is_scored.all():
        result["auc_worst_case"] = compute_auc(_rank_unscored_wrongly(model))
    if model.has_predicted_labels:
        result["confusion"] = compute_confusion_matrix(model)
        if not model.is_conclusive.all():
            result["worst_case"] = compute_rates(make_worst_case(model))
            if model.positive is not None:
                result["inconclusive_as_positive"] = compute_rates(model.resolve_inconclusive(model.positive))
    return result


def compute_auc(model: Predictions, resample: bool = False) -> Estimate:
    """The AUC over `n` scored cases of `total`; with more than two classes, the mean of each against the rest."""
    scored = model.select(model.is_scored)
    counts = {"n": len(scored), "total": len(model)}
    present = np.unique(scored.truth)
    if not model.has_scores:
        return make_undefined(NO_SCORES)
    if len(present) < 2:
        detail = f"all are {model.classes[present[0]]}" if len(present) else "there are none"
        return make_undefined(f"{ONE_CLASS}, and {detail}") | counts
    if model.positive is None:
        auc_statistics = [make_weighted_auc(scored.truth == index, scored.scores[:, index]) for index in present]
        (mean,) = resampling.bootstrap(
            lambda weights: resampling.average_defined(
                np.column_stack([statistic(weights) for statistic in auc_statistics])
            ),
            scored.patients,
        )
        return mean | counts | {"classes": len(present)}
    arrays = scored.truth == model.positive, scored.scores[:, model.positive], scored.patients
    return estimate_auc(*arrays) | counts | ({"bootstrap": bootstrap_auc(*arrays)} if resample else {})


def compute_rates(model: Predictions) -> dict[str, Estimate]:
    """Among conclusive cases: accuracy and, with two classes, sensitivity, specificity, PPV and NPV."""
    if not model.has_predicted_labels:
        return {name: make_undefined(NO_CUT_OFF) for name in RATES}
    model = model.select(model.is_conclusive)
    if model.positive is None:
        return {"accuracy": estimate_proportion(model.is_correct, model.patients, "no conclusive case")}
    return _compute_one_vs_rest_rates(model, model.positive)


def compute_inconclusive_fraction(model: Predictions) -> Estimate:
    """With a bootstrap interval; Jeffreys where resampling cannot vary it, as when no case is inconclusive."""
    is_inconclusive = model.is_inconclusive
    fraction = estimate_proportion(is_inconclusive, model.patients)
    if 0 < fraction["n"] < fraction["total"]:
        (resampled,) = resampling.bootstrap(resampling.make_mean_statistic(is_inconclusive), model.patients)
        return fraction | resampled if resampled["low"] is not None else fraction
    return fraction


def score_possible_classes(model: Predictions, cells: Sequence[str]) -> dict[str, Any] | None:
    """How often a case's `possible_classes` hold its true class, and their mean number. None if none is ruled out.

    A case without probabilities has an empty set, which counts against the coverage and is left out of the size.
    """
    padded_cells = [f"{CLASS_SEPARATOR}{cell}{CLASS_SEPARATOR}" for cell in cells]
    names = [f"{CLASS_SEPARATOR}{name}{CLASS_SEPARATOR}" for name in model.classes]
    is_possible = np.array([[name in cell for name in names] for cell in padded_cells])
    if not model.is_scored.any() or is_possible[model.is_scored].all():
        return None
    sizes = resampling.make_mean_statistic(is_possible[model.is_scored].sum(axis=1))
    return {
        "coverage": estimate_proportion(is_possible[np.arange(len(model)), model.truth], model.patients),
        "mean_size": resampling.bootstrap(sizes, model.patients[model.is_scored])[0],
    }


def make_worst_case(model: Predictions) -> Predictions:
    """`model` with an incorrect class for every inconclusive case."""
    return model.resolve_inconclusive((model.truth + 1) % len(model.classes))


def compute_confusion_matrix(model: Predictions) -> list[list[int]]:
    """Rows are true classes; columns are predicted classes, then inconclusive."""
    count = len(model.classes)
    cells = model.truth * (count + 1) + np.where(model.is_conclusive, model.predicted_labels, count)
    return np.bincount(cells, minlength=count * (count + 1)).reshape(count, -1).tolist()


def compute_class_scores(model: Predictions) -> dict[str, Any]:
    """Each class against the rest under `classes`, and the `mean` over the classes that occur."""
    scored, predicted = model.select(model.is_scored), model.select(model.is_conclusive)
    present = np.unique(predicted.truth)
    mean = {name: make_undefined("no conclusive case") for name in CLASS_SCORES} | {"auc": compute_auc(model)}
    f1 = {}
    if len(present):
        figures = resampling.bootstrap(_make_class_statistic(predicted, present), predicted.patients)
        mean |= dict(zip(CLASS_SCORES[1:], figures[:4], strict=True))
        f1 = dict(zip(present.tolist(), figures[4:], strict=True))
        if len(present) == 1:
            mean["specificity"] = make_undefined("all conclusive cases are of one class")
    classes = {
        name: {
            "cases": int((model.truth == index).sum()),
            "auc": estimate_auc(scored.truth == index, scored.scores[:, index], scored.patients)
            if model.has_scores
            else make_undefined(NO_SCORES),
            "f1": f1.get(index, make_undefined(f"no conclusive case is {name}")),
            **_compute_one_vs_rest_rates(predicted, index),
        }
        for index, name in enumerate(model.classes)
    }
    return {"classes": classes, "mean": mean, "inconclusive": len(model) - len(predicted)}


def average_over_folds(model: Predictions, folds: np.ndarray) -> dict[str, Any]:
    """`compute_class_scores` by fold, averaged over the `folds` that define a figure, with a t interval."""
    fold_scores = [compute_class_scores(model.select(folds == fold)) for fold in np.unique(folds)]

    def average_rows(rows: list[dict[str, Any]]) -> dict[str, Estimate]:
        return {name: _estimate_t_interval([row[name]["value"] for row in rows]) for name in CLASS_SCORES}

    return {
        "classes": {name: average_rows([fold["classes"][name] for fold in fold_scores]) for name in model.classes},
        "mean": average_rows([fold["mean"] for fold in fold_scores]),
        "inconclusive": sum(fold["inconclusive"] for fold in fold_scores),
    }


def _compute_one_vs_rest_rates(model: Predictions, index: int) -> dict[str, Estimate]:
    name, truth, predicted = model.classes[index], model.truth == index, model.predicted_labels == index
    other = model.classes[1 - index] if len(model.classes) == 2 else f"other than {name}"
    denominators = {
        "sensitivity": (truth, f"no conclusive case is {name}"),
        "specificity": (~truth, f"no conclusive case is {other}"),
        "accuracy": (np.ones(len(model), bool), "no conclusive case"),
        "ppv": (predicted, f"no case is called {name}"),
        "npv": (~predicted, f"no case is called {other}"),
    }
    is_correct = truth == predicted
    return {
        rate: estimate_proportion(is_correct[rows], model.patients[rows], why)
        for rate, (rows, why) in denominators.items()
    }


def _make_class_statistic(model: Predictions, present: np.ndarray) -> resampling.Statistic:
    truth, predicted = model.truth[:, None] == present, model.predicted_labels[:, None] == present
    cells = np.hstack([truth & predicted, truth & ~predicted, ~truth & predicted, ~truth & ~predicted]).astype(float)

    def compute_figures(weights: np.ndarray) -> np.ndarray:
        tp, fn, fp, tn = np.split(weights @ cells, 4, axis=1)
        f1 = np.where(tp + fn > 0, 2 * tp / (2 * tp + fp + fn), np.nan)
        figures = np.stack([(tp + tn) / (tp + fn + fp + tn), f1, tp / (tp + fn), tn / (tn + fp)], axis=1)
        return np.hstack([resampling.average_defined(figures), f1])

    return compute_figures


def _rank_unscored_wrongly(model: Predictions) -> Predictions:
    worst_scores = np.where(np.eye(len(model.classes), dtype=bool)[model.truth], -np.inf, np.inf)
    return replace(model, scores=np.where(model.is_scored[:, None], model.scores, worst_scores))


def _estimate_t_interval(values: list[float | None]) -> Estimate:
    defined = np.array([value for value in values if value is not None])
    if not len(defined):
        return make_undefined("undefined in every fold")
    mean, count = defined.mean(), len(defined)
    if np.ptp(defined) == 0:
        return make_estimate(mean, np.nan, np.nan, "no interval: the folds that define it do not differ") | {
            "folds": count
        }
    margin = stdtrit(count - 1, 0.975) * defined.std(ddof=1) / np.sqrt(count)
    return make_estimate(mean, max(0, mean - margin), min(1, mean + margin)) | {"folds": count}
