import numpy as np
import pytest

from keras_ovary.data.checks.label_leaks import describe_label_leaks, list_candidate_columns
from keras_ovary.data.tables.rows import Row

NOISE = np.random.default_rng(0).normal(size=60)
COLUMNS = {
    "code": ("its values", lambda index, malignant: "" if index % 9 == 0 else str(int(malignant))),
    "histology": (
        "its values",
        lambda index, malignant: ("ductal", "lobular", "cyst", "adenoma")[index % 2 + 2 * malignant],
    ),
    "marker": ("its values", lambda index, malignant: f"{NOISE[index] + 9 * malignant:.2f}"),
    "stage": ("whether it is filled", lambda index, malignant: "IIa" if malignant else "n/a"),
    "report": ("a word", lambda index, malignant: f"{'Carcinoma' if malignant else 'Mass'} of {index} mm"),
    "reader": (None, lambda index, malignant: f"{NOISE[index] + 2 * malignant:.2f}"),
    "side": (None, lambda index, malignant: ("left", "right")[index % 2]),
    "comment": (None, lambda index, malignant: f"seen at visit {index}"),
    "record no": (None, lambda index, malignant: str(1000 + index)),
}


@pytest.mark.parametrize("column", COLUMNS)
def test_only_leaking_columns_are_reported(column):
    cause, make_cell = COLUMNS[column]
    rows = [
        Row(
            name="", image=None, case=str(index), label="ab"[index >= 30], cells={column: make_cell(index, index >= 30)}
        )
        for index in range(60)
    ]
    notes = describe_label_leaks(rows, list_candidate_columns(rows, ()), are_inputs=True)
    assert len(notes) == bool(cause)
    assert all(note.startswith(f"Shortcut: the column {column!r} gives away the label, by {cause}") for note in notes)
