"""Predicting with a stored model."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_ovary.commands.inputs.prediction_cohort import read_prediction_cohort
from keras_ovary.data.checks.duplicates import compute_signature
from keras_ovary.data.masks.writing import find_format_errors
from keras_ovary.data.sample import DECLINED, UNREADABLE, Sample
from keras_ovary.data.tables.cohort import ScanInput
from keras_ovary.data.tables.merging import resolve_merges
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Cohort
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.features.size import measure_size
from keras_ovary.files import create_output_directory, write_text
from keras_ovary.inference.contributions import ContributionCollector
from keras_ovary.inference.loop import load_or_mark_unreadable, run_steps
from keras_ovary.inference.predictions import PredictionCollector, PredictionTables
from keras_ovary.inference.tables import Table, build_user_tables, find_reserved_columns, write_tables
from keras_ovary.inference.training_record import find_overlap, load_training_record
from keras_ovary.install import FULL_INSTALL_HINT, explain_missing_packages
from keras_ovary.networks.executors import create_executor
from keras_ovary.parallel import count_scan_threads
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.pipeline.step import Runtime
from keras_ovary.pipeline.storage import StoredModel, load_pipeline
from keras_ovary.progress import log_message
from keras_ovary.reporting import card

if TYPE_CHECKING:
    import pandas as pd

MAX_SCANS_NAMED = 20
_REPORT_OPTIONS = "--compare, --describe, --by, --prevalence and --margin"


@dataclass(frozen=True)
class Prediction:
    """What `predict` returns.

    Attributes
    ----------
    cases, images : DataFrame
        As ``predictions.csv`` and ``images.csv``. Check ``status`` before you read a probability.
    trained_on : dict of str to str
        Each scan that overlaps the model's training data, with the reason.
    metrics : dict or None
        Of the external validation, which a labelled table and ``out`` bring about.
    errors : tuple of str
        One message for each scan that could not be read.

    Examples
    --------
    >>> prediction = ko.predict("breast_ultrasound", np.zeros((200, 200), np.uint8))
    >>> prediction.cases[["decision", "status"]].values.tolist()
    [['inconclusive', 'declined']]
    """

    case_table: Table
    image_table: Table
    trained_on: dict[str, str]
    metrics: dict[str, Any] | None = None
    errors: tuple[str, ...] = ()

    @cached_property
    def cases(self) -> pd.DataFrame:
        return self.case_table.to_dataframe()

    @cached_property
    def images(self) -> pd.DataFrame:
        return self.image_table.to_dataframe()

    def __repr__(self) -> str:
        return str(self.cases)

    def _repr_html_(self) -> str:
        return str(self.cases.to_html(max_rows=60, na_rep="", float_format="{:.3f}".format))


@explain_missing_packages
def predict(
    model: str | Path,
    inputs: ScanInput | Sequence[ScanInput],
    *,
    out: str | Path | None = None,
    options: TableOptions | None = None,
    box: Sequence[int] | None = None,
    values: Mapping[str, str | float] | None = None,
    mask_format: str = "image",
    explain: bool = False,
    compare: Sequence[str] = (),
    describe: Sequence[str] = (),
    by: Sequence[str] = (),
    prevalence: float | None = None,
    margin: float | None = None,
) -> Prediction:
    """Predict scans with a stored model. With `out` and labels, also write an external validation.

    Parameters
    ----------
    model : str or Path
        A run's ``model`` directory, an export, or the name of a packaged model.
    inputs : str, Path, DataFrame, ndarray, Scan, or a sequence of those
        Tables, directories, scan files, or pixels of shape (rows, columns) or (rows, columns, 3).
    out : str or Path, optional
        A new or empty directory for the tables and the masks.
    options : TableOptions, optional
        How to read a table.
    box : sequence of 4 int, optional
        x, y, width and height in pixels, for one scan and a model that starts from a box.
    values : mapping of str to str or float, optional
        The clinical columns of one case, for a model that takes them. An empty string is a missing value.
    mask_format : {"image", "labelme", "seg.nrrd", "dicom-seg"}
        The format of the outlines in `out`.
    explain : bool
        Add to `out` a gallery, heat maps, and each feature's contribution to a linear model.
    compare, describe, by, prevalence, margin
        As in `run`, for the validation report.

    Returns
    -------
    Prediction
        A scan that cannot be read keeps its row, with the status "unreadable".

    Raises
    ------
    Refusal
        For a damaged model, an invalid table or option, or if no scan can be read.

    Examples
    --------
    >>> from keras_ovary.study.phantoms import write_phantoms
    >>> from pathlib import Path
    >>> table = write_phantoms("breast", Path("scans"), patients=2, seed=0)
    >>> ko.predict("breast_ultrasound", ko.read_scan("scans/images/phantom001.png")).cases["case"].tolist()
    ['array_1']
    """
    stored = load_pipeline(Path(model))
    has_report_options = bool(compare or describe or by or prevalence is not None or margin is not None)
    if out is None and (explain or has_report_options or mask_format != "image"):
        raise Refusal(f"--mask-format, --explain, {_REPORT_OPTIONS} write files, so they need --out DIR.")
    raise_if_errors(_find_option_errors(stored.pipeline, explain, mask_format))
    with nullcontext() if out is None else create_output_directory(Path(out)) as directory:
        cohort = read_prediction_cohort(stored.pipeline, inputs, options, box, values or {})
        raise_if_errors(find_format_errors(mask_format, cohort.rows))
        metadata = replace(
            stored.pipeline.metadata, merge=resolve_merges(stored.pipeline.metadata.merge, cohort.options)
        )
        pipeline, rows = replace(stored.pipeline, metadata=metadata), dict(enumerate(cohort.rows))
        validation = None
        if directory is None or not any(row.label for row in cohort.rows):
            if has_report_options or cohort.options.positive:
                raise Refusal(f"--positive, {_REPORT_OPTIONS} need --out, and a `label` column.")
        elif has_report_options or find_spec("matplotlib"):
            from keras_ovary.reporting.validation import ExternalValidation
            from keras_ovary.stats.comparators import get_column_name

            raise_if_errors(find_reserved_columns(map(get_column_name, [*compare, *by]), pipeline.classes))
            validation = ExternalValidation(
                pipeline, cohort, tuple(compare), tuple(describe), prevalence, tuple(by), margin
            )
        else:
            log_message(f"The table has labels, but a validation report needs the full install. {FULL_INSTALL_HINT}")
        _log_scope(pipeline)
        stored = replace(stored, pipeline=pipeline)
        tables, overlap = _predict_rows(
            stored, cohort, directory, mask_format, explain, is_scored=validation is not None
        )
        errors = tuple(image["reason"] for image in tables.images if image["status"] == UNREADABLE)
        raise_if_errors(errors if len(errors) == len(rows) else ())
        positive = validation.positive if validation else pipeline.positive
        cases, images = build_user_tables(tables, pipeline, rows, cohort.options.keep, positive)
        if overlap:
            images.columns["trained_on"] = [overlap.get(index, "") for index in rows]
            if any(row.label for row in cohort.rows):  # `evaluate` reads this column, and omits those cases.
                reasons = {rows[index].case: reason for index, reason in overlap.items()}
                cases.columns["trained_on"] = [reasons.get(case, "") for case in cases.columns["case"]]
        if directory:
            write_tables(cases, images, directory)
        metrics = validation.write(tables, overlap, directory) if validation and directory else None
    declined = [
        f"Declined {image['image']}: {image['reason']}" for image in tables.images if image["status"] == DECLINED
    ]
    trained_on = {rows[index].name: reason for index, reason in (overlap or {}).items()}
    for messages in declined, [f"The model was trained on {name}: {reason}." for name, reason in trained_on.items()]:
        _log_first(messages)
    return Prediction(cases, images, trained_on, metrics, errors)


def _find_option_errors(pipeline: Pipeline, explain: bool, mask_format: str) -> Iterator[str]:
    if explain and not (pipeline.has_contributions or any(step.draws_heat_map for step in pipeline.steps)):
        yield "--explain shows heat maps and the terms of linear models, and this model has neither. Leave it out."
    if mask_format != "image" and not pipeline.metadata.outline:
        yield "--mask-format cannot apply: this model draws no outline."


def _predict_rows(
    stored: StoredModel, cohort: Cohort, directory: Path | None, mask_format: str, explain: bool, is_scored: bool
) -> tuple[PredictionTables, dict[int, str] | None]:
    """The predictions, and the rows that overlap the training data; None for a model without a record of that."""
    pipeline, indices = stored.pipeline, range(len(cohort.rows))
    record = load_training_record(stored, include_patients=any(row.patient for row in cohort.rows))
    optional_fields = frozenset(["parts"] * bool(directory) + ["heat"] * (explain or is_scored))
    runtime = Runtime(create_executor(stored, min(count_scan_threads(), len(indices))), optional_fields=optional_fields)
    collector, signatures = PredictionCollector(pipeline, "", directory, mask_format), {}
    contributions = ContributionCollector(pipeline)

    def load(index: int) -> Sample:
        return load_or_mark_unreadable(cohort.rows[index], cohort.options)

    def inspect_sample(index: int, sample: Sample) -> None:
        if record:
            signatures[index] = compute_signature(sample)
        if explain:
            previews.add(index, sample, pipeline)

    with tempfile.TemporaryDirectory(dir=directory) as preview_directory:
        if explain:
            from keras_ovary.reporting.scans.previews import PreviewStore

            previews = PreviewStore(Path(preview_directory))
        for index, sample in run_steps([pipeline], runtime, indices, load, "Predicting", inspect_sample):
            collector.add_sample(index, sample, **measure_size(sample) if pipeline.metadata.outline else {})
            if is_scored:
                collector.score_sample(sample)
            if explain:
                contributions.add_sample(sample)
        tables = collector.build_tables()
        if explain and directory:
            previews.write_explanations(tables, pipeline, directory)
            if pipeline.has_contributions:
                write_text(directory / "contributions.csv", contributions.build_table().to_csv())
    if not record:
        return tables, None
    patient_ids = [row.patient for row in cohort.rows]
    return tables, find_overlap(record, np.array([signatures[index] for index in indices]), patient_ids)


def _log_scope(pipeline: Pipeline) -> None:
    if pipeline.metadata.synthetic:
        log_message(f"This model is {card.SYNTHETIC}")
    if pipeline.metadata.organ:
        log_message(f"This model is for scans of one organ: {pipeline.metadata.organ}.")
    for label, floor in zip(pipeline.classes, pipeline.rule.floors, strict=False):
        if not floor:
            log_message(f"This model never rules out {label}: too few such patients were in its training data.")


def _log_first(messages: Sequence[str]) -> None:
    for message in messages[:MAX_SCANS_NAMED]:
        log_message(message)
    if len(messages) > MAX_SCANS_NAMED:
        log_message(
            f"The like holds for {len(messages) - MAX_SCANS_NAMED} more scans. With --out, images.csv lists all."
        )
