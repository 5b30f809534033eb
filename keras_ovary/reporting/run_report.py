"""A run's report: from its record to its metrics, and from those to its files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_ovary.data.clinical.model_names import CLINICAL, COMBINED, IMAGE
from keras_ovary.reporting import assembly, privacy
from keras_ovary.reporting.cells import format_count
from keras_ovary.reporting.clinical.added_value import assess_added_value
from keras_ovary.reporting.clinical.subgroups import score_requested_subgroups
from keras_ovary.reporting.record import RunRecord
from keras_ovary.reporting.score_tables import Metrics
from keras_ovary.stats.calibration import assess_calibration
from keras_ovary.stats.comparators import get_column_name, read_column
from keras_ovary.stats.evaluation import evaluate_predictions
from keras_ovary.stats.outlines import score_outlines
from keras_ovary.stats.predictions import MISSING, Predictions, count_patients, parse_predictions, to_strings
from keras_ovary.stats.scores import average_over_folds, compute_class_scores, compute_scores, score_possible_classes
from keras_ovary.stats.separation import assess_feature_separation
from keras_ovary.stats.subgroups import CASE_GROUPS, MARKS

HISTORY_COLUMNS = ("stage", "epoch", "loss", "validation_loss", "validation_score")


def write_report(record: RunRecord, directory: Path) -> Metrics:
    """Write report.html, metrics.json, tables/ and figures/, and return the metrics."""
    from keras_ovary.reporting.document import write_document

    metrics = compute_run_metrics(record)
    write_document(metrics, directory)
    return metrics


def compute_run_metrics(record: RunRecord) -> Metrics:
    """Every figure of the report; docs/report.md lists the keys."""
    record, pseudonyms = privacy.redact_record(record)
    cases, images = (table[table["label"].isin(record.classes)] for table in (record.cases, record.images))
    model, by_image = (parse_predictions(table, record.classes, record.positive) for table in (cases, images))

    def align_tables(tables: Mapping[str, pd.DataFrame]) -> dict[str, Predictions]:
        return {name: _align_predictions(table, cases, model) for name, table in tables.items()}

    comparators = dict(
        read_column(spec, cases, model, record.labels)
        for spec in record.compare
        if any(to_strings(cases[get_column_name(spec)]))
    )
    members = align_tables(record.members)
    metrics = {
        **_get_run_metadata(record),
        **evaluate_predictions(
            model, members, align_tables(record.rules), comparators, record.prevalence, record.margin
        ),
        **_summarize_cohort(record),
        "images": len(images),
        "statuses": assembly.count_statuses(cases),
        "subgroups": assembly.compute_subgroup_scores(model, cases, CASE_GROUPS, "case", pseudonyms)
        | score_requested_subgroups(model, cases, record.by, pseudonyms)
        | assembly.compute_subgroup_scores(by_image, images, MARKS, "image"),
        "bias": assembly.compute_mark_tests(by_image, images),
        "outlines": score_outlines(record.outlines),
        "tables": {title: _serialize_table(table) for title, table in record.tables.items()},
    }
    if unlabelled_count := len(record.cases) - len(cases):
        metrics["caveats"].append(
            f"Not scored, because the label is not a class of the model: {format_count(unlabelled_count, 'case')}."
        )
    if empty_columns := [
        get_column_name(spec) for spec in record.compare if not any(to_strings(cases[get_column_name(spec)]))
    ]:
        metrics["caveats"].append(
            f"No held-out case has a value of {' or '.join(empty_columns)}, so it is not compared."
        )
    if record.clinical:
        models = {CLINICAL: members[CLINICAL], IMAGE: members[IMAGE], COMBINED: model}
        metrics["added_value"] = assess_added_value(models, cases, record.clinical)
    if record.uncalibrated is not None:
        metrics["calibration_before"] = assess_calibration(_align_predictions(record.uncalibrated, cases, model))
    if "possible_classes" in cases and (sets := score_possible_classes(model, to_strings(cases["possible_classes"]))):
        metrics["possible_classes"] = sets
    if record.per_image:
        metrics["per_image"] = _score_images(by_image, images)
    if record.features is not None:
        metrics["features"] = assess_feature_separation(record.features, record.classes, record.positive)
    if record.history is not None and len(record.history):
        metrics["history"] = _group_history(record.history)
    return assembly.complete_metrics(metrics)


def _get_run_metadata(record: RunRecord) -> dict[str, Any]:
    run = {"recipe": record.recipe, "profile": record.profile, "seed": record.seed, "settings": dict(record.settings)}
    run["model_fingerprint"] = record.model_fingerprint
    return {
        "title": record.title,
        "design": record.design,
        "synthetic": record.synthetic,
        "published": record.published,
        "run": run | {"versions": dict(record.versions), "caveats": list(record.caveats)},
        "steps": list(record.methods),
        **{key: list(getattr(record, key)) for key in ("caveats", "departures", "notes")},
    }


def _summarize_cohort(record: RunRecord) -> dict[str, Any]:
    cohort = record.cohort
    parts = [f"fold {part}" if part.isdigit() else part for part in to_strings(cohort["part"])]
    cohort = cohort.assign(part=parts)
    columns = [column for column in map(get_column_name, record.describe) if column in cohort]
    by_part = assembly.describe_columns(cohort, "part", ["label", *columns])
    flow = {
        "unit": "image",
        "kept": int(cohort["images"].sum()),
        "left_out": {reason: int(count) for reason, count in record.left_out.items() if count},
        "cases": len(cohort),
        "patients": count_patients(cohort),
        "parts": {part: size["cases"] for part, size in by_part["groups"].items()},
    }
    characteristics = {"by_label": assembly.describe_columns(cohort, "label", columns)}
    return {"flow": flow, "characteristics": characteristics | ({"by_part": by_part} if len(set(parts)) > 1 else {})}


def _align_predictions(table: pd.DataFrame, cases: pd.DataFrame, model: Predictions) -> Predictions:
    """A member's predictions in the model's order. A case without its sequence is MISSING."""
    rows = table.set_index("case").reindex(cases["case"]).assign(label=cases["label"].to_numpy())
    member = parse_predictions(rows, model.classes, None)
    return replace(
        model,
        scores=member.scores,
        predicted_labels=np.where(cases["case"].isin(table["case"]), member.predicted_labels, MISSING),
    )


def _score_images(by_image: Predictions, images: pd.DataFrame) -> dict[str, Any]:
    folds = np.array(to_strings(images["fold"]) if "fold" in images else [])
    over_folds = average_over_folds(by_image, folds) if len(set(folds)) > 1 else None
    return compute_scores(by_image) | {"per_class": compute_class_scores(by_image), "over_folds": over_folds}


def _group_history(history: pd.DataFrame) -> dict[str, Any]:
    networks: dict[str, Any] = {}
    for (network, fold), epochs in history.groupby(["network", "fold"], sort=False, dropna=False):
        networks.setdefault(str(network), {})[str(fold)] = {
            name: _to_json_values(epochs[name]) for name in HISTORY_COLUMNS
        }
    return networks


def _serialize_table(table: pd.DataFrame) -> dict[str, Any]:
    return {
        "columns": list(map(str, table.columns)),
        "rows": [_to_json_values(row) for _, row in table.astype(object).iterrows()],
    }


def _to_json_values(values: pd.Series) -> list[Any]:
    return values.astype(object).where(values.notna(), None).tolist()
