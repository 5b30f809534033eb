import cv2
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from keras_ovary.imaging import burnt_in_text, text_detector
from keras_ovary.imaging.burnt_in_text import fill_masked, find_text_mask, remove_text
from keras_ovary.imaging.phantoms import draw_breast
from keras_ovary.imaging.pixels import resize_image, to_rgb

COLOURS = [(255, 255, 255), (200, 200, 200), (255, 255, 0), (0, 255, 0), (0, 255, 255)]
FRAMES = arrays(np.uint8, st.tuples(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3])))


def draw_scan():
    return to_rgb(resize_image(draw_breast(0.5, np.random.default_rng(0))[0], 288, 320))


def draw_name(scan, top, left, font_size, colour, vertical=False):
    """The scan with a name in Pillow's default font, which the detector was not trained on, and the glyph mask."""
    canvas = Image.new("L", (400, 80))
    ImageDraw.Draw(canvas).text((2, 2), "DOE Jane", 255, ImageFont.load_default(font_size))
    line = np.rot90(np.asarray(canvas.crop(canvas.getbbox())), int(vertical)) / 255
    top, left = np.minimum((top, left), np.subtract(scan.shape[:2], line.shape))
    opacity = np.zeros(scan.shape[:2])
    opacity[top : top + line.shape[0], left : left + line.shape[1]] = line
    return np.rint(scan + opacity[..., None] * (np.array(colour) - scan)).astype(np.uint8), opacity > 0.3


def load_scans(directory, count):
    for row in pd.read_csv(directory / "manifest.csv").sample(count, random_state=0).itertuples():
        yield cv2.imread(directory / row.image, cv2.IMREAD_COLOR_RGB), cv2.imread(directory / row.mask).any(axis=2)


@pytest.mark.parametrize("vertical", [False, True])
@pytest.mark.parametrize("font_size", [12, 24, 54])
@pytest.mark.parametrize("colour", [(255, 255, 255), (255, 255, 0), (0, 0, 0)])
def test_text_on_tissue_is_replaced_and_distant_pixels_are_unchanged(font_size, colour, vertical):
    scan = draw_scan()
    named, glyphs = draw_name(scan, 30, 20, font_size, colour, vertical)
    cleaned = remove_text(named)
    assert find_text_mask(named)[glyphs].mean() > 0.97
    adjacent = ndimage.binary_dilation(glyphs) & ~glyphs
    assert abs(cleaned[glyphs].mean() - cleaned[adjacent].mean()) < 2
    is_distant = ndimage.distance_transform_edt(~glyphs) > 12 + font_size / 2
    np.testing.assert_array_equal(cleaned[is_distant], scan[is_distant])


def test_frame_above_detection_size_is_masked_at_full_resolution(monkeypatch):
    monkeypatch.setattr(burnt_in_text, "MAX_DETECTION_SIZE", 200)
    named, glyphs = draw_name(draw_scan(), 220, 150, 30, COLOURS[0])
    mask = find_text_mask(named)
    assert mask[glyphs].all() and not mask[:200].any()


@pytest.mark.parametrize("name", ["breast-us", "ovary-us", "liver-us"])
def test_names_on_real_scans_are_removed(shared, name):
    rng, removed_fractions = np.random.default_rng(0), []
    for index, (scan, _) in enumerate(load_scans(shared / "data" / name, 15)):
        top, left = rng.integers(scan.shape[:2])
        named, glyphs = draw_name(scan, top, left, int(rng.integers(12, 56)), COLOURS[index % 5], index % 4 == 0)
        if index % 2:
            named = cv2.imdecode(cv2.imencode(".jpg", named, (cv2.IMWRITE_JPEG_QUALITY, 75))[1], cv2.IMREAD_COLOR)
        removed_fractions.append(find_text_mask(named)[glyphs].mean())
    assert min(removed_fractions) > 0.9


@pytest.mark.parametrize("name", ["breast-us", "breast-us-doppler", "liver-us"])
def test_real_lesions_without_text_are_preserved(shared, name):
    scans = load_scans(shared / "data" / name, 15)
    assert max(find_text_mask(scan)[lesion].mean() for scan, lesion in scans if lesion.any()) < 0.02


def test_bold_red_text_is_not_mistaken_for_doppler_flow():
    scan = draw_scan()
    named = cv2.putText(scan.copy(), "SMITH", (20, 240), cv2.FONT_HERSHEY_COMPLEX_SMALL, 2.2, (255, 0, 0), 3)
    assert find_text_mask(named)[(named != scan).any(axis=2)].mean() > 0.95


def test_mri_anatomy_is_rarely_masked(shared):
    masked_fractions = []
    for path in sorted((shared / "data/brain-mri").glob("*_flair.nii.gz"))[::2]:
        volume = sitk.GetArrayFromImage(sitk.ReadImage(path))
        frames = volume[::4, ..., None] * (255 / np.percentile(volume, 99.9))
        masked_fractions += [find_text_mask(frame).mean() for frame in frames]
    assert np.mean(masked_fractions) < 0.01


@given(FRAMES, st.integers(0, 99))
def test_fill_is_independent_of_masked_pixels(frame, seed):
    mask = np.random.default_rng(seed).random(frame.shape[:2]) < seed / 99
    filled = fill_masked(frame, mask)
    np.testing.assert_array_equal(filled, fill_masked(np.where(mask[..., None], ~frame, frame), mask))
    np.testing.assert_array_equal(filled[~mask], frame[~mask])
    assert mask.all() or frame[~mask].min() <= filled.min() <= filled.max() <= frame[~mask].max()


@settings(max_examples=25, deadline=None)
@given(FRAMES)
def test_remove_text_preserves_shape_and_accepts_float_frames(frame):
    cleaned = remove_text(frame)
    assert cleaned.shape == frame.shape
    np.testing.assert_array_equal(remove_text(frame.astype(np.float32)), cleaned)


@pytest.mark.parametrize(("index", "stride", "dilation"), [(0, 2, 1), (1, 1, 1), (6, 1, 2)])
def test_convolution_matches_scipy(index, stride, dilation):
    kernel, bias = (text_detector._load_weights()[f"{name}_{index}"] for name in ("kernel", "bias"))
    inputs = np.random.default_rng(0).normal(size=(40, 64, kernel.shape[2])).astype(np.float32)
    dilated = np.zeros(((len(kernel) - 1) * dilation + 1,) * 2 + kernel.shape[2:])
    dilated[::dilation, ::dilation] = kernel
    expected = bias[0] + sum(
        ndimage.correlate(inputs[..., channel], dilated[..., channel, 0], mode="constant")
        for channel in range(inputs.shape[2])
    )
    actual = text_detector._apply_layer(inputs, index, stride, dilation)[..., 0]
    np.testing.assert_allclose(actual, expected[stride - 1 :: stride, stride - 1 :: stride].clip(0), atol=1e-3)
