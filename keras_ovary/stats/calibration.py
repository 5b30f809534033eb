"""Temperature scaling, and measures of calibration."""

from typing import Any

import numpy as np
from scipy.special import log_softmax, logit

from keras_ovary.stats import resampling
from keras_ovary.stats.clinical.logistic import fit_logistic
from keras_ovary.stats.estimates import Z_95, Estimate, make_estimate, make_undefined
from keras_ovary.stats.predictions import Predictions
from keras_ovary.stats.proportions import estimate_proportion

TEMPERATURE_BOUNDS = (0.02, 50.0)
LOG_TEMPERATURE_SPREAD = 1.0
MAX_BINS = 10
CASES_PER_BIN = 15
RISK_MARGIN_BOUNDS = (1e-6, 0.05)


def fit_temperature(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None, offset: np.ndarray | None = None
) -> float:
    """The T that minimises the weighted negative log-likelihood of softmax(logits / T + offset).

    `logits` is (n, classes), `labels` holds class indices, and `offset` is (classes,) or (n, classes). Two weak
    priors, whose influence falls with n, regularise small samples. One case's worth of label is spread evenly over the
    classes, so 30 cases without an error give about 98 % and not certainty; and log T is standard normal.
    """
    from scipy.optimize import minimize_scalar

    logits = np.asarray(logits, float)
    count, classes = logits.shape
    if not count:
        return 1.0
    targets = (count * np.eye(classes)[np.asarray(labels, int)] + 1 / classes) / (count + 1)

    def compute_loss(log_temperature: float) -> float:
        scaled = logits / np.exp(log_temperature) + (0 if offset is None else offset)
        losses = -(targets * log_softmax(scaled, axis=1)).sum(axis=1)
        return count * np.average(losses, weights=weights) + (log_temperature / LOG_TEMPERATURE_SPREAD) ** 2 / 2

    return float(np.exp(minimize_scalar(compute_loss, bounds=np.log(TEMPERATURE_BOUNDS), method="bounded").x))


def assess_calibration(model: Predictions) -> dict[str, Any]:
    """Brier score, slope, intercept and reliability bins of the cases that have probabilities.

    With more than two classes the Brier score is summed over classes, and the other measures compare the top
    probability with whether its class is correct.
    """
    model = model.select(model.is_scored)
    if not model.is_probability or not len(model):
        reason = "no case has a probability" if model.is_probability else "the scores are not probabilities from 0 to 1"
        return {name: make_undefined(reason) for name in ("brier", "slope", "intercept")} | {"bins": []}
    if model.positive is None:
        outcomes, risks = model.scores.argmax(axis=1) == model.truth, model.scores.max(axis=1)
        errors = ((model.scores - np.eye(len(model.classes))[model.truth]) ** 2).sum(axis=1)
    else:
        outcomes, risks = model.truth == model.positive, model.scores[:, model.positive]
        errors = (risks - outcomes) ** 2
    result: dict[str, Any] = {
        "brier": resampling.bootstrap(resampling.make_mean_statistic(errors), model.patients)[0],
        **_fit_slope_and_intercept(outcomes, compute_log_odds(risks), model.patients),
        "bins": _compute_reliability_bins(outcomes, risks, model.patients),
    }
    if extreme_count := np.isin(risks, (0, 1)).sum():
        result["note"] = (
            f"For the calibration slope and intercept, the probabilities of exactly 0 or 1 ({extreme_count} of "
            f"{len(risks)}) were moved inward by {_get_risk_margin(risks):.2g}, half a rounding step."
        )
    return result


def compute_log_odds(risks: np.ndarray) -> np.ndarray:
    """Finite log odds: a risk of exactly 0 or 1 is moved inward by half a rounding step."""
    margin = _get_risk_margin(risks)
    return np.asarray(logit(risks.clip(margin, 1 - margin)))


def _get_risk_margin(risks: np.ndarray) -> float:
    """Half the rounding step, taken as the smallest gap between values: 0.005 for risks with two decimals."""
    levels = np.unique(np.r_[0, risks, 1].round(9))
    return float(np.clip(np.diff(levels).min() / 2, *RISK_MARGIN_BOUNDS))


def _fit_slope_and_intercept(outcomes: np.ndarray, log_odds: np.ndarray, patients: np.ndarray) -> dict[str, Estimate]:
    """The slope of outcome on log odds, and the intercept with that slope held at 1 (calibration in the large)."""
    if min(len(np.unique(patients[in_class])) for in_class in (outcomes, ~outcomes)) < 2:
        return {name: make_undefined("needs two patients with each outcome") for name in ("slope", "intercept")}
    ones = np.ones((len(outcomes), 1))
    event_log_odds, non_event_log_odds = log_odds[outcomes], log_odds[~outcomes]
    if event_log_odds.min() >= non_event_log_odds.max() or event_log_odds.max() <= non_event_log_odds.min():
        slope = make_undefined("the probabilities of the two outcomes do not overlap, so no slope fits best")
    else:
        slope = _fit_first_coefficient(outcomes, np.column_stack([log_odds, ones]), 0.0, patients)
    return {"slope": slope, "intercept": _fit_first_coefficient(outcomes, ones, log_odds, patients)}


def _fit_first_coefficient(
    outcomes: np.ndarray, columns: np.ndarray, offset: np.ndarray | float, patients: np.ndarray
) -> Estimate:
    """A logistic regression's first coefficient, with a Wald interval that is robust to clustering by patient."""
    if (fit := fit_logistic(outcomes, columns, patients, offset)) is None:
        return make_undefined("the probabilities are too extreme for a logistic fit")
    value, margin = fit.coefficients[0], Z_95 * np.sqrt(fit.covariance[0, 0])
    return make_estimate(value, value - margin, value + margin)


def _compute_reliability_bins(outcomes: np.ndarray, risks: np.ndarray, patients: np.ndarray) -> list[dict[str, Any]]:
    """Bins of about equal size; equal risks share a bin."""
    count = min(MAX_BINS, max(2, len(risks) // CASES_PER_BIN))
    bins = np.searchsorted(np.quantile(risks, np.arange(1, count) / count), risks)
    return [
        {"predicted": float(risks[rows].mean()), "observed": estimate_proportion(outcomes[rows], patients[rows])}
        for rows in (bins == index for index in np.unique(bins))
    ]
