import numpy as np
import pytest
from pydicom import Dataset

import keras_ovary as ko


def test_build_cohort_joins_dicom_ids(save, save_dicom, tissue, tmp_path):
    region = Dataset()
    region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = 3
    region.PhysicalDeltaX = region.PhysicalDeltaY = 0.0125
    save_dicom("export/US1", tissue(0), PatientID="007", SequenceOfUltrasoundRegions=[region])
    save_dicom("export/US2", tissue(1), PatientID="8")
    for series, name in enumerate(["T1", "T2"]):
        for z in range(3):
            tags = {"PatientID": "p2", "SeriesInstanceUID": f"1.2.{series}", "SeriesDescription": name}
            save_dicom(f"export/MR{series}{z}", tissue(10 + 3 * series + z), 5 * z, **tags)
    sheet = save("sheet.csv", "Our study;\nID;Histology\n007;Benign\nP2;Malignant\nP3;Benign\n")
    options = ko.TableOptions(columns={"label": "Histology"})
    built = ko.build_cohort(tmp_path / "export", out=tmp_path / "out/c.csv", sheet=sheet, match="id", options=options)
    assert (built.scans_not_in_sheet, built.ids_without_scans) == (["../export/US2"], ["P3"])
    assert [(row.patient, row.label, row.sequence, row.spacing_mm) for row in ko.read_cohort(built.path).rows] == [
        ("007", "benign", None, 0.125),
        ("P2", "malignant", "t1", None),
        ("P2", "malignant", "t2", None),
    ]
    result = ko.check(built.path)
    assert (result.faults, result.duplicates, result.left_out) == ([], [], {"not in the sheet": 1})


def test_cohort_command_joins_directories_and_escapes_text(save, tissue, lesion, tmp_path, cli):
    doppler_image = np.dstack([tissue(1)] * 3)
    doppler_image[35:50, 55:75] = (230, 0, 0)
    for name, content in {
        "1/2/a.png": tissue(0),
        "1/2/a_mask.png": lesion,
        "2/1/a.png": doppler_image,
        "2/1/b.png": "x",
    }.items():
        save(f"scans/{name}", content)
    sheet = save("sheet.csv", "id,label\n1,=1+1\n2,</script><script>x\n")
    arguments = ["cohort", tmp_path / "scans", "--sheet", sheet, "--match", "id", "--out", tmp_path / "c.csv"]
    assert "--id-from directory-1 or --id-from directory-2" in cli(*arguments).stderr
    arguments += ["--id-from", "directory-1"]
    assert "Problems: 1\n- " + str(tmp_path / "scans/2/1/b.png") in cli(*arguments).stdout
    assert (tmp_path / "c.csv").read_text().splitlines() == [
        "image,mask,label,patient,doppler,excluded,id",
        "scans/1/2/a.png,scans/1/2/a_mask.png,'=1+1,1,no,,1",
        "scans/2/1/a.png,,</script><script>x,2,yes,,2",
        "scans/2/1/b.png,,</script><script>x,2,,unreadable,2",
    ]
    page = (tmp_path / "c.html").read_text()
    assert (page.count("data:image/jpeg"), page.count("<script>")) == (2, 1)
    assert "never overwritten" in cli(*arguments).stderr


@pytest.mark.parametrize(
    ("sheet", "message"), [("id,label\n7,x\n", "leading zeros"), ("id,label\n007,x\n007,y\n", "lines 2, 3")]
)
def test_build_cohort_rejects_mismatched_or_repeated_id(save, tissue, tmp_path, sheet, message):
    save("scans/007/a.png", tissue(0))
    with pytest.raises(ko.Refusal, match=message):
        ko.build_cohort(tmp_path / "scans", out=tmp_path / "c.csv", sheet=save("s.csv", sheet), match="id")
    assert not (tmp_path / "c.csv").exists()


def test_class_and_split_directories_are_not_patients(save, tissue, tmp_path):
    for name in ("test/benign/P1/a.png", "train/Malignant/P2/a.png", "train/benign/b.png"):
        save(f"scans/{name}", tissue(0))
    assert ko.build_cohort(tmp_path / "scans", out=tmp_path / "c.csv").table["patient"].tolist() == ["P1", "P2", ""]
