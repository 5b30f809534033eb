from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.exporting.rounding import round_weights
from keras_ovary.exporting.scans import MAX_SELECTION_SCANS, MAX_VERIFICATION_SCANS, split_patients


@given(st.lists(st.text("aAbBcd", min_size=1, max_size=3), min_size=1, max_size=300))
def test_selection_and_verification_patients_are_disjoint(patients):
    rows = [Row(name=str(n), image=Path(str(n)), case=str(n), patient=name) for n, name in enumerate(patients)]
    selection, verification = split_patients(Cohort(source=Path(), rows=tuple(rows)), needs_selection=True)
    assert not {row.patient.lower() for row in selection.rows} & {row.patient.lower() for row in verification.rows}
    assert len(selection.rows) <= MAX_SELECTION_SCANS
    assert 0 < len(verification.rows) <= MAX_VERIFICATION_SCANS


@given(st.integers(0, 1000))
def test_round_weights_fits_int8_and_beats_nearest_rounding(seed):
    rng = np.random.default_rng(seed)
    inputs = (rng.normal(size=(1000, 6)) @ rng.normal(size=(6, 48)) + 2).astype(np.float32)
    weights = rng.normal(size=(16, 48)).astype(np.float32)
    rounded_weights, shift = round_weights(weights, inputs[:500], has_bias=True)
    scale = np.abs(rounded_weights).max(axis=1, keepdims=True) / 127
    np.testing.assert_allclose(rounded_weights / scale, np.rint(rounded_weights / scale), atol=1e-3)
    errors = inputs[500:] @ (rounded_weights - weights).T + shift
    nearest_errors = inputs[500:] @ (np.rint(weights / scale) * scale - weights).T
    assert np.mean(errors**2) < 0.5 * np.mean(nearest_errors**2)
