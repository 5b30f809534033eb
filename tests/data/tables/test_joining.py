import numpy as np
import pandas as pd
import pytest

import keras_ovary as ko

IDS = range(1, 7)


@pytest.fixture
def build(save, tmp_path):
    """Write the named images, and join them with a sheet in which each id is also the label."""

    def run(names, ids, columns=None, **arguments):
        for name in names:
            save(f"scans/{name}", np.eye(8, dtype=np.uint8))
        sheet = pd.DataFrame({"id": list(ids), "label": [f"of {text}" for text in ids]} | (columns or {}))
        return ko.build_cohort(tmp_path / "scans", out=tmp_path / "c.csv", sheet=sheet, match="id", **arguments).table

    return run


@pytest.mark.parametrize(
    ("names", "ids", "message"),
    [
        ([f"{n:03}/{7 - n}.png" for n in IDS], IDS, "leading zeros: the sheet has '1' where a scan has '001'"),
        ([f"{n:03}/{series}/a.png" for n in IDS for series in (1, 2)], IDS, "leading zeros"),
        ([f"{n:02}/a.png" for n in range(8, 14)], range(8, 14), "2 ids differ .* leading zeros"),
        (["P-1/a.png", "P2/a.png"], ["P1", "P2"], "punctuation"),
        ([f"{n}/{7 - n}.png" for n in IDS], IDS, "--id-from directory-1 or --id-from stem"),
        ([f"P{n:03}/{7 - n}.png" for n in IDS], IDS, "disagree"),
        ([f"{n % 2 + 1}/{n}/a.png" for n in IDS] + ["1/1/a.png"], IDS, "disagree"),
        ([f"{name}/{series}/a.png" for name in "ABC" for series in (1, 2)], IDS, "recur"),
        (["A/img.png", "B/img.png"], ["img.png"], "recur"),
        (["1/a.png"], ["1", "01"], "'1' and '01' are ambiguous"),
        (["A/a.png"], ["B"], "No scan matches"),
    ],
)
def test_build_cohort_rejects_ambiguous_join(build, tmp_path, names, ids, message):
    with pytest.raises(ko.Refusal, match=message):
        build(names, ids)
    assert [path.name for path in tmp_path.iterdir()] == ["scans"]


@pytest.mark.parametrize(
    ("patterns", "id_pattern", "id_from"),
    [
        (["{n}/1/a.png", "{n}/2/a.png"], "{n}", None),
        (["{n}/1.png", "{n}/2.png"], "{n}", None),
        (["site1/{n}/a.png"], "{n}", None),
        (["grey/p{n}.png", "flow/p{n}.png"], "P{n}", None),
        (["{n}_a.png", "{n}_b.png"], "{n}.0", None),
        (["d{n}/img.png"], "d{n}\\img.png", None),
        (["{n}/{reverse}.png"], "{n}", "directory-1"),
        (["{reverse}/{n}.png"], "{n}", "stem"),
    ],
)
def test_build_cohort_gives_each_scan_its_own_label(build, patterns, id_pattern, id_from):
    ids_by_name = {pattern.format(n=n, reverse=7 - n): id_pattern.format(n=n) for n in IDS for pattern in patterns}
    table = build(ids_by_name, sorted(set(ids_by_name.values())), id_from=id_from)
    assert dict(zip(table["image"], table["label"], strict=True)) == {
        f"scans/{name}": f"of {text}".lower() for name, text in ids_by_name.items()
    }


def test_build_cohort_rejects_dicom_id_that_contradicts_its_directory(build, save_dicom, tissue):
    for directory, patient in {"A": "A", "B": "B", "C": "Z"}.items():
        save_dicom(f"scans/{directory}/1.dcm", tissue(0), PatientID=patient)
    with pytest.raises(ko.Refusal, match="one scan has 'C' and 'Z'"):
        build([], "ABC")


def test_build_cohort_joins_by_laterality(build, save_dicom, tissue):
    for patient in "ABC":
        for laterality in "LR":
            save_dicom(f"scans/{patient}{laterality}.dcm", tissue(0), PatientID=patient, ImageLaterality=laterality)
    table = build([], "AABC", {"side": ["right", "left", "L", ""], "label": list("wxyz")})
    assert table["label"].tolist() == ["x", "w", "y", "", "", ""]
    assert table["excluded"].tolist() == ["", "", "", "not in the sheet", "", ""]


def test_build_cohort_takes_masks_from_the_sheet(build):
    names = ["a.png", "a_tumor.png", "a_other1.png", "a_other2.png", "b.png", "c.png", "c_tumor.png", "d.png"]
    columns = {"Tumor": ["a_tumor.png", None, "c_tumor.png"], "Other": ["a_other1.png&a_other2.png", "", ""]}
    options = ko.TableOptions(columns={"mask": "Tumor"}, where=["id!=c.png"])
    table = build(names, ["a.png", "b.png", "c.png"], columns, options=options)
    assert table[["image", "mask", "excluded"]].to_numpy().tolist() == [
        ["scans/a.png", "scans/a_tumor.png", ""],
        ["scans/b.png", "", ""],
        ["scans/c.png", "", "not selected by --where"],
        ["scans/d.png", "", "not in the sheet"],
    ]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"mask": ["absent.png"]}, {}, "names 0 files"),
        ({"mask": ["m.png"]}, {}, "one row for each image"),
        ({"spacing_mm": [0.0078]}, {}, "centimetres"),
        ({"file": ["a.png"]}, {"columns": {"image": "file"}}, "--match file"),
        ({}, {"positive": "malignant"}, "--positive cannot apply"),
    ],
)
def test_build_cohort_rejects_unusable_sheet_columns(build, columns, options, message):
    with pytest.raises(ko.Refusal, match=message):
        build(["P/a.png", "P/b.png", "P/m.png"], ["P"], columns, options=ko.TableOptions(**options))
