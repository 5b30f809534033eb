"""Building a `RunRecord` from prediction tables."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from typing import Any

import numpy as np
import pandas as pd

from keras_ovary._version import __version__
from keras_ovary.data.mask_sources import describe_mask_sources
from keras_ovary.data.tables.rows import Row
from keras_ovary.files import format_json
from keras_ovary.inference.predictions import PredictionTables
from keras_ovary.inference.tables import (
    Rows,
    add_case_columns,
    build_case_table,
    build_image_table,
    find_reserved_columns,
    get_case_cells,
)
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.reporting import privacy
from keras_ovary.reporting.clinical.options import MARGIN_WITHOUT_PREDICTED_LABELS, find_margin_errors
from keras_ovary.reporting.clinical.subgroups import find_subgroup_errors
from keras_ovary.reporting.record import RunRecord
from keras_ovary.stats.comparators import find_comparator_errors, get_column_name, lacks_cut_off
from keras_ovary.stats.subgroups import CASE_GROUPS, MARKS

LIBRARIES = ("keras", "tensorflow", "jax", "numpy", "scipy", "scikit-learn", "opencv-python-headless", "statsmodels")
ID_COLUMNS = ("case", "patient")


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """The options --compare, --describe, --prevalence, --clinical, --by and --margin."""

    compare: tuple[str, ...] = ()
    describe: tuple[str, ...] = ()
    prevalence: float | None = None
    clinical: tuple[str, ...] = ()
    """The clinical columns of a combined model, whose members then include "image" and "clinical"."""
    by: tuple[str, ...] = ()
    """Columns of categories, or columns with cut-offs such as "age>=40,60"."""
    margin: float | None = None
    """The non-inferiority margin of specificity, as a fraction; None for the default."""

    def find_errors(
        self, rows: Sequence[Row], classes: Sequence[str], positive: str | None, label_mapping: Mapping[str, str]
    ) -> Iterator[str]:
        if self.prevalence is not None and not 0 < self.prevalence < 1:
            yield f"--prevalence must lie between 0 and 1, such as 0.1, but is {self.prevalence}."
        for column in self.describe:
            yield from find_column_errors("--describe", column, rows)
        yield from find_margin_errors(self.margin, self.compare, positive)
        for column in self.clinical:
            yield from find_column_errors("--clinical", column, rows)
        for spec in self.by:
            if spec.strip().lower() in MARKS and any(row.cells.get(spec.strip().lower()) for row in rows):
                continue  # Every report has these subgroups, per image.
            yield from (errors := list(find_column_errors("--by", get_column_name(spec), rows)))
            if not errors:
                cases = pd.DataFrame({row.case: (row.case, row.patient) for row in rows}.values(), columns=ID_COLUMNS)
                cases = add_case_columns(cases, dict(enumerate(rows)), [get_column_name(spec)])
                yield from find_subgroup_errors(spec, cases)
        specs_without_labels = []
        for spec in self.compare:
            yield from (errors := list(find_column_errors("--compare", get_column_name(spec), rows)))
            if not errors:
                cells = {case: values[0] for case, values in get_case_cells(rows, get_column_name(spec)).items()}
                case_labels = {row.case: row.label for row in rows}
                labels = [case_labels[case] for case in cells]
                yield from find_comparator_errors(spec, list(cells.values()), classes, positive, label_mapping, labels)
                if self.margin is not None and lacks_cut_off(spec, list(cells.values()), classes, positive):
                    specs_without_labels.append(spec)
        if self.compare and len(specs_without_labels) == len(self.compare):
            yield MARGIN_WITHOUT_PREDICTED_LABELS


def find_column_errors(option: str, column: str, rows: Sequence[Row]) -> Iterator[str]:
    """A column that is reported per case must exist, have one value per case, and hold no ids."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row.cells))
    if column.strip().lower() not in headings:
        yield f"{option} names the column {column!r}, but the table has only: {', '.join(headings) or 'no columns'}."
    elif reserved_errors := find_reserved_columns([column]):
        yield from reserved_errors
    elif privacy.is_identifier_column(column.strip().lower(), rows):
        yield f"{option} names the column {column!r}, which holds ids or paths. Reports contain neither: remove it."
    elif conflicts := [case for case, values in get_case_cells(rows, column).items() if len(values) > 1]:
        yield f"{option} needs one value per case, but {column!r} differs between the rows of case {conflicts[0]!r}."


def get_versions() -> dict[str, str]:
    installed = {name: distribution.version for name in LIBRARIES for distribution in distributions(name=name)}
    return {"keras-ovary": __version__, **installed}


def build_record(
    predictions: PredictionTables,
    pipeline: Pipeline,
    rows: Rows,
    parts: Mapping[int, str],
    options: ReportOptions,
    **overrides: Any,
) -> RunRecord:
    """`parts` gives each row's split or fold; `overrides` are the record's other fields."""
    classes, metadata = pipeline.classes, pipeline.metadata
    group_columns = [column for column in CASE_GROUPS if any(row.cells.get(column) for row in rows.values())]
    described_columns = [column.strip().lower() for column in options.describe]
    clinical_columns = [column.strip().lower() for column in options.clinical]
    case_columns = [*group_columns, *map(get_column_name, [*options.compare, *options.by]), *clinical_columns]
    images = build_image_table(predictions.images, classes, rows)
    for flag in MARKS:
        flags = [getattr(rows[image["row"]], flag) for image in predictions.images]
        if set(flags) != {None}:
            images[flag] = [{True: "yes", False: "no", None: ""}[value] for value in flags]
    tables = {title: pd.DataFrame(records) for title, records in predictions.tables.items()}
    fields: dict[str, Any] = {
        "title": metadata.title,
        "recipe": metadata.recipe,
        "profile": metadata.profile,
        "synthetic": metadata.synthetic,
        "methods": metadata.methods,
        "caveats": metadata.caveats,
        "versions": get_versions(),
        "classes": classes,
        "positive": pipeline.positive,
        "cases": build_case_table(predictions.cases, classes, rows, case_columns),
        "images": images,
        "cohort": add_case_columns(_build_cohort_table(rows, parts), rows, [*group_columns, *described_columns]),
        "members": {name: build_case_table(cases, classes, rows) for name, cases in predictions.members.items()},
        "rules": {name: build_case_table(cases, classes, rows) for name, cases in predictions.rules.items()},
        "uncalibrated": build_case_table(predictions.uncalibrated, classes, rows),
        "outlines": {method: _build_outline_table(records) for method, records in predictions.outlines.items()},
        "features": pd.DataFrame(predictions.features).drop(columns="case") if predictions.features else None,
        "history": pd.DataFrame(predictions.history) if predictions.history else None,
        "tables": ({"Heat on the lesion": _build_heat_table(predictions)} if predictions.heat else {}) | tables,
        "per_image": len(predictions.images) > len(predictions.cases) and not pipeline.combiner.sequences,
        "model_fingerprint": _compute_model_fingerprint(pipeline),
        "labels": metadata.merge,
        "compare": options.compare,
        "describe": described_columns,
        "prevalence": options.prevalence,
        "clinical": clinical_columns,
        "by": options.by,
        "margin": options.margin,
        "private_values": privacy.find_private_values(rows.values(), classes),
        "sequence_pseudonyms": privacy.assign_sequence_pseudonyms(rows.values()),
    }
    fields |= overrides
    fields["caveats"] = (*fields["caveats"], *describe_mask_sources(rows.values()))
    return RunRecord(**fields)


def _compute_model_fingerprint(pipeline: Pipeline) -> str:
    """Of the fitted calibrations and thresholds, which differ between any two fits and are the same in every export."""
    calibrations = [(one.temperature, one.offset) for _, one in sorted(pipeline.combiner.calibrations.items())]
    values = format_json([calibrations, pipeline.rule.threshold, pipeline.rule.floors])
    return hashlib.sha256(values.encode()).hexdigest()[:12]


def _build_cohort_table(rows: Rows, parts: Mapping[int, str]) -> pd.DataFrame:
    images = Counter(row.case for row in rows.values())
    cases = {
        row.case: (row.case, row.patient or "", row.label, parts[index], images[row.case])
        for index, row in rows.items()
    }
    return pd.DataFrame(cases.values(), columns=["case", "patient", "label", "part", "images"])


def _build_outline_table(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    # JSON has no infinity, so an empty outline's distances are read back as None.
    distances = dict.fromkeys(("hd95", "r_hd_d"), float)
    return pd.DataFrame(records).astype(distances | {"missed": bool}).fillna(dict.fromkeys(distances, np.inf))


def _build_heat_table(predictions: PredictionTables) -> pd.DataFrame:
    columns = {
        "images": ("heat", "size"),
        "mean share of the heat on the lesion": ("heat", "mean"),
        "share of the input's area that is lesion": ("area", "mean"),
        "share of peaks on the lesion": ("peak", "mean"),
    }
    return pd.DataFrame(predictions.heat).groupby("network", sort=False).agg(**columns).round(3).reset_index()
