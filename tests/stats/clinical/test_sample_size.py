"""The expected values are from the tests of the authors' R packages, pmvalsampsize and pmsampsize."""

import pytest

from keras_ovary.stats.clinical import sample_size


def test_validation_sizes_match_reference():
    assert sample_size.compute_auc_size(0.8, 0.018, width=0.1) == 4252
    # The package rounds the standard error up to four decimals, and simulates the log odds 10,000 times.
    assert sample_size.compute_ratio_size(0.018, width=1) == pytest.approx(905, abs=1)
    assert sample_size.compute_slope_size(0.8, 0.018, width=0.2) == pytest.approx(16175, rel=0.07)


def test_development_sizes_match_reference():
    sizes = sample_size.compute_development_sizes(0.288, 0.174, 24)
    # The package rounds the shrinkage of the second criterion to three decimals.
    assert sizes == {"shrinkage": 623, "optimism": pytest.approx(668, rel=0.01), "mean_risk": 221}


@pytest.mark.parametrize("auc", [None, 0.4, 0.5, 1.0])
def test_degenerate_auc_gives_a_reason(auc):
    assert list(sample_size.estimate_sample_sizes(auc, 0.3, True)) == ["why"]
