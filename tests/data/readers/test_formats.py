import struct

import cv2
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import keras_ovary as ko
from keras_ovary import files
from keras_ovary.data import limits
from keras_ovary.data.loading import load_sample, select_clip_frames
from keras_ovary.data.readers.scaling import find_value_range
from keras_ovary.data.tables.directories import find_scans
from keras_ovary.data.tables.rows import Row

VOXELS = np.random.default_rng(0).integers(0, 1000, (6, 30, 40), np.int16)


@given(st.integers(1, limits.MAX_FRAMES), st.lists(st.integers(0, 60), max_size=3))
def test_clip_sampling_leaves_no_gap_over_10_frames_and_keeps_marked_frames(frame_count, marked):
    indices = select_clip_frames(frame_count, 100, marked)
    assert len(indices) >= min(frame_count, 8)
    assert np.diff([-1, *indices, frame_count]).max() <= 10
    assert {index for index in marked if index < frame_count} <= set(indices) <= set(range(frame_count))


def test_clip_sampling_stays_within_voxel_limit():
    assert len(select_clip_frames(5000, 10**6)) == limits.MAX_VOXELS // 10**6


def test_in_memory_clip_equals_its_file(save_clip, load, tissue):
    path = save_clip("clip.tif", [tissue(seed) for seed in range(20)])
    sample = load_sample(Row(name="a", image=path.with_name("absent"), case="a", scan=ko.read_scan(path)))
    np.testing.assert_array_equal(sample.source_frames, load(path).source_frames)
    assert sample.layout == load(path).layout


@given(st.lists(st.integers(1400, 32767) | st.integers(-32768, -400), max_size=12))
def test_value_range_ignores_isolated_outliers(outliers):
    voxels = VOXELS.astype(np.float32)
    voxels[3, 0, : len(outliers)] = outliers
    assert find_value_range(voxels) == (0, 999)


def test_value_range_ignores_undeclared_padding_but_keeps_bright_lesion():
    voxels = VOXELS.astype(np.float32)
    voxels[:, :5], voxels[2:4, 10:14, 10:14] = -32768, 3000
    assert find_value_range(voxels) == (0, 3000)


def test_value_range_ignores_saturated_overlay():
    voxels = VOXELS.astype(np.float32)
    voxels[:, :2] = 65535
    assert find_value_range(voxels) == (0, 999)


def test_nifti_scale_and_units_are_applied(save_volume):
    path = save_volume("a.nii", VOXELS, origin=(0.01, 0, 0), spacing=(0.001, 0.002, 0.003))
    content = bytearray(path.read_bytes())
    content[112:120], content[123] = struct.pack("<2f", -2, 5), 1
    path.write_bytes(content)
    scan = ko.read_scan(path)
    np.testing.assert_array_equal(scan.pixels, 5 - 2 * VOXELS)
    assert (*scan.spacing_mm, scan.slice_spacing_mm) == pytest.approx((2, 1, 3))
    np.testing.assert_allclose(scan.alternative_affines, [scan.affine] * 2, atol=1e-4)


@pytest.mark.parametrize("orientation", ["LAS", "PIR", "SRA"])
def test_nifti_sform_and_qform_match_itk(save_volume, orientation):
    scan = ko.read_scan(save_volume("a.nii.gz", VOXELS, (3, 4, 5), (0.5, 0.6, 4), orientation))
    np.testing.assert_allclose(scan.alternative_affines, [scan.affine] * 2, atol=2e-3)


def test_nrrd_space_and_units_are_converted_to_lps_millimetres(tmp_path):
    header = (
        "NRRD0004\ntype: uchar\ndimension: 3\nspace: right-anterior-superior\nsizes: 2 2 2\nencoding: raw\n"
        'space directions: (0.1,0,0) (0,0.2,0) (0,0,0.3)\nspace origin: (1,2,3)\nspace units: "cm" "cm" "cm"\n\n'
    )
    (tmp_path / "a.nrrd").write_bytes(header.encode() + bytes(range(8)))
    np.testing.assert_allclose(
        ko.read_scan(tmp_path / "a.nrrd").affine[:3], [[0, 0, -1, -10], [0, -2, 0, -20], [3, 0, 0, 30]]
    )


def test_three_time_points_are_not_read_as_colour(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(np.stack([VOXELS] * 3, -1), isVector=True), tmp_path / "a.nrrd")
    with pytest.raises(ko.Refusal, match="several volumes"):
        ko.read_scan(tmp_path / "a.nrrd")


def test_cmyk_equals_grey(save, load, tissue):
    path = save("a.tif", Image.fromarray(tissue(0)).convert("CMYK"))
    np.testing.assert_array_equal(load(path).source_frames[0, ..., 0], tissue(0))


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_animated_file_is_a_clip(save_clip, load, tissue, name):
    frames = np.stack([tissue(seed) for seed in range(3)])
    np.testing.assert_array_equal(load(save_clip(name, frames, lossless=True)).source_frames[..., 0], frames)


@pytest.mark.parametrize("is_bigtiff", [False, True])
def test_tiff_preview_is_skipped_and_white_is_zero_inverted(tmp_path, is_bigtiff):
    pixels = VOXELS[0].astype(np.uint16)
    with tifffile.TiffWriter(tmp_path / "a.tif", bigtiff=is_bigtiff) as writer:
        writer.write(~pixels, photometric="miniswhite", resolution=(200, 100))
        writer.write(pixels[::2, ::2], subfiletype=1)
    scan = ko.read_scan(tmp_path / "a.tif")
    np.testing.assert_array_equal(scan.pixels, pixels[None])
    assert scan.pixel_aspect_ratio == 2


def test_16_bit_colour_pages_keep_all_bits(tmp_path):
    pages = VOXELS.astype(np.uint16).reshape(2, 30, 40, 3)
    cv2.imwritemulti(str(tmp_path / "a.tif"), list(pages))
    np.testing.assert_array_equal(ko.read_scan(tmp_path / "a.tif").pixels, pages[..., ::-1])


def test_find_scans_skips_output_directories(save, tissue, tmp_path):
    scan = save("a.png", tissue(0))
    with files.create_output_directory(tmp_path / "results") as directory:
        Image.fromarray(tissue(1)).save(directory / "heat.png")
    assert [scan_file.path for scan_file in find_scans(tmp_path)[0]] == [scan]
