"""The results of `readers` and `review` as plain text."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from keras_ovary.reporting.cells import (
    Cell,
    Table,
    format_count,
    format_decimal,
    format_heading,
    format_list,
    format_p_value,
)
from keras_ovary.reporting.text.terminal import format_table
from keras_ovary.stats.readers.groups import MEASURES
from keras_ovary.stats.readers.readings import NO_THRESHOLD

Result = Mapping[str, Any]
Row = list[Cell | str | int]


def format_reader_study(result: Result) -> str:
    groups = {"all readers": result["all_readers"], **result["groups"]}
    cut_off, measures = result["threshold"], [format_heading(name) for name in MEASURES]
    called = "positive" if result["direction"] == result["positive"] else result["direction"]
    rule = f"Ratings from {str(cut_off).removesuffix('.0')} up are {called}."
    parts = [
        f"{format_count(len(result['by_reader']), 'reader')}; modalities {format_list(result['modalities'])}; "
        f"{result['cases']} cases of {result['patients']} patients, {result['positive_cases']} with truth "
        f"{result['positive']}.\n" + (f"Only AUC is given: {NO_THRESHOLD}." if cut_off is None else rule),
        _format_table("Each reader", ["Reader", "Modality", *measures], _build_reader_rows(result)),
        _format_table("Mean (SD) over readers", ["Readers", "Modality", *measures], _build_mean_rows(groups)),
        _format_table(
            "P of Student's t-test on the readers' scores, and of chi-square on pooled accuracy",
            ["Readers", "Modality", *measures, "Chi-square"],
            _build_test_rows(groups, result["between_groups"]),
            "The t-test, paired between modalities, holds for these cases only. Chi-square ignores that readers "
            "share their cases.",
        ),
        _format_table(
            "Obuchowski-Rockette with Hillis's degrees of freedom, for random readers and cases",
            ["Readers", "Score", "Modality", "Value, 95 % CI", "Test", "P"],
            _build_mrmc_rows(groups, result["modalities"]),
            f"Covariances of AUC: {result['covariance']}.",
        ),
    ]
    return "\n\n".join(part for part in parts if part) + "\n"


def format_review(result: Result) -> str:
    parts = []
    for name, summary in result["reviewers"].items():
        by_score = (
            [score, row["maps"], *(_format_number(row[statistic_name]) for statistic_name in ("mean", "sd", "median"))]
            for score, row in summary["confidence_by_score"].items()
        )
        note = (
            "Some patients have several maps. Only the slope allows for that." if "slope_by_patient" in summary else ""
        )
        parts += [
            f"Reviewer {name} scored {summary['scored']} of {result['maps']} maps, "
            f"from {summary['patients']} patients.",
            _format_table("The model's confidence by score", ["Score", "Maps", "Mean", "SD", "Median"], by_score),
            _format_table(
                "Does confidence rise with the score?",
                ["Test", "Result, 95 % CI", "P"],
                _build_review_rows(summary),
                note,
            ),
        ]
    return "\n\n".join(parts) + "\n"


def _build_reader_rows(result: Result) -> Iterator[Row]:
    for reader, modalities in result["by_reader"].items():
        name = f"{reader} ({result['reader_groups'][reader]})".removesuffix(" ()")
        for modality, scores in modalities.items():
            yield [name, modality, *(_format_number(scores[measure]["value"]) for measure in MEASURES)]


def _build_mean_rows(groups: Result) -> Iterator[Row]:
    for name, group in groups.items():
        for modality, means in group["means"].items():
            cells = (
                f"{_format_number(means[measure]['mean'])} ({_format_number(means[measure]['sd'])})"
                for measure in MEASURES
            )
            yield [name, modality, *(cell.removesuffix(" (-)") for cell in cells)]


def _build_test_rows(groups: Result, between_groups: Sequence[Result]) -> Iterator[Row]:
    within = [(name, " v ".join(t["modalities"]), t) for name in groups for t in groups[name]["between_modalities"]]
    between = [(" v ".join(tests["groups"]), tests["modality"], tests) for tests in between_groups]
    for readers, modality, tests in within + between:
        yield [readers, modality, *map(format_p_value, [*tests["t_test"].values(), tests["chi_square"]])]


def _build_mrmc_rows(groups: Result, modalities: Sequence[str]) -> Iterator[Row]:
    for name, group in groups.items():
        for measure, model in group["obuchowski_rockette"].items():
            row_labels = [name, format_heading(measure)]
            if measure == "auc":
                estimates = zip(modalities, model.get("single_modality", ()), strict=False)
                for modality, estimate in estimates:
                    yield [*row_labels, modality, format_decimal(estimate), "", ""]
            test = model.get("random_readers_random_cases", model)
            if test["p"] is None or len(modalities) > 2:
                yield [*row_labels, "any difference", "", _format_statistic(test), format_p_value(test)]
            for pair, difference in zip(combinations(modalities, 2), test.get("differences", ()), strict=False):
                statistic = _format_statistic(test) if len(modalities) == 2 else ""
                yield [
                    *row_labels,
                    " minus ".join(pair),
                    format_decimal(difference),
                    statistic,
                    format_p_value(difference),
                ]


def _build_review_rows(summary: Result) -> Iterator[Row]:
    trend, anova = summary["linear_by_linear"], summary["anova"]
    association = "" if trend["p"] is None else f"r = {trend['r']:.3f}, M2 = {trend['m2']:.2f}"
    yield ["Linear-by-linear", association, format_p_value(trend)]
    yield ["ANOVA", _format_statistic(anova), format_p_value(anova)]
    for pair in anova.get("bonferroni", ()):
        yield ["Bonferroni, {1} minus {0}".format(*pair["grades"]), format_decimal(pair), format_p_value(pair)]
    if slope := summary.get("slope_by_patient"):
        yield ["Slope, by patient", "" if slope["p"] is None else format_decimal(slope), format_p_value(slope)]


def _format_statistic(test: Result) -> str:
    if "chi2" in test:
        return f"chi2({test['df']}) = {test['chi2']:.2f}"
    return f"F({test['df1']}, {round(test['df2'], 2):g}) = {test['F']:.2f}" if "F" in test else ""


def _format_number(value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.3f}"


def _format_table(title: str, columns: Sequence[str], rows: Iterable[Row], note: str = "") -> str:
    table = Table("", title, columns, list(rows), note)
    return format_table(table) if table.rows else ""
