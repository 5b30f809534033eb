import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_ovary.data.tables.identity import find_ambiguous_ids, is_placeholder_id, normalize_id


@pytest.mark.parametrize(
    "ids",
    [("007", "7"), ("ab030", "AB030"), ("P7", "P007"), ("7.0", "7"), ("0", "000"), ("é1", "e\u03011"), ("\uff17", "7")],
)
def test_find_ambiguous_ids_names_both_spellings(ids):
    [error] = find_ambiguous_ids([*ids, *ids, "other", None, ""], "t.csv")
    assert f"t.csv: the ids {ids[0]!r} and {ids[1]!r}" in error


def test_find_ambiguous_ids_accepts_distinct_ids():
    ids = ["7", "70", "107", "1e3", "1000", "NA", "1.1", "1.01", "1.10", "1-12", "11-2", "1234567890123450"]
    assert find_ambiguous_ids(ids, "t.csv") == []


@pytest.mark.parametrize(
    "ids", [["1.23457E+15"], ["1,23457E+15"], ["1.2e+17"], ["123456789012345000", "223456789012345000"]]
)
def test_find_ambiguous_ids_rejects_rounded_ids(ids):
    [error] = find_ambiguous_ids(ids, "t.csv")
    assert f"rounded ids such as {ids[0]!r}" in error


@given(st.integers(0, 10**12), st.integers(0, 16), st.sampled_from(["", ".0", ",00"]))
def test_normalize_id_ignores_number_format(number, width, suffix):
    assert normalize_id(f" {str(number).zfill(width)}{suffix}\u200b") == str(number)


def test_is_placeholder_id_accepts_only_constants():
    assert all(map(is_placeholder_id, ["", "-", "ANONYMOUS", "Anonymized", "De-identified", "Patient_ID"]))
    assert not any(map(is_placeholder_id, ["ANON12", "NA", "000", "X", "patient1"]))
