import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import keras_ovary as ko
from keras_ovary.reporting.clinical.sections import build_sections, describe_results
from keras_ovary.reporting.record_builder import ReportOptions
from keras_ovary.reporting.run_report import compute_run_metrics
from keras_ovary.reporting.text.terminal import format_metrics


@pytest.fixture(scope="module")
def table():
    generator, count = np.random.default_rng(0), 300
    truth = generator.random(count) < 0.4
    age = (50 + 8 * truth + generator.normal(0, 10, count)).round()
    marker = np.exp(3 + truth + generator.normal(size=count)).round().astype(int).astype(str)
    return pd.DataFrame({
        "label": np.where(truth, "malignant", "benign"), "patient": [f"SECRET{index}" for index in range(count)],
        "risk": expit(1.5 * (1.5 * truth + generator.normal(size=count)) - 1.5), "age": age,
        "age_risk": expit((age - 55) / 10 + generator.normal(size=count)), "noise": generator.normal(size=count),
        "ca125": np.where(np.arange(count) % 9 == 0, "", np.where(marker.astype(int) < 5, "<5", marker)),
        "referrer": ["SECRET doctor", *generator.choice(["GP", "<b>clinic", "2020-01-31"], count - 1)],
        "expert": np.where(2.6 * truth + generator.normal(size=count) > 1.2, "malignant", "benign"),
    })  # fmt: skip


@pytest.fixture(scope="module")
def metrics(table):
    return ko.evaluate(table, score="risk", clinical=["age", "ca125", "referrer"], compare="expert", by="age>=45,60")


def test_first_sentence_says_whether_the_image_adds(table, metrics):
    assert describe_results(metrics)[0].startswith("The image added to age, CA-125 and referrer: the AUC was 0.8")
    redundant = ko.evaluate(table, score="age_risk", clinical="age")
    assert describe_results(redundant)[0].startswith("The image was not shown to add to age")


def test_noise_column_leaves_the_auc(table):
    result = ko.evaluate(table, score="risk", clinical="noise")["added_value"]
    assert abs(result["auc_gains"]["clinical"]["value"]) < 0.02 and result["tests"]["clinical"]["p"] > 0.05


def test_unit_of_a_column_does_not_change_the_tests(table):
    expected, scaled = (
        ko.evaluate(table[:90].assign(count=table["age"] * factor + shift), score="risk", clinical="count")
        for factor, shift in [(1, 0), (1e5, 2e8)]
    )
    for name, test in expected["added_value"]["tests"].items():
        assert scaled["added_value"]["tests"][name]["chi_square"] == pytest.approx(test["chi_square"], rel=0.02)


def test_sections_come_from_stored_metrics_and_hold_no_private_text(metrics):
    stored = json.dumps(metrics, allow_nan=False)
    assert "secret" not in stored.lower() and "2020" not in json.dumps(metrics["added_value"]["regression"])
    added_value, comparison, sample_size = build_sections(json.loads(stored))
    assert len(added_value.plots) == 5 and "Total points" in added_value.plots[-1].svg
    assert all(f">{level}<" in added_value.plots[-1].svg for level in ("gp", "&lt;b&gt;clinic", "missing"))
    assert "the model was inferior" in comparison.lead and len(sample_size.tables[0].rows) == 6
    text = format_metrics(metrics)
    assert text.index("At the sensitivity of expert") < text.index("Diagnostic performance")
    assert "&lt;b&gt;clinic" in metrics._repr_html_()


def test_odds_ratios_and_nomogram_match_an_independent_fit(table):
    from sklearn.linear_model import LogisticRegression

    regression = ko.evaluate(table, score="risk", clinical="age")["added_value"]["regression"]
    terms = np.column_stack([logit(table["risk"]), table["age"].clip(*table["age"].quantile([0.01, 0.99]).round(1))])
    expected = LogisticRegression(C=1e9, solver="newton-cholesky").fit(terms, table["label"])
    assert [ratio["contrast"] for ratio in regression["odds_ratios"]] == [
        "per doubling of its odds",
        "per increase of 10",
    ]
    odds_ratios = [ratio["value"] for ratio in regression["odds_ratios"]]
    assert odds_ratios == pytest.approx(np.exp(expected.coef_[0] * [np.log(2), 10]), rel=1e-3)
    (image, age), risks = (axis["points"] for axis in regression["nomogram"]["axes"]), regression["nomogram"]["risks"]
    log_odds = np.interp(image["70"] + age["60"], list(risks.values()), logit(np.array(list(risks), float) / 100))
    assert log_odds == pytest.approx(expected.decision_function([[logit(0.7), 60]])[0], abs=1e-2)


def test_separation_and_small_samples_give_a_penalty_or_a_reason(table):
    marked = table.assign(ascites=np.where((table["label"] == "malignant") & (table.index % 4 == 0), "yes", "no"))
    regression = ko.evaluate(marked, score="risk", clinical="ascites")["added_value"]["regression"]
    assert regression["penalized"] and 10 < regression["odds_ratios"][1]["value"] < 1000
    small = ko.evaluate(table.groupby("label").head(11), score="risk", clinical=["age", "ca125", "noise"])
    assert "no odds ratios or nomogram: a regression with 5 coefficients needs 15" in build_sections(small)[0].lead


@pytest.mark.parametrize("classes", [("benign", "malignant"), ("a", "b", "c")])
def test_run_compares_its_members_on_common_cases(make_record, classes):
    record = make_record(classes, count=90, features=None, per_image=False, outlines={}, compare=[], rules={})
    members = {"image": record.members["vgg16"], "clinical": record.members["resnet50"][5:]}
    cases = record.cases.assign(age=record.cohort["age"])
    metrics = compute_run_metrics(replace(record, cases=cases, members=members, clinical=["age"], by=["age>=50"]))
    result, section = metrics["added_value"], build_sections(metrics)[0]
    aucs = {name: model["auc"]["value"] for name, model in result["models"].items()}
    assert result["cases"] == 84 and list(metrics["subgroups"]["age>=50"]["levels"]) == ["< 50", "≥ 50"]
    assert result["auc_gains"]["image"]["value"] == pytest.approx(aucs["combined"] - aucs["clinical"])
    assert result["tests"]["image"]["divisor"] >= 2 if len(classes) == 2 else "two classes only" in section.lead


def test_bands_are_in_order_and_place_limits_and_grades(table, metrics):
    levels = metrics["subgroups"]["age>=45,60"]["levels"]
    counts = np.histogram(table["age"], [0, 45, 60, 200])[0]
    assert [(name, row["cases"]) for name, row in levels.items()] == [
        *zip(["< 45", "45 to < 60", "≥ 60"], counts, strict=True)
    ]
    graded = table.assign(grade=["3", "4a", "4b", "5"] * 75)
    subgroups = ko.evaluate(graded, score="risk", by=["grade>=4b", "grade>4", "ca125>=5"])["subgroups"]
    counts = [[row["cases"] for row in groups["levels"].values()] for groups in subgroups.values()]
    assert counts[:2] == [[150, 150], [225, 75]] and counts[2][::2] == [(table["ca125"] == "<5").sum(), 34]


def test_command_line_separates_cut_offs_from_columns(table, cli, tmp_path):
    table.to_csv(tmp_path / "table.csv", index=False)
    result = cli("evaluate", tmp_path / "table.csv", "--score", "risk", "--by", "age>45,60,referrer", "--json")
    assert list(json.loads(result.stdout)["subgroups"]) == ["age>45,60", "referrer"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "age"}, "a cut-off, such as 'age>="),
        ({"by": "age>=500"}, "leaves 0 patients in the band ≥ 500"),
        ({"by": "age>=60,40"}, "ascending cut-offs"),
        ({"by": "ca125>=3"}, "'<5' may lie on either side"),
        ({"by": "patient>=5"}, "could identify patients"),
        ({"margin": 5, "compare": "expert"}, "such as 0.05"),
        ({"margin": 0.1}, "Name the comparator"),
        ({"margin": 0.1, "compare": "age"}, "predicted labels or a cut-off"),
        ({"clinical": "label"}, "the diagnosis or the score"),
        ({"clinical": "patient"}, "could identify patients"),
    ],
)
def test_evaluate_and_run_reject_unusable_options(table, make_predictions, options, message):
    with pytest.raises(ko.Refusal, match=message):
        ko.evaluate(table, score="risk", **options)
    if not {"patient", "patient>=5", "label"} & set(options.values()):
        run_options = ReportOptions(
            **{name: (value,) if isinstance(value, str) else value for name, value in options.items()}
        )
        errors = run_options.find_errors(make_predictions(table)[0].rows, ("benign", "malignant"), "malignant", {})
        assert message in " ".join(errors)


def test_adnex_validation_matches_published_values(shared):
    metrics = ko.evaluate(shared / "reference/clinical/adnex-validation.csv", "malignant", "adnex_risk")
    expected = pd.read_csv(shared / "reference/clinical/adnex-expected.csv").query("risks == 'original'")
    calibration = metrics["calibration"]
    values = {
        "auc": metrics["auc"]["value"],
        "brier": calibration["brier"]["value"],
        **{f"calibration_{name}": calibration[name]["value"] for name in ("slope", "intercept")},
        "net_benefit_at_0.1": metrics["decision_curve"]["model"][9],
    }
    assert values == pytest.approx(
        dict(expected.set_index("measure")["recomputed_unpenalised"][list(values)]), abs=1e-6
    )
