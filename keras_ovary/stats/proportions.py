"""Proportions and paired tests of them. Rows of one patient never count as independent."""

from typing import Any

import numpy as np
from scipy.special import bdtr, betaincinv

from keras_ovary.stats.estimates import Estimate, make_estimate, make_undefined, make_untested
from keras_ovary.stats.resampling import encode_patients

POSTERIOR_QUANTILES = (np.arange(300) + 0.5) / 300


def estimate_proportion(successes: np.ndarray, patients: np.ndarray, empty_reason: str = "no cases") -> Estimate:
    """The fraction of true `successes`, as `n` of `total`, with the Jeffreys interval (Brown et al. 2001)."""
    counts = {"n": int(successes.sum()), "total": len(successes)}
    if not len(successes):
        return make_undefined(empty_reason) | counts
    fraction, size = float(successes.mean()), _compute_effective_size(successes, patients)
    low, high = _compute_jeffreys_quantiles(fraction, size, np.array([0.025, 0.975]))
    return (
        make_estimate(fraction, low if successes.any() else 0, 1 if successes.all() else high)
        | counts
        | {"effective_total": size}
    )


def compute_predictive_values(sensitivity: Estimate, specificity: Estimate, prevalence: float) -> dict[str, Estimate]:
    """PPV and NPV by Bayes' rule, with intervals from the Jeffreys distributions of the two `proportion`s."""
    for rate in sensitivity, specificity:
        if rate["value"] is None:
            return {"ppv": make_undefined(rate["why"]), "npv": make_undefined(rate["why"])}
    return {
        "ppv": _compute_predictive_value(sensitivity, specificity, prevalence, "no case is called positive"),
        "npv": _compute_predictive_value(specificity, sensitivity, 1 - prevalence, "no case is called negative"),
    }


def run_mcnemar_test(first_correct: np.ndarray, second_correct: np.ndarray, patients: np.ndarray) -> dict[str, Any]:
    """The exact two-sided McNemar test.

    Under the null hypothesis each patient's net difference is equally likely to have either sign. The test enumerates
    those signs, which with one case per patient is the usual binomial test.
    """
    counts = {
        "cases": len(patients),
        "only_first_right": int((first_correct & ~second_correct).sum()),
        "only_second_right": int((second_correct & ~first_correct).sum()),
    }
    if not len(patients):
        return make_untested("no case has both predictions") | counts
    net_differences = np.bincount(encode_patients(patients), first_correct.astype(int) - second_correct).astype(int)
    probabilities = np.ones(1)
    for difference, patient_count in zip(
        *np.unique(np.abs(net_differences[net_differences != 0]), return_counts=True), strict=True
    ):
        distribution = np.zeros(difference * patient_count + 1)
        distribution[::difference] = np.diff(bdtr(np.arange(patient_count + 1), patient_count, 0.5), prepend=0)
        probabilities = np.convolve(probabilities, distribution)
    smaller_sum = min(net_differences[net_differences > 0].sum(), -net_differences[net_differences < 0].sum())
    return {"p": min(1.0, 2 * float(probabilities[: smaller_sum + 1].sum()))} | counts


def _compute_effective_size(successes: np.ndarray, patients: np.ndarray) -> float:
    """The number of rows divided by the design effect (Rao and Scott 1992), which is at least 1."""
    codes = encode_patients(patients)
    sizes, total, fraction = np.bincount(codes), len(successes), successes.mean()
    # The size if all rows of a patient always agree; assumed where the data cannot tell.
    min_size = total**2 / (sizes**2).sum()
    if len(sizes) in (1, total) or fraction in (0, 1):
        return float(min_size)
    residuals = np.bincount(codes, successes - fraction)
    design_effect = len(sizes) / (len(sizes) - 1) * (residuals**2).sum() / (total * fraction * (1 - fraction))
    return float(total / max(1, design_effect))


def _compute_jeffreys_quantiles(fraction: float, size: float, levels: np.ndarray) -> np.ndarray:
    return betaincinv(fraction * size + 0.5, (1 - fraction) * size + 0.5, levels)


def _compute_predictive_value(
    rate_estimate: Estimate, opposite_estimate: Estimate, prior: float, empty_reason: str
) -> Estimate:
    if rate_estimate["value"] == 0 and opposite_estimate["value"] == 1:
        return make_undefined(empty_reason)

    def apply_bayes_rule(rate: Any, opposite_rate: Any) -> Any:
        return prior * rate / (prior * rate + (1 - prior) * (1 - opposite_rate))

    rates = [
        _compute_jeffreys_quantiles(rate["value"], rate["effective_total"], POSTERIOR_QUANTILES)
        for rate in (rate_estimate, opposite_estimate)
    ]
    low, high = np.quantile(apply_bayes_rule(rates[0][:, None], rates[1]), [0.025, 0.975])
    value = apply_bayes_rule(rate_estimate["value"], opposite_estimate["value"])
    return make_estimate(value, min(low, value), max(high, value))
