"""The examples with a network of the user's choice train, resume, are stored, predict without Keras, and export."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import keras_ovary as ko
from keras_ovary.study.phantoms import write_phantoms
from keras_ovary.training import trainer

EXAMPLES = Path(__file__).parents[2] / "recipes/examples"
PREDICT = (
    "import sys, keras_ovary as ko; ko.predict(sys.argv[1], sys.argv[2]).cases.to_csv(sys.argv[3]); "
    "assert 'keras' not in sys.modules"
)


@pytest.mark.parametrize("name", ["own_network", "keras_application"])
def test_example_trains_resumes_predicts_and_exports(name, phantom_table, tmp_path, monkeypatch):
    recipe, epochs, train_epoch = EXAMPLES / f"{name}.py", [], trainer.Trainer._train_epoch

    def interrupt_second_epoch(self, model, phase, training, state, *arguments):
        epochs.append(len(state.history))
        if epochs == [0, 1]:
            raise KeyboardInterrupt
        return train_epoch(self, model, phase, training, state, *arguments)

    monkeypatch.setattr(trainer.Trainer, "_train_epoch", interrupt_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        ko.run(recipe, phantom_table, out=tmp_path / "run", profile="smoke")
    run = ko.run(recipe, phantom_table, out=tmp_path / "run", profile="smoke")
    assert epochs[:4] == [0, 1, 1, 2]
    assert run.predictions["p_malignant"].between(0, 1).all() and len(run.predictions) == 24

    table = write_phantoms("breast", tmp_path / "new", patients=4, seed=9)
    subprocess.run([sys.executable, "-c", PREDICT, run.model, table, tmp_path / "cases.csv"], check=True)
    expected = pd.read_csv(tmp_path / "cases.csv")["p_malignant"]
    ko.export(run.model, "tflite", tmp_path / "export", quantize="none", data=table)
    assert expected.notna().all()
    np.testing.assert_allclose(ko.predict(tmp_path / "export", table).cases["p_malignant"], expected, atol=1e-4)
