import base64
import dataclasses
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from keras_ovary.imaging import components
from keras_ovary.reporting.scans import blinded, gallery, overlays, page_budget
from keras_ovary.reporting.scans.gallery import ScanPreview

CLASSES = ("benign", "malignant")
LESION = np.pad(np.ones((10, 12), bool), ((20, 18), (35, 17)))


def make_preview(number, view=0, **changes):
    """An image whose grey level is its case's number, so that a test can tell whom a image shows."""
    label = CLASSES[number % 2]
    probabilities = {label: 0.6 + number / 1000, CLASSES[1 - number % 2]: 0.4 - number / 1000}
    pixels = np.full((*LESION.shape, 3), number, np.uint8)
    names = f"secret-{number}", f"secret/{number}-{view}.png"
    preview = ScanPreview(*names, label, label, "ok", probabilities, probabilities, pixels, heat=LESION.astype(float))
    return dataclasses.replace(preview, **changes)


def decode_data_url(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))))


def read_tasks(path):
    return json.loads(re.search(r"const tasks = (.*);", path.read_text())[1])


def read_case_numbers(path):
    return [int(decode_data_url(task["images"][0])[0, 0, 0]) for task in read_tasks(path)]


def write_sheets(previews, directory, classes=CLASSES, positive="malignant", seed=0):
    blinded.write_reading_sheets(
        iter(previews), directory, classes=classes, positive=positive, seed=seed, synthetic=False
    )


def render_gallery(previews, directory):
    gallery.write_gallery(iter(previews), directory / "cases.html", title="Trial", classes=CLASSES, synthetic=False)
    return (directory / "cases.html").read_text()


def test_draw_outline_marks_boundary_including_image_edge():
    pixels, mask = np.zeros((6, 6, 3), np.uint8), np.pad(np.ones((4, 4), bool), (0, 2))
    boundary = mask.copy()
    boundary[1:3, 1:3] = False
    assert np.array_equal(overlays.draw_outline(pixels, mask, (9, 0, 0))[..., 0], 9 * boundary)
    assert not pixels.any()


def test_heat_map_is_red_only_for_critical_class():
    pixels, heat = np.full((1, 3, 3), 100, np.uint8), np.array([[0.49, 0.5, 1.0]])
    for is_critical, channel in (True, 0), (False, 2):
        cold, warm, hot = overlays.draw_heat_map(pixels, heat, is_critical)[0]
        assert (cold == 100).all() and warm[channel] > warm[2 - channel] and hot.argmax() == channel


@pytest.mark.parametrize(
    ("levels", "expected"),
    [((5, 55), ["markedly hypoechoic", "hypoechoic"]), ((100, 160), ["isoechoic", "hyperechoic"])],
)
def test_parts_are_graded_against_surrounding_tissue(levels, expected):
    parts = np.pad(np.repeat(np.uint8([[1] * 10 + [2] * 10]), 20, axis=0), 15)
    grey = np.uint8([103, *levels])[parts]
    grey[:15] = 0  # The background above the scan area is not tissue.
    grades = components.grade_echogenicity(grey, parts)
    assert [components.ECHOGENICITY_GRADES[grades[25, column] - 1] for column in (20, 30)] == expected
    pixels = np.dstack([grey] * 3)
    np.testing.assert_array_equal((overlays.draw_parts(pixels, parts) != pixels).any(axis=-1), parts != 0)


def test_parts_without_surrounding_tissue_are_not_graded():
    assert not components.grade_echogenicity(np.full((8, 8), 90, np.uint8), np.ones((8, 8), np.uint8)).any()


def test_gallery_sorts_errors_first_and_escapes_text(tmp_path):
    missed = make_preview(
        2, decision="inconclusive", status="no_lesion", probabilities={}, outline=np.zeros_like(LESION)
    )
    page = render_gallery([make_preview(1, case='"><script>x'), missed, make_preview(3, decision="benign")], tmp_path)
    assert re.findall(r'data-outcome="(\w+)"', page) == ["error", "inconclusive", "correct"]
    assert "<script>x" not in page and "no lesion" in page and "To stay small" not in page


def test_gallery_patch_covers_whole_overlay(tmp_path):
    preview = make_preview(90)
    patch = r'"heat" x="(\d+)" y="(\d+)" width="(\d+)" height="(\d+)" href="(.*?)"'
    *box, url = re.search(patch, render_gallery([preview], tmp_path)).groups()
    x, y, width, height = map(int, box)
    composite = preview.pixels.copy()
    composite[y : y + height, x : x + width] = decode_data_url(url)
    assert np.abs(composite.astype(int) - overlays.draw_heat_map(preview.pixels, preview.heat))[LESION].mean() < 10
    assert width * height < LESION.size / 4


def test_truncated_gallery_keeps_errors_and_reports_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(page_budget, "MAX_PAGE_BYTES", 200_000)
    page = render_gallery([*map(make_preview, range(200)), make_preview(201, decision="benign")], tmp_path)
    assert len(page) < 200_000 and "secret-201" in page
    assert f"shows {page.count('<figure')} of the 201 images" in page and "1 of 1 wrong" in page


def test_reading_sheets_are_shuffled_independently_and_match_key(tmp_path):
    write_sheets([make_preview(number, view) for view in range(2) for number in range(20)], tmp_path)
    key = pd.read_csv(tmp_path / "reading-key.csv").set_index("code")
    unaided, aided = sheets = [tmp_path / "reading" / name for name in ("unaided.html", "aided.html")]
    assert set((tmp_path / "reading").iterdir()) == set(sheets)
    assert len({tuple(range(20)), tuple(read_case_numbers(unaided)), tuple(read_case_numbers(aided))}) == 3
    for sheet in sheets:
        assert "secret" not in sheet.read_text()
        for task, number in zip(read_tasks(sheet), read_case_numbers(sheet), strict=True):
            row = key.loc[task["code"]]
            assert (row.case, row.truth, row.modality) == (f"secret-{number}", number % 2, sheet.stem)
            assert len(task["images"]) == 2
            assert task["advice"].startswith(f"The model says {row.label}") == (sheet == aided)


def test_blinded_pages_are_independent_of_labels_predictions_and_order(tmp_path):
    previews = [make_preview(number) for number in range(10)]
    swapped = {"label": "benign", "decision": "malignant", "probabilities": {}, "image_probabilities": {"benign": 1}}
    for name, cohort in {
        "a": previews,
        "b": [dataclasses.replace(preview, **swapped) for preview in previews[::-1]],
    }.items():
        write_sheets(cohort, tmp_path / name)
        blinded.write_heat_review(iter(cohort), tmp_path / name, classes=CLASSES, seed=0, synthetic=False)
    for page in ("reading/unaided.html", "review/heat-maps.html"):
        assert (tmp_path / "a" / page).read_text() == (tmp_path / "b" / page).read_text()
    assert not set(map(str, read_tasks(tmp_path / "a/reading/aided.html"))) & set(
        map(str, read_tasks(tmp_path / "b/reading/aided.html"))
    )


@pytest.mark.parametrize("seed", range(3))
def test_large_cohort_is_sampled_by_whole_cases(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(page_budget, "MAX_PAGE_BYTES", 240_000)
    write_sheets([make_preview(number, view) for view in range(3) for number in range(50)], tmp_path, seed=seed)
    assert [len(task["images"]) for task in read_tasks(tmp_path / "reading/unaided.html")] == [3] * 4


def test_review_key_holds_image_confidence(tmp_path):
    previews = [make_preview(number, probabilities={}) for number in range(9)] + [make_preview(9, heat=None)]
    blinded.write_heat_review(iter(previews), tmp_path, classes=CLASSES, seed=0, synthetic=True)
    page, key = tmp_path / "review/heat-maps.html", pd.read_csv(tmp_path / "review-key.csv").set_index("code")
    assert sorted(read_case_numbers(page)) == list(range(9))
    expected = [0.6 + number / 1000 for number in read_case_numbers(page)]
    assert key.confidence[[task["code"] for task in read_tasks(page)]].tolist() == pytest.approx(expected)
    assert "secret" not in page.read_text() and "Synthetic" in page.read_text()


def test_nothing_is_written_without_a_positive_class_or_a_heat_map(tmp_path):
    write_sheets([make_preview(1)], tmp_path, classes=("a", "b", "c"), positive=None)
    blinded.write_heat_review([make_preview(1, heat=None)], tmp_path, classes=CLASSES, seed=0, synthetic=False)
    assert not any(tmp_path.iterdir())


def test_blinded_pages_are_independent_of_ids_and_file_names(tmp_path):
    for prefix in "ab":
        previews = [
            make_preview(number // 2, case=f"{prefix}{number}", image=f"{prefix}{number}.png") for number in range(8)
        ]
        write_sheets(previews, tmp_path / prefix)
        blinded.write_heat_review(previews, tmp_path / prefix, classes=CLASSES, seed=0, synthetic=False)
    for page in ("reading/unaided.html", "reading/aided.html", "review/heat-maps.html"):
        assert (tmp_path / "a" / page).read_text() == (tmp_path / "b" / page).read_text()
        assert len(read_tasks(tmp_path / "a" / page)) == 8
