import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu
from sklearn.metrics import roc_auc_score

from keras_ovary.stats import resampling
from keras_ovary.stats.auc import (
    bootstrap_auc,
    compare_paired_aucs,
    estimate_auc,
    make_weighted_auc,
    run_mann_whitney_test,
)


@pytest.fixture(scope="module")
def asah(shared):
    table = pd.read_csv(shared / "reference/delong/asah.csv")
    expected = json.loads((shared / "reference/delong/expected.json").read_text())
    return (table["outcome"] == "Poor").to_numpy(), table, np.arange(len(table)), expected


@pytest.mark.parametrize("marker", ["wfns", "s100b", "ndka"])
def test_delong_matches_proc(asah, marker):
    truth, table, patients, expected = asah
    auc, reference = estimate_auc(truth, table[marker].to_numpy(), patients), expected["markers"][marker]
    actual = [auc[key] for key in ("value", "variance", "low", "high")]
    assert actual == pytest.approx([reference["auc"], reference["variance"], *reference["ci"]], abs=1e-10)


@pytest.mark.parametrize("pair", ["wfns-s100b", "wfns-ndka", "ndka-s100b"])
def test_paired_delong_matches_proc(asah, pair):
    truth, table, patients, expected = asah
    first, second = (table[marker].to_numpy() for marker in pair.split("-"))
    test, reference = compare_paired_aucs(truth, first, second, patients), expected["paired"][pair]
    covariance = (
        sum(estimate_auc(truth, scores, patients)["variance"] for scores in (first, second)) - test["variance"]
    ) / 2
    actual = [covariance, *(test[key] for key in ("z", "p", "low", "high"))]
    assert actual == pytest.approx(
        [reference["covariance"], reference["z"], reference["p"], *reference["ci"]], abs=1e-10
    )


def test_bootstrap_interval_approximates_delong(asah):
    truth, table, patients, expected = asah
    auc = bootstrap_auc(truth, table["s100b"].to_numpy(), patients)
    assert [auc["low"], auc["high"]] == pytest.approx(expected["markers"]["s100b"]["ci"], abs=0.012)


@pytest.mark.parametrize("interval", [estimate_auc, bootstrap_auc])
def test_duplicate_patient_rows_do_not_narrow_the_interval(asah, interval):
    truth, table, patients, _ = asah
    arrays = truth, table["s100b"].to_numpy(), patients
    assert interval(*(array.repeat(4) for array in arrays)) == pytest.approx(interval(*arrays))


def test_clustered_interval_covers_the_true_auc_when_patients_have_both_classes():
    generator, patients, covered = np.random.default_rng(0), np.arange(60).repeat(5), []
    for _ in range(400):
        truth = generator.random(300) < generator.beta(1, 1, 60)[patients]
        scores = truth + generator.normal(0, 0.8, 60)[patients] + generator.normal(0, 0.6, 300)
        auc = estimate_auc(truth, scores, patients)
        covered.append(auc["low"] < 0.7602 < auc["high"])  # The normal distribution at 1 / sqrt(2).
    assert 0.92 < np.mean(covered) < 0.98


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5), st.integers(1, 4)), max_size=30))
def test_weighted_auc_matches_scikit_learn_under_ties(rows):
    truth, scores, weights = map(np.array, zip((True, 2, 1), (False, 3, 1), *rows, strict=True))
    actual = make_weighted_auc(truth, scores)(weights[None].astype(float))
    assert actual == pytest.approx([roc_auc_score(truth, scores, sample_weight=weights)])


@given(st.lists(st.tuples(st.floats(0, 9), st.integers(1, 3)), min_size=1, max_size=20))
def test_weighted_median_is_the_median_of_repeated_values(rows):
    values, weights = map(np.array, zip(*rows, strict=True))
    assert resampling.make_median_statistic(values)(weights[None]) == pytest.approx([np.median(values.repeat(weights))])


@pytest.mark.parametrize("interval", [estimate_auc, bootstrap_auc])
def test_one_class_has_no_auc_and_separated_classes_have_no_interval(interval):
    scores, patients = np.arange(6.0), np.arange(6)
    one_class, separated = interval(scores < 9, scores, patients), interval(scores > 2, scores, patients)
    assert one_class["value"] is None and "both classes" in one_class["why"]
    assert (separated["value"], separated["low"]) == (1, None) and "no interval" in separated["why"]


def test_mann_whitney_matches_scipy_and_ignores_duplicate_rows():
    marked = np.arange(60) < 25
    arrays = marked, np.random.default_rng(2).normal(0.4 * marked), np.arange(60)
    reference = mannwhitneyu(arrays[1][marked], arrays[1][~marked]).pvalue
    assert run_mann_whitney_test(*arrays)["p"] == pytest.approx(reference)
    assert run_mann_whitney_test(*(array.repeat(10) for array in arrays))["p"] == pytest.approx(reference, rel=0.35)
