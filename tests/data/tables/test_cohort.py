import unicodedata

import pytest

from keras_ovary import Refusal, TableOptions, read_cohort
from keras_ovary.data.tables.cohort import read_inputs
from keras_ovary.data.tables.parsing import parse_box


def test_read_cohort_preserves_id_spelling(save):
    ids = ["007", "08", "9", "1e3", "NA", "=1+1", "<script>"]
    cohort = read_cohort(save("t.csv", "image,label,Patient ID\n" + "".join(f"a.png,x,{name}\n" for name in ids)))
    assert [row.patient for row in cohort.rows] == [row.case for row in cohort.rows] == ids


def test_read_cohort_resolves_separators_case_and_unicode_form(save, tissue):
    names = ["a/img.png", "b/img.png", unicodedata.normalize("NFD", "my scans/é #1.PNG")]
    paths = [save(name, tissue(0)) for name in names]
    cohort = read_cohort(save("t.csv", "image,label\na\\img.png,x\n./b/img.png,x\nMy scans\\é #1.png,x\n"))
    assert all(row.image.samefile(path) for row, path in zip(cohort.rows, paths, strict=True))
    assert len({row.case for row in cohort.rows}) == 3


def test_read_cohort_qualifies_recurring_case_names(save):
    cohort = read_cohort(save("t.csv", "image,label,patient,case\na,x,P,1\nb,x,P,1\nc,y,P,2\nd,y,Q,1\n"))
    assert [row.case for row in cohort.rows] == ["P/1", "P/1", "P/2", "Q/1"]


def test_read_cohort_counts_exclusions_and_reports_errors_by_line(save):
    lines = ["a,x,P,Val,1 2 3 4,no", "b,,,,,Blurred", "c,,Q,test,,", "d,x,,dev,1 2 3,", ",x,R,test,,"]
    cohort = read_cohort(save("t.csv", "\n".join(["image,label,patient,split,box,excluded", *lines])))
    assert cohort.left_out == {"excluded": 1}
    assert (cohort.rows[0].split, cohort.rows[0].box) == ("validation", (1, 2, 3, 4))
    messages = [
        "5: split is 'dev'",
        "5: box '1 2 3'",
        "6: the image is empty",
        "4: c has no label",
        "5: d has no patient",
    ]
    assert all(message in error for message, error in zip(messages, cohort.faults, strict=True))


def test_left_out_holds_only_fixed_phrases(save):
    reasons = ["", *["Sister of Mary Smith"] * 6, "Poor quality.", "yes", "2"]
    table = save("t.csv", "image,label,excluded\n" + "".join(f"a,x,{reason}\n" for reason in reasons))
    assert read_cohort(table).left_out == {"excluded": 8, "poor quality": 1}


def test_excluded_keeps_negations_and_rejects_ambiguous_values(save):
    cells = ["none", "-", "Nein", "n/a", "No.", "0", "FALSE", "não", "not excluded", "\u2013", "ei", "+"]
    cohort = read_cohort(save("t.csv", "image,label,excluded\n" + "".join(f"a,x,{cell}\n" for cell in cells)))
    assert (len(cohort.rows), cohort.left_out) == (len(cells), {})
    assert [error.split("excluded is ")[1][:4] for error in cohort.faults] == ["'ei'", "'+',"]


@pytest.mark.parametrize("column", ["patient", "case"])
@pytest.mark.parametrize("ids", [("007", "7"), ("ab1", "AB1"), ("1.23457E+15", "1.23457E+15")])
def test_read_cohort_reports_ambiguous_ids(save, column, ids):
    table = save("t.csv", f"image,label,{column},split\na,x,{ids[0]},train\nb,x,{ids[1]},test\n")
    for cohort in (read_cohort(table), read_inputs([table])):
        [error] = cohort.faults
        assert all(repr(text) in error for text in ids)


@pytest.mark.parametrize(
    "labels",
    [
        ("malignant", "malignant."),
        ("malignant", "malignant (idc)"),
        ("maligne", "malignant"),
        ("benign", "bening"),
        ("borderline", "boderline"),
        ("simple cyst", "simple_cyst"),
        ("tératome", "teratome"),
        ("1", "1.0"),
    ],
)
def test_read_cohort_reports_similar_labels(save, labels):
    table = save("t.csv", "image,label\na,{}\nb,{}\n".format(*labels))
    [error] = read_cohort(table).faults
    assert all(repr(label) in error for label in labels)
    assert read_cohort(table, TableOptions(labels={labels[1]: labels[0]})).faults == ()
    assert read_cohort(table, TableOptions(labels={label: label for label in labels})).faults == ()


def test_read_cohort_accepts_distinct_labels(save):
    labels = (
        "malignant,non-malignant,premalignant,normal,abnormal,typical,atypical,grade_2,grade_3,4a,4b,her2+,her2-,"
        "bcc,scc,type i,type ii,luminal a,luminal b,microcyst,macrocyst,hypoechoic,hyperechoic,benign cyst,"
        "benign solid,1,-1,+,-"
    )
    assert (
        read_cohort(save("t.csv", "image,label\n" + "".join(f"a,{label}\n" for label in labels.split(",")))).faults
        == ()
    )


@pytest.mark.parametrize("spacing", ["0.0078", "78", "0", "-1"])
def test_read_cohort_reports_spacing_in_another_unit(save, spacing):
    [error] = read_cohort(save("t.csv", f"image,label,spacing_mm\na,x,0.078\nb,x,{spacing}\nc,x,\n")).faults
    assert f"line 3: spacing_mm must be from 0.02 to 10 mm per pixel; got {spacing}," in error


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"where": ["centre=A"]}, "--where"),
        ({"columns": {"label": "Dx"}}, "--column"),
        ({"labels": {"1": "benign"}}, "--label"),
        ({"keep": ["age"]}, "--keep"),
        ({"image_folder": "elsewhere"}, "--image-folder"),
        ({"worksheets": ["2024"]}, "--worksheet"),
    ],
)
def test_table_options_are_rejected_without_a_table(save, tissue, tmp_path, options, flag):
    for source in (save("a.png", tissue(0)), tmp_path, tissue(0)):
        with pytest.raises(Refusal, match=f"{flag} cannot apply"):
            read_inputs([source], TableOptions(**options))
    with pytest.raises(Refusal, match=f"{flag} cannot apply"):
        read_cohort(tmp_path, TableOptions(**options), labelled=False)


def test_options_without_effect_on_a_table_are_errors(save, tissue):
    table = save("t.csv", "image,label,patient\na,x,P\nb,x,P\n")
    errors = read_cohort(table, TableOptions(mask_values=["2"], one_image_per_patient=True)).faults
    assert [error.split()[0] for error in errors] == ["--mask-value", "--one-image-per-patient"]
    with pytest.raises(Refusal, match="Did you mean --column patient=label"):
        read_cohort(table, TableOptions(columns={"pateint": "label"}))
    with pytest.raises(Refusal, match="--where cannot apply"):
        read_inputs([table, save("a.png", tissue(0))], TableOptions(where="label=x"))
    with pytest.raises(Refusal, match="no column 'label'"):
        read_inputs([save("u.csv", "image\na\n")], TableOptions(labels={"1": "benign"}))


@pytest.mark.parametrize("text", ["10 20 30 40", "10,20,30,40", "[10, 20, 30, 40]", "10,2;19,8;30;40.0"])
def test_parse_box_accepts_usual_separators(text):
    assert parse_box(text) == (10, 20, 30, 40)


def test_class_directories_give_labels_patients_and_masks(save, save_dicom, tissue, tmp_path):
    for name in ("Benign/P1/a.png", "Benign/P1/a_mask.png", "Benign/P1/a_mask_1.png", "Benign/P1/._a.png"):
        save(name, tissue(0))
    for name in ("malignant/P1/b.jpg", "malignant/P1/masks/b.png"):
        save(name, tissue(1))
    save_dicom("malignant/IM1", tissue(2), PatientID="D9")
    save("malignant/notes.txt", "not a scan")
    cohort = read_cohort(tmp_path)
    assert [(row.label, row.patient, row.case, row.mask and row.mask.name) for row in cohort.rows] == [
        ("benign", "P1", "P1/benign", "a_mask.png"),
        ("malignant", "D9", "D9", None),
        ("malignant", "P1", "P1/malignant", "b.png"),
    ]
    assert (len(cohort.rows[0].extra_masks), cohort.faults) == (1, ())
    assert len(read_cohort(tmp_path, TableOptions(where=["label!=benign"])).rows) == 2


def test_class_directories_nest_under_split_directories(save, tissue, tmp_path):
    save("test/benign/a.png", tissue(0))
    save("train/benign/a.png", tissue(1))
    assert [(row.split, row.label) for row in read_cohort(tmp_path).rows] == [("test", "benign"), ("train", "benign")]
    save("loose.png", tissue(2))
    with pytest.raises(Refusal, match=r"no class.*loose"):
        read_cohort(tmp_path)


def test_read_inputs_qualifies_duplicate_names(save, tissue, tmp_path):
    for name in ("a/img.png", "a/img_mask.png", "b/img.png"):
        save(name, tissue(0))
    table = save("b/t.csv", "image\nimg.png\n")
    rows = read_inputs([tmp_path / "a", table, save("c/img.png", tissue(0))]).rows
    assert [row.image.parent.name for row in rows] == ["a", "b", "c"]
    assert len({row.name for row in rows}) == len({row.case for row in rows}) == 3
    assert {row.label for row in rows} == {None}


def test_published_breast_sheet_matches_manifest(shared):
    directory = shared / "data" / "breast-us"
    headings = {
        "image": "Image_filename",
        "mask": "Mask_tumor_filename",
        "label": "Classification",
        "patient": "CaseID",
    }
    options = TableOptions(columns=headings, where=["label!=normal"], image_folder=directory / "images")
    published, expected = read_cohort(directory / "clinical.xlsx", options), read_cohort(directory / "manifest.csv")
    assert published.faults == ()
    assert [(row.image, row.mask, row.label) for row in published.rows] == [
        (row.image, row.mask, row.label) for row in expected.rows
    ]


def test_read_cohort_accepts_full_width_text_and_a_stated_unit(save):
    [row] = read_cohort(save("t.csv", "image,label,spacing_mm\na,\uff42enign,\uff10.25\n")).rows
    assert (row.label, row.spacing_mm) == ("benign", 0.25)
    assert read_cohort(save("t.csv", "image,label,spacing_mm\na,x,0.25 mm\n")).rows[0].spacing_mm == 0.25
    assert "not a number" in read_cohort(save("t.csv", "image,label,spacing_mm\na,x,0.25 cm\n")).faults[0]
