import numpy as np
import pytest

from keras_ovary.data.clinical.columns import infer_column
from keras_ovary.data.clinical.encoding import fit_encoding
from keras_ovary.errors import Refusal


@pytest.mark.parametrize(
    ("name", "cells", "kind", "expected"),
    [
        ("ca125", ["12,5", "<5", "> 1000", "35 U/mL", "7 kU/L", "not done", "-"], "numeric", [12.5, 5, 1000, 35, 7]),
        ("ca125", ["1.234", "1.234,5", "2,5", "1 200"], "numeric", [1234, 1234.5, 2.5, 1200]),
        ("age", ["54 years", "61y", "47", "Unknown"], "numeric", [54, 61, 47]),
        ("parity", ["0", "1", "2", "3+"], "numeric", [0, 1, 2, 3]),
        ("BI-RADS", ["2", "4A", "4 b", "BI-RADS 5", "0", "6"], "ordinal", [2, 4.1, 4.2, 5]),
        ("stage", ["Ia", "stage II", "IIIC1", "IV"], "ordinal", [1.1, 2, 3.31, 4]),
        ("ascites", ["Yes", "n", "1", "FALSE", "n/a"], "ordinal", [1, 0, 1, 0]),
        ("ascites", ["+", "-", "+", ""], "ordinal", [1, 0, 1]),
        ("band", ["<40", "40-59", ">=60"] * 3, "categorical", ["<40", "40-59", ">=60"] * 3),
        ("menopause", ["Pre", "pre ", "POST."] * 3, "categorical", ["pre", "pre", "post"] * 3),
    ],
)
def test_infer_column_reads_typed_cells(name, cells, kind, expected):
    column = infer_column(name, cells)
    assert column.kind == kind
    assert [value for value in map(column.parse_cell, cells) if value is not None] == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["54", "61", "47", "see note"], "line 3: x is 'see note', which is not a number"),
        (["54", "61", "47", "4o"], "line 3: x is '4o', which is not a number"),
        (["12 mm", "14 mm", "9 mm", "2 cm"], "line 3: x is '2 cm', but the column's unit is mm"),
        (["12", "14", "9", "1,234"], "line 3: x is '1,234', which may hold decimals or thousands"),
        (["yes", "no", "yes", "yse"], "line 3: x is 'yse'"),
        (["ann", "bea", "cy", "di"], "ids, dates or free text"),
        (["x", "", "x", "x"], "fewer than two distinct values"),
    ],
)
def test_infer_column_names_invalid_cell(cells, message):
    with pytest.raises(Refusal, match=message):
        infer_column("x", cells, locations=[f"line {number}" for number in range(4)])


def test_rare_category_is_pooled_by_patient():
    cells = ["pre"] * 4 + ["post"] * 3 + ["jane doe"] * 3
    encoding = fit_encoding("status", cells, patients=[*range(8), 7, 7])
    assert "jane" not in repr(encoding)
    np.testing.assert_array_equal(encoding.encode(["post", "unseen"])[0], [[1, 0], [0, 1]])


def test_unseen_category_is_rejected_without_other():
    with pytest.raises(Refusal, match="'peri', but its values are post, pre"):
        fit_encoding("status", ["pre", "post"] * 3).encode(["peri"])


def test_find_errors_rejects_thousands_of_another_convention():
    column = infer_column("ca125", ["1.5", "20.25"])
    assert column.find_errors(["1.234", "2.5"]) == []
    assert "thousands" in column.find_errors(["1.234", "2,5"])[0]


def test_grades_are_ranked():
    terms, names = fit_encoding("birads", ["2", "3", "4a", "4b", "4c", "5"]).encode(["1", "3", "4C", ""])
    assert names == ["birads"]
    np.testing.assert_allclose(terms[:, 0], [0, 1, 4, 2.5])


def test_skewed_marker_gets_logarithm_spline_and_missing_indicator():
    cells = [f"{value:.1f}" for value in np.random.default_rng(0).lognormal(4, 1.5, 200)] + [""] * 10
    encoding = fit_encoding("CA125", cells)
    terms, names = encoding.encode(["4", "400", "500", "625", ""])
    assert names == ["log2(ca125)", "ca125 (spline)", "ca125 missing"]
    assert terms[0].tolist() == [2, 0, 0]
    assert terms[-1].tolist() == [*encoding.imputed_terms, 1]
    # Beyond the last knot the spline is linear, so equal ratios add equal amounts.
    assert encoding.knots[-1] < 400
    assert terms[2, 1] - terms[1, 1] == pytest.approx(terms[3, 1] - terms[2, 1])


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("size (mm)", ["20", "35", "14", "2 cm"], "'2 cm', but the column's unit is mm"),
        ("MRN", ["4410023", "4410871", "4412290", "4413008"], "holds ids or dates"),
        ("scan_date", ["20240131", "20240131", "20240302", "20230901"], "holds ids or dates"),
    ],
)
def test_infer_column_rejects_cells_by_heading(name, cells, message):
    with pytest.raises(Refusal, match=message):
        infer_column(name, cells)


@pytest.mark.parametrize(
    ("cells", "valid_cell", "invalid_cell", "message"),
    [
        (["0", "1", "1"], "1.0", "2", "codes 0 and 1"),
        (["1", "2", "1"], "2", "0", "codes 1 and 2"),
        (["20", "35", "14"], "54 years", "2 cm", "stated no unit"),
    ],
)
def test_parse_cell_rejects_another_coding_or_unit(cells, valid_cell, invalid_cell, message):
    column = infer_column("lesion number" if "codes" in message else "size", cells * 2)
    assert column.find_errors([valid_cell]) == []
    with pytest.raises(Refusal, match=message):
        column.parse_cell(invalid_cell)


@pytest.mark.parametrize(("factor", "error_count"), [(0.1, 1), (0.5, 0), (1, 0), (3, 0), (10, 1)])
def test_table_in_another_unit_is_a_mismatch(factor, error_count):
    rng = np.random.default_rng(0)
    column = infer_column("size", [f"{value:.1f}" for value in rng.lognormal(3, 0.5, 100)])
    cells = [f"{factor * value:.1f}" for value in rng.lognormal(3, 0.5, 12)]
    assert len(column.find_mismatches([*cells, ""])) == error_count
