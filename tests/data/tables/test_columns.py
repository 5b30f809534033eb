import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_ovary import Refusal, TableOptions, files
from keras_ovary.data.tables.columns import parse_flags, parse_numbers, read_table
from keras_ovary.data.tables.labels import resolve_positive_class

CLEAN = "image,label,size\né.png,benign,0.5\nb.png,malignant,12.25\n"
SEMICOLONS = "image;label;size\né.png;benign;0,5\nb.png;malignant;12,25\n"


def make_column(*cells):
    return pd.DataFrame({"x": cells}, index=range(2, len(cells) + 2), dtype=str)


def assert_clean(path):
    table = read_table(path)
    assert table[["image", "label"]].to_numpy().tolist() == [["é.png", "benign"], ["b.png", "malignant"]]
    assert parse_numbers(table, "size", path).tolist() == [0.5, 12.25]
    return table


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (SEMICOLONS, "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("\n", "\r\n\r\n,,\r\n"), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        ("Ovarian study, 2024\n\n" + CLEAN, "utf-8"),
        ("sep=;\nOvarian study;;\n" + SEMICOLONS, "utf-8"),
        (" Image ,LABEL,Size\né.png, Benign ,0.5\nb.png,MALIGNANT\xa0,12.25", "utf-8"),
        (",image,label,size\n0,é.png,benign,0.5\n1,b.png,malignant,12.25\n", "utf-8"),
        ("image,Label,label ,size\né.png,Benign,,0.5\nb.png,,malignant,12.25\n", "utf-8"),
    ],
)
def test_read_table_accepts_dialects_and_encodings(save, text, encoding):
    assert_clean(save("t.csv", text, encoding=encoding))


def test_read_table_applies_excel_formats_and_row_numbers(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Study"], [], ["Image", "Label", "Size", "Patient"], ["é.png", "Benign", 0.5, 7]):
        book.active.append(row)
    book.active.append(["b.png", "malignant", 12.25, 7])
    book.active["D4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert assert_clean(tmp_path / "t.xlsx")["patient"].to_dict() == {4: "007", 5: "7"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("image,label\n", "no rows"),
        ('image,label\n"a.png,benign\nb.png,benign\n', "line 2.*quotation mark"),
        ("image,label\na.png,benign\nb,c.png,benign\n", "line 3.*3 cells under 2"),
        ("image,label,Label\na.png,benign,malignant\n", "two columns"),
    ],
)
def test_read_table_rejects_malformed_table(save, text, message):
    with pytest.raises(Refusal, match=message):
        read_table(save("t.csv", text), expected=["image"])


def test_options_map_select_and_merge(save):
    path = save("t.csv", "File,Dx,Site\na,Borderline,A\nb,benign,B\nc,normal,A\nd,benign,C\n")
    options = TableOptions(
        columns={"image": "FILE", "label": "dx"},
        where=["site=a", "site=B", "label!=Normal"],
        labels={"borderline": "Malignant"},
    )
    table = read_table(path, options)
    assert table[["image", "label"]].to_numpy().tolist() == [["a", "malignant"], ["b", "benign"]]
    assert sum(table.attrs["left_out"].values()) == 2
    with pytest.raises(Refusal, match="No row"):
        read_table(path, TableOptions(where=["site=Z"]))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234", "", "NA", "1e-3"], [1.234, np.nan, np.nan, 0.001]),
        (["1,234", "-0,5"], [1.234, -0.5]),
        (["1,234", "1,234.5"], [1234, 1234.5]),
        (["1.234,5", "1 200"], [1234.5, 1200]),
    ],
)
def test_parse_numbers_infers_decimal_mark_from_column(cells, values):
    np.testing.assert_array_equal(parse_numbers(make_column(*cells), "x", "t"), values)


@pytest.mark.parametrize("cells", [["1,234", "7"], ["1,234", "0.5"], ["1.234", "0,5"], ["<5"], ["inf"], ["1e999"]])
def test_parse_numbers_rejects_ambiguous_or_invalid_number(cells):
    with pytest.raises(Refusal, match=f"line 2: x is '{cells[0]}'"):
        parse_numbers(make_column(*cells), "x", "t")


def test_parse_flags_rejects_unknown_word():
    assert parse_flags(make_column("Yes", "FALSE", "1", ""), "x", "t") == [True, False, True, None]
    with pytest.raises(Refusal, match="line 3"):
        parse_flags(make_column("no", "perhaps"), "x", "t")


def test_resolve_positive_class_rejects_ambiguous_labels():
    assert resolve_positive_class(["benign", "malignant"], None) == "malignant"
    assert resolve_positive_class(["benign", "malignant"], "Benign", "malignant") == "benign"
    assert resolve_positive_class(["borderline", "malignant"], None, "borderline") == "borderline"
    assert resolve_positive_class(["0", "1"], None, "borderline") == "1"
    for classes, requested in ((["1", "2"], None), (["0", "1", "2"], None), (["a", "b"], "c")):
        with pytest.raises(Refusal, match="--positive"):
            resolve_positive_class(classes, requested)


CELLS = st.text("aZ07 ,;|\t\"'=+-@<>éßДж中\n", min_size=1, max_size=9).map(str.strip).filter(bool)
ROWS = st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=5)


@given(
    ROWS, st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"])
)
def test_read_table_round_trips_any_cells_in_any_dialect(tmp_path_factory, rows, delimiter, encoding, line_terminator):
    text, path = io.StringIO(), tmp_path_factory.mktemp("table") / "t.csv"
    escaped = [[files.escape_cell(cell) for cell in row] for row in rows]
    csv.writer(text, delimiter=delimiter, lineterminator=line_terminator).writerows(
        [["image", "patient", "note"], *escaped]
    )
    path.write_bytes(text.getvalue().encode(encoding))
    assert read_table(path).to_numpy().tolist() == rows


@given(st.lists(st.floats(-1e6, 1e6).map(lambda value: round(value, 2)), min_size=1), st.sampled_from(".,"))
def test_parse_numbers_round_trips_either_decimal_mark(values, mark):
    assert (
        parse_numbers(make_column(*(f"{value:.2f}".replace(".", mark) for value in values)), "x", "t").tolist()
        == values
    )


def save_workbook(path, sheets, merged_ranges=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for cell_range in merged_ranges:
        book.worksheets[0].merge_cells(cell_range)
    book.save(path)
    return path


def test_read_table_repeats_merged_cells(tmp_path):
    rows = [["Study"], ["image", "Clinical"], [None, "label", "patient"], ["a", "x", "P1"], ["b"], [], ["c", "y"]]
    path = save_workbook(tmp_path / "t.xlsx", {"data": rows}, ["A1:C1", "A2:A3", "B2:C2", "B4:B5", "C4:C6"])
    assert read_table(path, expected=["image"]).to_dict("list") == {
        "image": ["a", "b", "c"],
        "label": ["x", "x", "y"],
        "patient": ["P1", "P1", ""],
    }


def test_read_table_requires_a_choice_among_similar_worksheets(tmp_path):
    sheets = {
        "Dictionary": [["column", "meaning"], ["image", "the file"], ["label", "the diagnosis"]],
        "2023": [["image", "label", "age"], ["a", "x", 50]],
        "2024": [["Label", "Image"], ["y", "b"]],
    }
    path = save_workbook(tmp_path / "t.xlsx", sheets)
    with pytest.raises(Refusal, match=r"worksheets '2023' and '2024'.*--worksheet"):
        read_table(path, expected=["image"])
    table = read_table(path, TableOptions(worksheets=["2023", "2024"]))
    assert table.T.to_dict("list") == {"2 of 2023": ["a", "x", "50"], "2 of 2024": ["b", "y", ""]}
    with pytest.raises(Refusal, match="--worksheet is '2025'"):
        read_table(path, TableOptions(worksheets=["2025"]))
    del sheets["2024"]
    assert read_table(save_workbook(path, sheets), expected=["image"])["image"].tolist() == ["a"]


@pytest.mark.parametrize(
    "options", [{"where": ["label!=nromal"]}, {"where": ["label=1", "label=nromal"]}, {"labels": {"nromal": "1"}}]
)
def test_read_table_rejects_option_value_that_matches_no_row(save, options):
    with pytest.raises(Refusal, match=r"No row .* 'nromal'"):
        read_table(save("t.csv", "image,label\na,1\nb,normal\n"), TableOptions(**options))


def test_read_table_accepts_complete_label_mapping_with_absent_class(save):
    options = TableOptions(labels={"0": "benign", "1": "malignant"})
    assert read_table(save("t.csv", "image,label\na,1\n"), options)["label"].tolist() == ["malignant"]


@pytest.mark.parametrize("content", [b"image,label\n\x81\x8d,x\n", b"\xff\xfei\x00\x00\xd8", bytes(range(256))])
def test_read_table_rejects_unsupported_encoding(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(Refusal, match="CSV UTF-8"):
        read_table(tmp_path / "t.csv")
