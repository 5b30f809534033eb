import itertools
import json

import numpy as np
import pandas as pd
import pytest

import keras_ovary as ko
from keras_ovary.data.tables.columns import read_table
from keras_ovary.stats.clinical import iota
from keras_ovary.stats.comparators import find_comparator_errors

FEATURES = [*iota.BENIGN_FEATURES, *iota.MALIGNANT_FEATURES]
MASS = {"age": 55, "ca125": 42, "lesion_mm": 120, "solid_mm": 20, "more_than_10_locules": 1, "papillations": 0}
MASS |= {"shadows": 0, "ascites": 1, "oncology_centre": 1}


def make_features(*features):
    return {name.upper(): "yes" if name in features else "no" for name in FEATURES}


def write_findings(directory, *rows):
    pd.DataFrame(rows, dtype=object).to_csv(directory / "findings.csv", index=False)
    return directory / "findings.csv"


def test_every_adnex_example_is_reproduced(shared, cli, tmp_path):
    result = cli("iota", shared / "reference/iota/adnex_examples.csv", "--out", tmp_path / "out.csv")
    scored = pd.read_csv(tmp_path / "out.csv")
    assert len(scored) == 14 and "five public implementations" in result.stderr
    for name in (*iota.ADNEX_CLASSES, "malignant"):
        examples = scored.dropna(subset=name)
        assert len(examples) and ((examples[f"adnex_{name}"] - examples[name]).abs() <= examples["tolerance"]).all()
    assert list(scored["adnex_model"] == "with_ca125") == list(scored["ca125"].notna())
    assert scored["adnex_malignant_without_ca125"][0] == scored["adnex_malignant"][1]


def test_simple_rules_risk_has_the_reference_coefficients_and_example(shared, tmp_path, capsys):
    reference = json.loads((shared / "reference/iota/simple_rules_risk.json").read_text())
    coefficients = {name.lower(): value for name, value in reference["coefficients"].items()}
    assert coefficients == iota.RISK_WEIGHTS | {"intercept": iota.RISK_INTERCEPT}
    example = reference["example"]
    row = make_features(*map(str.lower, example["features"])) | {"oncology_centre": example["oncology_centre"]}
    (risk,) = ko.iota(write_findings(tmp_path, row))["simple_rules_risk"]
    assert (round(risk, 3), round(np.log(risk / (1 - risk)), 2)) == (example["risk"], example["score"])
    assert "weakly confirmed" in capsys.readouterr().err


def test_simple_rules_decide_only_on_features_of_one_kind():
    patterns = np.array(list(itertools.product((0, 1), repeat=10)))
    predicted_labels = pd.Series(iota.apply_simple_rules(dict(zip(FEATURES, patterns.T, strict=True))))
    assert predicted_labels.value_counts().to_dict() == {"benign": 31, "malignant": 31, "inconclusive": 31 * 31 + 1}
    assert list(predicted_labels[[0, 1, 512, 513]]) == ["inconclusive", "malignant", "benign", "inconclusive"]


def test_user_columns_are_kept_and_unassessed_rows_are_empty(tmp_path):
    rows = {"id": "007", "simple_rules": "mine", **make_features("b1")}, {"id": "=1+1", "age": 40}
    scored = ko.iota(write_findings(tmp_path, *rows), tmp_path / "out.csv")
    assert list(scored["id"]) == ["007", "=1+1"] and "'=1+1" in (tmp_path / "out.csv").read_text()
    assert list(scored["simple_rules"]) == ["mine", ""]
    assert list(scored["simple_rules_new"].fillna("")) == ["benign", ""]
    with pytest.raises(ko.Refusal, match="never overwritten"):
        ko.iota(tmp_path / "findings.csv", tmp_path / "out.csv")


def test_the_written_results_serve_as_comparators(tmp_path):
    rows = [make_features(*features) | {"oncology_centre": 0} for features in (["b1", "b3", "b5"], ["m1"], [])]
    ko.iota(write_findings(tmp_path, *rows, {"oncology_centre": 1}), tmp_path / "out.csv")
    written = read_table(tmp_path / "out.csv")
    assert list(written["simple_rules"]) == ["benign", "malignant", "inconclusive", ""]
    for column, cut_off in (("simple_rules", ""), ("simple_rules_risk", ">=0.2")):
        assert (
            find_comparator_errors(column + cut_off, list(written[column]), ("benign", "malignant"), "malignant") == []
        )


def test_shadows_and_ascites_serve_both_models(tmp_path):
    rules = {name: value for name, value in make_features().items() if name not in ("B3", "M2")}
    scored = ko.iota(write_findings(tmp_path, MASS | rules))
    assert (scored["simple_rules"][0], round(scored["adnex_malignant"][0], 3)) == ("malignant", 0.676)


def test_heading_variants_select_the_same_model(tmp_path):
    typed = {"ca125": "CA-125 (U/mL)", "lesion_mm": "Lesion (mm)", "oncology_centre": "Oncology center"}
    scored = ko.iota(write_findings(tmp_path, {typed.get(name, name): value for name, value in MASS.items()}))
    assert round(scored["adnex_malignant"][0], 3) == 0.676


def test_iota_accepts_a_dataframe_and_rejects_unused_options():
    assert ko.iota(pd.DataFrame([MASS]))["adnex_malignant"][0] == pytest.approx(0.676, abs=5e-4)
    with pytest.raises(ko.Refusal, match="--positive cannot apply"):
        ko.iota(pd.DataFrame([MASS]), options=ko.TableOptions(positive="benign"))


def test_more_than_three_papillations_are_one_level(tmp_path):
    risks = ko.iota(write_findings(tmp_path, *(MASS | {"papillations": count} for count in (3, 4, 7, ">3"))))[
        "adnex_malignant"
    ]
    assert risks[0] < risks[1] == risks[2] == risks[3]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (MASS | {"age": 1968}, "line 2: age is 1968"),
        (MASS | {"ca125": 0}, "ca125 is 0"),
        (MASS | {"solid_mm": 121}, "larger than the lesion"),
        (MASS | {"lesion_mm": 12, "solid_mm": 2}, "looks like cm"),
        (MASS | {"papillations": 1, "solid_mm": 0}, "papillary projection is a solid part"),
        (MASS | {"ascites": ""}, "ADNEX needs ascites"),
        (MASS | {"ascites": "maybe", "age": "old"}, "6 errors"),
        (MASS | make_features(), "M2 and ascites"),
        (MASS | make_features("b1", "m2"), "cysts without solid parts"),
        (make_features("b1", "m1"), "four types"),
        (make_features("b5", "m5"), "no flow"),
        (make_features("b1") | {"M5": ""}, "Simple Rules needs m5"),
        ({name.replace("ca125", "serum CA125"): value for name, value in MASS.items()}, "--column ca125=HEADING"),
        ({"B1": "yes", "B2": "no"}, "no column 'm1'"),
        ({"id": "a", "age": 50}, "no IOTA findings"),
    ],
)
def test_iota_rejects_implausible_or_missing_findings(tmp_path, row, message):
    with pytest.raises(ko.Refusal, match=message):
        ko.iota(write_findings(tmp_path, row, row, row), tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


LR2_MASS = {"age": 40, "ascites": 0, "papillary_flow": 0, "solid_mm": 0, "irregular_wall": 0, "shadows": 0}
RMI_MASS = dict.fromkeys(iota.RMI_FEATURES, "no") | {"postmenopausal": "Post", "ca125": 100}


def test_lr2_matches_reference_and_is_cut_at_ten_percent():
    suspicious = {"ascites": 1, "papillary_flow": 1, "solid_mm": 30, "irregular_wall": 1}
    rows = [LR2_MASS | findings for findings in ({"shadows": 1}, suspicious, {"age": 65, "solid_mm": 80})]
    scored = ko.iota(pd.DataFrame(rows)).assign(label=["benign", "malignant", "benign"])
    assert scored["lr2_risk"].round(4).tolist() == [0.0010, 0.8684, 0.6021]
    assert ko.evaluate(scored, score="lr2_risk")["design"] == "calls by lr2_risk>=0.1"


def test_rmi_matches_reference_and_is_cut_at_200():
    two_findings = {"multilocular": "yes", "bilateral": "yes"}
    changes = [two_findings, {}, {"ascites": "yes", "postmenopausal": "pre"}, two_findings | {"ca125": ""}]
    scored = ko.iota(pd.DataFrame([RMI_MASS | change for change in changes]))
    assert scored["rmi"].fillna(-1).tolist() == [900, 0, 100, -1]
    scored = scored.assign(label=["malignant", "benign"] * 2, risk=[0.9, 0.1] * 2)
    comparator = ko.evaluate(scored, score="risk", compare="rmi")["comparators"]["rmi>=200"]
    assert (comparator["sensitivity"]["value"], comparator["missing"]) == (0.5, 1)


def test_descriptive_columns_do_not_block_adnex(capsys):
    scored = ko.iota(pd.DataFrame([MASS | {"bilateral": "left only", "postmenopausal": "peri"}]))
    assert "adnex_malignant" in scored and "RMI I is left out" in capsys.readouterr().err
