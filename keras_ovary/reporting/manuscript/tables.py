"""The manuscript's tables, laid out for a portrait page."""

from dataclasses import replace

from keras_ovary.reporting import cohorts, score_tables, study_tables
from keras_ovary.reporting.caveats import list_tested_marks
from keras_ovary.reporting.cells import Cell, Table, format_decimal, format_heading, format_method_name, format_p_value
from keras_ovary.reporting.score_tables import Metrics, get_rate_names
from keras_ovary.stats.evaluation import MODEL


def build_main_tables(metrics: Metrics) -> list[Table]:
    cohort = "the development cohort" if cohorts.is_development(metrics) else "the cohort"
    return [
        _build_characteristics_table(metrics, "characteristics", cohort),
        _build_performance_table(metrics),
        _build_comparison_table(metrics),
        study_tables.build_outline_table(metrics),
        cohorts.build_cohort_table(metrics),
    ]


def build_supplementary_tables(metrics: Metrics) -> list[Table]:
    parts = metrics["characteristics"].get("by_part")
    tables = [
        score_tables.build_class_table("classes", "Performance for each class", metrics.get("per_class")),
        replace(score_tables.build_subgroup_table(metrics), title="Performance in subgroups"),
        replace(score_tables.build_member_table(metrics), title="Performance of each component of the model"),
        *[score_tables.build_bias_table(metrics)] * bool(list_tested_marks(metrics)),
        study_tables.build_characteristics_table("balance", "Characteristics of each data partition", parts),
    ]
    for index, (name, validation) in enumerate(cohorts.get_validations(metrics).items()):
        tables.append(
            _build_characteristics_table(validation, f"characteristics_{index}", f"the cohort of {name.lower()}")
        )
        if validation["comparators"]:
            tables += [
                replace(table, name=f"{table.name}_{index}", title=f"{table.title}, in {name.lower()}")
                for table in (_build_performance_table(validation), _build_comparison_table(validation))
            ]
    return tables


def _build_characteristics_table(metrics: Metrics, name: str, cohort: str) -> Table:
    characteristics = metrics["characteristics"].get("by_label")
    table = study_tables.build_characteristics_table(
        name, f"Characteristics of {cohort}, by diagnosis", characteristics
    )
    return replace(table, columns=[format_heading(column) for column in table.columns])


def _build_performance_table(metrics: Metrics) -> Table:
    methods = {MODEL: metrics} | {format_method_name(name): scores for name, scores in metrics["comparators"].items()}
    rows = [["Cases", *(scores["cases"] for scores in methods.values())], *cohorts.build_measure_rows(metrics, methods)]
    return Table("performance", "Diagnostic performance", ["Measure", *methods], rows, cohorts.MEASURES_NOTE)


def _build_comparison_table(metrics: Metrics) -> Table:
    rows: list[list[Cell | str | int]] = []
    for key, scores in metrics["comparators"].items():
        name, tests = format_method_name(key), scores["against_model"]
        if test := tests.get("auc"):
            rows.append([name, "AUC", test["cases"], format_decimal(test), "", "", format_p_value(test)])
        for rate in get_rate_names(metrics)[:3] if "calls" in tests else ():
            if (test := tests["calls"][rate])["cases"]:
                counts = test["only_first_right"], test["only_second_right"]
                difference = f"{100 * (counts[0] - counts[1]) / test['cases']:z.1f} points".replace("-", "−")
                rows.append([name, format_heading(rate), test["cases"], difference, *counts, format_p_value(test)])
    columns = ["Comparator", "Measure", "Cases", "Difference", "Only model correct", "Only comparator correct", "P"]
    note = (
        "The difference is the model minus the comparator, on the cases for which both gave a result; for the AUC, "
        "parentheses hold its 95 % confidence interval. P is from the paired DeLong test for the AUC and the exact "
        "McNemar test otherwise, and is not adjusted for the number of tests."
    )
    return Table("comparisons", "Paired comparisons with the model", columns, rows, note)
