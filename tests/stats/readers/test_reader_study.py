import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import keras_ovary as ko
from keras_ovary.reporting.scans.blinded import write_reading_sheets
from keras_ovary.reporting.scans.gallery import ScanPreview
from keras_ovary.stats.readers import mrmc
from keras_ovary.stats.readers.groups import compute_macro_average_roc


@pytest.fixture
def ratings():
    table = pd.MultiIndex.from_product([["A", "B", "C"], ["unaided", "aided"], range(12)]).to_frame(index=False)
    table.columns = ["reader", "modality", "case"]
    noise = np.random.default_rng(0).integers(1, 5, len(table))
    return table.assign(truth=table["case"] % 2, rating=noise + table["case"] % 2)


@pytest.fixture
def run_readers(tmp_path):
    def run(table, **arguments):
        table.to_csv(tmp_path / "ratings.csv", index=False)
        return ko.readers(tmp_path / "ratings.csv", **arguments)

    return run


def assert_matches_published(actual, published):
    """Every number agrees to the last digit that was published."""
    if isinstance(published, dict):
        for name in published:
            assert_matches_published(actual[name], published[name])
    elif isinstance(published, list):
        for pair in zip(actual, published, strict=True):
            assert_matches_published(*pair)
    else:
        assert actual == pytest.approx(
            published, abs=0.51 * 10 ** -len(np.format_float_positional(published).split(".")[1])
        )


@pytest.mark.parametrize(
    "entry",
    ["van_dyke_auc_jackknife", "van_dyke_auc_delong", "van_dyke_sensitivity_jackknife", "franken_auc_jackknife"],
)
def test_every_published_value_is_reproduced(shared, cli, entry):
    study, measure, covariance = entry.rsplit("_", 2)
    options = "--threshold", 3, "--covariance", covariance, "--json"
    output = cli("readers", shared / f"reference/mrmc/{study}.csv", *options).stdout
    actual = json.loads(output)["all_readers"]["obuchowski_rockette"][measure]
    for name in ("random_readers_random_cases", "fixed_readers", "fixed_cases"):
        (difference,) = actual[name]["differences"]
        actual["difference"], actual[name]["ci"] = difference["value"], [difference["low"], difference["high"]]
    for modality in actual["single_modality"]:
        modality["ci"] = [modality["low"], modality["high"]]
    assert_matches_published(actual, json.loads((shared / "reference/mrmc/expected.json").read_text())[entry])


def test_text_gives_the_main_test(shared, cli):
    text = cli("readers", shared / "reference/mrmc/van_dyke.csv").stdout
    assert re.search(r"AUC +1 minus 2 +−0.044 +F\(1, 15.26\) = 4.46 +0.052\s+−0.088 to 0.000", text)


def test_t_tests_between_groups_match_the_ii3_paper(run_readers):
    """Correct predictions of 149 that give the paper's means and standard deviations."""
    correct_counts = {
        "novice": [(101, 123), (105, 125), (113, 128)],
        "experienced": [(119, 133), (123, 133), (129, 134)],
    }
    rows = [
        (f"{group}{number}", group, modality, case, case % 2, (case + (case >= count)) % 2)
        for group, readers in correct_counts.items()
        for number, counts in enumerate(readers)
        for modality, count in zip(("unaided", "aided"), counts, strict=True)
        for case in range(149)
    ]
    result = run_readers(pd.DataFrame(rows, columns=["reader", "group", "modality", "case", "truth", "rating"]))
    novices = result["groups"]["novice"]
    assert novices["means"]["unaided"]["accuracy"] == pytest.approx({"mean": 0.7137, "sd": 0.04067}, abs=5e-4)
    # The paper rounds each reader's percentage first, which turns 0.0058 into 0.0054.
    actual = [test["t_test"]["accuracy"]["p"] for test in result["between_groups"]]
    assert actual == pytest.approx([0.019, 0.005], abs=1e-3)
    (gain,) = novices["between_modalities"]
    assert gain["t_test"]["accuracy"]["t"] == pytest.approx(-19 / np.sqrt(13 / 3))
    assert gain["chi_square"]["chi2"] == pytest.approx(894 * (319 * 71 - 128 * 376) ** 2 / (447**2 * 695 * 199))


@given(st.integers(0, 10**6))
def test_leave_one_out_and_macro_average_match_direct_aucs(seed):
    generator = np.random.default_rng(seed)
    truth, ratings = np.arange(12) % 2 == 0, generator.integers(0, 4, (2, 12))
    patients = np.r_[0:4, generator.integers(0, 6, 8)]
    without = [
        [roc_auc_score(truth[patients != p], row[patients != p]) for p in np.unique(patients)] for row in ratings
    ]
    np.testing.assert_allclose(mrmc.compute_leave_one_out_aucs(truth, ratings, patients), without)
    curve = compute_macro_average_roc(truth, ratings)
    area = np.trapezoid(curve["sensitivity"], curve["false_positive_rate"])
    assert area == pytest.approx(np.mean([roc_auc_score(truth, row) for row in ratings]))


@pytest.mark.parametrize("covariance", ["jackknife", "delong"])
def test_duplicate_cases_do_not_reduce_the_variance(ratings, run_readers, covariance):
    single = ratings.assign(patient=ratings["case"])
    double = pd.concat([single, single.assign(case=single["case"] + 100)])
    once, twice = (
        run_readers(t, threshold=3, covariance=covariance)["all_readers"]["obuchowski_rockette"]
        for t in (single, double)
    )
    for measure in once:
        assert twice[measure]["var_error"] == pytest.approx(once[measure]["var_error"])


def test_roc_has_a_panel_per_group_and_never_overwrites(ratings, run_readers, tmp_path):
    grouped = ratings.assign(group=ratings["reader"].map({"A": "$x^$", "B": "senior", "C": "senior"}))
    auc = run_readers(grouped, roc=tmp_path / "roc.svg")["groups"]["senior"]["means"]["aided"]["auc"]["mean"]
    assert all(message in (tmp_path / "roc.svg").read_text() for message in ("$x^$ (n = 1)", f"aided, AUC {auc:.3f}"))
    with pytest.raises(ko.Refusal, match="never overwritten"):
        run_readers(grouped, roc=tmp_path / "roc.svg")


def test_a_third_modality_gets_every_pair(ratings, run_readers):
    third = ratings.query("modality == 'aided'").assign(modality="second look")
    test = run_readers(pd.concat([ratings, third]))["all_readers"]["obuchowski_rockette"]["auc"]["fixed_cases"]
    first, second, same = (pair["value"] for pair in test["differences"])
    assert (test["df1"], test["df2"], same) == (2, 4, 0) and first == second != 0


def test_class_names_and_spelling_variants_give_the_same_result(ratings, run_readers):
    binary_ratings = ratings.assign(rating=(ratings["rating"] >= 3).astype(int))
    named = binary_ratings.assign(
        **{name: binary_ratings[name].map({0: "Benign", 1: "malignant"}) for name in ("truth", "rating")}
    )
    named.loc[5, "reader"] = "a "
    assert run_readers(pd.concat([named, named.head(3)])[::-1])["by_reader"] == run_readers(binary_ratings)["by_reader"]


def test_label_mapping_does_not_change_a_rating_scale(ratings, run_readers):
    named = ko.TableOptions(labels={"0": "benign", "1": "malignant"})
    assert run_readers(ratings, options=named)["by_reader"] == run_readers(ratings)["by_reader"]


def test_only_a_named_scale_has_a_default_threshold(ratings):
    assert ko.readers(ratings)["threshold"] is None
    birads = ko.readers(
        ratings.rename(columns={"rating": "BI-RADS"}), options=ko.TableOptions(columns={"rating": "BI-RADS"})
    )
    assert (birads["threshold"], birads["by_reader"]) == (4, ko.readers(ratings, threshold=4)["by_reader"])
    lettered = ratings.assign(rating=ratings["rating"].map({1: "2", 2: "3", 3: "4a", 4: "4b", 5: "5"}))
    assert ko.readers(lettered)["by_reader"] == ko.readers(ratings, threshold=3)["by_reader"]
    assert ko.readers(lettered, threshold="4B")["by_reader"] == birads["by_reader"]


def test_benign_positive_class_needs_a_direction_and_swaps_the_rates(ratings):
    table = ratings.assign(truth=ratings["truth"].map({0: "benign", 1: "malignant"}))
    options = ko.TableOptions(positive="benign")
    with pytest.raises(ko.Refusal, match="--direction"):
        ko.readers(table, threshold=3, options=options)
    expected = ko.readers(table, threshold=3)["by_reader"]["A"]["aided"]
    actual = ko.readers(table, threshold=3, direction="malignant", options=options)["by_reader"]["A"]["aided"]
    assert (actual["sensitivity"], actual["specificity"]) == (expected["specificity"], expected["sensitivity"])
    assert actual["auc"]["value"] == pytest.approx(expected["auc"]["value"])


def test_several_dataframes_are_concatenated(ratings):
    assert ko.readers([rows for _, rows in ratings.groupby("reader")])["by_reader"] == ko.readers(ratings)["by_reader"]


def test_undefined_statistics_state_a_reason(ratings, run_readers, cli, tmp_path):
    def run_tests(table):
        result = run_readers(table)["all_readers"]["obuchowski_rockette"]
        assert "nan" not in cli("readers", tmp_path / "ratings.csv").stdout.lower()
        return result

    assert "--threshold" in run_tests(ratings.assign(rating=ratings["rating"] * 20))["sensitivity"]["why"]
    assert "two readers" in run_tests(ratings.query("reader == 'A'"))["auc"]["why"]
    assert "two modalities" in run_tests(ratings.query("modality == 'aided'"))["auc"]["why"]
    assert run_tests(ratings.assign(rating=ratings["truth"]))["auc"]["random_readers_random_cases"]["p"] is None


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda t: t.drop(index=3), r"reader A has not rated 1 of 12 cases in modality unaided \(3\)"),
        (lambda t: t.head(60), "reader C has not rated 12 of 12 cases in modality aided"),
        (lambda t: pd.concat([t, t.head(1).assign(rating=9)]), r"case 0 has rating .* and '9' \(line 74\)"),
        (lambda t: t.assign(truth=t["truth"].mask(t.index == 0, 1)), "case 0 has truth"),
        (lambda t: t.assign(rating=t["rating"].mask(t.index == 0)), "line 2: rating is missing"),
        (lambda t: t.assign(truth=t["truth"] + 1), "--positive"),
        (lambda t: t.assign(truth=t["case"] % 3), "two classes"),
        (lambda t: t.assign(group=t["modality"]), "reader A has group"),
        (lambda t: t.rename(columns={"case": "code"}), "--key"),
        (lambda t: t.assign(patient=t["case"].astype(str).replace("2", "01")), "'1' and '01'"),
        (lambda t: t.assign(rating=t["rating"].clip(lower=2)), "may be BI-RADS"),
        (lambda t: t.assign(rating="BI-RADS " + (t["rating"] - 1).astype(str)), "'BI-RADS 0' states no level"),
    ],
)
def test_readers_rejects_invalid_designs(ratings, run_readers, corrupt, message):
    with pytest.raises(ko.Refusal, match=message):
        run_readers(corrupt(ratings))


def test_saved_sheets_are_unblinded_by_their_own_key_only(ratings, run_readers, tmp_path):
    image, classes = np.zeros((8, 8, 3), np.uint8), ("benign", "malignant")
    previews = [ScanPreview(str(case), "", classes[case % 2], "benign", "ok", {}, {}, image) for case in range(12)]
    for seed in (0, 1):
        write_reading_sheets(
            previews, tmp_path / f"run{seed}", classes=classes, positive="malignant", seed=seed, synthetic=True
        )
    saved = ratings.merge(pd.read_csv(tmp_path / "run0/reading-key.csv"), on=["modality", "case"])
    for name, rows in saved.groupby(["reader", "modality"]):
        rows[["reader", "code", "rating"]].to_csv(tmp_path / f"saved-{'-'.join(name)}.csv", index=False)
    paths = list(tmp_path.glob("saved-*"))
    assert ko.readers(paths, key=tmp_path / "run0")["by_reader"] == run_readers(ratings, threshold=3)["by_reader"]
    subset = ko.readers(paths, key=tmp_path / "run0", options=ko.TableOptions(where=["reader!=C", "case!=3"]))
    assert (list(subset["by_reader"]), subset["cases"]) == (["A", "B"], 11)
    with pytest.raises(ko.Refusal, match="the run that wrote this page"):
        ko.readers(paths, key=tmp_path / "run1")
