"""Adapting a stored model to a new site."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_ovary.adaptation import summary
from keras_ovary.adaptation.eligibility import select_cases, select_rows
from keras_ovary.adaptation.selection import select_adaptation
from keras_ovary.adaptation.site import group_site_cases, predict_site_scans
from keras_ovary.commands.inputs.prediction_cohort import read_prediction_cohort
from keras_ovary.data.sample import Arrays
from keras_ovary.data.tables.columns import TableInput
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.errors import raise_if_errors
from keras_ovary.files import create_output_directory, write_json, write_text
from keras_ovary.inference.training_record import extend_training_record, load_training_record
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.pipeline.storage import (
    NETWORKS,
    StoredModel,
    get_network_path,
    load_pipeline,
    record_checksum,
    save_pipeline,
)
from keras_ovary.reporting import card


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` returns. Print it for the figures before and after.

    Attributes
    ----------
    model : Path
        The adapted model's directory, which also holds ``report.html``.
    changes : tuple of str
        Which of "calibration", "heads" and "thresholds" were applied. Empty if none helped.
    metrics : dict
        As ``adaptation.json``: ``before`` has the stored model's scores, and ``after`` the cross-validated ones.

    Examples
    --------
    >>> from pathlib import Path
    >>> ko.Adaptation(Path("adapted"), ("calibration",), {}).changes
    ('calibration',)
    """

    model: Path
    changes: tuple[str, ...]
    metrics: dict[str, Any]

    def __repr__(self) -> str:
        return summary.format_summary(self.metrics)


def adapt(
    model: str | Path,
    data: TableInput,
    out: str | Path,
    *,
    options: TableOptions | None = None,
    error: float | None = None,
) -> Adaptation:
    """Fit a stored model to a new site's labelled cases. A change is applied only if it helps in cross-validation.

    Parameters
    ----------
    model : str or Path
        A run's ``model`` directory, an export, or the name of a packaged model. It is not changed.
    data : str, Path or DataFrame
        A table or directory of at least 30 labelled cases. Masks are needed only if the model reads them.
    out : str or Path
        A new or empty directory for the adapted model and its report.
    options : TableOptions, optional
        How to read `data`.
    error : float, optional
        Between 0 and 1. Replace the model's rule by conformal abstention with this error rate in each class, even if
        that leaves more cases inconclusive. By default the model's own rule and rate are kept.

    Returns
    -------
    Adaptation
        The model is written even if no change helped, and then predicts as before.

    Raises
    ------
    Refusal
        For a damaged model, an invalid table or option, too few cases, or scans that the model mostly declines.

    Examples
    --------
    >>> from keras_ovary.study.phantoms import write_phantoms
    >>> from pathlib import Path
    >>> table = write_phantoms("breast", Path("site"), patients=2, seed=0)
    >>> ko.adapt("breast_ultrasound", table, "adapted")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    keras_ovary.errors.Refusal: Adapting needs 30 labelled cases...
    >>> ko.predict(ko.adapt("breast_ultrasound", "site.csv", "adapted").model, "scan.png")  # doctest: +SKIP
    """
    stored, out, options = load_pipeline(Path(model)), Path(out), options or TableOptions()
    raise_if_errors(_find_argument_errors(stored, out, options, error))
    pipeline = stored.pipeline
    with create_output_directory(out) as directory:
        cohort = select_rows(pipeline, read_prediction_cohort(pipeline, [data], options, None, {}))
        record = load_training_record(stored)
        cases = group_site_cases(predict_site_scans(stored, cohort), pipeline.classes)
        cases, left_out = select_cases(pipeline, cohort, cases, record)
        selection = select_adaptation(pipeline, cases, error)
        metrics = summary.compute_metrics(pipeline, cases, selection, left_out, has_record=record is not None)
        adapted = replace(
            selection.applied.apply_to(pipeline), metadata=summary.update_metadata(pipeline.metadata, metrics)
        )
        scans = [scan for case in cases for scan in case.scans]
        signatures, patient_ids = np.array([s.signature for s in scans]), [s.result.row.patient or "" for s in scans]
        _save_model(stored, adapted, extend_training_record(record, signatures, patient_ids), directory)
        source_card = stored.directory / card.FILE_NAME
        source_text = source_card.read_text("utf-8") if source_card.is_file() else ""
        write_text(directory / card.FILE_NAME, summary.format_model_card(metrics, source_text))
        write_text(directory / "report.html", summary.render_report(metrics))
        write_json(directory / "adaptation.json", metrics)
    return Adaptation(out, tuple(metrics["changes"]), metrics)


def _find_argument_errors(stored: StoredModel, out: Path, options: TableOptions, error: float | None) -> list[str]:
    errors = options.find_inapplicable(["keep"], "adapt writes no table of cases")
    errors += options.find_inapplicable(["positive"], "an adapted model keeps its positive class")
    if not stored.pipeline.metadata.needs_annotation:
        errors += options.find_inapplicable(["mask_values"], "this model reads no mask")
    if error is not None and not 0 < error < 1:
        errors.append(f"--error must lie between 0 and 1, such as 0.1, but is {error}.")
    if out.resolve().is_relative_to(stored.directory.resolve()):
        errors.append(
            f"--out {out} is the model {stored.directory} or lies inside it, and a model is never changed in place. "
            "Give a new directory elsewhere."
        )
    return errors


def _save_model(source: StoredModel, pipeline: Pipeline, record: Arrays, directory: Path) -> None:
    """The networks are copied. An export's single file and export.json describe the source, and are not."""
    (directory / NETWORKS).mkdir()
    for name in pipeline.networks:
        path, target = source.get_network_path(name), get_network_path(directory, name, source.form)
        if path.is_dir():
            shutil.copytree(path, target, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(path, target)
    stored = save_pipeline(pipeline, directory, source.form, record)
    for name in pipeline.networks:
        if source.form == "keras" and source.has_network(name, "tflite"):
            record_checksum(
                stored,
                shutil.copyfile(source.get_network_path(name, "tflite"), stored.get_network_path(name, "tflite")),
            )
