import json

import highdicom
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydicom import uid

from keras_ovary import Refusal
from keras_ovary.data.loading import drop_annotated_frames, select_nearest_frames
from keras_ovary.data.masks import writing
from keras_ovary.data.masks.writing import find_format_errors, write_outline
from keras_ovary.data.tables.rows import Row

# 11 x 15 pixels are no whole number of bytes in a binary SEG object.
VOXELS = np.random.default_rng(0).integers(0, 250, (4, 11, 15), np.uint8)
UIDS = {"StudyInstanceUID": "1.2.1", "SeriesInstanceUID": "1.2.3", "SpecificCharacterSet": ""}


@pytest.fixture
def save_scan(tmp_path, save, save_dicom, save_volume, make_dataset):
    def write(kind):
        if kind == "png":
            return save("scan.png", VOXELS[0])
        if kind == "nifti":
            return save_volume("scan.nii", VOXELS, (3, -2, 9), (1, 1, 4), "RSA")
        if kind == "ultrasound":
            return save_dicom("scan.dcm", VOXELS[0], **UIDS)
        if kind == "clip":
            return save_dicom("scan.dcm", VOXELS, SOPClassUID=uid.UltrasoundMultiFrameImageStorage, **UIDS)
        if kind == "slice":
            return save_dicom("scan.dcm", VOXELS[0], 7, FrameOfReferenceUID="1.2.4", **UIDS)
        heights = [6, 0, 9, 3]
        if kind == "series":
            for index, z in enumerate(heights):
                save_dicom(f"series/{index}.dcm", VOXELS[index], z, FrameOfReferenceUID="1.2.4", **UIDS)
            return tmp_path / "series"
        positions = [[make_dataset(ImagePositionPatient=[5, -7, z])] for z in heights]
        shared_groups = make_dataset(
            PlaneOrientationSequence=[make_dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
            PixelMeasuresSequence=[make_dataset(PixelSpacing=[0.5, 0.75], SliceThickness=3)],
        )
        return save_dicom(
            "scan.dcm",
            VOXELS,
            SOPClassUID=uid.EnhancedMRImageStorage,
            Modality="MR",
            FrameOfReferenceUID="1.2.4",
            SharedFunctionalGroupsSequence=[shared_groups],
            PerFrameFunctionalGroupsSequence=[make_dataset(PlanePositionSequence=item) for item in positions],
            **UIDS,
        )

    return write


@pytest.mark.parametrize(
    ("format", "kind"),
    [("labelme", kind) for kind in ("png", "ultrasound")]
    + [("seg.nrrd", kind) for kind in ("png", "nifti", "clip", "slice", "series")]
    + [("dicom-seg", kind) for kind in ("ultrasound", "clip", "slice", "series", "enhanced")],
)
def test_outline_reads_back_unchanged(save_scan, load, tmp_path, format, kind):
    sample = load(path := save_scan(kind))
    labels = (sample.source_frames[..., 0] // 90).astype(np.uint8)
    for name, outline in (("full", labels > 0), ("empty", labels > 9)):
        written = write_outline(outline, sample, tmp_path / "out" / name, format)
        np.testing.assert_array_equal(load(path, written).source_mask, outline)
        assert b"research use only" in written.read_bytes()
    written = write_outline(labels, sample, tmp_path / "out/parts", format)
    np.testing.assert_array_equal(load(path, written, ["2"]).source_mask, labels == 2)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.integers(0, 1000), st.floats(0.1, 0.95))
def test_labelme_holds_any_outline(save_scan, load, tmp_path, seed, density):
    outline, path = np.random.default_rng(seed).random((1, 11, 15)) < density, save_scan("png")
    written = write_outline(outline, load(path), tmp_path / "outline", "labelme")
    np.testing.assert_array_equal(load(path, written).source_mask, outline)


def test_labelme_outline_without_holes_is_editable_polygon(save, load, tissue, tmp_path):
    outline = np.zeros((1, 96, 128), bool)
    outline[0, 10:30, 20:60] = outline[0, 30:50, 20:30] = True
    content = json.loads(write_outline(outline, load(save("a.png", tissue(0))), tmp_path / "m", "labelme").read_text())
    assert [(shape["label"], shape["shape_type"]) for shape in content["shapes"]] == [("lesion", "polygon")]
    assert (tmp_path / content["imagePath"]).samefile(tmp_path / "a.png")


@pytest.mark.parametrize("kind", ["series", "enhanced", "clip"])
def test_highdicom_finds_outline_on_its_source_frames(save_scan, load, tmp_path, kind):
    sample = load(path := save_scan(kind))
    threshold = sample.source_frames[..., 0] > 127.5
    segmentation = highdicom.seg.segread(write_outline(threshold, sample, tmp_path / "out", "dicom-seg"))
    if kind == "series":
        uids = [highdicom.imread(path / f"{index}.dcm").SOPInstanceUID for index in range(4)]
        pixels = segmentation.get_pixels_by_source_instance(uids)
    else:
        pixels = segmentation.get_pixels_by_source_frame(highdicom.imread(path).SOPInstanceUID, [1, 2, 3, 4])
    np.testing.assert_array_equal(pixels[..., 0], (127.5 if kind == "clip" else 124.5) < VOXELS)
    assert segmentation.SegmentSequence[0].SegmentAlgorithmType == "AUTOMATIC"


def test_slicer_segmentation_has_geometry_of_its_scan(save_scan, load, tmp_path):
    sample = load(path := save_scan("nifti"))
    written = sitk.ReadImage(write_outline(sample.source_frames[..., 0] > 127.5, sample, tmp_path / "m", "seg.nrrd"))
    # ITK compares only images of one geometry.
    assert sitk.GetArrayFromImage(written == (sitk.ReadImage(path) > 124)).all()


@pytest.mark.parametrize(
    ("format", "kind", "message"),
    [
        ("labelme", "clip", "holds one image"),
        ("labelme", "series", "holds one image"),
        ("dicom-seg", "png", "not DICOM"),
        ("coco", "png", "must be one of"),
    ],
)
def test_unwritable_format_is_reported(save_scan, load, tmp_path, format, kind, message):
    sample = load(save_scan(kind))
    assert message in find_format_errors(format, [sample.row])[0]
    with pytest.raises(Refusal, match=message):
        write_outline(sample.source_frames[..., 0] > 0, sample, tmp_path / "m", format)


@pytest.mark.parametrize("name", ["color-px.dcm", "emri_small.dcm", "examples_ybr_color.dcm"])
def test_seg_is_derived_from_real_headers(shared, load, tmp_path, name):
    sample = load(path := shared / "reference/readers/dicom" / name)
    outline = sample.source_frames[..., 0] > 100
    written = write_outline(outline, sample, tmp_path / "m", "dicom-seg")
    np.testing.assert_array_equal(drop_annotated_frames(load(path, written)).source_mask, outline)


def test_missing_extra_is_named(monkeypatch, save_scan):
    monkeypatch.setattr(writing, "find_spec", lambda name: None)
    assert "[dicom-seg]" in find_format_errors("dicom-seg", [Row(name="a", image=save_scan("slice"), case="a")])[0]


def test_dropping_annotated_frames_gives_clip_as_loaded_without_mask(save_clip, load):
    frames, mask = (
        np.arange(100, 160, dtype=np.uint8)[:, None, None] + np.zeros((60, 8, 8), np.uint8),
        np.zeros((60, 8, 8), bool),
    )
    mask[[3, 30], 2:4, 2:4] = True
    clip = save_clip("clip.tif", frames)
    sample, expected = load(clip, save_clip("mask.tif", mask)), load(clip)
    sampled = drop_annotated_frames(sample)
    np.testing.assert_array_equal(sampled.frames, expected.frames)
    assert sampled.layout == expected.layout and sampled.cache_key != sample.cache_key
    assert sampled.source_mask.any(axis=(1, 2)).tolist() == [True] + [False] * 7
    assert drop_annotated_frames(expected) is expected
    assert select_nearest_frames(sampled.frames, sampled.layout, [3, 30])[:, 0, 0, 0].tolist() == [103, 133]
