"""The development cohort and its external validations, side by side."""

from collections.abc import Mapping

from keras_ovary.reporting.cells import Cell, Table, format_decimal, format_heading, format_percent
from keras_ovary.reporting.score_tables import Metrics, get_all_case_rate, get_rate_names

DEVELOPMENT, EXTERNAL = "Development", "External validation"
MEASURES_NOTE = (
    "Parentheses hold the 95 % confidence interval and n/N. Sensitivity, specificity and accuracy count an "
    "inconclusive case as not correct; predictive values refer to the cases that were given a class. AUC, area under "
    "the receiver operating characteristic curve; PPV and NPV, positive and negative predictive value."
)


def is_external(metrics: Metrics) -> bool:
    """Whether `predict` wrote `metrics`."""
    return bool(metrics["run"]) and metrics["design"].lower().startswith("external")


def is_development(metrics: Metrics) -> bool:
    """Whether `run` wrote `metrics`."""
    return bool(metrics["run"]) and not is_external(metrics)


def get_validations(metrics: Metrics) -> dict[str, Metrics]:
    """The metrics of each external validation by name. Names are numbered, because a directory's name is private."""
    validations = metrics.get("validations", [])
    if len(validations) == 1:
        return {EXTERNAL: validations[0]}
    return {f"{EXTERNAL} {number}": validation for number, validation in enumerate(validations, 1)}


def get_cohorts(metrics: Metrics) -> dict[str, Metrics]:
    """The development cohort and its validations. Empty without a validation."""
    validations = get_validations(metrics)
    return {DEVELOPMENT: metrics, **validations} if validations else {}


def build_cohort_table(metrics: Metrics) -> Table:
    cohorts = get_cohorts(metrics)
    rows: list[list[Cell | str | int]] = [["Cases", *(cohort["cases"] for cohort in cohorts.values())]]
    rows += [
        [f"Cases, {name}", *(cohort["class_counts"][name] for cohort in cohorts.values())]
        for name in metrics["classes"]
    ]
    rows += build_measure_rows(metrics, cohorts)
    calibration = {
        "Brier score": ("brier", 3),
        "Calibration slope": ("slope", 2),
        "Calibration intercept": ("intercept", 2),
    }
    rows += [
        [title, *(format_decimal(cohort["calibration"][key], digits) for cohort in cohorts.values())]
        for title, (key, digits) in calibration.items()
    ]
    note = f"Development results are from held-out cases. {MEASURES_NOTE}"
    return Table(
        "cohorts",
        "Performance in development and external validation",
        ["Measure", *cohorts],
        rows if cohorts else [],
        note,
    )


def build_measure_rows(metrics: Metrics, scores_by_column: Mapping[str, Metrics]) -> list[list[Cell | str | int]]:
    """One row for each measure of discrimination, with a cell for each of `scores_by_column`."""
    columns, names = list(scores_by_column.values()), get_rate_names(metrics)
    auc_title = "AUC" if metrics["positive"] else "Mean AUC"
    cells = {auc_title: [format_decimal(scores["auc"]) for scores in columns]}
    if any("auc_worst_case" in scores for scores in columns):
        cells[f"{auc_title}, cases without a score ranked wrongly"] = [
            format_decimal(scores.get("auc_worst_case") or scores["auc"]) for scores in columns
        ]
    cells |= {
        format_heading(name): [format_percent(get_all_case_rate(scores, name)) for scores in columns]
        for name in names[:3]
    }
    cells |= {format_heading(name): [format_percent(scores[name]) for scores in columns] for name in names[3:]}
    if any(scores["inconclusive"]["n"] for scores in columns):
        cells["Inconclusive"] = [format_percent(scores["inconclusive"]) for scores in columns]
    return [[title, *row] for title, row in cells.items()]
