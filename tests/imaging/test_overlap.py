import math

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage.metrics import hausdorff_distance

from keras_ovary.imaging.boxes import Box, find_bounding_box
from keras_ovary.imaging.outlines import finish_outline, inscribed_ellipse, largest_component
from keras_ovary.imaging.overlap import overlap

STACKS = array_shapes(min_dims=3, max_dims=3, max_side=9)


def draw_disc(radius, x=100):
    return inscribed_ellipse(Box(x - radius, 100 - radius, 2 * radius, 2 * radius), 200, 200)[None]


def test_concentric_discs_have_known_scores():
    scores = overlap(draw_disc(40), draw_disc(50))
    assert scores["dice"] == pytest.approx(2 * 40**2 / (40**2 + 50**2), abs=0.003)
    assert scores["iou"] == pytest.approx(0.64, abs=0.003)
    assert scores["hd95"] == pytest.approx(10, abs=0.5)
    assert scores["r_hd_d"] == pytest.approx(10 / 100, abs=0.004)
    assert not scores["missed"]


def test_scores_match_simpleitk_and_scikit_image():
    predicted, expert = draw_disc(40, x=85), draw_disc(50)
    scores, reference_filter = overlap(predicted, expert), sitk.LabelOverlapMeasuresImageFilter()
    images = [sitk.GetImageFromArray(mask[0].view(np.uint8)) for mask in (predicted, expert)]
    reference_filter.Execute(*images)
    assert (scores["dice"], scores["iou"]) == pytest.approx(
        (reference_filter.GetDiceCoefficient(), reference_filter.GetJaccardCoefficient())
    )
    contours, distance = [sitk.BinaryContour(image) for image in images], sitk.HausdorffDistanceImageFilter()
    distance.Execute(*contours)
    assert scores["r_hd_d"] * math.sqrt(4 * expert.sum() / math.pi) == pytest.approx(
        distance.GetAverageHausdorffDistance()
    )
    assert 0.95 < scores["hd95"] / hausdorff_distance(*map(sitk.GetArrayFromImage, contours)) <= 1


@given(STACKS.flatmap(lambda shape: arrays(bool, (2, *shape))), st.sampled_from([0.5, 1, 3]))
def test_distances_match_brute_force(masks, ratio):
    assume(masks[0].any() and masks[1].any())
    axes = (0, 1, 2) if masks.shape[1] > 1 else (1, 2)
    faces = ndimage.generate_binary_structure(len(axes), 1)
    edges = [np.argwhere(mask & ~ndimage.binary_erosion(mask, faces, axes=axes)) * (ratio, 1, 1) for mask in masks]
    expected = max(np.percentile(cdist(*edges).min(axis=axis), 95) for axis in (0, 1))
    assert overlap(*masks, ratio)["hd95"] == pytest.approx(expected, abs=1e-4)


def test_empty_prediction_has_zero_dice_and_is_missed():
    empty = np.zeros_like(draw_disc(9))
    scores = overlap(empty, draw_disc(9))
    assert (scores["dice"], scores["hd95"], scores["r_hd_d"], scores["missed"]) == (0, math.inf, math.inf, True)
    assert not overlap(draw_disc(9), empty)["missed"]
    assert overlap(empty, empty)["dice"] == 1


def test_inscribed_ellipse_has_expected_bounds_and_area():
    mask = inscribed_ellipse(Box(10, 20, 121, 60), 100, 150)
    assert find_bounding_box(mask) == Box(10, 20, 121, 60)
    assert mask.sum() / (121 * 60) == pytest.approx(math.pi / 4, abs=0.005)


def test_finish_outline_fills_holes_and_removes_small_components():
    probability = 0.9 * (draw_disc(50) & ~draw_disc(25))[0]
    probability[5:8, 5:8] = 1
    assert overlap(finish_outline(probability)[None], draw_disc(50))["hd95"] <= 1
    assert not finish_outline(probability)[:20].any()


@given(arrays(bool, STACKS, fill=st.nothing()))
def test_largest_component_matches_scipy(stack):
    connectivity = np.zeros((3, 3, 3), bool)
    connectivity[1] = connectivity[:, 1, 1] = True
    labels, _ = ndimage.label(stack, connectivity)
    kept = largest_component(stack)
    assert kept.sum() == np.bincount(labels[stack], minlength=1).max()
    assert len(set(labels[kept])) == stack.any()
    np.testing.assert_array_equal(largest_component(stack[0]), largest_component(stack[:1])[0])
