import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_ovary as ko
from keras_ovary.data.loading import write_mask
from keras_ovary.data.store import SampleStore

GREY = np.zeros((8, 10), np.uint16)


def test_every_reference_file_gives_its_display_pixels_and_spacing(shared):
    directory = shared / "reference" / "readers"
    expected = pd.read_csv(directory / "expected.csv")
    assert len(expected) == 35
    for row in expected.itertuples():
        scan = ko.read_scan(directory / row.file)
        pixels = scan.pixels
        assert pixels.shape == (row.frames, *map(int, row.shape.split("x"))), row.file
        corner = pixels[0, : pixels.shape[1] // 2, : pixels.shape[2] // 2]
        tolerance = 0.1 if "Baseline" in row.kind else 1e-3
        actual = [pixels.min(), pixels.max(), pixels.mean(), corner.mean()]
        np.testing.assert_allclose(
            actual, [row.min, row.max, row.mean, row.top_left_mean], 0, tolerance, err_msg=row.file
        )
        spacing = np.array([*(scan.spacing_mm or (None, None)), scan.slice_spacing_mm], float)
        expected_spacing = [row.row_spacing_mm, row.column_spacing_mm, row.slice_spacing_mm]
        np.testing.assert_allclose(spacing, expected_spacing, 1e-4, err_msg=row.file)


def test_region_is_used_only_if_it_fits_image(shared):
    directory = shared / "reference" / "readers" / "dicom"
    assert ko.read_scan(directory / "OBXXXX1A_rle.dcm").region == (120, 60, 680, 459)
    assert ko.read_scan(directory / "examples_palette.dcm").region is None


def test_oblique_series_equals_its_nifti_copy(shared, load):
    directory = shared / "reference" / "readers"
    series, volume = load(directory / "mr_series"), load(directory / "volumes" / "mr_series.nii.gz")
    np.testing.assert_array_equal(series.frames, volume.frames)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGB", "png"), ("RGBA", "png"), ("LA", "png"), ("P", "png"), ("RGB", "bmp"), ("L", "tif")]
)
def test_image_gives_same_frames_in_every_format(save, load, tissue, mode, suffix):
    frames = load(save(f"a.{suffix}", Image.fromarray(tissue(0)).convert(mode))).source_frames
    np.testing.assert_array_equal(frames, tissue(0)[None, ..., None], strict=True)


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_stretched_not_clipped(tmp_path, load, channels):
    cv2.imwrite(str(tmp_path / "a.png"), np.uint16([[300, 1040, 3260, 4000]])[..., None].repeat(channels, -1))
    assert load(tmp_path / "a.png").source_frames.ravel().tolist() == [0, 51, 204, 255]


def test_shuffled_series_is_ordered_by_position_and_a_copied_slice_counts_once(save_dicom, tmp_path):
    for name, z in enumerate([8, 0, 12, 4]):
        last = save_dicom(f"s/{name}", GREY + z, z, InstanceNumber=name)
    shutil.copy(last, tmp_path / "s" / "copy")
    scan = ko.read_scan(tmp_path / "s")
    assert scan.pixels[:, 0, 0].tolist() == [0, 4, 8, 12]
    assert (scan.spacing_mm, scan.slice_spacing_mm) == ((0.5, 0.75), 4)


@pytest.mark.parametrize(("positions", "cause"), [([0, 4, 12], "some are missing"), ([0, 4, 4], "one position")])
def test_series_with_irregular_positions_is_rejected(save_dicom, tmp_path, positions, cause):
    for name, z in enumerate(positions):
        save_dicom(f"s/{name}.dcm", GREY, z)
    with pytest.raises(ko.Refusal, match=cause):
        ko.read_scan(tmp_path / "s")


def test_enhanced_mri_file_is_a_volume_with_geometry(save_dicom, make_dataset):
    shared_groups = make_dataset(
        PlaneOrientationSequence=[make_dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[make_dataset(PixelSpacing=[0.5, 0.5])],
    )
    frame_groups = [
        make_dataset(PlanePositionSequence=[make_dataset(ImagePositionPatient=[0, 0, z])]) for z in (6, 3, 0)
    ]
    tags = {
        "SharedFunctionalGroupsSequence": [shared_groups],
        "PerFrameFunctionalGroupsSequence": frame_groups,
        "Modality": "MR",
    }
    scan = ko.read_scan(save_dicom("a.dcm", np.stack([GREY + 6, GREY + 3, GREY]), **tags))
    assert (scan.pixels[:, 0, 0].tolist(), scan.slice_spacing_mm) == ([0, 3, 6], 3)


def test_clip_is_sampled_evenly_and_its_outline_written_for_every_frame(save_dicom, load, tmp_path):
    clip = save_dicom("a.dcm", np.arange(24, dtype=np.uint8)[:, None, None] * np.ones((8, 10), np.uint8))
    sample = load(clip)
    assert sample.source_frames[:, 0, 0, 0].tolist() == [1, 4, 7, 10, 13, 16, 19, 22]
    outline = sample.source_frames[..., 0] == 4
    written = write_mask(outline, sample.layout, tmp_path / "m")
    assert np.flatnonzero(ko.read_scan(written).pixels.any(axis=(1, 2))).tolist() == [3, 4, 5]
    np.testing.assert_array_equal(load(clip, written).source_mask, outline)


def test_store_round_trips_sample_and_holds_no_tag(save_dicom, save, load, tissue, lesion, tmp_path):
    image = save_dicom("a.dcm", tissue(0), PatientName="Secret^Name", PatientID="Secret7")
    sample, store = load(image, save("m.png", lesion), spacing_mm=0.2), SampleStore(tmp_path / "store")
    assert "../a" not in store
    store.put("../a", sample)
    assert "../a" in store
    np.testing.assert_equal(vars(store.get("../a", sample.row)), vars(sample))
    assert store.get("../a", sample.row).spacing_mm == (0.2, 0.2)
    assert not any(b"Secret" in path.read_bytes() for path in store.directory.iterdir())
