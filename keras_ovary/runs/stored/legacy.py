"""Upgrading the metrics of release 0.2.0 and earlier to today's privacy rules and headline.

Those releases stored every value of a described column, and rates that omit inconclusive cases. The cohort table is
not stored, so a figure that would need it becomes undefined.
"""

import copy
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_ovary.data.tables.rows import Row
from keras_ovary.reporting import assembly, privacy
from keras_ovary.reporting.record import RunRecord
from keras_ovary.reporting.score_tables import Metrics, get_rate_names
from keras_ovary.stats.estimates import make_undefined, make_untested
from keras_ovary.stats.subgroups import MARKS, NOT_STATED, OTHER

NOT_STORED = "the release that made this run did not store it"
# `complete_metrics` derives today's wording of these.
_DERIVED_CAVEAT = re.compile(r"\d+ of \d+ cases (are inconclusive|have no score)|No case is |With so few cases of ")


def is_legacy(metrics: Metrics) -> bool:
    return "all_cases" not in metrics


def upgrade_metrics(stored_metrics: Metrics, id_tables: Sequence[pd.DataFrame]) -> Metrics:
    """`id_tables` are those of predictions.csv, images.csv and splits.csv that exist."""
    metrics = copy.deepcopy(stored_metrics)
    pooler = _CategoryPooler(metrics, id_tables)
    for column, groups in metrics["subgroups"].items():
        if column not in MARKS:
            groups["levels"] = _pool_subgroups(metrics, groups["levels"], pooler)
        for row in groups["levels"].values():
            _count_all_cases(metrics, row)
    for table in metrics["characteristics"].values():
        for column in table["columns"].keys() - {"label"}:
            table["columns"][column] = _redact_characteristic(column, table["columns"][column], table["groups"], pooler)
    for scores in metrics["outlines"].values():
        _upgrade_outlines(scores, pooler)
    ids = [cell for table in id_tables for name in privacy.IDENTIFIER_COLUMNS & {*table} for cell in table[name]]
    _redact_free_text(metrics, [*ids, *pooler.rare_values])
    metrics["caveats"] = [caveat for caveat in metrics["caveats"] if not _DERIVED_CAVEAT.match(caveat)]
    for key in "steps", "departures", "notes":
        metrics[key] = [re.sub(r"(?<![\d.])1 (epoch|case)s\b", r"1 \1", text) for text in metrics[key]]
    return assembly.complete_metrics(metrics)


class _CategoryPooler:
    """Applies `privacy.pool_rare_values` to counts of cases, assuming that they come from as few patients as can be."""

    def __init__(self, metrics: Metrics, id_tables: Sequence[pd.DataFrame]) -> None:
        groups = metrics["characteristics"].get("by_label", {}).get("groups", {}).values()
        self.has_patients = any(group["patients"] for group in groups)
        surplus = sum(group["cases"] - (group["patients"] or group["cases"]) for group in groups)
        counts = [
            int(table.groupby("patient")["case"].nunique().max())
            for table in id_tables
            if {"patient", "case"} <= {*table}
        ]
        self.max_cases_per_patient = max(counts, default=surplus + 1) if self.has_patients else 1
        self.rare_values: set[str] = set()

    def find_rare_levels(self, counts: Mapping[str, int]) -> set[str]:
        levels = [level for level, count in counts.items() for _ in range(count)]
        table, step = pd.DataFrame({"level": levels}), self.max_cases_per_patient
        if self.has_patients:
            table["patient"] = [str(index // step) for count in counts.values() for index in range(count)]
        pooled_levels = privacy.pool_rare_values(table, "level")
        rare_levels = {level for level, pooled in zip(levels, pooled_levels, strict=True) if pooled != level}
        self.rare_values |= rare_levels - {NOT_STATED}
        return rare_levels - {NOT_STATED}


def _pool_subgroups(metrics: Metrics, levels: dict[str, Any], pooler: _CategoryPooler) -> dict[str, Any]:
    if not (rare_levels := pooler.find_rare_levels({name: row["cases"] for name, row in levels.items()})):
        return levels
    rows = [row for name, row in levels.items() if name in {*rare_levels, OTHER}]
    pooled_row = {key: sum(row[key] for row in rows) for key in ("cases", "inconclusive")}
    pooled_row |= {name: make_undefined(NOT_STORED) for name in ("auc", *get_rate_names(metrics))}
    return {name: row for name, row in levels.items() if name not in rare_levels} | {OTHER: pooled_row}


def _count_all_cases(metrics: Metrics, row: dict[str, Any]) -> None:
    """The classes of a subgroup's inconclusive cases are unknown, so only its accuracy can count them."""
    if row["inconclusive"] and "confusion" in metrics:
        row["worst_case"] = {name: make_undefined(NOT_STORED) for name in get_rate_names(metrics)}
        if (correct_count := row["accuracy"].get("n")) is not None:
            counts = {"value": correct_count / row["cases"], "n": correct_count, "total": row["cases"]}
            row["worst_case"]["accuracy"] |= counts | {"why": f"no interval: {NOT_STORED}"}


def _redact_characteristic(
    column: str, summary: dict[str, Any], sizes: Mapping[str, Any], pooler: _CategoryPooler
) -> dict[str, Any]:
    withheld = {"kind": "withheld", **make_untested("not shown: its values could identify patients")}
    if column in privacy.IDENTIFIER_COLUMNS:
        return withheld
    if summary["kind"] == "numeric":
        quartiles = [value for group in summary["groups"].values() for value in group["quartiles"] or ()]
        # Whole numbers of the quartiles' size and roundness replace the column, whose cells were not stored.
        cells = [str(math.floor(value) + offset) for value in quartiles for offset in (0, 100, 200)]
        if not isinstance(privacy.redact_column(pd.DataFrame({column: cells}), column), np.ndarray):
            return withheld
        for name, group in summary["groups"].items():
            patient_count = math.ceil((sizes[name]["cases"] - group["missing"]) / pooler.max_cases_per_patient)
            group["quartiles"] = group["quartiles"] if patient_count >= privacy.MIN_QUARTILE_PATIENTS else None
        return summary
    counts = summary["counts"]
    if not (rare_levels := pooler.find_rare_levels({level: sum(row.values()) for level, row in counts.items()})):
        return summary
    shared_counts = {level: row for level, row in counts.items() if level not in {*rare_levels, OTHER}}
    if not shared_counts.keys() - {NOT_STATED}:
        return withheld
    other_counts = {name: sum(counts[level][name] for level in counts.keys() - shared_counts.keys()) for name in sizes}
    return {"kind": "categorical", "counts": shared_counts | {OTHER: other_counts}, **make_untested(NOT_STORED)}


def _upgrade_outlines(scores: dict[str, Any], pooler: _CategoryPooler) -> None:
    """Only empty outlines were counted as missed, which is today's count if every other outline overlaps its lesion."""
    sequences = scores["sequences"]
    for name in sequences:
        if sequences[name]["patients"] < privacy.MIN_CATEGORY_PATIENTS:
            pooler.rare_values.add(name)
    scores["sequences"] = {name: row for name, row in sequences.items() if name not in pooler.rare_values}
    if round((1 - scores["curve"]["share"][1]) * scores["images"]) > scores["missed"]["n"]:
        for row in scores, *scores["sequences"].values():
            row["missed"] = make_undefined(NOT_STORED)


def _redact_free_text(metrics: Metrics, private_texts: Sequence[str]) -> None:
    """Withhold the settings, reasons for exclusion and cells of further tables that quote a path or `private_texts`."""
    rows = [Row(name=text, image=Path(), case=text) for text in dict.fromkeys(private_texts) if text]
    run, left_out = metrics["run"] or {"recipe": "", "settings": {}}, metrics["flow"]["left_out"]
    tables = {
        title: pd.DataFrame(table["rows"], columns=table["columns"], dtype=object)
        for title, table in metrics["tables"].items()
    }
    # Without the cases' centres, `redact_record` cannot assign pseudonyms; under another title it withholds rare names.
    numbered_tables = {str(index): table for index, table in enumerate(tables.values())}
    record, _ = privacy.redact_record(
        RunRecord(
            title="", recipe=run["recipe"], profile="", seed=0, settings=run["settings"], versions={}, classes=(),
            positive=None, design="", cases=pd.DataFrame(), images=pd.DataFrame(), cohort=pd.DataFrame(),
            tables=numbered_tables | {"left_out": pd.DataFrame({"reason": list(left_out)})},
            private_values=privacy.find_private_values(rows, metrics["classes"]),
        )
    )  # fmt: skip
    run |= {"recipe": record.recipe, "settings": dict(record.settings)}
    *redacted_tables, reasons = record.tables.values()
    metrics["tables"] = {
        title: {"columns": list(table.columns), "rows": table.to_numpy(object).tolist()}
        for title, table in zip(tables, redacted_tables, strict=True)
    }
    metrics["flow"]["left_out"] = {}
    for reason, count in zip(reasons["reason"], left_out.values(), strict=True):
        metrics["flow"]["left_out"][reason] = metrics["flow"]["left_out"].get(reason, 0) + count
