"""The main tables as plain text."""

import textwrap

from keras_ovary.reporting import score_tables, study_tables
from keras_ovary.reporting.cells import Cell, Table, capitalize_first
from keras_ovary.reporting.clinical import sentences
from keras_ovary.reporting.clinical import tables as clinical_tables
from keras_ovary.reporting.narrative import format_summary
from keras_ovary.reporting.score_tables import Metrics

NOTE_WIDTH = 110
TEXT_CELL_WIDTH = 26


def format_metrics(metrics: Metrics) -> str:
    characteristics = metrics["characteristics"]["by_label"]
    tables = [
        clinical_tables.build_equal_sensitivity_table(metrics),
        clinical_tables.build_gain_table(metrics),
        clinical_tables.build_model_table(metrics),
        clinical_tables.build_odds_ratio_table(metrics),
        score_tables.build_performance_table(metrics),
        score_tables.build_auc_table(metrics),
        score_tables.build_paired_test_table(metrics),
        score_tables.build_class_table("", "Each class", metrics.get("per_class")),
        *([score_tables.build_calibration_table(metrics)] if metrics["calibration"]["bins"] else []),
        score_tables.build_prevalence_table(metrics),
        score_tables.build_subgroup_table(metrics),
        score_tables.build_bias_table(metrics),
        study_tables.build_characteristics_table(
            "", "By diagnosis", characteristics if characteristics["columns"] else None
        ),
    ]
    summary = format_summary(metrics)
    findings = [
        textwrap.fill(" ".join(describe(metrics)), NOTE_WIDTH)
        for describe in (sentences.describe_added_value, sentences.describe_comparisons, sentences.describe_sample_size)
    ]
    blocks = [summary, *filter(None, findings), *(format_table(table) for table in tables if table.rows)]
    return "\n\n".join(blocks) + "\n"


def format_table(table: Table) -> str:
    footnotes = table.footnotes

    def format_lines(cell: Cell | str | int) -> list[str]:
        if not isinstance(cell, Cell):
            return textwrap.wrap(str(cell), TEXT_CELL_WIDTH)
        mark = f" [{footnotes.index(cell.why) + 1}]" if cell.why else ""
        return [line for line in (cell.text + mark, cell.interval, cell.counts) if line]

    rows = [list(map(format_lines, row)) for row in [table.columns, *table.rows]]
    widths = [max((len(line) for cell in column for line in cell), default=0) for column in zip(*rows, strict=True)]
    rows.insert(1, [["-" * width] for width in widths])
    body = [
        "  ".join(
            "".join(cell[line_index : line_index + 1]).ljust(width) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
        for line_index in range(max(map(len, row)))
    ]
    notes = [table.note, *(f"[{number}] {capitalize_first(why)}." for number, why in enumerate(footnotes, 1))]
    return "\n".join([table.title, *body, *textwrap.wrap(" ".join(notes).strip(), NOTE_WIDTH)])
