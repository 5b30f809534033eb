"""One run with clinical columns and repeats, and what it leaves behind."""

import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import keras_ovary as ko
from keras_ovary.data.loading import load_sample
from keras_ovary.pipeline.storage import load_pipeline
from keras_ovary.study.phantoms import write_phantoms


def study(profile):
    classifier = ko.Classical(ko.Radiomics(ko.Shape(), ko.Clinical("Years")), LogisticRegression(C=0.02))
    return ko.Study(locate=ko.GivenMask(), classify=classifier, split=ko.CrossValidation(2))


@pytest.fixture(scope="module")
def table_path(edited_table):
    def add_columns(table, _):
        rng, is_malignant = np.random.default_rng(0), (table["label"] == "malignant").to_numpy()
        table["years"] = rng.integers(30, 70, len(table))
        table["marker"] = [f"{value:.2f} U/mL".replace(".", ",") for value in rng.normal(20 + 9 * is_malignant, 1)]
        table["menopause"] = ["Jane Roe", *np.resize(["pre", "post", "Post"], len(table) - 1)]
        table.loc[2, "marker"] = "not done"
        malignant_rows = table.index[is_malignant]
        table.loc[malignant_rows[:3], "label"], table.loc[malignant_rows[3], "label"] = "carcinoma", "cancer of ann poe"

    return edited_table(add_columns)


@pytest.fixture(scope="module")
def run(table_path, tmp_path_factory):
    options = ko.TableOptions(labels={"carcinoma": "malignant", "cancer of ann poe": "malignant"})
    out = tmp_path_factory.mktemp("clinical") / "run"
    return ko.run(
        study, table_path, out=out, profile="smoke", options=options, clinical=["Marker", "menopause"], repeats=2
    )


def test_report_compares_image_and_clinical_models(run):
    members = run.metrics["members"]
    assert list(members) == ["image", "clinical"]
    assert members["image"]["auc"]["n"] == members["clinical"]["auc"]["n"] == run.metrics["auc"]["n"]
    assert members["clinical"]["auc"]["value"] > 0.95
    assert any(note.startswith("Shortcut: the column 'marker'") for note in run.metrics["notes"])


def test_headline_is_first_repeat(run):
    repeats = pd.DataFrame(run.metrics["tables"]["Each repeated split"]["rows"])
    aucs = repeats[1].tolist()
    assert aucs[0] == pytest.approx(run.metrics["auc"]["value"], abs=5e-4)
    assert repeats.iloc[0, 1:].tolist() != repeats.iloc[1, 1:].tolist()
    assert f"from {min(aucs):.3f} to {max(aucs):.3f}" in str(run)
    assert set(run.predictions["fold"]) == {"1", "2"}
    assert run.predictions["case"].is_unique


def test_shared_files_omit_rare_labels_and_categories(run):
    metadata = load_pipeline(run.model).pipeline.metadata
    assert metadata.merge == {"carcinoma": "malignant"}
    assert metadata.needs == ("mask",)
    assert [(column.name, column.categories) for column in metadata.clinical] == [
        ("years", ()), ("marker", ()), ("menopause", ("post", "pre", "other")),
    ]  # fmt: skip
    paths = [*run.model.glob("*.*"), *run.folder.glob("tables/*"), run.report]
    text = json.dumps(run.metrics).encode() + b"".join(path.read_bytes() for path in paths)
    assert b"jane roe" not in text.lower()
    assert b"ann poe" not in text.lower()


def test_coefficients_reproduce_probability(run, table_path, tmp_path):
    def compute_probability(model, values):
        rows = coefficients.loc[model]
        terms = pd.Series(values | {"intercept": 1.0})[rows.index].clip(rows["minimum"], rows["maximum"])
        return 1 / (1 + np.exp(-(terms * rows["coefficient"]).sum()))

    coefficients = pd.read_csv(run.model / "coefficients.csv", index_col=["model", "term"]).sort_index()
    table = (
        pd.read_csv(table_path, dtype=str)[:1].assign(years="50", marker="25", menopause="pre").drop(columns="label")
    )
    options = ko.TableOptions(image_folder=table_path.parent)
    features = ko.extract_features(table, options=options, feature_sets=[ko.Shape()]).filter(like="shape_").iloc[0]
    image = compute_probability("logistic", features.to_dict() | {"years": 50})
    logarithms = {
        "ln(image probability of malignant)": np.log(image),
        "ln(image probability of benign)": np.log1p(-image),
    }
    combined = compute_probability("combined", logarithms | {"marker": 25, "menopause = pre": 1})
    prediction = ko.predict(run.model, table, options=options, out=tmp_path, explain=True)
    assert prediction.cases["p_malignant"][0] == pytest.approx(combined)

    records = pd.read_csv(tmp_path / "contributions.csv")
    probabilities = 1 / (1 + np.exp(-records.groupby("model")["contribution"].sum()))
    assert probabilities.to_dict() == pytest.approx({"logistic": image, "combined": combined})
    assert records.set_index("feature")["value"][["marker", "menopause"]].tolist() == ["25", "pre"]


def test_predict_names_missing_column(run, table_path):
    table, options = (
        pd.read_csv(table_path, dtype=str)[:1].drop(columns="label"),
        ko.TableOptions(image_folder=table_path.parent),
    )
    assert ko.predict(run.model, table.assign(marker=""), options=options).cases["status"][0] == "ok"
    with pytest.raises(ko.Refusal, match="marker"):
        ko.predict(run.model, table.drop(columns="marker"), options=options)


def test_values_of_one_case_count_as_its_columns(run, table_path, cli, tmp_path):
    table = pd.read_csv(table_path, dtype=str)[:2].drop(columns="label").assign(years="50", marker="25", menopause="")
    options = ko.TableOptions(image_folder=table_path.parent)
    expected = ko.predict(run.model, table[:1], options=options).cases["p_malignant"][0]
    for count in 1, 2:
        table[["image", "mask", "patient"]][:count].to_csv(tmp_path / f"{count}.csv", index=False)
    arguments = ["--image-folder", table_path.parent, "--value=Years=50", "--value=marker=25", "--value=menopause="]
    printed = cli("predict", run.model, tmp_path / "1.csv", *arguments).stdout
    assert pd.read_csv(io.StringIO(printed))["p_malignant"][0] == pytest.approx(expected)
    assert "one case" in cli("predict", run.model, tmp_path / "2.csv", *arguments).stderr
    assert "--value age" in cli("predict", run.model, tmp_path / "1.csv", *arguments, "--value=age=3").stderr


def test_predicted_outline_reads_back_from_labelme(run, table_path, tmp_path):
    table = pd.read_csv(table_path, dtype=str)[:1].drop(columns="label")
    options = ko.TableOptions(image_folder=table_path.parent)
    images = ko.predict(run.model, table, options=options, out=tmp_path, mask_format="labelme").images
    expected, actual = (
        load_sample(ko.read_cohort(rows, options, labelled=False).rows[0]).source_mask
        for rows in (table, table.assign(mask=tmp_path / images["predicted_mask"][0]))
    )
    assert images["predicted_mask"][0].endswith(".json")
    np.testing.assert_array_equal(actual, expected)


def test_check_rejects_label_as_clinical_column(phantom_table):
    table = pd.read_csv(phantom_table, dtype=str)[:2].rename(columns={"label": "Histology"})
    options = ko.TableOptions(columns={"label": "Histology"}, image_folder=phantom_table.parent)
    assert "'histology' is the label" in ko.check(table, options, clinical=["Histology"]).faults[0]


def test_validation_has_the_fingerprint_of_the_runs_model(run, tmp_path):
    table = pd.read_csv(write_phantoms("breast", tmp_path / "scans", patients=4, seed=11), dtype=str)
    table = table.assign(patient="new-" + table["patient"], years="50", marker="25", menopause="pre")
    options = ko.TableOptions(image_folder=tmp_path / "scans")
    metrics = ko.predict(run.model, table, options=options, out=tmp_path / "out").metrics
    assert metrics["run"]["model_fingerprint"] == run.metrics["run"]["model_fingerprint"] is not None


def test_predict_rejects_frequent_unseen_category(run, table_path):
    table = pd.read_csv(table_path, dtype=str).drop(columns="label").assign(menopause="postmenopausal")
    with pytest.raises(ko.Refusal, match=r"menopause is 'postmenopausal' in \d+ of \d+ cases"):
        ko.predict(run.model, table, options=ko.TableOptions(image_folder=table_path.parent))


def test_column_named_like_model_probability_is_rejected(run, table_path, tmp_path):
    table = pd.read_csv(table_path, dtype=str).query("label in ['benign', 'malignant']").assign(p_malignant="0.4")
    options, message = ko.TableOptions(image_folder=table_path.parent), "'p_malignant' has the name of a column"
    with pytest.raises(ko.Refusal, match=message):
        ko.run(study, table, out=tmp_path / "run", profile="smoke", options=options, compare=["p_malignant>=0.3"])
    with pytest.raises(ko.Refusal, match=message):
        ko.predict(run.model, table, out=tmp_path / "out", options=options, compare=["p_malignant"])
    with pytest.raises(ko.Refusal, match=message):
        ko.predict(run.model, table, options=replace(options, keep=["p_malignant"]))


def test_evaluate_omits_cases_that_model_was_trained_on(run, table_path):
    table = pd.read_csv(table_path, dtype=str).query("label in ['benign', 'malignant']").groupby("label").head(2)
    cases = ko.predict(run.model, table, options=ko.TableOptions(image_folder=table_path.parent)).cases
    with pytest.raises(ko.Refusal, match="trained on every case"):
        ko.evaluate(cases)
    cases.loc[1:, "trained_on"] = ""
    metrics = ko.evaluate(cases)
    assert (metrics["cases"], metrics["flow"]["left_out"]) == (3, {"the model was trained on the patient": 1})


def test_run_command_splits_subgroup_list(cli, monkeypatch):
    monkeypatch.setattr("keras_ovary.commands.run.run", lambda recipe, data, by, **arguments: "; ".join(by))
    assert cli("run", "abus_ii3", "--by", "menopause,age>=40,60").stdout == "menopause; age>=40,60\n"
