import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from keras_ovary.imaging.doppler import doppler_mask, has_doppler, inpaint_doppler
from keras_ovary.imaging.phantoms import draw_breast
from keras_ovary.imaging.pixels import resize_image, to_rgb, to_uint8

TINTS = [(1, 1, 1), (1.15, 0.85, 0.45), (0.3, 0.6, 1.2)]


def draw_scan(tint=(1, 1, 1), size=400):
    return to_uint8(to_rgb(resize_image(draw_breast(0.5, np.random.default_rng(0))[0], size, size)) * np.array(tint))


@pytest.mark.parametrize("tint", TINTS)
def test_scan_without_flow_is_unchanged(tint):
    frame = draw_scan(tint)
    assert not has_doppler(frame)
    assert inpaint_doppler(frame) is frame


@pytest.mark.parametrize("tint", TINTS)
@pytest.mark.parametrize("size", [200, 1000])
def test_flow_is_detected_and_inpainted(tint, size):
    original, vessel = draw_scan(tint, size), np.zeros((size, size), np.uint8)
    vessel = cv2.circle(vessel, (size // 6, 3 * size // 4), size // 30, 1, cv2.FILLED) > 0
    frame = np.where(vessel[..., None], np.uint8([220, 10, 10]), original)
    detected, filled = doppler_mask(frame), inpaint_doppler(frame)
    assert (detected & vessel).sum() > 0.9 * (detected | vessel).sum()
    np.testing.assert_allclose(filled[vessel].mean(axis=0), original[vessel].mean(axis=0), rtol=0.2)
    np.testing.assert_array_equal(filled[: size // 2], frame[: size // 2])


@pytest.mark.parametrize("colour", [(255, 255, 0), (0, 255, 255), (0, 255, 0), (255, 0, 0), (40, 120, 255)])
def test_coloured_calipers_and_text_are_not_flow(colour):
    frame = cv2.putText(draw_scan(), "LT OVARY 2.31 cm", (60, 330), cv2.FONT_HERSHEY_SIMPLEX, 0.55, colour)
    assert not has_doppler(cv2.drawMarker(frame, (100, 100), colour, cv2.MARKER_CROSS, 12, 2))


def test_logo_outside_scan_area_is_not_flow():
    frame = np.pad(draw_scan(), ((50, 0), (50, 0), (0, 0)))
    assert not has_doppler(cv2.circle(frame, (20, 20), 6, (0, 40, 255), cv2.FILLED))


@given(arrays(np.uint8, st.tuples(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3]))))
def test_inpaint_doppler_preserves_shape_and_dtype(frame):
    assert doppler_mask(frame).shape == frame.shape[:2]
    filled = inpaint_doppler(frame.astype(np.float32))
    assert (filled.shape, filled.dtype) == (frame.shape, np.float32)


def test_real_scans_match_their_doppler_column(shared):
    directory = shared / "data/breast-us-doppler"
    is_correct = {True: [], False: []}
    for line in (directory / "manifest.csv").read_text().splitlines()[1:]:
        cells = line.split(",")
        expected = cells[5].startswith("Y")
        is_correct[expected].append(has_doppler(cv2.imread(directory / cells[0], cv2.IMREAD_COLOR_RGB)) == expected)
    assert np.mean(is_correct[True]) >= 0.95 and np.mean(is_correct[False]) >= 0.95
