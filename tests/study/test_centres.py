"""A run that holds out one centre at a time."""

import json

import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import keras_ovary as ko

QUICK = {"profile": "smoke", "settings": {"network": False, "masks": "expert"}, "split_by_centre": True}
BENIGN_ONLY, ODD, ORGAN = "Screening", "../<b>St Olav", "<i>ovary & tube"


def add_centres(table, directory):
    table[:] = table.sort_values("label", kind="stable").to_numpy()
    table["centre"] = [BENIGN_ONLY] * 3 + ["Lund", ODD] * 10 + ["lund"]


@pytest.fixture(scope="module")
def by_centre(edited_table, tiny_recipe, tmp_path_factory):
    table, out = edited_table(add_centres), tmp_path_factory.mktemp("centres")
    options = ko.TableOptions(keep=["centre"])
    return table, ko.run(tiny_recipe, table, out=out, organ=f" {ORGAN}\n", options=options, **QUICK)


def test_report_gives_each_held_out_centres_own_result(by_centre):
    _, run = by_centre
    cases, levels = run.predictions, run.metrics["subgroups"]["centre"]["levels"]
    assert set(zip(cases["centre"].str.lower(), cases["fold"], strict=True)) == {
        (ODD.lower(), "1"), ("lund", "2"), (BENIGN_ONLY.lower(), "3"),
    }  # fmt: skip
    for centre, fold in (ODD, "1"), ("Lund", "2"):
        selected = cases[cases["fold"] == fold]
        auc = roc_auc_score(selected["label"] == "malignant", selected["p_malignant"])
        assert (levels[centre]["cases"], levels[centre]["auc"]["value"]) == (len(selected), pytest.approx(auc))
    assert (levels[BENIGN_ONLY]["auc"]["value"], levels[BENIGN_ONLY]["cases"]) == (None, 3)
    assert run.metrics["tables"]["Centres held out"]["rows"][2] == ["3", BENIGN_ONLY, 3, 0]
    assert "leave-one-centre-out validation" in run.report.read_text()


def test_centres_name_and_organ_stay_text(by_centre):
    _, run = by_centre
    assert json.dumps(ORGAN) in (run.model / "pipeline.json").read_text()
    assert not [path for path in run.folder.rglob("*") if "Olav" in path.name]
    for page in run.folder.rglob("*.html"):
        assert "<b>St Olav" not in page.read_text()
        assert "<i>ovary" not in page.read_text()


def test_another_organ_is_another_run(by_centre, tiny_recipe):
    table, run = by_centre
    common_arguments = {"out": run.folder, "options": ko.TableOptions(keep=["centre"]), **QUICK}
    assert ko.run(tiny_recipe, table, organ=ORGAN, **common_arguments) == run
    with pytest.raises(ko.Refusal, match="other data or settings"):
        ko.run(tiny_recipe, table, organ="breast", **common_arguments)


def test_patient_or_image_in_two_centres_is_rejected(edited_table, tiny_recipe, tmp_path):
    def corrupt_table(table, directory):
        add_centres(table, directory)
        table.loc[[3, 4], "patient"] = "001"
        for column in ("image", "mask"):
            Image.open(directory / table[column][5]).save(directory / table[column][6])

    with pytest.raises(ko.Refusal, match=r"(?s)2 errors.*Patient '001' is in several.*line 5.*share an image"):
        ko.run(tiny_recipe, edited_table(corrupt_table), out=tmp_path, **QUICK)


def test_tables_own_split_never_passes_for_one_by_centre(edited_table, tiny_recipe, cli, tmp_path):
    table = edited_table(lambda table, _: table.__setitem__("split", ["train"] * 18 + ["test"] * 6))
    result = cli("run", tiny_recipe, "--data", table, "--out", tmp_path / "a", "--profile=smoke", "--split-by-centre")
    assert (result.exit_code, "remove its `split` column" in result.stderr) == (1, True)
    assert not list(tmp_path.iterdir())
