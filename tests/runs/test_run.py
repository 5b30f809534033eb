"""A run as users see it: its files, its refusals, and what it must never learn from."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from PIL import Image
from sklearn.metrics import roc_auc_score

import keras_ovary as ko

QUICK = {"network": False, "masks": "expert"}
QUICKLY = ("--profile", "smoke", "--set", "network=no", "--set", "masks=expert")


def test_run_directory_has_its_files_and_no_cache(tiny_run):
    names = {path.name for path in tiny_run.folder.iterdir()}
    assert names >= {"report.html", "cases.html", "metrics.json", "images.csv", "masks", "model", "run.json", "reading"}
    assert "work" not in names
    assert not list(tiny_run.folder.rglob(".draft-*"))


def test_every_case_is_predicted_once_and_scored_as_scikit_learn_does(tiny_run, phantom_table):
    cases = tiny_run.predictions
    assert list(cases) == ["case", "patient", "fold", "label", "p_benign", "p_malignant", "decision", "status"]
    assert list(cases["patient"]) == list(pd.read_csv(phantom_table, dtype=str)["patient"])
    np.testing.assert_allclose(cases["p_benign"] + cases["p_malignant"], 1)
    auc = roc_auc_score(cases["label"] == "malignant", cases["p_malignant"])
    assert tiny_run.metrics["auc"]["value"] == pytest.approx(auc)
    # The network starts at random and sees ten phantoms, so only the features can be expected to learn.
    assert tiny_run.metrics["members"]["logistic"]["auc"]["value"] > 0.7


def test_masks_have_their_scans_size_and_give_reported_dice(tiny_run, phantom_table):
    images = pd.read_csv(tiny_run.folder / "images.csv").merge(pd.read_csv(phantom_table)[["image", "mask"]])
    dice = []
    for row in images.itertuples():
        actual = np.array(Image.open(tiny_run.folder / row.predicted_mask)) > 0
        expected = np.array(Image.open(phantom_table.parent / row.mask)) > 0
        dice.append(2 * (actual & expected).sum() / (actual.sum() + expected.sum()))
    assert tiny_run.metrics["outlines"]["graph cut"]["dice"]["median"]["value"] == pytest.approx(np.median(dice))


def test_same_command_prints_finished_run_and_changes_nothing(tiny_run, tiny_recipe, phantom_table, cli):
    before = {path: path.stat().st_mtime_ns for path in tiny_run.folder.rglob("[!.]*")}
    arguments = "run", tiny_recipe, "--data", phantom_table, "--out", tiny_run.folder, "--profile", "smoke"
    repeated = cli(*arguments, "--compare", "expert")
    assert (repeated.exit_code, "already finished" in repeated.stderr, "AUC" in repeated.stdout) == (0, True, True)
    other = cli(*arguments, "--compare", "expert", "--seed", "1")
    assert (other.exit_code, "other data or settings" in other.stderr) == (1, True)
    assert before == {path: path.stat().st_mtime_ns for path in tiny_run.folder.rglob("[!.]*")}


def test_changed_pixels_are_other_data(tiny_run, tiny_recipe, edited_table):
    table = edited_table(
        lambda table, directory: Image.open(path := directory / table["image"][0]).rotate(3).save(path)
    )
    with pytest.raises(ko.Refusal, match="other data or settings"):
        ko.run(tiny_recipe, table, out=tiny_run.folder, profile="smoke", compare=["expert"])


def test_directory_of_other_files_is_preserved(tiny_recipe, phantom_table, tmp_path):
    (tmp_path / "thesis.docx").write_text("mine")
    with pytest.raises(ko.Refusal, match="already holds other files"):
        ko.run(tiny_recipe, phantom_table, out=tmp_path, profile="smoke")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.docx"]


def test_second_process_on_one_directory_is_rejected(tiny_recipe, phantom_table, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(ko.Refusal, match="Another process"):
        ko.run(tiny_recipe, phantom_table, out=tmp_path, profile="smoke")


def test_all_errors_are_listed_at_once_and_nothing_is_left(edited_table, cli, tmp_path):
    def corrupt_table(table, directory):
        (directory / table["image"][0]).unlink()
        (directory / table["image"][1]).write_bytes(b"\x89PNG\r\n")
        Image.new("L", (20, 30)).save(directory / table["mask"][2])

    settings = [f"--set={setting}" for setting in ("colour=red", "folds=13", f"weights={tmp_path / 'absent'}")]
    result = cli(
        "run",
        "abus_ii3",
        "--data",
        edited_table(corrupt_table),
        "--profile",
        "fast",
        "--out",
        tmp_path / "a/b",
        *settings,
    )
    assert (result.exit_code, result.stdout) == (1, "")
    for cause in (
        "line 2",
        "line 3",
        "line 4",
        "no setting 'colour'",
        "too few for 13 folds",
        "absent is not a directory",
    ):
        assert cause in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("column", "values", "fix"),
    [
        ("label", ["1", "2"] * 12, "--positive"),
        ("label", ["benign", "malignant", "normal"] * 8, "--label"),
        ("patient", [""] * 24, "--one-image-per-patient"),
        ("mask", [""] * 24, "Fill in the `mask` column"),
    ],
)
def test_table_that_does_not_fit_study_is_rejected(column, values, fix, edited_table, tiny_recipe, cli, tmp_path):
    table = edited_table(lambda table, _: table.__setitem__(column, values))
    result = cli("run", tiny_recipe, "--data", table, "--out", tmp_path, *QUICKLY)
    assert (result.exit_code, fix in result.stderr) == (1, True)


def test_too_few_positives_for_target_sensitivity_are_rejected_before_training(phantom_table, tmp_path):
    with pytest.raises(ko.Refusal, match=r"sensitivity of 0\.95 needs"):
        ko.run(
            "abus_ii3", phantom_table, out=tmp_path, profile="smoke", settings={"sensitivity": 0.95, "weights": "none"}
        )


@pytest.fixture(scope="module")
def awkward_run(edited_table, tiny_recipe, tmp_path_factory):
    def corrupt_table(table, directory):
        table["patient"] = ["=1+1", "<script>x", "007", "1e3", "7a", "NA", *(f"Zelda{n}" for n in range(18))]
        table["label"] = table["label"].replace("benign", "<b>mild")
        Image.new("L", Image.open(directory / table["mask"][6]).size).save(directory / table["mask"][6])

    table = edited_table(corrupt_table)
    return table, ko.run(tiny_recipe, table, out=tmp_path_factory.mktemp("awkward"), profile="smoke", settings=QUICK)


def test_users_text_stays_text(awkward_run):
    _, run = awkward_run
    assert list(run.predictions["patient"][:6]) == ["=1+1", "<script>x", "007", "1e3", "7a", "NA"]
    assert "\n=" not in (run.folder / "predictions.csv").read_text()
    for page in run.folder.rglob("*.html"):
        assert not re.search("<script>x|<b>mild", page.read_text()), page


def test_case_without_lesion_keeps_its_row_and_is_never_called_benign(awkward_run):
    case = awkward_run[1].predictions.iloc[6]
    assert (case["status"], case["decision"], np.isnan(case["p_malignant"])) == ("no_lesion", "inconclusive", True)


def test_nothing_that_is_sent_to_others_names_patient_or_path(awkward_run):
    table, run = awkward_run
    shared = [run.report, run.folder / "metrics.json"]
    shared += [path for name in ("model", "tables", "figures", "reading") for path in (run.folder / name).rglob("*.*")]
    for path in shared:
        for secret in ("Zelda", str(table.parent), str(run.folder), "images/"):
            assert secret.encode() not in path.read_bytes(), (path, secret)
    assert "expert&#39;s mask is an input" in run.report.read_text()


def test_test_patients_change_nothing_that_is_fitted(edited_table, tiny_recipe, tmp_path):
    def get_fitted_fingerprint(name, changed_rows):
        def change(table, directory):
            table["split"] = ["train"] * 18 + ["test"] * 6
            for row in changed_rows:
                table.loc[row, "label"] = {"benign": "malignant", "malignant": "benign"}[table["label"][row]]
                for column in ("image", "mask"):
                    path = directory / table[column][row]
                    Image.open(path).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(path)

        run = ko.run(tiny_recipe, edited_table(change), out=tmp_path / name, profile="smoke")
        return json.loads((run.folder / "run.json").read_text())["jobs"]["test"]["fitted"]

    assert (
        get_fitted_fingerprint("plain", [])
        == get_fitted_fingerprint("test changed", range(18, 23))
        != get_fitted_fingerprint("training changed", [0])
    )


def test_image_under_two_patients_stays_in_one_fold(edited_table, tiny_recipe, tmp_path):
    def copy(table, directory):
        for original in range(6):
            for column in ("image", "mask"):
                Image.open(directory / table[column][original]).save(directory / table[column][original + 12])

    run = ko.run(tiny_recipe, edited_table(copy), out=tmp_path, profile="smoke", settings=QUICK | {"folds": 4})
    folds = list(run.predictions["fold"])
    assert folds[:6] == folds[12:18]


def test_column_with_reserved_name_is_not_compared_with_model_itself(edited_table, tiny_recipe, tmp_path):
    table = edited_table(lambda table, _: table.__setitem__("decision", table["expert"]))
    with pytest.raises(ko.Refusal, match="Rename it"):
        ko.run(tiny_recipe, table, out=tmp_path, profile="smoke", compare=["decision"])


def test_run_inside_its_class_directories_is_found_again(phantom_table, tiny_recipe, tmp_path, monkeypatch):
    for row in pd.read_csv(phantom_table).itertuples():
        (tmp_path / row.label).mkdir(exist_ok=True)
        (tmp_path / row.label / f"{row.patient}.png").write_bytes((phantom_table.parent / row.image).read_bytes())
    monkeypatch.chdir(tmp_path)
    choices = {"settings": {"network": False}, "options": ko.TableOptions(one_image_per_patient=True)}
    first = ko.run(tiny_recipe, ".", profile="smoke", **choices)
    assert ko.run(tiny_recipe, ".", profile="smoke", **choices) == first
    assert "The split is by image" in first.report.read_text()


def test_unet_can_be_any_recipes_locator(phantom_table, tiny_recipe, tmp_path):
    run = ko.run(
        tiny_recipe, phantom_table, out=tmp_path, profile="smoke", settings={"network": False, "masks": "unet"}
    )
    assert run.metrics["outlines"]["U-Net"]["dice"]["median"]["value"] > 0.5


def test_run_can_be_repeated_from_its_directory(tiny_recipe, phantom_table, tmp_path, monkeypatch):
    recipe = shutil.copy(tiny_recipe, tmp_path)
    options = ko.TableOptions(columns={"label": "expert"}, where=["patient!=phantom001"])
    run = ko.run(recipe, phantom_table, out=tmp_path / "run", profile="smoke", settings=QUICK, options=options, seed=4)
    Path(recipe).unlink()
    monkeypatch.setattr("sys.argv", ["repeat.py", str(tmp_path / "again")])
    runpy.run_path(str(run.folder / "repeat/repeat.py"))
    pd.testing.assert_frame_equal(ko.Run(tmp_path / "again").predictions, run.predictions)


def test_methods_name_graph_cut_weights_that_were_used(tiny_run):
    methods = " ".join(tiny_run.metrics["steps"])
    assert "used its built-in weights" in methods
    assert "fitted on the training patients' masks" not in methods


def test_rerun_keeps_users_work_directory(awkward_run, tiny_recipe):
    table, run = awkward_run
    (run.folder / "work").mkdir()
    (run.folder / "work/notes.txt").write_text("mine")
    ko.run(tiny_recipe, table, out=run.folder, profile="smoke", settings=QUICK)
    assert (run.folder / "work/notes.txt").read_text() == "mine"
