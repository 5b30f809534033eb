"""LabelMe, COCO, VIA, ImageJ and RTSTRUCT files on drawn scans."""

import base64
import json
import zipfile

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import dcmwrite, uid
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi, roiwrite
from skimage.measure import points_in_poly

import keras_ovary as ko
from keras_ovary.data import limits
from keras_ovary.data.masks import annotations
from keras_ovary.data.masks.raster import fill_polygons
from keras_ovary.data.tables.cohort import read_inputs
from keras_ovary.data.tables.directories import find_scans

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

SQUARE = [[10, 20], [40, 20], [40, 30], [10, 30]]


def format_labelme(image, labels=("lesion",), **fields):
    shapes = [{"label": label, "points": [[10, 20], [39, 29]], "shape_type": "rectangle"} for label in labels]
    return json.dumps({"shapes": shapes, "imagePath": image, "imageHeight": 96, "imageWidth": 128} | fields)


def format_coco(names, segmentation=None, size=(96, 128)):
    """Image i has a rectangle that is 30 + i pixels wide."""
    images = [{"id": i, "file_name": name, "height": size[0], "width": size[1]} for i, name in enumerate(names)]
    polygons = [[[10, 20, 40 + i, 20, 40 + i, 30, 10, 30]] for i in range(len(names))]
    items = [
        {"image_id": i, "category_id": 1, "segmentation": polygon if segmentation is None else segmentation}
        for i, polygon in enumerate(polygons)
    ]
    return json.dumps({"images": images, "annotations": items, "categories": [{"id": 1, "name": "lesion"}]})


def format_via(image, **geometry):
    return json.dumps({image: {"filename": image, "size": -1, "regions": [{"shape_attributes": geometry}]}})


def build_roi(**fields):
    return ImagejRoi(**{"roitype": ROI_TYPE.RECT, "left": 10, "top": 20, "right": 40, "bottom": 30} | fields)


@pytest.fixture
def scan(save, tissue):
    return save("scan.png", tissue(0))


@pytest.fixture
def save_rois(tmp_path):
    def write(name, *rois):
        roiwrite(tmp_path / name, rois[0] if name.endswith(".roi") else rois, mode="w")
        return tmp_path / name

    return write


@given(st.integers(0, 10_000))
def test_fill_polygons_agrees_with_point_in_polygon_test(seed):
    polygon = np.random.default_rng(seed).uniform(-5, 25, (7, 2))
    centres = np.indices((16, 20))[::-1].reshape(2, -1).T + 0.5
    np.testing.assert_array_equal(fill_polygons([polygon], (16, 20)).ravel(), points_in_poly(centres, polygon))


def test_via_ellipse_is_rotated_clockwise(save, load, scan):
    path = save("via.json", format_via("scan.png", name="ellipse", cx=50, cy=50, rx=30, ry=6, theta=np.pi / 4))
    lesion = load(scan, path).source_mask[0]
    assert lesion[68, 68] and not lesion[32, 68]
    assert lesion.sum() == pytest.approx(np.pi * 30 * 6, rel=0.02)


@pytest.mark.parametrize(
    ("roi", "expected_area"),
    [
        (build_roi(rounded_rect_arc_size=10), 300 - (4 - np.pi) * 25),
        (
            build_roi(options=ROI_OPTIONS.SUB_PIXEL_RESOLUTION, version=228, xd=10.6, yd=20, widthd=28.8, heightd=10),
            280,
        ),
        # A parabola's segment covers two thirds of its control triangle.
        (build_roi(multi_coordinates=np.float32([0, 10, 20, 2, 40, 80, 70, 20, 4]), shape_roi_size=9), 1200),
    ],
)
def test_imagej_shape_has_its_geometric_area(save_rois, load, scan, roi, expected_area):
    assert load(scan, save_rois("a.roi", roi)).source_mask.sum() == pytest.approx(expected_area, rel=0.015)


def test_imagej_spline_passes_smoothly_through_its_knots(save_rois, load, scan):
    angles = np.arange(6) * np.pi / 3
    roi = ImagejRoi.frompoints(48 + 30 * np.stack([np.cos(angles), np.sin(angles)], axis=1))
    roi.options |= ROI_OPTIONS.SPLINE_FIT
    assert load(scan, save_rois("a.roi", roi)).source_mask.sum() == pytest.approx(np.pi * 900, rel=0.02)


def test_outline_follows_exif_convention_of_its_tool(save, save_rois, load, tissue):
    exif = Image.Exif()
    exif[274] = 6
    scan, stored = save("a.jpg", tissue(0), exif=exif), np.zeros((96, 128), bool)
    stored[20:30, 10:40] = True
    for path in (save_rois("a.roi", build_roi()), save("stored.json", format_coco(["a.jpg"]))):
        np.testing.assert_array_equal(load(scan, path).source_mask[0], np.rot90(stored, -1))
    for text in (
        format_labelme("a.jpg", imageHeight=128, imageWidth=96),
        format_coco(["a.jpg"], size=(128, 96)),
        format_via("a.jpg", name="rect", x=10, y=20, width=30, height=10),
    ):
        lesion = load(scan, save("upright.json", text)).source_mask[0]
        assert lesion.shape == (128, 96) and lesion[20:30, 10:40].sum() == lesion.sum() == 300


def test_roi_set_marks_frames_of_clip(save_clip, save_rois, load):
    clip = save_clip("clip.tif", np.arange(100, 160, dtype=np.uint8)[:, None, None] + np.zeros((60, 40, 50), np.uint8))
    rois = [build_roi(position=31, name="0025-0025"), build_roi(t_position=32, z_position=1, name="0025-0025-1")]
    sample = load(clip, save_rois("RoiSet.zip", *rois, build_roi(name="0033-0025-0025")))
    assert sample.source_frames[sample.source_mask].ravel().tolist() == [130] * 300 + [131] * 300 + [132] * 300
    repeats = save_rois("repeats.zip", build_roi(position=1, name="mass"), build_roi(position=2, name="mass-1"))
    assert load(clip, repeats, ["mass"]).source_mask.sum() == 600
    for roi, message in ((build_roi(), "which of its scan's 60 frames"), (build_roi(position=61), "on frame 61")):
        with pytest.raises(ko.Refusal, match=message):
            load(clip, save_rois("a.roi", roi))


def test_stack_position_in_dicom_series_follows_instance_numbers(save_dicom, save_rois, load, tissue, tmp_path):
    for z in range(3):
        save_dicom(f"series/{z}.dcm", tissue(z), z, InstanceNumber=3 - z)
    lesion = load(tmp_path / "series", save_rois("a.roi", build_roi(position=1))).source_mask
    assert lesion.sum(axis=(1, 2)).tolist() == [0, 0, 300]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_labelme("other.png"), "belongs to other.png"),
        (format_labelme("scan.png", imageWidth=127), "is 127 x 96 pixels"),
        (format_labelme("scan.png", ["cyst", "ovary"]), "labels 'cyst', 'ovary'.*--mask-value"),
        (format_labelme("scan.png")[:-20], "cannot be read"),
        (format_coco(["a.png", "b.png"]), "belongs to a.png, b.png"),
        (format_coco(["a/scan.png", "b/scan.png"]), "several images that match"),
        (format_coco(["scan.png"], []), "no segmentation"),
        (format_coco(["scan.png"], {"size": [96, 128], "counts": [5, 10]}), "do not cover"),
        (format_coco(["scan.png"], {"size": [96, 128], "counts": "5:"}), "cannot be read"),
        (format_coco(["scan.png"], [[0, 0, 1e9, 0, 5, 5]]), "coordinate"),
        (format_via("scan.png", name="circle", cx=300, cy=40, r=9), "outside its scan"),
        (format_via("scan.png", name="rect", x=1), "cannot be read"),
        ('{"EchoTime": 0.1}', "not a LabelMe, COCO"),
    ],
    ids=range(13),
)
def test_foreign_or_damaged_annotation_is_rejected(save, load, scan, text, message):
    with pytest.raises(ko.Refusal, match=rf"outline\.json.*{message}"):
        load(scan, save("outline.json", text))


def test_labelme_with_another_embedded_image_is_rejected(save, load, scan, tissue):
    embedded = base64.b64encode(save("other.png", tissue(1)).read_bytes()).decode()
    with pytest.raises(ko.Refusal, match="belongs to another image"):
        load(scan, save("scan.json", format_labelme("scan.png", imageData=embedded)))


def test_truncated_roi_is_rejected_at_every_length(load, scan, tmp_path):
    content = ImagejRoi.frompoints(SQUARE, name="lesion").tobytes()
    for length in range(0, len(content), 7):
        (tmp_path / "a.roi").write_bytes(content[:length])
        with pytest.raises(ko.Refusal, match="cannot be read"):
            load(scan, tmp_path / "a.roi")


def test_archive_is_limited_by_unpacked_size(monkeypatch, load, scan, tmp_path):
    monkeypatch.setattr(limits, "MAX_ANNOTATION_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.roi", bytes(20_000))
    with pytest.raises(ko.Refusal, match="20,000 bytes of outlines"):
        load(scan, tmp_path / "a.zip")


def test_images_of_one_name_are_told_apart_by_directory(save, load, tissue):
    first, second = save("a/img.png", tissue(0)), save("b/img.png", tissue(1))
    both = save("both.json", format_coco(["C:\\export\\a\\img.png", "b/img.png"]))
    assert [load(path, both).source_mask.sum() for path in (first, second)] == [300, 310]
    with pytest.raises(ko.Refusal, match=r"belongs to a/img\.png"):
        load(second, save("first.json", format_coco(["a/img.png"])))
    table = pd.DataFrame({"image": [first, second], "mask": save("bare.json", format_coco(["img.png"]))})
    assert "matches several scans" in ko.read_cohort(table, labelled=False).faults[0]


def test_file_for_many_images_is_parsed_once(monkeypatch, save, load, tissue, tmp_path):
    names, parse_file, parsed_paths = [f"p{index}/img.png" for index in range(12)], annotations._parse_file, []
    monkeypatch.setattr(annotations, "_parse_file", lambda path: parsed_paths.append(path) or parse_file(path))
    for index, name in enumerate(names):
        save(f"images/{name}", tissue(index))
    save("annotations/instances.json", format_coco(names))
    cohort = ko.read_cohort(tmp_path, labelled=False)
    areas = {row.name: load(row.image, row.mask).source_mask.sum() for row in cohort.rows}
    assert areas == {f"images/{name}": 300 + 10 * index for index, name in enumerate(names)}
    assert len(parsed_paths) == 1 and not cohort.faults


@pytest.mark.parametrize(
    ("labels", "values", "message"),
    [
        (["ovary"], ["lesion"], None),
        (["ovary", "lession"], ["lesion"], "b.json has the labels 'ovary', 'lession'"),
        (["cyst"], ["lesion", "cyst", "cist"], "No mask holds --mask-value 'cist'"),
    ],
)
def test_file_without_requested_label_is_empty_only_if_its_labels_are_known(save, labels, values, message):
    masks = [
        save("a.json", format_labelme("a.png", ["lesion", "ovary"])),
        save("b.json", format_labelme("b.png", labels)),
    ]
    table = pd.DataFrame({"image": ["a.png", "b.png"], "mask": masks})
    errors = ko.read_cohort(table, ko.TableOptions(mask_values=values), labelled=False).faults
    assert [message in error for error in errors] == ([True] if message else [])


def test_directory_search_pairs_annotations_with_scans(save, save_rois, tissue, tmp_path):
    for name in ("a", "b", "c", "d", "e", "sole/f"):
        save(f"{name}.png", tissue(0))
    expected = [
        save("a.json", format_labelme("a.png")),
        save_rois("b.roi", build_roi()),
        save("drawn/first.json", format_labelme("../c.png")),
        save("d_mask.png", tissue(0)),
        None,
        save_rois("sole/RoiSet.zip", build_roi()),
    ]
    save("d.json", format_labelme("d.png")), save("e.json", '{"EchoTime": 0.1}'), save("e.csv", "image,label\n")
    orphan = save("z.json", format_labelme("z.png"))
    scans, orphans = find_scans(tmp_path)
    assert [scan.masks for scan in scans] == [(path,) if path else () for path in expected]
    assert orphans == [orphan]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"reader1.json": format_coco(["a/1.png"]), "reader2.json": format_coco(["a/1.png"])}, "in several files"),
        ({"coco.json": format_coco(["a/1.png", "b/1.png"])[:-9]}, "cannot be read"),
        ({"masks/1.png": ""}, "matches several scans"),
    ],
)
def test_directory_search_reports_uncertain_outlines(save, tissue, tmp_path, texts, message):
    for name, content in {"a/1.png": tissue(0), "b/1.png": tissue(1), **texts}.items():
        save(name, content)
    assert message in ko.read_cohort(tmp_path, labelled=False).faults[0]


@pytest.fixture
def save_structures(tmp_path, make_dataset, save_dicom, tissue):
    """Write a series of three slices, 3 mm apart, and a structure set from each ROI's (z, pixel points) contours."""
    for index in range(3):
        save_dicom(f"P1/series/{index}.dcm", tissue(index), 3 * index, FrameOfReferenceUID="1.2.4")

    def write(rois, frame_of_reference="1.2.4"):
        dataset = make_dataset(SOPClassUID=uid.RTStructureSetStorage, SOPInstanceUID="1.2.9", Modality="RTSTRUCT")
        dataset.StructureSetROISequence, dataset.ROIContourSequence = [], []
        for number, (name, contours) in enumerate(rois.items(), 1):
            items = [
                make_dataset(
                    ContourGeometricType="CLOSED_PLANAR" if len(points) > 1 else "POINT",
                    ContourData=[float(value) for x, y in points for value in (5 + 0.75 * x, -7 + 0.5 * y, z)],
                )
                for z, points in contours
            ]
            dataset.StructureSetROISequence.append(
                make_dataset(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame_of_reference)
            )
            dataset.ROIContourSequence.append(make_dataset(ReferencedROINumber=number, ContourSequence=items))
        dcmwrite(tmp_path / "P1/RS.dcm", dataset, implicit_vr=True, enforce_file_format=True)
        return tmp_path / "P1/series", tmp_path / "P1/RS.dcm"

    return write


def test_contours_through_edge_pixels_give_traced_mask(save_structures, load, lesion):
    ring = cv2.circle(lesion.astype(np.uint8), (45, 35), 7, 0, -1)
    contours = cv2.findContours(ring, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    paths = save_structures({"GTV": [(3, points[:, 0]) for points in contours], "Isocentre": [(1, [[5, 5]])]})
    np.testing.assert_array_equal(load(*paths).source_mask, [ring * 0, ring, ring * 0])


@pytest.mark.parametrize(
    ("rois", "frame_of_reference", "message"),
    [
        ({"GTV": [(3, SQUARE)]}, "1.2.5", "belongs to another scan"),
        ({"GTV": [(4.5, SQUARE)]}, "1.2.4", "on no slice"),
        ({"GTV": [(9, SQUARE)]}, "1.2.4", "on no slice"),
        ({"GTV": [], "Body": [(3, SQUARE)]}, "1.2.4", "labels 'GTV', 'Body'"),
    ],
)
def test_structure_set_that_does_not_fit_is_rejected(save_structures, load, rois, frame_of_reference, message):
    with pytest.raises(ko.Refusal, match=message):
        load(*save_structures(rois, frame_of_reference))


def test_truncated_structure_set_is_rejected(save_structures, load):
    series, path = save_structures({"GTV": [(0, SQUARE), (3, SQUARE)]})
    content = path.read_bytes()
    for length in range(len(content) - 250, len(content), 25):
        path.write_bytes(content[:length])
        with pytest.raises(ko.Refusal, match="cannot be read"):
            load(series, path)


def test_cohort_finds_structure_set_by_uid(save_structures, tmp_path):
    save_structures({"GTV": [(3, SQUARE)]})
    table = ko.build_cohort(tmp_path / "P1", out=tmp_path / "cohort.csv").table
    assert table[["image", "mask"]].to_numpy().tolist() == [["P1/series", "P1/RS.dcm"]]
    assert read_inputs(tmp_path / "P1", find_annotations=False).rows[0].mask is None
