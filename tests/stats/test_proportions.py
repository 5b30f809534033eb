import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats import contingency_tables
from statsmodels.stats.proportion import proportion_confint

from keras_ovary.stats.proportions import compute_predictive_values, estimate_proportion, run_mcnemar_test

# Christiansen et al. 2021, Table 2: n, N, and the percentage with its interval.
TABLE_2 = [
    (72, 75, 96.0, 89.7, 98.9), (66, 75, 88.0, 79.2, 93.9), (138, 150, 92.0, 86.8, 95.6),
    (65, 75, 86.7, 77.6, 92.9), (137, 150, 91.3, 86.0, 95.1), (66, 68, 97.1, 90.9, 99.4),
    (59, 63, 93.7, 85.6, 97.8), (125, 131, 95.4, 90.8, 98.1), (67, 75, 89.3, 80.9, 94.8),
    (139, 150, 92.7, 87.7, 96.0), (52, 55, 94.5, 86.2, 98.4), (50, 54, 92.6, 83.3, 97.4),
    (102, 109, 93.6, 87.8, 97.1), (50, 75, 66.7, 55.5, 76.5), (122, 150, 81.3, 74.5, 86.9),
    (71, 75, 94.7, 87.8, 98.2), (136, 150, 90.7, 85.2, 94.5),
]  # fmt: skip


def make_proportion(n, total):
    return estimate_proportion(np.arange(total) < n, np.arange(total))


@pytest.mark.parametrize("row", TABLE_2)
def test_jeffreys_intervals_are_those_of_the_ovry_dx_paper(row):
    actual = make_proportion(*row[:2])
    assert tuple(round(100 * actual[key], 1) for key in ("value", "low", "high")) == row[2:]


@given(st.integers(1, 200), st.integers(1, 200))
def test_jeffreys_intervals_match_statsmodels(successes, failures):
    actual = make_proportion(successes, successes + failures)
    assert (actual["low"], actual["high"]) == pytest.approx(
        proportion_confint(successes, successes + failures, method="jeffreys")
    )


def test_interval_includes_observed_bound_and_is_undefined_without_cases():
    assert (make_proportion(0, 9)["low"], make_proportion(9, 9)["high"]) == (0, 1)
    assert (make_proportion(0, 0)["value"], make_proportion(0, 0)["why"]) == (None, "no cases")


@pytest.mark.parametrize("successes", [30, 40])
def test_duplicate_patient_rows_do_not_narrow_a_proportion(successes):
    copied = estimate_proportion((np.arange(40) < successes).repeat(5), np.arange(40).repeat(5))
    assert (copied["n"], copied["total"]) == (5 * successes, 200)
    assert copied["low"] == pytest.approx(make_proportion(successes, 40)["low"], abs=0.003)


@given(st.integers(0, 40), st.integers(0, 40))
def test_mcnemar_matches_statsmodels(only_first, only_second):
    first = np.repeat([True, False, True], [only_first, only_second, 3])
    second = np.repeat([False, True, True], [only_first, only_second, 3])
    expected = contingency_tables.mcnemar([[3, only_first], [only_second, 0]], exact=True).pvalue
    assert run_mcnemar_test(first, second, np.arange(len(first)))["p"] == pytest.approx(expected)


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 6)), min_size=1, max_size=25))
def test_clustered_mcnemar_equals_swapping_the_methods_patient_by_patient(rows):
    first, second, patients = map(np.array, zip(*rows, strict=True))
    differences = np.bincount(patients, first.astype(int) - second, 7)
    swapped = np.array(list(itertools.product([-1, 1], repeat=7))) @ differences
    assert run_mcnemar_test(first, second, patients)["p"] == pytest.approx(
        np.mean(abs(swapped) >= abs(differences.sum()))
    )


def test_predictive_values_follow_bayes_rule():
    values = compute_predictive_values(make_proportion(90, 100), make_proportion(80, 100), 0.1)
    assert (values["ppv"]["value"], values["npv"]["value"]) == pytest.approx((0.09 / 0.27, 0.72 / 0.73))
    # Mercaldo's logit interval, worked by hand.
    assert (values["ppv"]["low"], values["ppv"]["high"]) == pytest.approx((0.2516, 0.4266), abs=0.01)
    assert (
        compute_predictive_values(make_proportion(0, 9), make_proportion(9, 9), 0.1)["ppv"]["why"]
        == "no case is called positive"
    )
