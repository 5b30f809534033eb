import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import keras_ovary as ko
from keras_ovary.networks.losses import compute_bce_dice_loss, compute_bce_image_dice_loss

SATURATED = 40.0


def create_tversky(*weights):
    return ko.Tversky(*weights).create_function(None)


def make_pixels(*values):
    return np.array(values, "float32").reshape(1, 1, -1, 1)


def test_focal_matches_formula_for_three_classes():
    logits = np.log(np.array([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]], "float32")) + 3
    targets = np.eye(3, dtype="float32")[[0, 2]]
    terms = np.array([0.5**3 * math.log(2), 0.2**3 * math.log(1.25)])
    assert float(ko.Focal(0.25, 3).create_function(3)(targets, logits)) == pytest.approx(0.25 * terms.mean(), rel=1e-5)


def test_tversky_weights_false_positives_and_negatives_separately():
    targets = make_pixels(1, 1, 1, 1, 0, 0, 0)
    logits = SATURATED * make_pixels(1, 1, 1, -1, 1, 1, -1)  # 3 hits, 2 false positives, 1 miss; smoothing adds a hit.
    assert float(create_tversky(0.7, 0.3)(targets, logits)) == pytest.approx(1 - 4 / (4 + 1.4 + 0.3))
    assert float(create_tversky(0.3, 0.7)(targets, logits)) == pytest.approx(1 - 4 / (4 + 0.6 + 0.7))


def test_empty_slice_costs_only_its_false_positives():
    loss, empty = create_tversky(0.7, 0.3), make_pixels(0, 0, 0)
    targets, logits = make_pixels(1, 1, 0), make_pixels(2, -1, 0.5)
    assert float(loss(empty, empty - SATURATED)) == pytest.approx(0, abs=1e-6)
    assert float(loss(empty, empty + SATURATED)) == pytest.approx(2.1 / 3.1)
    both = loss(np.concatenate([targets, empty]), np.concatenate([logits, empty - SATURATED]))
    assert float(both) == pytest.approx(float(loss(targets, logits)))


def test_bce_dice_matches_formula():
    # Probabilities 0.75, 0.5 and 0.25: 1.25 hits, 0.25 false positives, 0.75 misses.
    actual = compute_bce_dice_loss(make_pixels(1, 1, 0), make_pixels(math.log(3), 0, -math.log(3)))
    assert float(actual) == pytest.approx(-math.log(0.75 * 0.5 * 0.75) / 3 + 1 - 2.25 / 2.75, rel=1e-5)


@given(
    arrays("uint8", (2, 3, 3, 1), elements=st.integers(0, 1)),
    arrays("float32", (2, 3, 3, 4), elements=st.floats(-200, 200, width=32, allow_subnormal=False)),
    st.sampled_from([create_tversky(0.7, 0.3), compute_bce_dice_loss]),
)
def test_deep_supervision_sums_finite_losses_over_the_levels(targets, logits, loss):
    levels = [float(loss(targets, logits[..., [level]])) for level in range(4)]
    assert all(-1e-6 <= level < math.inf for level in levels)
    assert float(loss(targets, logits)) == pytest.approx(sum(levels), rel=1e-4, abs=1e-5)


def test_dice_by_image_counts_a_missed_small_lesion_in_full():
    targets = np.zeros((2, 40, 40, 1), np.float32)
    targets[0, :30], targets[1, :3, :3] = 1, 1
    logits = SATURATED * (2 * targets - 1)
    logits[1] = -SATURATED
    entropy = SATURATED * 9 / targets.size
    assert float(compute_bce_image_dice_loss(targets, logits)) == pytest.approx(entropy + (1 - 1 / 10) / 2, rel=1e-4)
