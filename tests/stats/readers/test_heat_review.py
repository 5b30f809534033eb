import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import ols

import keras_ovary as ko
from keras_ovary.stats.readers import trend


@pytest.fixture
def maps():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"code": [f"H-{n}" for n in range(30)], "patient": range(30), "score": np.arange(30) % 3})
    return table.assign(reviewer="R", confidence=0.5 + 0.05 * table["score"] + 0.3 * generator.random(30))


@pytest.fixture
def run_review(tmp_path):
    def run(table):
        table[["code", "patient", "confidence"]].drop_duplicates().to_csv(tmp_path / "review-key.csv", index=False)
        table[["reviewer", "code", "score"]].to_csv(tmp_path / "scores.csv", index=False)
        return ko.review(tmp_path / "scores.csv", key=tmp_path)["reviewers"]

    return run


def test_linear_by_linear_matches_every_reference_table(shared):
    directory = shared / "reference/linear_by_linear"
    for entry in json.loads((directory / "expected.json").read_text()):
        counts = pd.read_csv(directory / entry["table"], index_col=0).to_numpy().ravel()
        cells = np.meshgrid(entry["row_scores"], entry["column_scores"], indexing="ij")
        actual = trend.run_linear_by_linear_test(*(scores.ravel().repeat(counts) for scores in cells))
        actual["z_with_n"] = actual["r"] * np.sqrt(counts.sum())
        for kind, tolerance in (("recomputed", 1e-8), ("published", 5e-5)):
            assert {name: actual[name] for name in entry[kind]} == pytest.approx(entry[kind], rel=tolerance, abs=0)


def test_anova_and_bonferroni_pairs_match_a_linear_model(maps, run_review):
    maps = maps.head(26)
    actual, fit = run_review(maps)["R"]["anova"], ols("confidence ~ C(score)", maps).fit()
    assert (actual["F"], actual["p"]) == pytest.approx((fit.fvalue, fit.f_pvalue))
    pairs = fit.t_test_pairwise("C(score)", method="bonferroni", alpha=0.05 / 3).result_frame
    for key, column in {"value": "coef", "p": "pvalue-bonferroni"}.items():
        assert [pair[key] for pair in actual["bonferroni"]] == pytest.approx(list(pairs[column]))
    assert actual["bonferroni"][0]["low"] == pytest.approx(fit.conf_int(0.05 / 3).iloc[1, 0])


def test_reviewers_are_not_pooled(maps, run_review, cli, tmp_path):
    actual = run_review(
        pd.concat([maps, maps.assign(reviewer="S", score=2 - maps["score"]), maps.assign(reviewer="T", score=1)])
    )
    r = stats.pearsonr(maps["score"], maps["confidence"]).statistic
    assert [actual[name]["linear_by_linear"]["r"] for name in "RS"] == pytest.approx([r, -r])
    assert actual["T"]["linear_by_linear"]["p"] is None
    text = cli("review", tmp_path / "scores.csv", "--key", tmp_path / "review-key.csv").stdout
    assert f"M2 = {29 * r**2:.2f}" in text and "Only one grade" in text


def test_duplicate_maps_do_not_change_the_clustered_slope_test(maps, run_review):
    twice, eightfold = (
        run_review(pd.concat(maps.assign(code=maps["code"] + f"-{copy}") for copy in range(copies)))["R"]
        for copies in (2, 8)
    )
    assert eightfold["linear_by_linear"]["p"] < twice["linear_by_linear"]["p"] / 1000
    assert eightfold["slope_by_patient"]["p"] == pytest.approx(twice["slope_by_patient"]["p"], rel=0.1)


def test_review_rejects_invalid_and_conflicting_scores(maps, run_review):
    with pytest.raises(ko.Refusal, match=r"(?s)line 32: score is 3.*code H-0 has score"):
        run_review(pd.concat([maps, maps.head(1).assign(score=3)]))


def test_review_accepts_dataframes_and_rejects_unused_options(maps, run_review):
    scores = maps[["reviewer", "code", "score"]]
    key = maps.drop(columns=["reviewer", "score"])
    assert ko.review(scores, key=key)["reviewers"] == run_review(maps)
    with pytest.raises(ko.Refusal, match=r"(?s)--label cannot apply.*--positive cannot apply"):
        ko.review(scores, key=key, options=ko.TableOptions(labels={"a": "b"}, positive="b"))


def test_review_rejects_ambiguous_patient_ids(maps, run_review):
    with pytest.raises(ko.Refusal, match="'ab1' and 'AB1'"):
        run_review(maps.assign(patient=["ab1", "AB1"] * 15))
