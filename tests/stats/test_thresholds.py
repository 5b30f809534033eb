import numpy as np
import pytest

from keras_ovary.stats.thresholds import count_required_patients, find_error_threshold


@pytest.mark.parametrize("patient_count", [3, 9, 12, 25, 60])
@pytest.mark.parametrize("cases_per_patient", [1, 4])
def test_threshold_keeps_error_rate_on_average(patient_count, cases_per_patient):
    generator, groups = np.random.default_rng(0), np.repeat(np.arange(patient_count), cases_per_patient)
    # For uniform scores, the threshold is the error rate itself.
    error_rates = [find_error_threshold(generator.random(patient_count)[groups], groups, 0.1) for _ in range(2000)]
    assert np.mean(error_rates) == pytest.approx((patient_count + 1) // 10 / (patient_count + 1), abs=0.006)


def test_threshold_is_zero_without_scores():
    assert find_error_threshold(np.zeros(0), np.zeros(0), 0.1) == 0


def test_count_required_patients():
    assert [count_required_patients(1 - target) for target in (0.5, 0.8, 0.9, 0.95, 0.99)] == [1, 4, 9, 19, 99]
