from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from keras_ovary.stats import resampling
from keras_ovary.stats.clinical.equal_sensitivity import compare_at_equal_sensitivity
from keras_ovary.stats.predictions import INCONCLUSIVE, MISSING, Predictions


def compare(truth, scores, labels, patients=None, margin=None):
    truth, scores, labels = np.array(truth, int), np.array(scores, float), np.array(labels, int)
    patients = np.arange(len(truth)) if patients is None else patients
    model = Predictions(
        classes="ab", positive=1, truth=truth, patients=patients, predicted_labels=truth, scores=np.c_[-scores, scores]
    )
    return compare_at_equal_sensitivity(model, replace(model, predicted_labels=labels), margin)


def test_threshold_is_the_highest_that_reaches_the_sensitivity():
    scores, labels = [0.2, 0.5, 0.8, np.nan, 0.1, 0.4, 0.5, 0.7, 0], [1, 1, 0, 1, 0, 0, 0, INCONCLUSIVE, MISSING]
    result = compare([1, 1, 1, 1, 0, 0, 0, 0, 0], scores, labels)
    assert (result["cases"], result["threshold"], result["difference"]["value"]) == (8, 0.5, -0.25)
    assert [rate["n"] for method in ("model", "comparator") for rate in result[method].values()] == [3, 2, 3, 3]


def test_margin_decides_non_inferiority_and_copies_do_not_narrow_the_interval():
    truth = np.arange(400) < 200
    scores = 2 * truth + np.random.default_rng(0).normal(size=400)
    assert compare(truth, scores, scores > 1, margin=0.001)["conclusion"] == "non-inferiority not shown"
    result = compare(truth, scores, scores > 1, margin=0.2)
    assert result["conclusion"] == "non-inferior"
    patients = np.arange(400).repeat(4)
    copies = compare(truth[patients], scores[patients], scores[patients] > 1, patients)
    assert copies["difference"] == pytest.approx(result["difference"], abs=0.01)


@pytest.mark.parametrize("sensitivity", [0.8, 0.99])
def test_lower_limit_keeps_its_level(sensitivity, monkeypatch):
    monkeypatch.setattr(resampling, "RESAMPLES", 200)
    generator, truth, cut_off = np.random.default_rng(0), np.arange(150) < 60, 2 - ndtri(sensitivity)
    expected = ndtr(1.8 - ndtri(sensitivity)) - ndtr(cut_off)
    limits = [
        compare(truth, 1.8 * truth + noise[0], 2 * truth + noise[1] > cut_off)["difference"]["low"]
        for noise in generator.normal(size=(150, 2, 150))
    ]
    assert np.mean(np.array(limits) > expected) <= 0.04
