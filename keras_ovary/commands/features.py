"""The texture and shape features of a cohort, as a table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from keras_ovary import files, progress
from keras_ovary.data.checks.cohort import map_samples
from keras_ovary.data.sample import NO_LESION, OK, UNREADABLE, Sample
from keras_ovary.data.tables.cohort import read_cohort, require_scans
from keras_ovary.data.tables.columns import TableInput, get_source
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.features.lesion import select_largest_lesions
from keras_ovary.features.size import measure_size
from keras_ovary.imaging import graph_cut
from keras_ovary.pipeline.locate import ExpertOutline, GraphCutOutline
from keras_ovary.pipeline.pipeline import find_missing_inputs
from keras_ovary.pipeline.radiomics import FeatureSet, Shape, Texture, average_features, measure_features
from keras_ovary.pipeline.step import Runtime, Step, apply_steps

if TYPE_CHECKING:
    import pandas as pd

Record = dict[str, Any]
_RUNTIME = Runtime(run_network=lambda name, images: {})


def extract_features(
    data: TableInput,
    out: str | Path | None = None,
    *,
    masks: Literal["expert", "auto"] | None = None,
    options: TableOptions | None = None,
    feature_sets: Sequence[FeatureSet] = (Texture(), Shape()),
) -> pd.DataFrame:
    """Measure the size, and the 51 texture and 13 shape features, of each scan's largest lesion.

    Parameters
    ----------
    data : str, pathlib.Path or pandas.DataFrame
        A cohort table, or a directory of scans.
    out : str or pathlib.Path, optional
        A CSV file to write the table to. It must not exist.
    masks : {"expert", "auto"}, optional
        The outline to measure. Default: the row's mask if it has one, else the graph cut.
    options : TableOptions, optional
        How to read the table and its masks.
    feature_sets : sequence of FeatureSet
        What to measure in place of texture and shape, such as a user's own sets.

    Returns
    -------
    pandas.DataFrame
        One row per scan, with its `status`: "ok", "no_lesion" or "unreadable". Unless that is "ok", `reason` says why
        and the features are NaN. Texture is in grey levels and pixels; shape features have no unit, or are radians.
        The ``size_*`` columns are in millimetres, and NaN where the pixel spacing is unknown.

    Raises
    ------
    Refusal
        If the table is invalid, `out` is in use, or no scan is readable.

    Examples
    --------
    >>> from pathlib import Path
    >>> from keras_ovary.study.phantoms import write_phantoms
    >>> table = ko.extract_features(write_phantoms("breast", Path("scans"), patients=4, seed=0))
    >>> set(table["status"]), len(table.filter(regex="^(texture|shape)_").columns)
    ({'ok'}, 64)
    """
    if masks not in (None, "expert", "auto"):
        raise Refusal(f"`masks` must be 'expert' or 'auto'; got {masks!r}.")
    if out is None:
        return _measure_cohort(_read_rows(data, options), masks, feature_sets)
    out = Path(out)
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise Refusal(f"The features are written as a CSV file, so --out must name one; got {out}.")
    with files.reserve_output_file(out):
        table = _measure_cohort(_read_rows(data, options), masks, feature_sets)
        files.write_csv(out, table)
    return table


def _read_rows(data: TableInput, options: TableOptions | None) -> Cohort:
    source = get_source(data)
    has_classes = source.is_dir() and all(
        source not in (scan.path, scan.path.parent) for scan in require_scans(source)[0]
    )
    return read_cohort(data, options, labelled=has_classes)


def _measure_cohort(cohort: Cohort, masks: str | None, feature_sets: Sequence[FeatureSet]) -> pd.DataFrame:
    import pandas as pd

    columns = [column for feature_set in feature_sets for column in feature_set.required_columns]
    errors = [*cohort.faults, *find_missing_inputs(columns, cohort.rows)]
    errors += cohort.options.find_inapplicable(["positive"], "`features` classifies nothing")
    if masks == "expert":
        locations = (row.location or row.name for row in cohort.rows if row.mask is None)
        errors += [f"{location}: there is no mask. Give one, or leave out --masks expert." for location in locations]
    if errors:
        refusals = filter(None, map_samples(cohort, lambda sample: None))
        raise_if_errors([*errors, *(error for refusal in refusals for error in refusal.faults)])
    # An unused mask must neither fail its row nor choose a clip's frames.
    rows = [replace(row, second_mask=None) for row in cohort.rows]
    rows = [replace(row, mask=None, extra_masks=()) for row in rows] if masks == "auto" else rows
    measure = partial(
        _measure_sample, feature_sets=feature_sets, automatic_outline=GraphCutOutline(graph_cut.default_weights())
    )
    results = map_samples(replace(cohort, rows=tuple(rows)), measure)
    records = []
    for result, row in zip(progress.track_progress(results, "Measuring lesions", len(rows)), rows, strict=True):
        if isinstance(result, Refusal):
            errors += result.faults
            result = {"status": UNREADABLE, "reason": " ".join(result.faults)}
        records.append(_describe_row(row, cohort.options.keep) | result)
    if all(record["status"] == UNREADABLE for record in records):
        raise_if_errors(errors)
    _log_summary(records)
    return pd.DataFrame(records)


def _describe_row(row: Row, kept_columns: Sequence[str]) -> Record:
    record: Record = {
        "image": row.name,
        "patient": row.patient,
        "case": row.case,
        "label": row.label,
        "outline": "auto" if row.mask is None else "expert",
        "status": OK,
        "reason": "",
        "frames": 0,
        "lesions": 0,
    }
    cells = {name: row.cells.get(normalize_name(name), "") for name in kept_columns}
    return record | {f"input_{name}" if name in record else name: cell for name, cell in cells.items()}


def _measure_sample(sample: Sample, feature_sets: Sequence[FeatureSet], automatic_outline: Step) -> Record:
    apply_steps([automatic_outline if sample.source_mask is None else ExpertOutline()], sample, _RUNTIME)
    if (features := measure_features(feature_sets, sample, _RUNTIME)) is None:
        return {"status": NO_LESION, "reason": "The outline is empty."}
    lesion_count = select_largest_lesions(np.asarray(sample.mask), sample.is_volume)[1]
    return {"frames": len(features), "lesions": lesion_count, **measure_size(sample), **average_features(sample)}


def _log_summary(records: Sequence[Record]) -> None:
    outline_counts = Counter(record["outline"] for record in records if record["status"] != UNREADABLE)
    if len(outline_counts) > 1:
        progress.log_message(
            f"{outline_counts['expert']} scans have an expert's outline and {outline_counts['auto']} an automatic one. "
            "Features differ between the two: to compare scans, select on the column `outline` or use --masks auto."
        )
    if multiple_count := sum(record["lesions"] > 1 for record in records):
        progress.log_message(
            f"Outlines with several lesions: {multiple_count}. The largest lesion is measured, and the column "
            "`lesions` counts them. To measure another, give it a row with a mask of its own."
        )
