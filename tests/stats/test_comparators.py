import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_ovary.errors import Refusal
from keras_ovary.stats.comparators import find_comparator_errors, get_column_name, read_column
from keras_ovary.stats.predictions import INCONCLUSIVE, MISSING, parse_predictions

CLASSES = ["benign", "malignant"]


def read_predictions(spec, cells, classes=CLASSES, labels=None, positive=None, truth=None):
    columns = {"label": truth or classes[0], "decision": "", **{f"p_{name}": 0.5 for name in classes}}
    table = pd.DataFrame(columns | {get_column_name(spec): cells})
    return read_column(spec, table, parse_predictions(table, classes, positive or classes[1]), labels or {})[1]


def test_the_column_is_named_without_its_cut_off():
    assert [get_column_name(spec) for spec in ("BIRADS >= 4b", " Expert ", "srr≥0.2", "a b<3")] == [
        "birads",
        "expert",
        "srr",
        "a b",
    ]


@pytest.mark.parametrize(
    ("spec", "cells", "expected_labels"),
    [
        ("x", ["Benign ", "MALIGNANT", "inconclusive", "", "NA"], [0, 1, INCONCLUSIVE, MISSING, MISSING]),
        ("x", ["yes", "No", "1", "0", "TRUE"], [1, 0, 1, 0, 1]),
        ("x", ["0.5", "0.49", ""], [1, 0, MISSING]),
        ("x>=0,2", ["0,2", "0,19", "uncertain"], [1, 0, INCONCLUSIVE]),
        ("x<35", ["12", "35", "1e3"], [1, 0, 0]),
        ("x>=4b", ["2", "4a", "4B", "BI-RADS 4c", "5"], [0, 0, 1, 1, 1]),
        ("x>=4", ["3", "4a", "4", "10"], [0, 1, 1, 1]),
        ("x>4", ["4c", "5"], [0, 1]),
        ("birads>=4", ["0", "1", "3.0", "4", "5", "6"], [MISSING, 0, 0, 1, 1, MISSING]),
        ("x>=4b", ["0", "3", "4b"], [MISSING, 0, 1]),
        ("x>=4", ["BI-RADS 0", "BI-RADS 5"], [MISSING, 1]),
        ("x>=3", ["0", "2", "6"], [0, 0, 1]),
        ("BI-RADS>=IVb", ["0", "II", "IVa", "IV b", "V"], [MISSING, 0, 0, 1, 1]),
        ("o-rads>=4", ["0", "3", "4"], [MISSING, 0, 1]),
        ("birads<4", ["3", "5"], [0, 1]),
        ("adnex_malignant", ["0.09", "0.1", "0.4"], [0, 1, 1]),
        ("adnex_benign>=0.9", ["0.95", "0.5"], [0, 1]),
        ("adnexal_model", ["0.2", "0.6"], [0, 1]),
        ("p_benign", ["0.9", "0.2"], [0, 1]),
        ("is_benign", ["yes", "no"], [0, 1]),
        ("not_benign", ["yes", "no"], [1, 0]),
        ("adc_cancer<0.9", ["0.7", "0.95"], [1, 0]),
        ("x>1.1 -> benign", ["0.8", "1.5"], [1, 0]),
    ],
)
def test_read_column_returns_expected_labels(spec, cells, expected_labels):
    assert read_predictions(spec, cells).predicted_labels.tolist() == expected_labels


def test_grades_without_a_cut_off_are_ordered_but_predict_no_labels():
    grades = read_predictions("x", ["10", "4c", "4a", "2"])
    assert not grades.has_predicted_labels and np.argsort(grades.scores[:, 1]).tolist() == [3, 2, 1, 0]


def test_less_than_cut_off_reverses_scores():
    assert read_predictions("x<35", ["12", "50"]).scores[:, 1].argmax() == 0


def test_merged_labels_apply_to_predicted_labels():
    assert read_predictions(
        "x", ["Borderline", "benign"], labels={"borderline": "malignant"}
    ).predicted_labels.tolist() == [1, 0]


def test_ones_and_zeros_are_not_mistaken_for_a_class_named_one():
    assert read_predictions("x", ["1", "0"], classes=["1", "2"]).predicted_labels.tolist() == [1, 0]
    assert read_predictions("x", ["1", "2"], classes=["1", "2"]).predicted_labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("spec", "cells", "cause"),
    [
        ("x", ["benign", "maligant"], "'maligant'"),
        ("x", ["", "NA"], "is empty"),
        ("x", ["0.3", "0.4.1"], "'0.4.1'"),
        ("x>=2", ["benign"], "holds labels"),
        ("x>=20", ["0.1", "0.7"], "runs from 0 to 1"),
        ("x>=high", ["3", "7"], "plain number"),
        ("x>=4b", ["4", "4a"], "plain 4"),
        ("birads>=4b", ["3", "4"], "plain 4"),
        ("birads", ["3", "9"], "from 0 to 6"),
        ("orads", ["3", "6"], "from 0 to 5"),
        ("simple_rules_risk", ["0.1", "0.3"], "no standard cut-off"),
        ("adnex_borderline", ["0.1", "0.3"], "no standard cut-off"),
        ("x -> cancer", ["0.1", "0.3"], "one of two classes"),
        ("x -> benign", ["benign", "malignant"], "takes no direction"),
    ],
)
def test_errors_name_their_cause(spec, cells, cause):
    (error,) = find_comparator_errors(spec, cells, CLASSES, "malignant")
    assert cause in error


def test_many_classes_take_labels_only():
    assert find_comparator_errors("x", ["a", "c", ""], ["a", "b", "c"], None) == []
    assert "'0.3'" in find_comparator_errors("x", ["0.3"], ["a", "b", "c"], None)[0]


@pytest.mark.parametrize(
    ("spec", "cells"),
    [
        ("birads>=4b", ["4a", "5"]),
        ("radiologist>=4", ["3", "4c"]),
        ("orads>=4", ["2", "5"]),
        ("adnex", ["0.02", "0.3"]),
        ("srr>=0.2", ["0.1", "0.3"]),
        ("risk of malignancy", ["0.1", "0.8"]),
        ("ca125>35 -> malignant", ["12", "400"]),
        ("adc<1.1->malignant", ["1.9", "0.7"]),
        ("expert -> malignant", ["0", "1"]),
        ("expert", ["benign", "malignant"]),
    ],
)
def test_known_direction_is_independent_of_positive_class(spec, cells):
    for positive in CLASSES:
        predictions = read_predictions(spec, cells, positive=positive)
        assert predictions.predicted_labels.tolist() == [0, 1]
        assert not predictions.has_scores or predictions.scores.argmax(axis=0).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("spec", "cells"), [("ca125>35", ["12", "400"]), ("risk", ["0.1", "0.8"]), ("x", ["0", "1"]), ("x", ["2", "7"])]
)
@pytest.mark.parametrize("classes", [CLASSES, ["normal", "tumour"], ["other", "cancer"], ["no cancer", "cancer"]])
def test_unknown_direction_is_rejected_for_reversed_positive_class(spec, cells, classes):
    with pytest.raises(Refusal, match=f"'{spec} -> {classes[1]}'"):
        read_predictions(spec, cells, classes, positive=classes[0])


def test_assumed_direction_is_rejected_when_truth_contradicts_it():
    classes, cells, truth = ["good", "poor"], ["1", "2", "4", "5"] * 8, ["good", "good", "poor", "poor"] * 8
    (error,) = find_comparator_errors("wfns>=3", cells, classes, "good", true_labels=truth)
    assert "AUC is 0.000" in error
    with pytest.raises(Refusal, match="inverted"):
        read_predictions("wfns>=3", cells, classes, positive="good", truth=truth)
    assert read_predictions("wfns>=3 -> poor", cells, classes, positive="good", truth=truth).is_correct.all()


@pytest.mark.parametrize("cells", [["0", "1"], ["1", "2"], ["1.0", "2.0"], ["no", "yes"], ["benign", "1", "0"]])
def test_column_uses_one_coding_throughout(cells):
    assert read_predictions("x", cells, labels={"1": "benign", "2": "malignant"}).predicted_labels.tolist()[:2] == [
        0,
        1,
    ]


def test_plain_grade_ties_with_its_lettered_grades():
    scores = read_predictions("birads", ["3", "4", "4a", "4c", "5"]).scores[:, 1]
    assert scores[0] < scores[1] == scores[2] == scores[3] < scores[4]


@given(st.lists(st.sampled_from(["0", "2", "3", "4a", "4b", "4c", "5", "6", ""]), max_size=12))
def test_birads_predictions_are_identical_for_either_positive_class(cells):
    first, second = (read_predictions("birads>=4b", ["3", *cells], positive=positive) for positive in CLASSES)
    np.testing.assert_array_equal(first.predicted_labels, second.predicted_labels)
    np.testing.assert_array_equal(first.scores, second.scores)
