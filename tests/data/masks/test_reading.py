import cv2
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps

from keras_ovary import Refusal
from keras_ovary.data.loading import write_mask


def paint_mask(lesion, inside, outside):
    return np.where(lesion[..., None], np.uint8(inside), np.uint8(outside))


def make_palette_image(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8), "P")
    image.putpalette(colours)
    return image


LOSSLESS_ENCODINGS = {
    "ones.png": lambda lesion: lesion.astype(np.uint8),
    "white.bmp": lambda lesion: lesion * np.uint8(255),
    "one-bit.png": lambda lesion: lesion,
    "deep.png": lambda lesion: lesion * np.uint16(1000),
    "palette.png": lambda lesion: make_palette_image(lesion, [0, 0, 0, 128, 0, 0]),
    "unset-palette.png": lambda lesion: make_palette_image(lesion, [0] * 768),
    "blue.png": lambda lesion: paint_mask(lesion, (0, 0, 255), (0, 0, 0)),
    "opaque.png": lambda lesion: paint_mask(lesion, (255, 0, 0, 255), (0, 0, 0, 255)),
    "clear-white.png": lambda lesion: paint_mask(lesion, (255, 0, 0, 90), (255, 255, 255, 0)),
    "alpha-only.png": lambda lesion: paint_mask(lesion, (0, 0, 0, 255), (0, 0, 0, 0)),
    "float.tif": lambda lesion: lesion.astype(np.float32),
}


@pytest.mark.parametrize("name", LOSSLESS_ENCODINGS)
@given(inner=arrays(bool, (6, 9)))
def test_lossless_encodings_preserve_lesion(tmp_path_factory, load, name, inner):
    lesion, directory = np.pad(inner, 1), tmp_path_factory.getbasetemp()
    Image.new("L", (11, 8)).save(directory / "scan.png")
    content = LOSSLESS_ENCODINGS[name](lesion)
    (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(directory / name)
    np.testing.assert_array_equal(load(directory / "scan.png", directory / name).source_mask, lesion[None])


@pytest.fixture
def scan(save, tissue):
    return save("scan.png", tissue(0))


@pytest.mark.parametrize(("colour", "quality"), [((255, 255, 255), 40), ((255, 0, 0), 75), ((0, 255, 0), 75)])
def test_ringing_does_not_change_the_lesion(save, load, scan, lesion, colour, quality):
    mask = load(scan, save("m.jpg", paint_mask(lesion, colour, (0, 0, 0)), quality=quality)).source_mask
    assert (mask[0] != lesion).sum() <= 2


def test_soft_edge_is_thresholded_at_half_height(save, load, scan, lesion):
    soft = cv2.GaussianBlur(lesion.astype(np.float32), (0, 0), 1)
    np.testing.assert_array_equal(load(scan, save("m.tif", soft)).source_mask[0], soft >= 0.5)


@pytest.mark.parametrize(
    ("name", "colours", "value"),
    [
        ("m.png", [(1, 1, 1), (2, 2, 2)], "1"),
        ("m.png", [(255, 0, 0), (0, 255, 0)], "#ff0000"),
        ("m.jpg", [(255, 255, 255), (128, 128, 128)], "255"),
    ],
)
def test_multiple_values_require_mask_value(save, load, scan, lesion, name, colours, value):
    pixels = paint_mask(lesion, colours[0], (0, 0, 0))
    pixels[70:85, 90:110] = colours[1]
    path = save(name, pixels, quality=95)
    with pytest.raises(Refusal, match=r"several values.*--mask-value"):
        load(scan, path)
    np.testing.assert_array_equal(load(scan, path, [value]).source_mask[0], lesion)


def test_palette_labels_are_chosen_by_index_or_colour(save, load, scan, lesion):
    indices = lesion.astype(np.uint8)
    indices[90, 120] = 2
    path = save("m.png", make_palette_image(indices, [0, 0, 0, 128, 0, 0, 0, 128, 0]))
    assert load(scan, path, ["2"]).source_mask.sum() == load(scan, path, ["#008000"]).source_mask.sum() == 1
    assert load(scan, path, ["1", "2"]).source_mask.sum() == lesion.sum() + 1


def test_inverted_mask_requires_mask_value(save, load, scan, lesion):
    with pytest.raises(Refusal, match="--mask-value 0"):
        load(scan, save("m.png", ~lesion))
    np.testing.assert_array_equal(load(scan, save("m.png", ~lesion), ["0"]).source_mask[0], lesion)


def test_size_mismatch_error_names_both_sizes(save, load, scan, lesion):
    with pytest.raises(Refusal, match=r"96 x 128 pixels.*128 x 96 pixels"):
        load(scan, save("m.png", lesion.T))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_mask_stays_aligned_under_exif_orientation(save, load, lesion, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = save("a.jpg", lesion * np.uint8(200), exif=exif, quality=95)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(image))) > 100
    masks = [save("shown.png", upright), save("tagged.png", lesion, exif=exif), save("tagged.tif", lesion, exif=exif)]
    for mask in masks + ([save("stored.png", lesion)] if orientation > 4 else []):
        sample = load(image, mask)
        np.testing.assert_array_equal(
            [sample.source_frames[0, ..., 0] > 100, sample.source_mask[0]], [upright, upright]
        )


def write_test_volume(directory, name, orientation="LPS", shift=0.0, as_mask=False):
    voxels = np.random.default_rng(0).integers(0, 1000, (4, 6, 8), np.int16)
    image = sitk.GetImageFromArray((voxels > 600).astype(np.uint8) if as_mask else voxels)
    image.SetSpacing((0.5, 0.6, 4))
    image.SetOrigin((-30 + shift, 11, 7))
    image.SetDirection(sitk.VersorTransform((0.3, 0.5, 0.8), 0.2).GetMatrix())
    sitk.WriteImage(sitk.DICOMOrient(image, orientation), directory / name)
    return directory / name


ORIENTATIONS = st.tuples(*map(st.sampled_from, ("LR", "AP", "SI"))).flatmap(st.permutations).map("".join)


@given(ORIENTATIONS, ORIENTATIONS, st.sampled_from(["nii.gz", "nrrd", "mha"]))
def test_sample_is_invariant_to_axis_order_and_written_mask_matches_input(
    tmp_path_factory, load, image_orientation, mask_orientation, kind
):
    directory = tmp_path_factory.getbasetemp()
    exact = load(
        write_test_volume(directory, "exact.nii"), write_test_volume(directory, "exact-mask.nii", as_mask=True)
    )
    image = write_test_volume(directory, f"image.{kind}", image_orientation)
    sample = load(image, write_test_volume(directory, "mask.nii.gz", mask_orientation, shift=1e-5, as_mask=True))
    np.testing.assert_array_equal(sample.source_frames, exact.source_frames)
    np.testing.assert_array_equal(sample.source_mask, exact.source_mask)
    assert (*sample.spacing_mm, sample.slice_spacing_mm) == pytest.approx((0.6, 0.5, 4))
    written, source = (
        sitk.ReadImage(write_mask(sample.source_mask, sample.layout, directory / "out")),
        sitk.ReadImage(image),
    )
    np.testing.assert_array_equal(sitk.GetArrayFromImage(written), sitk.GetArrayFromImage(source) > 600)
    assert written.IsSameImageGeometryAs(source, 1e-4, 1e-4)


def test_origin_mismatch_error_names_both_geometries(tmp_path, load):
    with pytest.raises(Refusal, match=r"origin \(-10, 11, 7\).*origin \(-30, 11, 7\)"):
        load(write_test_volume(tmp_path, "a.nii"), write_test_volume(tmp_path, "m.nii", shift=20, as_mask=True))


def test_written_series_mask_matches_itk_geometry(shared, load, tmp_path):
    directory = shared / "reference" / "readers" / "mr_series"
    sample, series = load(directory), sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)))
    written = sitk.ReadImage(write_mask(sample.source_frames[..., 0] > 0, sample.layout, tmp_path / "m"))
    assert written.IsSameImageGeometryAs(series, 1e-3, 1e-4)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(written), sitk.GetArrayFromImage(series) > 0)


def test_written_image_mask_is_png_of_0_and_255(load, scan, lesion, tmp_path):
    path = write_mask(lesion[None], load(scan).layout, tmp_path / "a.b")
    assert path.name == "a.b.png"
    np.testing.assert_array_equal(Image.open(path), lesion * 255)
