import pytest

import keras_ovary as ko
from keras_ovary.data.tables.cohort import read_inputs


@pytest.fixture
def read_cases(save, save_dicom, tissue, tmp_path):
    """Write a DICOM file for each set of tags, and return (patient, case) from every way of listing the files."""

    def read(*tag_sets):
        paths = [save_dicom(f"scans/{index}.dcm", tissue(index), **tags) for index, tags in enumerate(tag_sets)]
        table = save("scans/t.csv", "image\n" + "".join(f"{path.name}\n" for path in paths))
        built = ko.build_cohort(tmp_path / "scans", out=tmp_path / "c.csv")
        cohorts = [read_inputs(source) for source in (paths, tmp_path / "scans", table, built.path)]
        results = [
            [(row.patient, row.case.removeprefix(f"{tmp_path}/").removeprefix("scans/")) for row in cohort.rows]
            for cohort in cohorts
        ]
        assert all(result == results[0] for result in results)
        return results[0]

    return read


def test_left_and_right_are_two_cases(read_cases):
    tags = {"PatientID": "P", "StudyInstanceUID": "1.1"}
    assert read_cases(
        tags | {"ImageLaterality": "L"},
        tags | {"Laterality": "R"},
        tags | {"ImageLaterality": "L"},
        {"PatientID": "Q", "ImageLaterality": "L"},
        {"PatientID": "Q"},
    ) == [("P", "P/L"), ("P", "P/R"), ("P", "P/L"), ("Q", "Q"), ("Q", "Q")]


def test_each_study_of_a_dicom_id_is_a_case(read_cases):
    cases = read_cases(*({"PatientID": "TRIAL", "StudyInstanceUID": uid} for uid in ("1.1", "1.2", "1.1")))
    assert cases == [("TRIAL", "TRIAL/study1"), ("TRIAL", "TRIAL/study2"), ("TRIAL", "TRIAL/study1")]


def test_placeholder_id_is_no_patient(read_cases):
    cases = read_cases(*({"PatientID": "ANONYMOUS", "StudyInstanceUID": uid} for uid in ("1.1", "1.2", "1.1")))
    assert cases == [(None, "0.dcm"), (None, "1.dcm"), (None, "0.dcm")]


def test_table_columns_take_precedence_over_dicom(save, save_dicom, tissue):
    for index, laterality in enumerate("LRL"):
        save_dicom(f"{index}.dcm", tissue(0), PatientID="D", StudyInstanceUID=f"1.{index}", ImageLaterality=laterality)
    tables = {
        "image,patient\n0.dcm,P\n1.dcm,P\n2.dcm,P": ["P/L", "P/R", "P/L"],
        "image,case\n0.dcm,A\n1.dcm,A\n2.dcm,B": ["A", "A", "B"],
        "image,patient,Side\na.png,P,left\nb.png,P,Right\nc.png,Q,left": ["P/L", "P/R", "Q"],
        "image,patient\na.png,unknown\nb.png,unknown\nc.png,-": ["a.png", "b.png", "c.png"],
    }
    for text, expected_cases in tables.items():
        assert [row.case for row in read_inputs(save("t.csv", text)).rows] == expected_cases


def test_class_directories_replace_placeholder_ids(save_dicom, tissue, tmp_path):
    for name, laterality in {"benign/A/1.dcm": "L", "benign/A/2.dcm": "R", "benign/B/1.dcm": "L"}.items():
        save_dicom(name, tissue(0), PatientID="Anonymized", ImageLaterality=laterality)
    assert [row.case for row in ko.read_cohort(tmp_path).rows] == ["A/L", "A/R", "B"]
