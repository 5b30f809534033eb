"""Minimum sample sizes for a prediction model with two classes, in independent cases."""

import math
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, logit, ndtri, xlogy

from keras_ovary.stats.estimates import Z_95

INTERVAL_WIDTHS = {"auc": 0.1, "observed_over_expected": 0.2, "calibration_slope": 0.2}
MIN_SHRINKAGE, MAX_OPTIMISM, MAX_RISK_ERROR = 0.9, 0.05, 0.05
AUC_RANGE = (0.55, 0.995)
"""Outside it, the formulae give sizes in the hundreds of thousands or rest on a few misranked pairs."""


def estimate_sample_sizes(auc: float | None, prevalence: float, is_probability: bool) -> dict[str, Any]:
    """`validation` has the size for each of `INTERVAL_WIDTHS` (Riley et al. 2021, doi:10.1002/sim.9025)."""
    if auc is None or not AUC_RANGE[0] <= auc <= AUC_RANGE[1]:
        return {"why": f"the method needs an AUC between {AUC_RANGE[0]} and {AUC_RANGE[1]}"}
    sizes = {"auc": compute_auc_size(auc, prevalence, INTERVAL_WIDTHS["auc"])}
    if is_probability:
        sizes["observed_over_expected"] = compute_ratio_size(prevalence, INTERVAL_WIDTHS["observed_over_expected"])
        sizes["calibration_slope"] = compute_slope_size(auc, prevalence, INTERVAL_WIDTHS["calibration_slope"])
    return {"auc": auc, "prevalence": prevalence, "validation": sizes}


def compute_auc_size(auc: float, prevalence: float, width: float) -> int:
    """The size at which Newcombe's 95 % interval of the AUC has `width`."""
    factor = auc * (1 - auc) / (prevalence * (1 - prevalence)) / (width / 2 / Z_95) ** 2
    slope = (1 - auc) / (2 - auc) + auc / (1 + auc)
    # The positive root of n² = factor (1 + (n / 2 - 1) slope).
    return math.ceil(factor * slope / 4 + math.sqrt((factor * slope / 4) ** 2 + factor * (1 - slope)))


def compute_ratio_size(prevalence: float, width: float) -> int:
    """The size at which the 95 % interval of an observed-to-expected ratio of 1 has `width`."""
    return math.ceil((1 - prevalence) / prevalence / (math.asinh(width / 2) / Z_95) ** 2)


def compute_slope_size(auc: float, prevalence: float, width: float) -> int:
    """The size at which the 95 % interval of a calibration slope of 1 has `width`."""
    log_odds, weights = _get_binormal_nodes(auc, prevalence)
    moments = [(weights * expit(log_odds) * expit(-log_odds) * log_odds**power).sum() for power in range(3)]
    return math.ceil(moments[0] / (moments[0] * moments[2] - moments[1] ** 2) / (width / 2 / Z_95) ** 2)


def compute_cox_snell_r2(auc: float, prevalence: float) -> float:
    log_odds, weights = _get_binormal_nodes(auc, prevalence)
    log_likelihood = weights @ (expit(log_odds) * log_expit(log_odds) + expit(-log_odds) * log_expit(-log_odds))
    return 1 - math.exp(2 * (_compute_null_log_likelihood(prevalence) - log_likelihood))


def compute_development_sizes(r2: float, prevalence: float, parameter_count: int) -> dict[str, int]:
    """The sizes for fitting a regression with Cox-Snell `r2` (Riley et al. 2019, doi:10.1002/sim.7992)."""

    def compute_size(shrinkage: float) -> int:
        return math.ceil(parameter_count / ((shrinkage - 1) * math.log(1 - r2 / shrinkage)))

    max_r2 = 1 - math.exp(2 * _compute_null_log_likelihood(prevalence))
    return {
        "shrinkage": compute_size(MIN_SHRINKAGE),
        "optimism": compute_size(r2 / (r2 + MAX_OPTIMISM * max_r2)),
        "mean_risk": math.ceil((Z_95 / MAX_RISK_ERROR) ** 2 * prevalence * (1 - prevalence)),
    }


def _compute_null_log_likelihood(prevalence: float) -> float:
    return float(xlogy(prevalence, prevalence) + xlogy(1 - prevalence, 1 - prevalence))


def _get_binormal_nodes(auc: float, prevalence: float) -> tuple[np.ndarray, np.ndarray]:
    """Quadrature nodes and weights for calibrated log odds that are normal, with one variance, in both classes."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    deviation = math.sqrt(2) * ndtri(auc)
    log_odds = logit(prevalence) + np.add.outer([-(deviation**2) / 2, deviation**2 / 2], deviation * nodes)
    return log_odds.ravel(), np.outer([1 - prevalence, prevalence], weights / weights.sum()).ravel()
