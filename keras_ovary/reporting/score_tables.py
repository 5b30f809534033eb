"""The tables on classification. Each function reads the metrics and returns a table, empty where it does not apply."""

from typing import Any

from keras_ovary.reporting.cells import (
    Cell,
    Table,
    capitalize_first,
    format_count,
    format_decimal,
    format_figure,
    format_heading,
    format_p_value,
    format_percent,
)
from keras_ovary.stats.comparisons import CONCLUSIVE, WORST
from keras_ovary.stats.estimates import Estimate
from keras_ovary.stats.evaluation import MODEL
from keras_ovary.stats.scores import CLASS_SCORES, RATES

Metrics = dict[str, Any]
ALL_CASES_NOTE = "Rates count every case: an inconclusive case is not correct."
INTERVALS_NOTE = "Each figure has its 95 % confidence interval and n/N."


def get_rate_names(metrics: Metrics) -> tuple[str, ...]:
    return ("accuracy",) if metrics["positive"] is None else RATES


def get_all_case_rate(scores: Metrics, name: str) -> Estimate:
    """The rate `name` with every case in its denominator, so that an inconclusive case is not correct."""
    rate: Estimate = scores.get("worst_case", scores)[name]
    return rate


def build_performance_table(metrics: Metrics) -> Table:
    names = get_rate_names(metrics)
    rows = [
        [
            row["name"],
            _format_handling(row),
            _format_classified_fraction(row["inconclusive"]),
            *(format_percent(row[name]) for name in names),
        ]
        for row in _sort_performance_rows(metrics)
    ]
    columns = ["Method", "Cases", "Classified", *map(format_heading, names)]
    return Table("performance", "Diagnostic performance", columns, rows, INTERVALS_NOTE)


def build_auc_table(metrics: Metrics) -> Table:
    if metrics["positive"] is None:
        return Table("auc", "", [], [])
    rows = []
    for name, scores in {MODEL: metrics, **metrics["comparators"]}.items():
        if "bootstrap" not in scores["auc"]:
            continue
        test = scores.get("against_model", {}).get("auc")
        test_cells = [format_decimal(test), format_p_value(test, counts=_format_case_count(test))] if test else ["", ""]
        rows.append([name, format_decimal(scores["auc"]), format_decimal(scores["auc"]["bootstrap"]), *test_cells])
    if "auc_worst_case" in metrics and rows:
        rows.insert(
            1, [f"{MODEL}, cases without a score ranked wrongly", format_decimal(metrics["auc_worst_case"]), *[""] * 3]
        )
    columns = ["Method", "AUC, DeLong", "AUC, bootstrap", "Model minus this", "P"][: 5 if metrics["comparators"] else 3]
    note = "P is from the paired DeLong test, on the cases that both methods score." if metrics["comparators"] else ""
    return Table("auc", "Area under the ROC curve", columns, [row[: len(columns)] for row in rows], note)


def build_paired_test_table(metrics: Metrics) -> Table:
    names = get_rate_names(metrics)[:3]
    rows = [
        [f"{test['first']} against {test['second']}", capitalize_first(test["handling"]), _format_case_count(test)]
        + [_format_mcnemar_test(test[name]) for name in names]
        for test in metrics["paired_tests"]
    ]
    columns = ["Comparison", "Cases", "Used", *(f"{format_heading(name)} P" for name in names)]
    note = (
        "Exact McNemar tests, on the cases to which both methods give a class. Below P are the cases that only the "
        "first, and only the second, got right. P is not adjusted for the number of tests."
    )
    return Table("paired_tests", "Paired tests", columns, rows, note)


def build_prevalence_table(metrics: Metrics) -> Table:
    rows = [
        [row["name"], _format_handling(row), *map(format_percent, row["at_prevalence"].values())]
        for row in _sort_performance_rows(metrics)
        if "at_prevalence" in row
    ]
    title = f"Predictive values at a prevalence of {100 * metrics['at_prevalence']['prevalence']:g} %" if rows else ""
    note = "By Bayes' rule, assuming that sensitivity and specificity carry over to that population."
    return Table("predictive_values", title, ["Method", "Cases", "PPV", "NPV"], rows, note)


def build_member_table(metrics: Metrics) -> Table:
    names = get_rate_names(metrics)[:3]
    rows = []
    for name, member in {MODEL: metrics, **metrics["members"]}.items() if metrics["members"] else ():
        tests = member.get("against_model", {})
        test = tests.get("auc") or tests.get("calls", {}).get("accuracy")
        case_count_text = f"{test['cases']} of {metrics['cases']} cases" if test else ""
        rates = [format_percent(get_all_case_rate(member, rate)) for rate in names]
        figures = [format_decimal(member["auc"]), *rates, format_percent(member["inconclusive"])]
        rows.append([name, *figures, format_p_value(test, counts=case_count_text) if test else ""])
    kind = "exact McNemar test of accuracy" if metrics["positive"] is None else "paired DeLong test of the AUC"
    note = f"{ALL_CASES_NOTE} P is from the {kind} against the model."
    return Table(
        "members", "Each member", ["Member", "AUC", *map(format_heading, names), "Inconclusive", "P"], rows, note
    )


def build_confusion_table(name: str, title: str, matrix: list[list[int]], classes: list[str]) -> Table:
    columns = ["Truth", *(f"Called {name}" for name in classes), "Inconclusive"]
    return Table(
        name, title, columns, [[name, *row] for name, row in zip(classes, matrix, strict=True)], collapsed=True
    )


def build_class_table(name: str, title: str, scores: dict[str, Any] | None, note: str = "") -> Table:
    """The title says so if the rates omit inconclusive cases."""
    if scores and scores.get("inconclusive"):
        title += ", conclusive cases only"
    named_scores = [*scores["classes"].items(), ("Mean over classes", scores["mean"])] if scores else []
    rows = [[label, *(format_figure(key, row[key]) for key in CLASS_SCORES)] for label, row in named_scores]
    note = f"Each class against the rest. All but the AUC are among conclusive cases. {note}"
    return Table(name, title, ["Class", *map(format_heading, CLASS_SCORES)], rows, note)


def build_calibration_table(metrics: Metrics) -> Table:
    stages = {"As reported": metrics["calibration"]}
    if "calibration_before" in metrics:
        stages = {"Before scaling": metrics["calibration_before"], "After scaling": metrics["calibration"]}
    rows: list[list[Cell | str]] = [
        [
            stage,
            format_decimal(scores["brier"]),
            format_decimal(scores["slope"], 2),
            format_decimal(scores["intercept"], 2),
        ]
        for stage, scores in stages.items()
    ]
    note = (
        "A lower Brier score is better. A slope below 1 means that probabilities are too extreme, and an intercept "
        "below 0 that they are too high on average."
    )
    if metrics["positive"] is None:
        note += " Slope and intercept describe the probability of the likeliest class."
    if "note" in metrics["calibration"]:
        note += f" {metrics['calibration']['note']}"
    return Table("calibration", "Calibration", ["Probabilities", "Brier score", "Slope", "Intercept"], rows, note)


def build_subgroup_table(metrics: Metrics) -> Table:
    names = get_rate_names(metrics)[:3]
    rows = [
        [
            f"{format_heading(groups.get('column', column))}: {level}",
            format_count(row["cases"], groups["unit"]),
            row["inconclusive"],
            format_decimal(row["auc"]),
            *(format_percent(get_all_case_rate(row, name)) for name in names),
        ]
        for column, groups in metrics["subgroups"].items()
        for level, row in groups["levels"].items()
    ]
    columns = ["Subgroup", "Size", "Inconclusive", "AUC", *map(format_heading, names)]
    return Table("subgroups", "Subgroups", columns, rows, f"{ALL_CASES_NOTE} {INTERVALS_NOTE}")


def build_bias_table(metrics: Metrics) -> Table:
    def format_group(group: dict[str, Any]) -> Cell:
        text = "none" if group["median"] is None else f"{group['median']:.3f}"
        return Cell(text, counts=f"n = {group['n']}", numbers={"value": group["median"], "n": group["n"]})

    rows: list[list[Cell | str]] = [
        [format_heading(mark), name, format_group(test["with"]), format_group(test["without"]), format_p_value(test)]
        for mark, tests in metrics["bias"].items()
        for name, test in tests["classes"].items()
    ]
    counts = [
        f"{format_heading(mark)}: {tests['with']} of {tests['total']} scans." for mark, tests in metrics["bias"].items()
    ]
    note = (
        f"{' '.join(counts)} Mann-Whitney tests, within each diagnosis, of the score for "
        f"{metrics['positive'] or 'the true class'}. A small P suggests that the mark, or whatever prompted it, "
        "moves the model."
    )
    columns = ["Mark", "Diagnosis", "Median score with", "Median score without", "P"]
    return Table("bias", "Bias from marks on the scan", columns, rows, note)


def _sort_performance_rows(metrics: Metrics) -> list[dict[str, Any]]:
    """Each method's first row is that of the headline, and its rates among conclusive cases come last."""
    names = [row["name"] for row in metrics["performance"]]
    ranks = {WORST: 0, CONCLUSIVE: 2}
    return sorted(metrics["performance"], key=lambda row: (names.index(row["name"]), ranks.get(row["handling"], 1)))


def _format_classified_fraction(inconclusive: dict[str, Any]) -> Cell:
    total = inconclusive["total"]
    if not inconclusive["n"]:
        return Cell("all", counts=f"{total}/{total}", numbers={"value": 1, "n": total, "total": total})
    limits = {"value": 1 - inconclusive["value"], "low": 1 - inconclusive["high"], "high": 1 - inconclusive["low"]}
    return format_percent(limits | {"n": total - inconclusive["n"], "total": total})


def _format_handling(row: dict[str, Any]) -> str:
    return capitalize_first(row["handling"]) + (f"; {row['missing']} more not rated" if row["missing"] else "")


def _format_case_count(test: dict[str, Any]) -> str:
    return f"{test['cases']} of {test['total']} cases"


def _format_mcnemar_test(test: dict[str, Any]) -> Cell:
    return format_p_value(test, counts=f"{test['only_first_right']} against {test['only_second_right']}")
