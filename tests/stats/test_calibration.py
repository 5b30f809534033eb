from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from keras_ovary.stats.calibration import assess_calibration, fit_temperature
from keras_ovary.stats.predictions import parse_predictions


def sample_labels(logits, generator):
    return (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)


def make_binary_predictions(truth, risks):
    table = pd.DataFrame({"label": np.where(truth, "b", "a"), "decision": "a", "p_a": 1 - risks, "p_b": risks})
    return parse_predictions(table, ["a", "b"], "b")


@pytest.mark.parametrize("temperature", [0.3, 1, 4])
def test_known_temperature_is_recovered_with_an_offset(temperature):
    generator, offset = np.random.default_rng(0), np.log([0.7, 0.2, 0.1])
    logits = generator.normal(0, 1.5, (4000, 3))
    actual = fit_temperature(logits * temperature, sample_labels(logits + offset, generator), offset=offset)
    assert actual == pytest.approx(temperature, rel=0.06)


def test_zero_weight_rows_do_not_change_the_temperature():
    generator = np.random.default_rng(1)
    logits = generator.normal(0, 2, (2000, 2))
    labels = np.r_[sample_labels(logits[:1000], generator), logits[1000:].argmin(axis=1)]
    assert fit_temperature(logits, labels, weights=7.0 * (np.arange(2000) < 1000)) == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("margin", [1, 4, 30])
def test_thirty_cases_without_an_error_do_not_give_certainty(margin):
    labels = np.arange(30) % 2
    logits = margin * np.eye(2)[labels]
    assert 0.95 < softmax(logits[0] / fit_temperature(logits, labels))[0] < 0.999


def test_uninformative_logits_keep_temperature_at_one():
    assert fit_temperature(np.zeros((20, 2)), np.arange(20) % 2) == pytest.approx(1, abs=1e-3)


def test_slope_intercept_and_brier_match_scikit_learn():
    generator = np.random.default_rng(0)
    log_odds = generator.normal(0, 2, 500)
    truth, risks = generator.random(500) < expit(0.5 * log_odds - 0.4), expit(log_odds)
    actual = assess_calibration(make_binary_predictions(truth, risks))
    slope = LogisticRegression(C=np.inf, tol=1e-8).fit(log_odds[:, None], truth).coef_.item()
    assert actual["slope"]["value"] == pytest.approx(slope, abs=1e-4)
    assert expit(log_odds + actual["intercept"]["value"]).mean() == pytest.approx(truth.mean())
    assert actual["brier"]["value"] == pytest.approx(brier_score_loss(truth, risks))
    assert [item["observed"]["total"] for item in actual["bins"]] == [50] * 10


@given(seed=st.integers(0, 10_000), per_patient=st.integers(1, 4), spread=st.floats(0.01, 4))
def test_the_intervals_of_slope_and_intercept_match_statsmodels(seed, per_patient, spread):
    generator, patients = np.random.default_rng(seed), np.arange(120) // per_patient
    log_odds = generator.normal(0, spread, 120).clip(-13, 13)
    truth = generator.random(120) < expit(0.5 * log_odds + generator.normal(size=120)[patients])
    actual = assess_calibration(replace(make_binary_predictions(truth, expit(log_odds)), patients=patients))
    clustering = {"cov_type": "cluster", "cov_kwds": {"groups": patients}} if per_patient > 1 else {}
    for name, model in {
        "slope": GLM(truth, np.column_stack([log_odds, np.ones(120)]), Binomial()),
        "intercept": GLM(truth, np.ones(120), Binomial(), offset=log_odds),
    }.items():
        expected = model.fit(method="newton", **clustering).conf_int()[0]
        assert [actual[name]["low"], actual[name]["high"]] == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_grossly_overconfident_risks_still_have_an_intercept():
    generator = np.random.default_rng(0)
    for _ in range(20):
        truth = generator.random(80) < 0.4
        log_odds = (30 * generator.normal(1.5 * truth + generator.normal())).clip(-13, 13)
        intercept = assess_calibration(make_binary_predictions(truth, expit(log_odds)))["intercept"]["value"]
        assert expit(log_odds + intercept).mean() == pytest.approx(truth.mean())


def test_separated_outcomes_have_no_slope():
    risks = np.linspace(0.1, 0.9, 20)
    slope = assess_calibration(make_binary_predictions(risks > 0.5, risks))["slope"]
    assert slope["value"] is None and "do not overlap" in slope["why"]
