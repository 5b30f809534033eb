"""The tables on outlines, features and the cohort."""

import re
from collections.abc import Iterator
from typing import Any

from keras_ovary.reporting.cells import Cell, Table, format_decimal, format_heading, format_p_value, format_percent
from keras_ovary.reporting.score_tables import Metrics
from keras_ovary.stats.outlines import SECOND_READING

MAX_FEATURE_ROWS = 12
OUTLINE_COLUMNS = {
    "Median Dice": ("dice", "median", 3),
    "Mean Dice": ("dice", "mean", 3),
    "Pooled IoU": ("iou", "pooled", 3),
    "Median R_HD-D": ("r_hd_d", "median", 3),
    "Median HD95, pixels": ("hd95", "median", 1),
}

MAX_EXPANDED_ROWS = 5


def format_outline_method(method: str) -> str:
    return f"Agreement between readers ({method})" if method == SECOND_READING else method


def build_outline_table(metrics: Metrics) -> Table:
    def build_row(name: str, scores: dict[str, Any]) -> list[Cell | str]:
        figures = [format_decimal(scores[measure][kind], digits) for measure, kind, digits in OUTLINE_COLUMNS.values()]
        test = (
            [format_p_value(scores["against_first"]) if "against_first" in scores else ""]
            if has_several_methods
            else []
        )
        return [name, *figures, format_percent(scores["missed"]), *test]

    rows, has_several_methods = [], len(metrics["outlines"]) > 1
    for method, scores in metrics["outlines"].items():
        method = format_outline_method(method)
        rows.append(build_row(method, scores))
        if len(scores["sequences"]) > 1:
            rows += [
                build_row(f"{method}, {sequence}", sequence_scores)
                for sequence, sequence_scores in scores["sequences"].items()
            ]
    note = (
        "Against the expert's outline, with 95 % intervals from resampling patients. An outline with Dice 0 is missed; "
        "an empty one has infinite distances. R_HD-D is the average Hausdorff distance over the lesion's effective "
        "diameter."
    )
    if SECOND_READING in metrics["outlines"]:
        note += " Agreement between readers compares two experts' masks, and is not a result of the model."
    if has_several_methods:
        note += " P is from the Wilcoxon signed-rank test of each patient's mean Dice against the first method."
    return Table(
        "outlines", "Outline scores", ["Method", *OUTLINE_COLUMNS, "Missed", *["P"] * has_several_methods], rows, note
    )


def build_feature_tables(metrics: Metrics) -> list[Table]:
    rows = [
        [
            name,
            format_decimal(row["auc"]),
            f"{row['direction']} in {row['class']}" if "class" in row else "",
            format_p_value(row, "q"),
        ]
        for name, row in metrics["features"].items()
    ]
    columns = ["Feature", "AUC", "Direction", "Adjusted P"]
    note = (
        "Each feature alone, per image. Its direction was chosen on these same images, so the AUC is never below 0.5 "
        "and is optimistic for weak features. Mann-Whitney P is adjusted by Benjamini and Hochberg's method."
    )
    if len(rows) <= MAX_FEATURE_ROWS:
        return [Table("features", "Separating power", columns, rows, note)]
    return [
        Table("strongest_features", "The strongest features", columns, rows[:MAX_FEATURE_ROWS], note),
        Table("features", f"All {len(rows)} features", columns, rows, collapsed=True),
    ]


def build_characteristics_table(name: str, title: str, characteristics: dict[str, Any] | None) -> Table:
    if not characteristics:
        return Table(name, title, [], [])
    sizes = characteristics["groups"]
    units = [unit for unit in ("patients", "cases") if all(size[unit] for size in sizes.values())]
    rows = [[format_heading(unit), *(size[unit] for size in sizes.values()), ""] for unit in units]
    for column, summary in characteristics["columns"].items():
        rows += _build_characteristic_rows("Diagnosis" if column == "label" else format_heading(column), summary, sizes)
    note = (
        "Numbers are median (quartiles), tested by Kruskal-Wallis; categories are cases (%), tested by chi-square. "
        "Tests use one case per patient. Rare values are pooled as other."
    )
    if not characteristics["columns"]:
        return Table(name, title, ["Characteristic", *sizes], [row[:-1] for row in rows])
    return Table(name, title, ["Characteristic", *sizes, "P"], rows, note)


def build_further_tables(metrics: Metrics) -> list[Table]:
    def format_cell(value: Any) -> Cell | str:
        if isinstance(value, float):
            return Cell(f"{value:.4g}", numbers={"value": value})
        return "" if value is None else str(value)

    return [
        Table(
            re.sub(r"\W", "_", title.lower()),
            title,
            table["columns"],
            [list(map(format_cell, row)) for row in table["rows"]],
            collapsed=len(table["rows"]) > MAX_EXPANDED_ROWS,
        )
        for title, table in metrics["tables"].items()
    ]


def build_settings_table(metrics: Metrics) -> Table:
    run = metrics["run"]
    values = run and [(name, run[name]) for name in ("recipe", "profile", "seed")]
    rows = [[name, str(value)] for name, value in [*values, *run["settings"].items()]] if run else []
    return Table("settings", "Settings", ["Setting", "Value"], rows, collapsed=True)


def build_checklist_tables(metrics: Metrics) -> list[Table]:
    tables = []
    for name, items in metrics["checklists"].items():
        rows = [[item["item"], item["topic"], item["answer"] or "☐ For the author"] for item in items]
        title = f"{name}: {sum(bool(item['answer']) for item in items)} of {len(items)} items started"
        stem = name.split()[0].lower().replace("+", "_")
        tables.append(Table(f"checklist_{stem}", title, ["Item", "Topic", "What is known"], rows, collapsed=True))
    return tables


def _build_characteristic_rows(title: str, summary: dict[str, Any], sizes: dict[str, Any]) -> Iterator[list[Any]]:
    if summary["kind"] == "withheld":
        yield [title, *[""] * len(sizes), format_p_value(summary)]
    elif summary["kind"] == "numeric":
        groups = summary["groups"].values()
        quartiles_by_group = [group["quartiles"] for group in groups]
        yield [
            title,
            *(_format_quartiles(*quartiles) if quartiles else "too few patients" for quartiles in quartiles_by_group),
            format_p_value(summary),
        ]
        if any(group["missing"] for group in groups):
            yield [f"{title}: not stated", *(group["missing"] for group in groups), ""]
    else:
        for number, (level, counts) in enumerate(summary["counts"].items()):
            cells = [
                f"{count} ({count / sizes[group]['cases']:.0%})".replace("%", " %") for group, count in counts.items()
            ]
            yield [f"{title}: {level}", *cells, "" if number else format_p_value(summary)]


def _format_quartiles(*values: float) -> str:
    low, median, high = (f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}" for value in values)
    return f"{median} ({low} to {high})"
