"""A clinical, an image and a combined model on the same cases."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_ovary.data.clinical.columns import ClinicalColumn
from keras_ovary.data.clinical.encoding import fit_encoding
from keras_ovary.data.clinical.model_names import CLINICAL, COMBINED, IMAGE
from keras_ovary.errors import Refusal
from keras_ovary.stats import curves, resampling
from keras_ovary.stats.calibration import assess_calibration, compute_log_odds
from keras_ovary.stats.clinical.logistic import run_likelihood_ratio_test
from keras_ovary.stats.pairwise import compare_scored_aucs
from keras_ovary.stats.predictions import INCONCLUSIVE, Predictions
from keras_ovary.stats.scores import compute_auc

FOLD_COUNT, MIN_CLASS_PATIENTS = 10, 10
CROSS_VALIDATION_INFLATION = 2.0
"""Cross-validation uses each pair of patients twice, once with either in training. That up to doubles the variance of
the association between an uninformative score and the label, and a plain test would reject 15 % of the time."""


def compare_models(models: Mapping[str, Predictions]) -> dict[str, Any]:
    """`models` has the keys CLINICAL, IMAGE and COMBINED, and each scores every case."""
    combined = models[COMBINED]
    return {
        "models": {
            name: {
                "auc": compute_auc(model),
                "roc": None if model.positive is None else curves.compute_roc(model, model.positive),
                "calibration": assess_calibration(model),
            }
            for name, model in models.items()
        },
        "auc_gains": {
            IMAGE: compare_scored_aucs(combined, models[CLINICAL]),
            CLINICAL: compare_scored_aucs(combined, models[IMAGE]),
        },
        "decision_curve": curves.compute_decision_curve(combined, {name: models[name] for name in (CLINICAL, IMAGE)}),
    }


def encode_image_score(image: Predictions) -> np.ndarray:
    """(cases, 1), or (cases, classes) with more than two: log odds, or else standard deviations from the mean."""
    scores = image.scores if image.positive is None else image.scores[:, [image.positive]]
    if image.is_probability:
        return np.column_stack([compute_log_odds(column) for column in scores.T])
    return np.asarray((scores - scores.mean()) / (scores.std() or 1))


def run_added_value_tests(image: Predictions, clinical_terms: np.ndarray, folds: Sequence[str]) -> dict[str, Any]:
    """Likelihood-ratio tests of adding the IMAGE score to the CLINICAL terms, and the reverse. For two classes.

    With several `folds`, each has its own intercept, because a held-out score carries its training set's prevalence.
    """
    truth, score = image.truth == image.positive, encode_image_score(image)
    fold_terms = np.equal.outer(np.array(folds, str), np.unique(np.array(folds, str))[1:])
    inflation = CROSS_VALIDATION_INFLATION if fold_terms.size else 1.0
    return {
        IMAGE: run_likelihood_ratio_test(
            truth, np.hstack([fold_terms, clinical_terms]), score, image.patients, inflation
        ),
        CLINICAL: run_likelihood_ratio_test(truth, np.hstack([fold_terms, score]), clinical_terms, image.patients),
    }


def cross_validate_models(
    image: Predictions, cells: Mapping[ClinicalColumn, Sequence[str]]
) -> tuple[Predictions, Predictions]:
    """Held-out predictions of ridge logistic regressions on the clinical `cells`, without and with the image score."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    scored = image.select(image.is_scored)
    folds, score_terms = _assign_folds(scored), encode_image_score(scored)
    columns = {column: np.array(values, object)[image.is_scored] for column, values in cells.items()}
    probabilities = np.full((2, *image.scores.shape), np.nan)
    for is_test in (folds == fold for fold in np.unique(folds)):
        terms = [
            fit_encoding(column, values[~is_test].tolist()).encode(values.tolist())[0]
            for column, values in columns.items()
        ]
        # The constant keeps the design non-empty if no category is frequent enough in this fold.
        clinical_terms = np.column_stack([np.zeros(len(scored)), *terms])
        for index, design in enumerate([clinical_terms, np.hstack([clinical_terms, score_terms])]):
            model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
            model.fit(design[~is_test], scored.truth[~is_test])
            one_hot_classes = np.eye(len(image.classes))[model.classes_]
            probabilities[index, np.flatnonzero(image.is_scored)[is_test]] = (
                model.predict_proba(design[is_test]) @ one_hot_classes
            )
    # Each fold's own prevalence falls where the held-out one rises, which would push a weak model's AUC below 0.5.
    probabilities *= np.bincount(scored.truth)
    probabilities /= probabilities.sum(axis=2, keepdims=True)
    clinical, combined = (
        replace(
            image,
            scores=scores,
            predicted_labels=np.where(image.is_scored, scores.argmax(axis=1), INCONCLUSIVE),
            is_probability=True,
            has_predicted_labels=True,
        )
        for scores in probabilities
    )
    return clinical, combined


def _assign_folds(cases: Predictions) -> np.ndarray:
    """Each case's fold. Patients are stratified by the rarest class among their cases."""
    codes = resampling.encode_patients(cases.patients)
    counts = np.array([len(np.unique(codes[cases.truth == index])) for index in range(len(cases.classes))])
    if counts.min() < MIN_CLASS_PATIENTS:
        raise Refusal(
            f"--clinical cross-validates a regression, which needs {MIN_CLASS_PATIENTS} scored patients of each class, "
            f"but {cases.classes[int(counts.argmin())]} has {counts.min()}. Merge classes, or remove the option."
        )
    strata = np.full(codes.max() + 1, len(counts))
    np.minimum.at(strata, codes, counts.argsort().argsort()[cases.truth])
    order = np.lexsort((np.random.default_rng(resampling.SEED).random(len(strata)), strata))
    return np.asarray(order.argsort()[codes] % FOLD_COUNT)
