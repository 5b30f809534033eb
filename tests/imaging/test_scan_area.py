import cv2
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from keras_ovary.imaging.boxes import Box
from keras_ovary.imaging.phantoms import draw_breast, draw_ovary
from keras_ovary.imaging.pixels import resize_image
from keras_ovary.imaging.scan_area import find_scan_area, hide_surroundings


def draw_tissue():
    return resize_image(draw_breast(0.5, np.random.default_rng(0))[0], 400, 500)


def draw_screen(scan, black, banner, quality):
    """The scan at (150, 70), right under a banner, among text and a grey bar. Also returns where the text is."""
    frame = np.full((600, 800, 3), black, np.uint8)
    frame[:70] = banner
    frame[70:470, 150:650] = np.maximum(scan, black)
    frame[100:300, 680:695] = np.linspace(255, 0, 200)[:, None, None]
    text_mask = np.zeros((600, 800), np.uint8)
    for origin in [(20, 28), (200, 58), (250, 540), *((10, y) for y in range(120, 300, 18))]:
        cv2.putText(
            text_mask, "NAME 1961-04" * (1 if origin[0] == 10 else 3), origin, cv2.FONT_HERSHEY_SIMPLEX, 0.55, 255
        )
    frame[text_mask > 100] = 0 if min(banner) > 200 else 220
    if quality:
        frame = cv2.imdecode(cv2.imencode(".jpg", frame, (cv2.IMWRITE_JPEG_QUALITY, quality))[1], cv2.IMREAD_COLOR)
    return frame, text_mask > 100


@pytest.mark.parametrize("black", [0, 16])
@pytest.mark.parametrize("banner", [(16, 16, 16), (50, 60, 90), (255, 255, 255)])
@pytest.mark.parametrize("quality", [None, 75])
def test_scan_area_excludes_banner_text_and_bar(black, banner, quality):
    frame, text_mask = draw_screen(draw_tissue(), black, banner, quality)
    box = find_scan_area(frame)
    np.testing.assert_allclose(box, (150, 70, 500, 400), atol=12)
    assert not text_mask[box.slices].any()
    assert not hide_surroundings(frame)[text_mask].any()


def test_scan_area_includes_black_cyst_and_shadow():
    frame = draw_tissue() * np.linspace(1.5, -0.7, 400).clip(0, 1)[:, None, None] ** 2
    frame = cv2.circle(frame.astype(np.uint8), (40, 110), 80, 0, cv2.FILLED)
    assert find_scan_area(frame) == Box(0, 0, 500, 400)


def test_scan_area_includes_both_halves_of_split_screen():
    frame = np.pad(draw_tissue(), ((50, 50), (50, 50), (0, 0)))
    frame[:, 280:320] = 0
    np.testing.assert_allclose(find_scan_area(frame), (50, 50, 500, 400), atol=3)


@pytest.mark.parametrize("colour", [(255, 255, 255), (40, 40, 200)])
def test_hide_surroundings_blanks_text_beside_sector(colour):
    scan, mask = draw_ovary(0.5, 28, np.random.default_rng(0))
    frame, mask = resize_image(scan, 432, 528).repeat(3, axis=2), resize_image(mask.view(np.uint8), 432, 528, True) > 0
    named = cv2.putText(frame.copy(), "NAME", (40, 110), cv2.FONT_HERSHEY_SIMPLEX, 0.7, colour)
    text_mask, hidden = (named != frame).any(axis=2), hide_surroundings(named)
    assert text_mask[find_scan_area(named).slices].any()
    assert not hidden[text_mask].any()
    np.testing.assert_array_equal(hidden[mask], frame[mask])


@pytest.mark.parametrize("look_count", [3, 6, 12])
def test_hide_surroundings_preserves_bright_speckle(look_count):
    y, x = np.indices((240, 320))
    echo = np.where(np.hypot((x - 160) / 1.3, y - 110) < 45, 30, 110)
    scan = (echo * np.random.default_rng(0).gamma(look_count, 1 / look_count, x.shape)).clip(0, 255).astype(np.uint8)
    frame = cv2.putText(np.pad(scan, ((50, 0), (0, 0))), "NAME 1961", (10, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 255)
    hidden = hide_surroundings(frame[..., None])[..., 0]
    assert (hidden[50:] == scan).mean() > 0.97
    assert not hidden[:50].any()


@given(arrays(np.uint8, st.tuples(st.integers(1, 60), st.integers(1, 60), st.sampled_from([1, 3]))))
def test_scan_area_lies_inside_any_frame(frame):
    box = find_scan_area(frame)
    assert box == box.clip_to(*frame.shape[:2]) and box.width and box.height
    assert find_scan_area(frame.astype(np.float32)) == box
    assert hide_surroundings(frame).shape == frame.shape


@pytest.mark.parametrize("name", ["breast-us", "breast-us-doppler", "ovary-us"])
def test_scan_area_contains_real_lesions(shared, name):
    directory = shared / "data" / name
    for line in (directory / "manifest.csv").read_text().splitlines()[1::25]:
        frame, mask = (cv2.imread(directory / file, cv2.IMREAD_COLOR_RGB) for file in line.split(",")[:2])
        assert np.count_nonzero(mask[find_scan_area(frame).slices]) >= 0.9 * np.count_nonzero(mask), line


def test_scan_area_excludes_real_header_and_footer(shared):
    frame = pydicom.dcmread(shared / "reference/readers/dicom/examples_rgb_color.dcm").pixel_array
    box = find_scan_area(frame)
    # Text ends near row 45 and starts again near row 178; the scan lies between.
    assert 45 < box.y < 60 and 160 < box.y + box.height < 178
