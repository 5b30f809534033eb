"""Each kind of mask and scan in ../shared/awkward gives the features of its clean twin, or its true reason."""

import pandas as pd
import pytest

import keras_ovary as ko
from keras_ovary.data.tables.directories import find_scans

FEATURES = "^(texture|shape)_"


@pytest.fixture
def measure(shared):
    def measure_row(kind, table="awkward", values=()):
        path = shared / "awkward" / kind / f"{table}.csv"
        return ko.extract_features(path, options=ko.TableOptions(mask_values=values)).iloc[0]

    return measure_row


@pytest.mark.parametrize(
    ("kind", "table", "values", "expected_mean"),
    [
        ("outline-not-filled", "awkward", (), 44.9),
        ("two-lesions-in-one-mask", "awkward", (), 45.2),
        ("mask-in-false-colour", "awkward", (), 44.9),
        ("mask-that-keeps-the-grey-values", "awkward", (), 75.8),
        ("labels-not-quite-whole", "awkward", ("3",), 204.2),
        ("slicer-mask-cropped", "awkward", (), 204.2),
        ("slicer-mask-in-layers", "awkward", ("Lesion",), 204.2),
        ("dicom-seg-frames-out-of-order", "awkward", (), 204.2),
        ("dicom-seg-frames-out-of-order", "lesion-frames-only", (), 204.2),
        ("mask-as-rt-structure-set", "awkward", (), 204.2),
        ("nifti-with-two-geometries", "awkward", (), 204.2),
        ("picture-of-low-range", "awkward", (), None),
        ("one-hot-voxel", "awkward", (), 204.2),
        ("dicom-padding-value", "awkward", (), 204.2),
        ("enhanced-mr-rescaled-per-frame", "awkward", (), 204.2),
    ],
)
def test_features_equal_those_of_clean_twin(measure, kind, table, values, expected_mean):
    actual, expected = measure(kind, table, values), measure(kind, "clean", values)
    pd.testing.assert_series_equal(actual.filter(regex=FEATURES), expected.filter(regex=FEATURES), rtol=1e-6)
    assert actual["frames"] == expected["frames"] > 0
    assert expected_mean is None or actual["texture_mean"] == pytest.approx(expected_mean, abs=0.05)


@pytest.mark.parametrize(
    ("kind", "table", "values", "message"),
    [
        ("black-lesion-on-white", "awkward", (), r"inverted\.png.*inverted.*--mask-value 0"),
        ("zero-one-mask-as-jpeg", "awkward", (), "JPEG cannot hold a mask of 0 and 1.*PNG"),
        ("zero-one-mask-as-jpeg", "quality-95", ("1",), "JPEG cannot hold a mask of 0 and 1.*PNG"),
        ("slicer-mask-in-layers", "awkward", (), "'lesion', 'organ'.*--mask-value"),
        ("slicer-mask-in-layers", "awkward", ("1",), "'lesion', 'organ'"),
        ("slicer-mask-in-layers", "awkward", ("leison",), "'lesion', 'organ'"),
        ("mask-as-rt-structure-set", "awkward", ("GTV",), "labels 'lesion'"),
        ("clip-as-mp4", "awkward", (), "video files are not read.*DICOM"),
    ],
)
def test_error_states_true_reason(measure, kind, table, values, message):
    with pytest.raises(ko.Refusal, match=message):
        measure(kind, table, values)


def test_labelme_polygon_equals_clean_twin_up_to_edge_pixels(measure):
    assert measure("mask-as-labelme-polygon")["texture_mean"] == pytest.approx(44.9, abs=1)


def test_listed_label_value_selects_its_label(measure):
    assert measure("labels-not-quite-whole", values=("3.01176",))["texture_mean"] == pytest.approx(204.2, abs=0.05)


def test_second_lesion_is_counted(measure, capsys):
    assert measure("two-lesions-in-one-mask")["lesions"] == 2
    assert "several lesions" in capsys.readouterr().err


def test_non_square_pixels_preserve_shape(measure):
    shape = measure("pixels-not-square")[["shape_height_to_width", "shape_roundness"]]
    assert shape.tolist() == pytest.approx([1.0, 12.8], rel=0.05)


def test_dicom_without_preamble_is_found_and_read(shared):
    awkward, clean = (find_scans(shared / "awkward/dicom-without-preamble" / name)[0] for name in ("awkward", "clean"))
    assert len({scan.patient for scan in awkward}) == 4
    for actual, expected in zip(awkward, clean, strict=True):
        assert (ko.read_scan(actual.path).pixels == ko.read_scan(expected.path).pixels).all()
