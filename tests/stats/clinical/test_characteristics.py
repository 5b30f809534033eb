import numpy as np
import pandas as pd
import pytest

from keras_ovary.reporting.assembly import describe_columns
from keras_ovary.stats.clinical.characteristics import parse_measurements

AGES = [str(age) for age in range(40, 60)]


def test_words_in_a_numeric_column_are_not_stated(shared):
    table = pd.read_csv(shared / "awkward/words-in-a-numeric-column/awkward.csv", dtype=str)
    groups = describe_columns(table, "label", ["age"])["columns"]["age"]["groups"].values()
    assert [(group["quartiles"][1], group["missing"]) for group in groups] == [(43.5, 2), (60, 1)]


@pytest.mark.parametrize("cells", [[*AGES, "keine Angabe"], [*AGES, "--"], ["1", "2", "3,5", "Not recorded"]])
def test_parse_measurements_reads_a_word_as_missing(cells):
    assert np.isnan(parse_measurements(cells)).tolist() == [False] * (len(cells) - 1) + [True]


@pytest.mark.parametrize(
    "cells", [["0", "1", "2", "many"], ["2", "3", "4a", "5"], ["0", "1", "0"], ["0", "1", "2", ">2"]]
)
def test_parse_measurements_rejects_grades_codes_and_bounds(cells):
    assert parse_measurements(cells) is None
