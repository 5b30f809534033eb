import cv2
import numpy as np
import pytest

from keras_ovary.features.lesion import MAX_UPSAMPLING, prepare_lesion, select_largest_lesion, select_largest_lesions

GREY = np.random.default_rng(0).integers(0, 256, (80, 100), np.uint8)


def draw_disc(x, y, radius):
    return cv2.circle(np.zeros(GREY.shape, np.uint8), (x, y), radius, 1, -1) > 0


@pytest.mark.parametrize("spacing", [None, (0.2, 0.2), (0.2, 0.2001)])
def test_prepare_lesion_is_identity_for_one_lesion_on_square_pixels(spacing):
    mask = draw_disc(30, 40, 20) & ~draw_disc(30, 40, 5)
    np.testing.assert_equal(prepare_lesion(GREY, mask, spacing), (GREY, mask))


def test_largest_lesion_is_selected_and_stray_marks_are_not_counted():
    larger = draw_disc(70, 40, 20)
    np.testing.assert_equal(select_largest_lesion(larger | draw_disc(15, 15, 10) | draw_disc(5, 70, 1)), (larger, 2))


def test_lesion_split_by_narrow_line_is_joined():
    disc = draw_disc(50, 40, 20)
    lesion, lesion_count = select_largest_lesion(disc & (np.arange(100) // 2 != 23))
    assert lesion_count == 1
    assert (lesion != disc).sum() <= 4


@pytest.mark.parametrize(("spacing", "expected_shape"), [((0.4, 0.2), (160, 100)), ((0.2, 0.3), (80, 150))])
def test_non_square_pixels_are_resampled_to_finer_spacing(spacing, expected_shape):
    grey, mask = prepare_lesion(GREY, draw_disc(50, 40, 20), spacing)
    assert grey.shape == mask.shape == expected_shape
    assert mask.mean() == pytest.approx(draw_disc(50, 40, 20).mean(), rel=0.02)


def test_extreme_spacing_does_not_exhaust_memory():
    grey, mask = prepare_lesion(GREY, draw_disc(50, 40, 20), (400, 1))
    assert grey.size <= 1.1 * MAX_UPSAMPLING * GREY.size
    assert mask.any()


@pytest.mark.parametrize(
    ("larger_slices", "smaller_slices", "smaller_x"),
    [([1, 2, 3], [3, 4], 80), ([1, 2, 3], [8, 9], 30), ([0, 2, 4, 6], [7], 80)],
)
def test_lesions_of_volume_are_connected_in_3d(larger_slices, smaller_slices, smaller_x):
    larger, smaller = np.zeros((2, 10, *GREY.shape), bool)
    larger[larger_slices], smaller[smaller_slices] = draw_disc(30, 40, 15), draw_disc(smaller_x, 40, 10)
    np.testing.assert_equal(select_largest_lesions(larger | smaller, is_volume=True), (larger, 2))
