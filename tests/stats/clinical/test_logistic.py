from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import chdtrc, expit

from keras_ovary.data.clinical.model_names import IMAGE
from keras_ovary.stats.clinical.added_value import run_added_value_tests
from keras_ovary.stats.clinical.logistic import fit_logistic, fit_with_stable_estimates, run_likelihood_ratio_test
from keras_ovary.stats.predictions import Predictions

MODELS = {"A": ["age", "lwt", "race", "ftv"], "B": ["age", "lwt", "race", "smoke", "preterm", "ht", "ui"]}


@pytest.fixture(scope="module")
def births(shared):
    """The outcomes, a function from variables to their terms, and the published values."""
    table = pd.read_csv(shared / "reference/clinical/low-birth-weight.csv")
    table = table.assign(race2=table["race"] == 2, race3=table["race"] == 3, preterm=table["ptl"] > 0)
    expected = pd.read_csv(shared / "reference/clinical/low-birth-weight-expected.csv")

    def select_terms(names):
        return table[[term for name in names for term in (["race2", "race3"] if name == "race" else [name])]]

    return table["low"].to_numpy(bool), select_terms, expected.set_index(["model", "term", "quantity"])["recomputed"]


def test_fit_matches_published_coefficients_and_errors(births):
    outcomes, select_terms, expected = births
    terms = select_terms(MODELS["A"]).assign(Intercept=1)
    fit = fit_with_stable_estimates(outcomes, terms.to_numpy(float), np.arange(189))
    assert not fit.is_penalized and fit.deviance == pytest.approx(222.573, abs=5e-4)
    for quantity, values in {"coefficient": fit.coefficients, "se": np.sqrt(fit.covariance.diagonal())}.items():
        assert values == pytest.approx([expected["A", term, quantity] for term in terms], rel=1e-4)


def test_likelihood_ratio_test_matches_published_values(births, monkeypatch):
    outcomes, select_terms, expected = births
    # The published model B has 7.4 events per term and no penalty.
    monkeypatch.setattr("keras_ovary.stats.clinical.logistic.MIN_EVENTS_UNPENALIZED", 7)
    for model, term in [("A", "all"), *(("B", term) for term in ["all", *MODELS["B"]])]:
        added = MODELS[model] if term == "all" else [term]
        base = [name for name in MODELS[model] if name not in added]
        terms = (select_terms(names).to_numpy(float) for names in (base, added))
        test = run_likelihood_ratio_test(outcomes, *terms, np.arange(189))
        assert test["chi_square"] == pytest.approx(expected[model, term, "lr_chi2"], rel=1e-5)
        assert test["p"] == pytest.approx(expected[model, term, "lr_p"], rel=1e-4)


def test_separated_table_gets_half_a_case_in_each_cell():
    exposed, outcomes = np.arange(60) < 12, np.arange(60) < 30
    design, patients = np.column_stack([np.ones(60), exposed]), np.arange(60)
    assert fit_logistic(outcomes, design, patients) is None
    fit = fit_with_stable_estimates(outcomes, design, patients)
    assert fit.is_penalized and np.exp(fit.coefficients[1]) == pytest.approx(12.5 * 30.5 / (0.5 * 18.5))


def test_small_samples_and_redundant_terms_are_untested():
    values, outcomes = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) < 8
    assert (
        "smaller class has 8" in run_likelihood_ratio_test(outcomes, values[:, :1], values[:, 1:], np.arange(40))["why"]
    )
    assert "follow from" in run_likelihood_ratio_test(outcomes, values, 2 * values[:, :1] + 1, np.arange(40))["why"]


def simulate_null_test(generator, cases_per_patient, is_cross_validated):
    """The image features repeat the clinical variable with noise, and hold nothing else about the label."""
    age = generator.normal(size=(160, 1))
    labels, features = generator.random(160) < expit(age[:, 0]), generator.normal(size=(160, 40)) + 0.1 * age
    folds, scores = np.arange(160) % (5 if is_cross_validated else 1), features[:, 0] + age[:, 0]
    for fold in range(5 * is_cross_validated):
        is_train = folds != fold
        scores[~is_train] = features[~is_train] @ features[is_train].T @ (labels[is_train] - 0.5)
    patients = np.arange(160).repeat(generator.integers(1, 2 * cases_per_patient, 160))
    scores = scores[patients] + 0.3 * scores.std() * generator.normal(size=len(patients)) * (cases_per_patient > 1)
    truth = labels[patients].astype(int)
    image = Predictions(
        classes="ab", positive=1, truth=truth, patients=patients, predicted_labels=truth, scores=np.c_[-scores, scores]
    )
    return run_added_value_tests(replace(image, is_probability=False), age[patients], folds[patients])[IMAGE]


@pytest.mark.parametrize(("cases_per_patient", "is_cross_validated"), [(1, False), (3, False), (1, True)])
def test_likelihood_ratio_test_keeps_its_level(cases_per_patient, is_cross_validated):
    generator = np.random.default_rng(0)
    tests = [simulate_null_test(generator, cases_per_patient, is_cross_validated) for _ in range(200)]
    assert 0.015 <= np.mean([test["p"] < 0.05 for test in tests]) <= 0.085
    if cases_per_patient > 1 or is_cross_validated:
        assert np.mean([chdtrc(1, test["chi_square"]) < 0.05 for test in tests]) > 0.1
