"""Every outline in ../shared/reference/outlines has the area and centroid that its format's own library gives."""

import base64
import csv
import json

import numpy as np
import pytest

import keras_ovary as ko
from keras_ovary.data.masks.annotations import open_annotations
from keras_ovary.data.masks.reading import read_mask_file
from keras_ovary.data.tables.rows import Row

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


@pytest.fixture(scope="module")
def directory(shared):
    return shared / "reference/outlines"


def read_entries(directory, tool):
    with (directory / "expected.csv").open(encoding="utf-8") as file:
        entries = [entry for entry in csv.DictReader(file) if entry["file"].startswith(tool)]
    assert entries
    return entries


def assert_matches(pixels, entry):
    assert pixels.sum() == int(entry["area"]), entry
    expected = [float(entry[f"centroid_{axis}"]) for axis in "zyx"[-pixels.ndim :]]
    np.testing.assert_allclose(np.argwhere(pixels).mean(axis=0), expected, atol=6e-4, err_msg=str(entry))


@pytest.mark.parametrize("tool", ["labelme", "coco", "via", "imagej"])
def test_each_shape_matches_reference(directory, tool):
    for entry in read_entries(directory, tool):
        annotations = open_annotations(directory / entry["file"])
        if tool == "via":
            shapes = annotations.find_image(directory / entry["image"]).shapes
        else:
            shapes = [shape for image in annotations.images for shape in image.shapes]
        shape = shapes[int(entry["index"])]
        assert shape.label.name == (entry["label"] or "unnamed")
        assert shape.label.has_area == (entry["shape"] not in ("line", "linestrip", "point", "straight line"))
        if shape.label.has_area:
            columns, rows = map(int, (entry["size"] or "512x512").split("x"))
            assert_matches(shape.draw((rows, columns)), entry)


@pytest.mark.parametrize("tool", ["slicer", "dicom_seg"])
def test_each_segment_matches_reference(directory, tool):
    entries = read_entries(directory, tool)
    row = Row(name="scan", image=directory / entries[0]["image"], case="c")
    scan = ko.read_scan(row.image)
    for entry in entries:
        lesion = read_mask_file(directory / entry["file"], row, [entry["label"]]).find_lesion(scan)
        assert_matches(lesion, entry)
        position = scan.affine @ [*np.argwhere(lesion).mean(axis=0), 1]
        np.testing.assert_allclose(position[:3], [float(entry[f"centroid_{axis}_mm"]) for axis in "lps"], atol=2e-3)


def test_structure_set_holds_pixel_centres_of_its_ring(directory, load):
    lesion = load(directory / "rtstruct/ct", directory / "rtstruct/rt.dcm").source_mask
    assert lesion.sum(axis=(1, 2)).tolist() == [1443, 0]
    # rt-utils rounds the corners to pixels and paints the border, which moves its centroid.
    np.testing.assert_allclose(np.argwhere(lesion).mean(axis=0), [0, 177.251, 177.251], atol=0.7)


@pytest.mark.parametrize(
    ("image", "mask", "values", "expected_area"),
    [
        ("labelme/primitives.jpg", "labelme/primitives.json", ["Rectangle", "line", "point"], 10201 + 15656),
        ("coco/000000000785.jpg", "coco/test_coco.json", [], 27760),
        ("coco/b.jpg", "coco/instances_val.json", ["2"], 20),
        ("coco/b.jpg", "coco/instances_val.json", ["c"], 0),
        ("via/test_pattern_qbist.jpg", "via/via1_export.json", ["unnamed", "1564865"], 5808 + 5916),
        ("via/wikimedia_death_of_socrates.jpg", "via/via2_export.csv", ["human"], 24516 + 19019),
        ("via/adutta_swan.jpg", "via/via2_project.json", ["human"], 0),
        ("rtstruct/ct/ct_1.dcm", "imagej/rois.zip", ["0186-0099"], 4354),
        ("rtstruct/ct/ct_1.dcm", "imagej/line1.roi", [], 0),
    ],
)
def test_selected_labels_are_loaded(directory, load, image, mask, values, expected_area):
    assert load(directory / image, directory / mask, values).source_mask.sum() == expected_area


def test_embedded_image_identifies_scan(directory, load, tmp_path):
    path = directory / "labelme/apc2016_obj3.json"
    (tmp_path / "renamed.jpg").write_bytes(base64.b64decode(json.loads(path.read_bytes())["imageData"]))
    assert load(tmp_path / "renamed.jpg", path, ["mead_index_cards"]).source_mask.sum() == 35925


def test_dicom_object_of_another_series_is_rejected(directory, load):
    with pytest.raises(ko.Refusal, match=r"liver\.dcm belongs to another scan"):
        load(directory / "rtstruct/ct", directory / "dicom_seg/liver.dcm")
