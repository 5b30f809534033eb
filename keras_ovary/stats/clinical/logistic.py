"""Logistic regression with errors clustered by patient, and the likelihood-ratio test.

Importing statsmodels would take longer than all the rest of `evaluate`, and it has no Firth penalty.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, expit, fdtrc, log_expit

from keras_ovary.stats.estimates import make_untested
from keras_ovary.stats.resampling import encode_patients

MAX_NEWTON_STEPS = 100
LOG_ODDS_TOLERANCE = 1e-8
MIN_RELATIVE_INFORMATION = 1e-9
"""A fit whose information in some direction falls below this fraction of the design's is separated."""
MIN_EVENTS_UNPENALIZED = 10
MIN_EVENTS_PENALIZED = 3
"""Patients of the smaller class for each coefficient, without and with Firth's penalty."""


@dataclass(frozen=True, kw_only=True)
class LogisticFit:
    coefficients: np.ndarray
    deviance: float
    """With the penalty, it is comparable only between fits of one design."""
    model_covariance: np.ndarray
    """The inverse of the information."""
    covariance: np.ndarray
    """The sandwich estimate where a patient has several rows, and otherwise `model_covariance`."""
    is_penalized: bool


def fit_logistic(
    outcomes: np.ndarray,
    design: np.ndarray,
    patients: np.ndarray,
    offset: np.ndarray | float = 0.0,
    *,
    penalize: bool = False,
    is_free: np.ndarray | None = None,
) -> LogisticFit | None:
    """Maximum likelihood, or with `penalize` Firth's (1993); None where no finite maximum exists.

    `design` is (rows, terms), of full rank and with its own intercept. Terms outside `is_free` are held at 0 but stay
    in the penalty, as the penalised likelihood-ratio test requires (Heinze and Schemper 2002).
    """
    row_count, term_count = design.shape
    is_free = np.ones(term_count, bool) if is_free is None else is_free
    # Terms such as platelet counts beside flags would make the information ill-conditioned.
    scales = np.linalg.norm(design, axis=0)
    design = design / scales

    def compute_information(log_odds: np.ndarray) -> np.ndarray:
        return np.asarray(design.T * (expit(log_odds) * expit(-log_odds)) @ design)

    def compute_deviance(log_odds: np.ndarray) -> float:
        penalty = np.linalg.slogdet(compute_information(log_odds))[1] if penalize else 0
        return float(-2 * log_expit(np.where(outcomes, log_odds, -log_odds)).sum() - penalty)

    coefficients = np.zeros(term_count)
    for _ in range(MAX_NEWTON_STEPS * (10 if penalize else 1)):  # With the penalty, convergence is only linear.
        log_odds = design @ coefficients + offset
        risks, information, deviance = expit(log_odds), compute_information(log_odds), compute_deviance(log_odds)
        inverse, residuals = _invert(information), outcomes - risks
        if penalize:
            residuals += np.vecdot(design @ inverse, design) * risks * (1 - risks) * (0.5 - risks)
        step = np.zeros(term_count)
        step[is_free] = _invert(information[is_free][:, is_free]) @ (residuals @ design)[is_free]
        # Full Newton steps diverge on overconfident risks.
        while compute_deviance(log_odds + design @ step) > deviance + 1e-12 * abs(deviance):
            step /= 2
        if np.abs(design @ step).max() < LOG_ODDS_TOLERANCE:
            break
        coefficients += step
    else:
        return None
    if np.linalg.eigvals(_invert(design.T @ design) @ information).real.min() < MIN_RELATIVE_INFORMATION:
        return None
    covariance, codes = inverse, encode_patients(patients)
    if (patient_count := codes.max() + 1) < row_count:
        influences = np.array([np.bincount(codes, column) for column in inverse @ (design.T * residuals)])
        correction = patient_count / (patient_count - 1) * (row_count - 1) / (row_count - term_count)
        covariance = influences @ influences.T * correction
    return LogisticFit(
        coefficients=coefficients / scales,
        deviance=deviance,
        model_covariance=inverse / np.outer(scales, scales),
        covariance=covariance / np.outer(scales, scales),
        is_penalized=penalize,
    )


def fit_with_stable_estimates(outcomes: np.ndarray, design: np.ndarray, patients: np.ndarray) -> LogisticFit | str:
    """Maximum likelihood; Firth's fit under separation or with few patients; or the reason why neither is sound."""
    event_count = min(len(np.unique(patients[in_class])) for in_class in (outcomes, ~outcomes))
    term_count = design.shape[1]
    if event_count < MIN_EVENTS_PENALIZED * term_count:
        return (
            f"a regression with {term_count} coefficients needs {MIN_EVENTS_PENALIZED * term_count} patients of each "
            f"class, and the smaller class has {event_count}"
        )
    is_large = event_count >= MIN_EVENTS_UNPENALIZED * (term_count - 1)
    return (
        (fit_logistic(outcomes, design, patients) if is_large else None)
        or fit_logistic(outcomes, design, patients, penalize=True)
        or "the regression did not converge"
    )


def find_independent_columns(design: np.ndarray) -> np.ndarray:
    """A mask of the columns that are no linear combination of earlier ones."""
    basis, is_independent = np.empty((len(design), 0)), np.zeros(design.shape[1], bool)
    for index, column in enumerate(design.T):
        residual = column - basis @ (column @ basis)
        if np.linalg.norm(residual) > 1e-6 * np.linalg.norm(column):
            basis, is_independent[index] = np.column_stack([basis, residual / np.linalg.norm(residual)]), True
    return is_independent


def run_likelihood_ratio_test(
    outcomes: np.ndarray, base: np.ndarray, added: np.ndarray, patients: np.ndarray, inflation: float = 1.0
) -> dict[str, Any]:
    """Whether the columns `added` improve a regression on an intercept and the columns `base`.

    `chi_square` is the fall in deviance. For `p` it is divided by `inflation` and, where a patient has several rows,
    by the design effect, with Rao and Scott's (1984) second-order correction on an F distribution.
    """
    design = np.column_stack([np.ones(len(outcomes)), base, added])
    is_independent = find_independent_columns(design)
    is_added = (np.arange(design.shape[1]) > base.shape[1])[is_independent]
    design, degrees = design[:, is_independent], int(is_added.sum())
    if not degrees:
        return make_untested("the added terms are constant, or follow from the others")
    full = fit_with_stable_estimates(outcomes, design, patients)
    if isinstance(full, str):
        return make_untested(full)
    reduced = fit_logistic(outcomes, design, patients, penalize=full.is_penalized, is_free=~is_added)
    if reduced is None:
        return make_untested("the regression did not converge")
    chi_square, patient_count = max(0.0, reduced.deviance - full.deviance), len(np.unique(patients))
    design_effect, p = 1.0, chdtrc(degrees, chi_square / inflation)
    if patient_count < len(patients):
        # Taken under the null hypothesis: the full fit's residuals shrink just where the statistic is large.
        block = np.ix_(is_added, is_added)
        effects = np.linalg.eigvals(np.linalg.solve(reduced.model_covariance[block], reduced.covariance[block])).real
        design_effect, effective_degrees = max(1.0, effects.mean()), effects.sum() ** 2 / (effects**2).sum()
        p = fdtrc(
            effective_degrees, effective_degrees * (patient_count - 1), chi_square / inflation / design_effect / degrees
        )
    return {
        "p": float(p),
        "chi_square": chi_square,
        "df": degrees,
        "divisor": float(inflation * design_effect),
        "penalized": full.is_penalized,
        "coefficients": full.coefficients[is_added].tolist(),
    }


def _invert(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.pinv(matrix, rtol=0, hermitian=True))
