"""Exporting a model, checked against the original."""

from __future__ import annotations

import shutil
import tempfile
from dataclasses import fields, replace
from pathlib import Path
from typing import Literal, get_args

from keras_ovary.data.tables.cohort import read_inputs
from keras_ovary.data.tables.columns import TableInput
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Cohort
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.exporting.report import Export
from keras_ovary.exporting.scans import count_patients, create_phantom_cohort, split_patients
from keras_ovary.exporting.selection import MIN_PATIENTS
from keras_ovary.files import create_output_directory, write_json
from keras_ovary.install import explain_missing_packages
from keras_ovary.pipeline.clinical import resolve_clinical_cells
from keras_ovary.pipeline.pipeline import find_missing_inputs
from keras_ovary.pipeline.storage import INDEX, StoredModel, load_pipeline, read_index, record_checksum
from keras_ovary.reporting import card

Format = Literal["tflite", "savedmodel"]
Quantize = Literal["auto", "none", "float16", "dynamic", "int8"]
PHANTOMS_FOR_FLOAT32, PHANTOMS_FOR_QUANTIZING = 4, 16


@explain_missing_packages
def export(
    model: str | Path,
    format: Format,
    out: str | Path,
    *,
    quantize: Quantize = "auto",
    data: TableInput | None = None,
    options: TableOptions | None = None,
    single_file: bool | None = None,
) -> Export:
    """Export a model as a directory that `predict` accepts. It is written only if it agrees with the original.

    Parameters
    ----------
    model : str or Path
        A run's ``model`` directory. Import the module that registers any step of your own first.
    format : {"tflite", "savedmodel"}
        How the networks are stored.
    out : str or Path
        A new or empty directory.
    quantize : {"auto", "none", "float16", "dynamic", "int8"}
        The precision of TFLite networks. "auto" selects the fastest that keeps the results on `data`.
    data : str, Path or DataFrame, optional
        A table or directory of scans, for selecting precisions and verifying the export. Labels are not needed.
        By default phantoms are used, unless the model reads columns that they lack.
    options : TableOptions, optional
        How to read `data`.
    single_file : bool, optional
        Unless False, a TFLite export also holds the pipeline as one graph, where that can represent every step.

    Returns
    -------
    Export
        Sizes, timings and the agreement with the original.

    Raises
    ------
    Refusal
        For a damaged model, an invalid table or option, or an export that exceeds a limit of agreement.

    Examples
    --------
    >>> ko.export("breast_ultrasound", "savedmodel", "exported", quantize="int8")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    keras_ovary.errors.Refusal: ...A SavedModel is always float32...
    >>> ko.export("run/model", "tflite", "exported", data="cohort.csv").networks  # doctest: +SKIP
    """
    stored, out, options = load_pipeline(Path(model)), Path(out), options or TableOptions()
    has_data = data is not None
    errors = _find_argument_errors(stored, format, quantize, has_data, single_file)
    if has_data:
        errors += options.find_inapplicable(["labels", "positive", "keep"], "export reads no label and writes no table")
    else:
        errors += options.find_inapplicable([field.name for field in fields(options)], "there is no --data")
    raise_if_errors(errors)
    with tempfile.TemporaryDirectory() as scratch_directory, create_output_directory(out) as staging_directory:
        if data is None:
            cohort = _create_phantoms(stored, quantize, Path(scratch_directory))
        else:
            cohort = read_inputs([data], options, find_annotations=stored.pipeline.metadata.needs_annotation)
            raise_if_errors([*cohort.faults, *find_missing_inputs(stored.pipeline.metadata.needs, cohort.rows)])
            cohort = replace(cohort, rows=resolve_clinical_cells(stored.pipeline.metadata.clinical, cohort.rows))
        method, notes = _resolve_quantization(stored, format, quantize, cohort if has_data else None)
        selection_cohort, verification_cohort = split_patients(
            cohort, needs_selection=method not in ("none", "float16")
        )
        from keras_ovary.exporting.exporter import Exporter, count_bytes
        from keras_ovary.exporting.single_file import write_single_file

        exporter = Exporter(stored, verification_cohort, staging_directory, Path(scratch_directory))
        verified = (
            exporter.export_tflite(method, selection_cohort) if format == "tflite" else exporter.export_saved_model()
        )
        single_file_report = None
        if single_file is not False and format == "tflite":
            single_file_report = write_single_file(
                verified.exported, verification_cohort, verified.results, Path(scratch_directory), exporter.notes
            )
        if (stored.directory / card.FILE_NAME).is_file():
            shutil.copyfile(stored.directory / card.FILE_NAME, staging_directory / card.FILE_NAME)
        result = Export(
            folder=out,
            format=format,
            quantize=quantize,
            bytes=count_bytes(staging_directory),
            networks=verified.networks,
            milliseconds=verified.milliseconds,
            checked_on="scans" if has_data else "phantoms",
            chosen_on=len(selection_cohort.rows),
            agreement=verified.agreement,
            limits=verified.limits,
            single_file=single_file_report,
            notes=(*notes, *exporter.notes),
        )
        write_json(staging_directory / "export.json", result.to_dict())
        _record_remaining_checksums(verified.exported)
    return result


def _create_phantoms(stored: StoredModel, quantize: str, directory: Path) -> Cohort:
    patient_count = PHANTOMS_FOR_FLOAT32 if quantize in ("auto", "none") else PHANTOMS_FOR_QUANTIZING
    cohort = create_phantom_cohort(stored.pipeline, directory, patient_count)
    if missing := [column for column in stored.pipeline.metadata.needs if find_missing_inputs([column], cohort.rows)]:
        raise Refusal(
            f"{stored.directory} reads table columns that phantoms lack: {', '.join(missing)}. "
            "Give --data with a table that has them, to verify the export on."
        )
    return cohort


def _record_remaining_checksums(exported: StoredModel) -> None:
    """Add the files that predicting does not need, such as the single file, which may therefore be deleted."""
    listed_names = {INDEX, *read_index(exported.directory)["files"]}
    for path in sorted(exported.directory.rglob("*")):
        # Users add to the model card and the README.
        if (
            path.is_file()
            and path.suffix != ".md"
            and path.relative_to(exported.directory).as_posix() not in listed_names
        ):
            record_checksum(exported, path)


def _find_argument_errors(
    stored: StoredModel, format: str, quantize: str, has_data: bool, single_file: bool | None
) -> list[str]:
    errors = {
        f"There is no export format {format!r}. Choose tflite or savedmodel.": format not in get_args(Format),
        f"--quantize cannot be {quantize!r}. Choose from {', '.join(get_args(Quantize))}.": (
            quantize not in get_args(Quantize)
        ),
        f"{stored.directory} is itself an export. Export from the run's model/ directory.": stored.form != "keras",
        "A SavedModel is always float32. Leave out --quantize, or choose --format tflite.": (
            format == "savedmodel" and quantize not in ("auto", "none")
        ),
        "A SavedModel has no single file. Leave out --single-file, or choose --format tflite.": (
            format == "savedmodel" and bool(single_file)
        ),
        f"--quantize {quantize} cannot apply: {stored.directory} has no network. Remove the option.": (
            quantize not in ("auto", "none") and not stored.pipeline.networks
        ),
        "int8 takes its ranges from real scans. Give some with --data.": (
            quantize == "int8" and not has_data and not stored.pipeline.metadata.synthetic
        ),
    }
    return [error for error, applies in errors.items() if applies]


def _resolve_quantization(
    stored: StoredModel, format: str, quantize: str, data: Cohort | None
) -> tuple[str, list[str]]:
    """The effective value of `quantize` for this model and data, with notes for the user."""
    if format == "savedmodel" or quantize == "none" or not stored.pipeline.networks:
        return "none", []
    if quantize == "auto" and (data is None or count_patients(data.rows) < 2 * MIN_PATIENTS):
        return "none", [f"The networks stay float32. Faster forms need --data of {2 * MIN_PATIENTS} patients or more."]
    if data is None and not stored.pipeline.metadata.synthetic:
        return quantize, ["Real scans may change more than phantoms do. Give some with --data to find out."]
    return quantize, []
