"""The parts of the metrics that a run and a user's own table have in common."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from keras_ovary.data.clinical.model_names import COMBINED
from keras_ovary.data.sample import DECLINED, NO_LESION, OK, UNREADABLE
from keras_ovary.data.tables.columns import NO, YES
from keras_ovary.reporting import privacy
from keras_ovary.reporting.caveats import describe_data_findings, describe_limitations
from keras_ovary.reporting.checklists import build_checklists
from keras_ovary.reporting.narrative import describe_statistical_methods
from keras_ovary.reporting.score_tables import Metrics, get_all_case_rate, get_rate_names
from keras_ovary.stats.clinical import sample_size
from keras_ovary.stats.clinical.characteristics import summarize_characteristics
from keras_ovary.stats.estimates import make_untested
from keras_ovary.stats.predictions import Predictions, to_strings
from keras_ovary.stats.subgroups import MARKS, compute_bias_tests, score_subgroups


def compute_subgroup_scores(
    model: Predictions, table: pd.DataFrame, columns: Sequence[str], unit: str, pseudonyms: Collection[str] = ()
) -> dict[str, Any]:
    """Scores by shared category, for each of `columns` that has values. `pseudonyms` are never pooled."""
    return {
        column: {
            "unit": unit,
            "levels": score_subgroups(
                model, cells if column in MARKS else privacy.pool_rare_values(table, column, pseudonyms)
            ),
        }
        for column, cells in _get_non_empty_columns(table, columns).items()
    }


def describe_columns(cases: pd.DataFrame, by: str, columns: Sequence[str]) -> dict[str, Any]:
    """The characteristics of each group of `by`, from what may be shared of `columns`."""
    values = {column: privacy.redact_column(cases, column) for column in columns if column != "label"}
    shared_values = {column: value for column, value in values.items() if value is not None}
    shared_columns = [column for column in columns if column == "label" or column in shared_values]
    result = summarize_characteristics(cases.assign(**shared_values), by, shared_columns, privacy.MIN_QUARTILE_PATIENTS)
    withheld = {"kind": "withheld", **make_untested("not shown: its values could identify patients")}
    return result | {"columns": {column: result["columns"].get(column, withheld) for column in columns}}


def compute_mark_tests(model: Predictions, table: pd.DataFrame) -> dict[str, Any]:
    return {
        mark: compute_bias_tests(model, values)
        for mark, values in _get_non_empty_columns(table, MARKS).items()
        if model.has_scores
    }


def count_statuses(table: pd.DataFrame) -> dict[str, int]:
    counts = Counter(to_strings(table["status"]) if "status" in table else [])
    return {status: counts[status] for status in (OK, NO_LESION, DECLINED, UNREADABLE) if counts[status]}


def complete_metrics(metrics: Mapping[str, Any]) -> Metrics:
    """`metrics` with defaults for missing keys, and with the derived caveats, Methods and checklists."""
    defaults: Metrics = {
        "run": None,
        "synthetic": False,
        "published": "",
        "per_image": None,
        "images": metrics["cases"],
    }
    defaults |= {key: {} for key in ("outlines", "features", "history", "tables")}
    defaults |= {key: [] for key in ("caveats", "departures", "notes")}
    result = dict(metrics) | {key: value for key, value in defaults.items() if key not in metrics}
    if "parameters" in result.get("added_value", {}):
        result["sample_size"] = result["sample_size"] | _estimate_development_sizes(result)
    result["caveats"] = [*result["caveats"], *describe_data_findings(result), *describe_limitations(result)]
    result["all_cases"] = {name: get_all_case_rate(result, name) for name in get_rate_names(result)[:3]}
    result["statistical_methods"] = describe_statistical_methods(result)
    return result | {"checklists": build_checklists(result)}


def _estimate_development_sizes(metrics: Metrics) -> dict[str, Any]:
    auc = metrics["added_value"]["models"][COMBINED]["auc"]["value"]
    if "why" in metrics["sample_size"] or not sample_size.AUC_RANGE[0] <= auc <= sample_size.AUC_RANGE[1]:
        return {}
    prevalence = metrics["sample_size"]["prevalence"]
    r2 = sample_size.compute_cox_snell_r2(auc, prevalence)
    return {"development": sample_size.compute_development_sizes(r2, prevalence, metrics["added_value"]["parameters"])}


def _get_non_empty_columns(table: pd.DataFrame, columns: Sequence[str]) -> dict[str, list[str]]:
    def normalize_flag(cell: str) -> str:
        return "yes" if cell.lower() in YES else "no" if cell.lower() in NO else ""

    cells_by_column = {column: to_strings(table[column]) for column in columns if column in table}
    cells_by_column = {
        column: list(map(normalize_flag, cells)) if column in MARKS else cells
        for column, cells in cells_by_column.items()
    }
    return {column: cells for column, cells in cells_by_column.items() if any(cells)}
