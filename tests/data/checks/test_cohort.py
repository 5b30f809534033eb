import json

import cv2
import numpy as np
import pytest
from scipy.stats import chi2_contingency
from scipy.stats.contingency import association as scipy_association

from keras_ovary import TableOptions, read_cohort
from keras_ovary.data.checks.cohort import check_cohort
from keras_ovary.data.checks.shortcuts import measure_association


@pytest.fixture
def check(save, tissue):
    """Check a table, given by its lines, over the scans 0.png to 3.png and two copies of the first."""
    for seed in range(4):
        save(f"{seed}.png", tissue(seed))
    save("same.bmp", tissue(0))
    save("small.jpg", cv2.resize(tissue(0), (80, 64), interpolation=cv2.INTER_AREA), quality=70)
    return lambda *lines, **options: check_cohort(read_cohort(save("t.csv", "\n".join(lines)), TableOptions(**options)))


def test_check_cohort_collects_all_errors(check, save):
    save("cut.png", "\x89PNG")
    lines = ["gone.png,x,A,", "cut.png,x,B,", "0.png,,C,", "1.png,x,D,", "2.png,y,D,", "3.png,x,E,100 0 50 50"]
    errors = check("image,label,patient,box", *lines).errors
    messages = [
        "has no label",
        "Case 'D' has the labels x, y",
        "gone.png does not exist",
        "cut.png is damaged",
        "outside",
    ]
    assert all(message in error for message, error in zip(messages, errors, strict=True))


def test_check_cohort_reports_patient_in_two_splits(check):
    [error] = check("image,label,patient,split", "0.png,x,p1,train", "1.png,x,p1,test").errors
    assert "'p1' is in test and train" in error


def test_check_cohort_requires_patients_split_or_option(check):
    [error] = check("image,label", "0.png,x", "1.png,y").errors
    assert "--one-image-per-patient" in error
    assert check("image,label", "0.png,x", "1.png,y", one_image_per_patient=True).errors == []


@pytest.mark.parametrize("copy", ["same.bmp", "small.jpg"])
def test_copies_share_a_fold_or_are_dropped_from_training(check, copy):
    findings = check("image,label,patient", "0.png,x,Ann", "1.png,x,Bea", "2.png,x,Cy", f"{copy},x,Cy")
    assert (findings.groups, findings.errors, findings.dropped) == ([0, 1, 0, 0], [], {})
    findings = check("image,label,patient,split", "0.png,x,Ann,train", "1.png,x,Ann,train", f"{copy},x,Cy,test")
    assert (findings.groups, findings.errors, list(findings.dropped)) == ([0, 0, 1], [], [0])
    assert "0.png" in findings.warnings[-1]
    assert not any(identifier in note for note in findings.notes for identifier in (".png", copy, "Ann"))


def test_label_conflict_is_error_for_identical_and_warning_for_near_copies(check):
    assert "same pixels" in check("image,label,patient", "0.png,x,A", "same.bmp,y,B").errors[0]
    near = check("image,label,patient", "0.png,x,A", "small.jpg,y,B")
    assert near.errors == []
    assert "different labels: 1. 0.png = small.jpg" in near.warnings[-1]
    assert check("image,label,patient,case,box", "0.png,x,A,1,0 0 9 9", "0.png,y,A,2,20 20 9 9").errors == []


def test_check_cohort_reports_column_filled_for_one_class(check):
    lines = ["0.png,x,A,0 0 9 9", "1.png,x,B,0 0 9 9", "2.png,y,C,", "3.png,y,D,"]
    assert "`roi` is filled for 2 of 2 x, 0 of 2 y" in check("image,label,patient,roi", *lines).errors[0]
    boxes = check("image,label,patient,box", *lines)
    assert (boxes.errors, list(boxes.leaking_columns)) == ([], ["box"])


def test_check_cohort_reports_only_predictive_shortcuts(check, save, tissue):
    lines = []
    for n in range(24):
        label = n % 2
        pixels = np.dstack([tissue(n + 10)[: 96 - 16 * label]] * 3)
        pixels[35:50, 55:75] = (230, 0, 0) if label else 90
        save(f"s{n}.png", pixels)
        lines.append(f"s{n}.png,{label},P{n},{'Oslo' if label else 'Rome'},{n // 12}")
    notes = " ".join(check("image,label,patient,centre,calipers", *lines).notes)
    assert all(f"{trait} predicts" in notes for trait in ("Doppler", "centre", "image size"))
    assert "calipers" not in notes
    assert "oslo" not in notes.lower()


def test_association_matches_scipy_and_counts_a_patient_once():
    counts = np.array([[20, 6, 9], [7, 15, 8]])
    labels, values = (np.repeat(axis.ravel(), counts.ravel()).tolist() for axis in np.indices(counts.shape))
    expected = pytest.approx((scipy_association(counts), chi2_contingency(counts).pvalue))
    assert measure_association(labels, values, range(65)) == expected
    assert measure_association(labels * 3, values * 3, [*range(65)] * 3) == expected


def test_check_cohort_passes_readable_samples_to_callback_in_order(save, tissue, lesion):
    for name, pixels in {"a.png": tissue(0), "b.png": tissue(1), "m.png": lesion, "e.png": lesion & False}.items():
        save(name, pixels)
    cohort, kept = read_cohort(save("t.csv", "image,label,mask\na.png,x,m.png\ngone,x,\nb.png,x,e.png")), []
    findings = check_cohort(cohort, keep=lambda index, sample: kept.append((index, sample.source_mask.sum())))
    assert kept == [(0, lesion.sum()), (2, 0)]
    assert findings.has_lesion == [True, None, False]


def test_check_command_prints_counts_and_exits_1_on_errors(check, save, cli):
    table = save("t.csv", "image,label,patient\n0.png,1,A\n1.png,1,A\n2.png,2,B\n")
    valid_result = cli("check", table, "--json")
    assert valid_result.exit_code == 0
    assert json.loads(valid_result.stdout)["classes"]["1"] == {"scans": 2, "cases": 1, "patients": 1}
    assert all(words in valid_result.stdout for words in ("--positive", "cannot have more folds"))
    invalid_result = cli("check", table, "--image-folder", table.parent / "elsewhere")
    assert invalid_result.exit_code == 1
    assert invalid_result.stdout.count("does not exist") == 3


def test_check_cohort_reports_implausible_field_of_view(check, save, tissue):
    save("screen.png", cv2.resize(tissue(4), (640, 480)))
    header = "image,label,patient,spacing_mm"
    [error] = check(header, "screen.png,x,A,0.025").errors
    assert "field of view of as little as 16 mm" in error
    assert check(header, "screen.png,x,A,0.05", "0.png,x,B,0.05").errors == []


def test_notes_hold_no_label(check):
    findings = check("image,label,patient,box", "0.png,Smith,A,0 0 9 9", "1.png,y,B,")
    assert ["smith" in text for text in (*findings.notes, *findings.warnings)] == [False, True]
