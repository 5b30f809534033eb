import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from scipy import ndimage

from keras_ovary import Refusal
from keras_ovary.data.masks.contours import fill_contours

VOXELS = np.random.default_rng(0).integers(0, 1000, (4, 12, 16), np.int16)
BLOCK = np.zeros(VOXELS.shape, bool)
BLOCK[1:3, 2:5, 3:9] = True


@pytest.fixture
def scan(save, tissue):
    return save("scan.png", tissue(0))


def draw_circle(radius, thickness, end_angle=360):
    return cv2.ellipse(np.zeros((96, 128), np.uint8), (60, 48), (radius, radius), 0, 0, end_angle, 255, thickness)


@given(st.integers(14, 40), st.integers(1, 3))
def test_closed_contour_is_filled(radius, thickness):
    line = draw_circle(radius, thickness)[None]
    np.testing.assert_array_equal(fill_contours(None, line > 0, line), [ndimage.binary_fill_holes(line[0])])


def test_thick_ring_and_rim_around_another_label_keep_their_holes(save, load, scan):
    ring, rim = draw_circle(25, 14), draw_circle(25, 2)
    np.testing.assert_array_equal(load(scan, save("ring.png", ring)).source_mask[0], ring > 0)
    labels = np.where(rim, 1, draw_circle(25, -1) & 2).astype(np.uint8)
    np.testing.assert_array_equal(load(scan, save("rim.png", labels), ["1"]).source_mask[0], rim > 0)


def test_contour_is_filled_in_plane_of_acquisition(save_volume, load):
    line, grid = np.stack([draw_circle(20, 1)] * 3), {"spacing": (1, 1, 5), "orientation": "SLP"}
    sample = load(save_volume("a.nii", line, **grid), save_volume("m.nii", line, **grid))
    np.testing.assert_array_equal(sample.source_mask, [ndimage.binary_fill_holes(line[0])] * 3)


def test_open_contour_is_rejected(save, load, scan):
    with pytest.raises(Refusal, match="not closed"):
        load(scan, save("mask.png", draw_circle(30, 1, end_angle=340)))


@pytest.mark.parametrize(
    ("name", "inside", "outside"),
    [("m.png", (255, 0, 0), (255, 255, 255)), ("m.png", (2, 2, 2), (1, 1, 1)), ("m.jpg", (253, 231, 36), (68, 1, 84))],
)
def test_background_of_false_colour_mask_is_its_border_colour(save, load, scan, lesion, name, inside, outside):
    pixels = np.where(lesion[..., None], np.uint8(inside), np.uint8(outside))
    assert (load(scan, save(name, pixels, quality=90)).source_mask[0] != lesion).sum() <= 20 * name.endswith("jpg")


def test_advice_never_names_background(save, load, scan, lesion):
    pixels = np.where(lesion[..., None], np.uint8([253, 231, 36]), np.uint8([68, 1, 84]))
    pixels[80:90, 100:110] = 32, 144, 140
    with pytest.raises(Refusal, match="--mask-value '#fde724'") as error:
        load(scan, save("m.png", pixels))
    assert "#440154" not in str(error.value)


def test_empty_false_colour_mask_has_no_lesion(save, load, scan):
    assert not load(scan, save("m.png", np.full((96, 128, 3), (68, 1, 84), np.uint8))).source_mask.any()


def test_cutout_includes_black_lesion_pixels(save, load, tissue, lesion):
    pixels = tissue(0)
    pixels[30:40, 40:50] = 0
    np.testing.assert_array_equal(load(save("a.png", pixels), save("m.png", pixels * lesion)).source_mask[0], lesion)


def test_lossy_cutout_and_copy_of_scan_are_rejected(save, load, scan, tissue, lesion):
    for path in (save("m.jpg", tissue(0) * lesion), scan):
        with pytest.raises(Refusal, match="scan's own grey values"):
            load(scan, path)


def test_jpeg_of_labels_is_rejected_under_any_suffix(save, load, scan, lesion):
    with pytest.raises(Refusal, match="JPEG cannot hold"):
        load(scan, save("m.png", lesion * np.uint8(3), format="JPEG"))


@pytest.mark.parametrize("orientation", ["LPS", "LAS", "RAS"])
def test_single_slice_mask_is_aligned_by_position(save_dicom, save_volume, load, orientation):
    mask = save_volume("m.nii.gz", BLOCK[1:2], (5, -7, 20), (0.75, 0.5, 3), orientation)
    np.testing.assert_array_equal(load(save_dicom("a.dcm", VOXELS[0], 20), mask).source_mask, BLOCK[1:2])


def test_single_slice_mask_of_another_slice_is_rejected(save_dicom, save_volume, load):
    with pytest.raises(Refusal, match="does not lie on its scan"):
        load(save_dicom("a.dcm", VOXELS[0], 20), save_volume("m.nii", BLOCK[1:2], (5, -7, 23), (0.75, 0.5, 3)))


@pytest.mark.parametrize("orientation", ["LPS", "LAS", "RAS"])
def test_reoriented_nifti_mask_fits_scan_without_position(save, save_volume, load, orientation):
    mask = save_volume("m.nii.gz", BLOCK[1:2], orientation=orientation)
    np.testing.assert_array_equal(load(save("a.png", VOXELS[0].astype(np.uint8)), mask).source_mask, BLOCK[1:2])


def test_mirrored_nifti_mask_with_unknown_origin_is_rejected(save, save_volume, load):
    with pytest.raises(Refusal, match="mirrored"):
        load(save("a.png", VOXELS[0].astype(np.uint8)), save_volume("m.nii", BLOCK[1:2], (9, 9, 9), orientation="LAS"))


@pytest.mark.parametrize(("mask", "origin"), [(BLOCK[1:3, 2:5, 3:9], (3, 2, 1)), (np.pad(BLOCK, 2), (-2, -2, -2))])
def test_cropped_or_padded_mask_is_placed_by_origin(save_volume, load, mask, origin):
    sample = load(save_volume("a.nii", VOXELS), save_volume("m.nrrd", mask, origin, orientation="RAI"))
    np.testing.assert_array_equal(sample.source_mask, BLOCK)


@pytest.mark.parametrize(("mask", "origin"), [(BLOCK, (2, 0, 0)), (BLOCK[1:3], (10, 0, 0)), (BLOCK[1:3], (0.5, 0, 0))])
def test_shifted_or_protruding_mask_is_rejected(save_volume, load, mask, origin):
    with pytest.raises(Refusal, match="does not lie on its scan"):
        load(save_volume("a.nii", VOXELS), save_volume("m.nii", mask, origin))


@pytest.mark.parametrize("mask_origin", [(1, 2, 3), (-40, 2, 3)])
def test_mask_may_lie_on_qform_or_sform(save_volume, load, mask_origin):
    path = save_volume("a.nii", VOXELS, (1, 2, 3))
    content = bytearray(path.read_bytes())
    content[292:296] = struct.pack("<f", 40)
    path.write_bytes(content)
    np.testing.assert_array_equal(load(path, save_volume("m.nii", BLOCK, mask_origin)).source_mask, BLOCK)


@pytest.fixture
def save_seg(save_dicom, make_dataset):
    """Write a fractional SEG object from (segment number, pixels, functional groups) for each frame."""

    def write(frames):
        groups = [
            make_dataset(SegmentIdentificationSequence=[make_dataset(ReferencedSegmentNumber=number)], **tags)
            for number, _, tags in frames
        ]
        return save_dicom(
            "seg.dcm",
            np.stack([np.where(pixels, 200, 50) for _, pixels, _ in frames]).astype(np.uint8),
            SOPClassUID=uid.SegmentationStorage,
            MaximumFractionalValue=255,
            SegmentSequence=[
                make_dataset(SegmentNumber=n, SegmentLabel=name) for n, name in enumerate(["Mass", "Organ"], 1)
            ],
            PerFrameFunctionalGroupsSequence=groups,
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            PixelSpacing=[0.5, 0.75],
        )

    return write


def test_seg_segment_is_selected_and_placed_on_tilted_series(save_dicom, save_seg, make_dataset, load, tmp_path):
    positions = [[5, -7 + 0.7 * z, 4 * z] for z in range(4)]
    for z, position in enumerate(positions):
        save_dicom(f"series/{z}.dcm", VOXELS[z], z, ImagePositionPatient=position)
    groups = [{"PlanePositionSequence": [make_dataset(ImagePositionPatient=position)]} for position in positions]
    seg = save_seg([(1, BLOCK[2], groups[2]), (2, ~BLOCK[0], groups[0]), (1, BLOCK[1], groups[1])])
    with pytest.raises(Refusal, match="'Mass', 'Organ'"):
        load(tmp_path / "series", seg)
    for value in ("mass", "1"):
        np.testing.assert_array_equal(load(tmp_path / "series", seg, [value]).source_mask, BLOCK)


@pytest.mark.parametrize("kind", ["tif", "nii.gz", "seg"])
def test_marked_frame_of_clip_is_loaded(save_dicom, save_clip, save_volume, save_seg, make_dataset, load, kind):
    frames, mask = np.zeros((60, 12, 16), np.uint8), np.zeros((60, 12, 16), bool)
    frames[30], mask[30] = 200, BLOCK[1]
    derivation = make_dataset(SourceImageSequence=[make_dataset(ReferencedFrameNumber=31)])
    if kind == "seg":
        path = save_seg([(1, mask[30], {"DerivationImageSequence": [derivation]}), (1, mask[0], {})])
    else:
        path = (save_clip if kind == "tif" else save_volume)(f"mask.{kind}", mask)
    sample = load(save_dicom("clip.dcm", frames), path, ["mass"] * (kind == "seg"))
    assert sample.source_frames[sample.source_mask].ravel().tolist() == [200] * 18
