import numpy as np
import pandas as pd
import pytest

import keras_ovary as ko
from keras_ovary.data.tables.cohort import read_inputs


def test_read_cohort_keeps_dataframe_spelling(save, tissue, tmp_path, monkeypatch):
    paths = [save(f"{index}.png", tissue(index)) for index in range(3)]
    table = pd.DataFrame(
        {
            "Image": ["0.png", paths[1], "2.png"],
            "Patient": ["007", 8.0, "NA"],
            "label": [1, np.nan, 0],
            "spacing_mm": np.float32([0.1, 0.25, np.nan]),
            "box": [(1, 2, 3, 4), None, pd.NA],
        }
    ).set_index("Patient")
    rows = ko.read_cohort(table, ko.TableOptions(image_folder=tmp_path), labelled=False).rows
    assert [(row.image, row.patient, row.label, row.spacing_mm, row.box) for row in rows] == [
        (paths[0], "007", "1", 0.1, (1, 2, 3, 4)),
        (paths[1], "8", None, 0.25, None),
        (paths[2], "NA", "0", None, None),
    ]
    monkeypatch.chdir(tmp_path)
    assert ko.check(table.dropna(subset="label")).faults == []
    assert len({row.case for row in read_inputs([table, table]).rows}) == 6


def test_read_inputs_converts_unambiguous_arrays(save, tissue):
    image = tissue(0)
    inputs = [image, image[..., None], image / 255, image.astype(int), ko.read_scan(save("a.png", image))]
    rows = read_inputs(inputs).rows
    assert len({row.case for row in rows}) == len(inputs)
    for row in (*rows, *read_inputs(image).rows):
        np.testing.assert_array_equal(row.scan.pixels, image[None], strict=True)
    assert read_inputs(np.dstack([image] * 4)).rows[0].scan.pixels.shape == (1, *image.shape, 3)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros((8, 32, 32), np.uint8), "shape"),
        (np.zeros((3, 32, 32), np.uint8), "shape"),
        (np.zeros((2, 32, 32, 3), np.uint8), "shape"),
        (np.zeros(32, np.uint8), "shape"),
        (np.full((32, 32), 17.5), "ambiguous"),
        (np.full((32, 32), -0.5), "ambiguous"),
        (np.full((32, 32), np.nan), "ambiguous"),
        (np.zeros((32, 32), bool), "dtype"),
        (7, "got int"),
    ],
)
def test_read_inputs_rejects_ambiguous_arrays(value, message):
    with pytest.raises(ko.Refusal, match=message):
        read_inputs([value])
