import numpy as np
import pytest

from keras_ovary.data.tables.options import TableOptions
from keras_ovary.errors import Refusal
from keras_ovary.reporting import document
from keras_ovary.reporting.narrative import format_summary
from keras_ovary.reporting.validation import ExternalValidation

LABELS = ["benign"] * 20 + ["malignant"] * 20
COLUMNS = {
    "patient": [f"P{index}" for index in range(40)],
    "label": LABELS,
    "risk": [0.2] * 20 + [0.8] * 15 + [0.3] * 5,
}


@pytest.fixture
def validate(pipeline, make_predictions, tmp_path, monkeypatch):
    """A function from changed columns to the metrics. It skips the figures, which are slow to draw."""
    monkeypatch.setattr(document, "write_document", lambda metrics, directory: None)

    def validate(trained_on=(), options=None, **columns):
        cohort, predictions = make_predictions(COLUMNS | columns, options)
        reasons = None if trained_on is None else dict.fromkeys(trained_on, "same pixels as Zelda.png")
        return ExternalValidation(pipeline, cohort, (), (), None).write(predictions, reasons, tmp_path)

    return validate


def test_constructor_lists_every_unknown_label(pipeline, make_predictions):
    cohort, _ = make_predictions(COLUMNS | {"label": [*LABELS[:-3], "malignant.", "Malignant (IDC)", "maligne"]})
    with pytest.raises(Refusal) as error:
        ExternalValidation(pipeline, cohort, (), (), None)
    for text in "'malignant.'", "'malignant (idc)'", "'maligne'", "--label", "--where", "cohort.csv":
        assert text in str(error.value)


def test_mapped_label_is_scored(validate):
    metrics = validate(label=[*LABELS[:-1], "maligne"], options=TableOptions(labels={"maligne": "malignant"}))
    assert metrics["class_counts"] == {"benign": 20, "malignant": 20}


def test_normal_and_unlabelled_cases_are_counted_beside_the_headline(validate):
    metrics = validate(label=["normal", "", *LABELS[2:20], "Normal", *LABELS[21:]])
    assert metrics["class_counts"] == {"benign": 18, "malignant": 19}
    assert "2 of 40 cases (2 scans): labelled normal" in format_summary(metrics)
    assert "Their decisions: benign 1/2, malignant 1/2" in format_summary(metrics)
    assert "1 of 40 cases (1 scan): no label" in format_summary(metrics)


def test_requested_positive_class_overrides_the_models(validate):
    default, requested = validate(), validate(options=TableOptions(positive="Benign"))
    assert (default["positive"], default["sensitivity"]["n"]) == ("malignant", 15)
    assert (requested["positive"], requested["sensitivity"]["n"]) == ("benign", 20)
    assert requested["auc"]["value"] == default["auc"]["value"] == 1
    with pytest.raises(Refusal, match="--positive"):
        validate(options=TableOptions(positive="cancer"))


def test_every_case_of_an_overlapping_patient_is_omitted(validate):
    metrics = validate([0], patient=[f"P{index % 20}" for index in range(40)], case=[f"C{i}" for i in range(40)])
    assert (metrics["cases"], metrics["patients"]) == (38, 19)
    assert "2 of 40 cases (2 scans): the model was trained on the patient" in format_summary(metrics)
    assert "Zelda" not in str(metrics)


def test_complete_overlap_gives_no_report(validate):
    assert validate(range(40)) is None


def test_model_without_a_training_record_gets_a_caveat(validate):
    assert "no record of its training data" in format_summary(validate(None))


@pytest.mark.parametrize("column, values", [("centre", ["A", "B"]), ("doppler", ["no", "yes"])])
def test_shortcut_stands_beside_the_headline(validate, column, values):
    assert f"{column} predicts the label" in format_summary(validate(**{column: np.repeat(values, 20)})).lower()
    assert "predicts the label" not in format_summary(validate(**{column: values * 20}))


def test_sensitivity_gap_between_marks_stands_beside_the_headline(validate):
    summary = format_summary(validate(calipers=["yes", "no"] * 10 + ["yes"] * 12 + ["no"] * 8))
    assert "calipers: sensitivity per image is 100.0 % (12/12) with and 37.5 % (3/8) without" in summary
    assert "Results differ" not in format_summary(validate(calipers=["yes", "no"] * 20))


def test_score_gap_between_marks_stands_beside_the_headline(validate):
    summary = format_summary(validate(doppler=["yes", "no"] * 20, risk=[0.4, 0.1] * 10 + [0.9] * 20))
    assert "Doppler: the median score of benign scans is 0.40 with and 0.10 without" in summary


def test_masks_that_began_as_proposals_are_counted_in_a_caveat(validate):
    metrics = validate(mask=["mask.png"] * 40, mask_source=["accepted"] * 30 + ["given"] * 10)
    assert "30 proposed by a model and accepted unchanged, 10 given" in " ".join(metrics["caveats"])
