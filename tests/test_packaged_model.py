import io

import pandas as pd
from sklearn.metrics import roc_auc_score

import keras_ovary as ko
from keras_ovary.pipeline.storage import list_packaged_models

NAME = "breast_ultrasound"


def test_model_is_small_and_its_card_credits_data():
    directory = list_packaged_models()[NAME]
    assert sum(file.stat().st_size for file in directory.rglob("*") if file.is_file()) <= 30 * 10**6
    assert "CC BY 4.0" in (directory / "model-card.md").read_text("utf-8")


def test_model_is_found_by_name_anywhere_and_names_its_organ(cli, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAME, f"saved_models/{NAME}":
        cases = pd.read_csv(io.StringIO(cli("predict", name, shared / "data/breast-us/images/case002.png").stdout))
        assert cases.loc[0, ["organ", "status"]].tolist() == ["breast", "ok"]
    assert NAME in cli("predict", "breast", "scan.png").stderr


def test_model_recognises_its_training_scans_but_not_their_numbering(shared):
    images = shared / "data/breast-us/images/case002.png", min(shared.glob("data/breast-us-outside/images/*"))
    prediction = ko.predict(NAME, pd.DataFrame({"image": images, "patient": ["new", "001"]}))
    assert [bool(reason) for reason in prediction.images["trained_on"]] == [True, False]


def test_model_declines_ovarian_scans(shared):
    scans = sorted(shared.glob("data/ovary-us/images/*"))[::30]
    assert (ko.predict(NAME, scans).images["status"] == "declined").mean() > 0.9


def test_model_ranks_another_hospitals_scans(shared):
    directory = shared / "data/breast-us-doppler"
    table = pd.read_csv(directory / "manifest.csv").query("label != 'normal'")[::4]
    actual = ko.predict(NAME, [directory / image for image in table["image"]]).images
    assert "declined" not in set(actual["status"])
    assert roc_auc_score(table["label"], actual["p_malignant"].fillna(0)) > 0.75
