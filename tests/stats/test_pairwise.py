import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

from keras_ovary.stats.pairwise import adjust_holm, compare_all_pairs, estimate_mean_difference
from keras_ovary.stats.predictions import Predictions


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_ignores_order_and_lies_between_no_correction_and_bonferronis(p_values):
    adjusted = adjust_holm(p_values)
    assert adjust_holm([None, *reversed(p_values)]) == [None, *reversed(adjusted)]
    assert all(p <= q <= min(1, p * len(p_values)) for p, q in zip(p_values, adjusted, strict=True))


def test_holm_matches_statsmodels():
    p_values = [0.04, 0.001, 0.03, 0.03, 0.9, 0.012, 0.6]
    assert adjust_holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_mean_difference_matches_paired_and_clustered_t_tests():
    first, second = np.random.default_rng(0).random((2, 40))
    expected, actual = ttest_rel(first, second), estimate_mean_difference(first - second, np.arange(40))
    assert [actual["p"], actual["low"], actual["high"]] == pytest.approx(
        [expected.pvalue, *expected.confidence_interval()]
    )
    patients = np.arange(40) ** 2 % 13
    fit = sm.OLS(first - second, np.ones(40)).fit(cov_type="cluster", cov_kwds={"groups": patients}, use_t=True)
    assert estimate_mean_difference(first - second, patients)["p"] == pytest.approx(fit.pvalues[0])


def compare_three_class_aucs(truth, scores, patients):
    models = {
        name: Predictions(
            classes="abc",
            positive=None,
            truth=truth,
            patients=patients,
            predicted_labels=model_scores.argmax(1),
            scores=model_scores,
        )
        for name, model_scores in zip("xy", scores, strict=True)
    }
    return compare_all_pairs(models, {}, np.zeros(0))[0]["auc"]


def test_three_class_auc_difference_matches_patient_jackknife():
    truth = np.arange(60) % 3
    scores = np.exp(np.random.default_rng(1).normal(size=(2, 60, 3)) + np.multiply.outer([1.2, 0.6], np.eye(3)[truth]))
    scores /= scores.sum(axis=2, keepdims=True)

    def compute_difference(rows):
        return np.subtract(
            *(roc_auc_score(truth[rows], model_scores[rows], multi_class="ovr") for model_scores in scores)
        )

    error = np.std([compute_difference(np.arange(60) != case) for case in range(60)]) * np.sqrt(59)
    single = compare_three_class_aucs(truth, scores, np.arange(60))
    repeated = compare_three_class_aucs(truth.repeat(4), scores.repeat(4, axis=1), np.arange(60).repeat(4))
    for test in single, repeated:
        assert test["value"] == pytest.approx(compute_difference(slice(None)))
        assert (test["high"] - test["low"]) / 3.92 == pytest.approx(error, rel=0.1)
