"""Penalised multinomial regressions: the clinical model, and its fusion with the image model."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import helmert

from keras_ovary.pipeline.combine import softmax
from keras_ovary.pipeline.estimators import Linear

# Prior standard deviations, in log odds per standard deviation of a term.
MIN_PRIOR_SD, INITIAL_PRIOR_SD, MAX_PRIOR_SD = 0.02, 0.5, 3.0
INTERCEPT_PRIOR_SD = 10.0
# Of the weights of the image model and the clinical model, about 1. The second shrinks where the two are correlated.
FUSION_PRIOR_SDS = np.array([0.25, 0.5])
MAX_EVIDENCE_ITERATIONS, MAX_NEWTON_ITERATIONS, TOLERANCE = 30, 50, 1e-6


def fit_clinical_model(
    terms: np.ndarray, labels: np.ndarray, class_count: int, penalty_groups: Sequence[int], folds: np.ndarray
) -> tuple[Linear, np.ndarray]:
    """A ridge regression in the terms' own units, and each row's logits from a fit without its fold.

    Each of `penalty_groups` gets the penalty that maximises the marginal likelihood (MacKay's updates), so a group
    that carries no information shrinks to about 0 without weakening the others.
    """
    mean, scale = terms.mean(axis=0), np.where(np.ptp(terms, axis=0) > 0, terms.std(axis=0), 1.0)
    contrasts = helmert(class_count) / np.sqrt(2)  # With two classes, a coefficient is then a log odds ratio.
    inputs = np.column_stack([np.ones(len(terms)), (terms - mean) / scale])
    design = np.einsum("nt,ck->nktc", inputs, contrasts).reshape(len(terms), class_count, -1)
    groups = np.repeat(np.unique([-1, *penalty_groups], return_inverse=True)[1], len(contrasts))
    variances = np.where(groups == 0, INTERCEPT_PRIOR_SD, INITIAL_PRIOR_SD) ** 2
    coefficients, hessian = _fit_multinomial(design, labels, variances)
    for _ in range(MAX_EVIDENCE_ITERATIONS):
        degrees_of_freedom = np.bincount(groups, 1 - np.diag(np.linalg.inv(hessian)) / variances)
        updated = np.bincount(groups, coefficients**2) / degrees_of_freedom.clip(TOLERANCE)
        variances = np.where(groups == 0, variances, updated.clip(MIN_PRIOR_SD**2, MAX_PRIOR_SD**2)[groups])
        coefficients, hessian = _fit_multinomial(design, labels, variances, start=coefficients)
    held_out_logits = np.empty((len(terms), class_count))
    for is_held_out in (folds == fold for fold in np.unique(folds)):
        fitted, _ = _fit_multinomial(design[~is_held_out], labels[~is_held_out], variances, start=coefficients)
        held_out_logits[is_held_out] = design[is_held_out] @ fitted
    matrix = coefficients.reshape(-1, len(contrasts)) @ contrasts
    weights = matrix[1:] / scale[:, None]
    return Linear(weights, matrix[0] - mean @ weights), held_out_logits


def fit_fusion_weights(
    image_logits: np.ndarray, clinical_logits: np.ndarray, prior_logits: np.ndarray, labels: np.ndarray
) -> tuple[float, float]:
    """a and b in ``prior + a * (image - prior) + b * (clinical - prior)``, each shrunk towards 1.

    That is Bayes' rule for independent evidence. A clinical model without information equals the prior, and so leaves
    the image model as it is.
    """
    design = np.stack([image_logits - prior_logits, clinical_logits - prior_logits], axis=-1)
    changes, _ = _fit_multinomial(design, labels, FUSION_PRIOR_SDS**2, prior_logits + design.sum(axis=-1))
    image_weight, clinical_weight = (1 + changes).clip(0).tolist()
    return image_weight, clinical_weight


def _fit_multinomial(
    design: np.ndarray,
    labels: np.ndarray,
    prior_variances: np.ndarray,
    offset: np.ndarray | float = 0.0,
    start: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mode and Hessian for logits ``offset + design @ coefficients``; `design` is (rows, classes, P)."""
    rows, flat_design = np.arange(len(labels)), design.reshape(-1, len(prior_variances))

    def compute_loss(coefficients: np.ndarray) -> float:
        logits = offset + design @ coefficients
        log_loss = np.sum(np.logaddexp.reduce(logits, axis=1) - logits[rows, labels])
        return float(log_loss + np.sum(coefficients**2 / prior_variances) / 2)

    coefficients = np.zeros(len(prior_variances)) if start is None else start
    for _ in range(MAX_NEWTON_ITERATIONS):
        probabilities = softmax(offset + design @ coefficients)
        expected = np.einsum("nk,nkp->np", probabilities, design)
        gradient = (expected - design[rows, labels]).sum(axis=0) + coefficients / prior_variances
        hessian = (flat_design.T * probabilities.ravel()) @ flat_design - expected.T @ expected
        hessian += np.diag(1 / prior_variances)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < TOLERANCE:
            break
        loss = compute_loss(coefficients)
        while compute_loss(coefficients - step) > loss:
            step /= 2
        coefficients = coefficients - step
    return coefficients, hessian
