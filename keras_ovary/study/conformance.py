"""The contract that every part must keep, as a check that a user can run."""

from __future__ import annotations

import copy
import dataclasses
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from keras_ovary.data.clinical.columns import infer_column
from keras_ovary.data.fingerprint import compute_fingerprint
from keras_ovary.data.sample import OK, Arrays, Sample
from keras_ovary.data.store import SampleStore
from keras_ovary.data.tables.cohort import read_cohort
from keras_ovary.data.tables.columns import TableInput
from keras_ovary.errors import raise_if_errors
from keras_ovary.files import format_json
from keras_ovary.pipeline.clinical import resolve_clinical_cells
from keras_ovary.pipeline.format.serialization import decode_value, encode_value
from keras_ovary.pipeline.pipeline import ModelMetadata, Pipeline, find_missing_inputs
from keras_ovary.pipeline.radiomics import Shape
from keras_ovary.pipeline.step import Runtime, Step, apply_steps
from keras_ovary.study.fitting import fit_study
from keras_ovary.study.job import Job, SampleSource
from keras_ovary.study.out_of_fold import fit_part, fit_preparation
from keras_ovary.study.part import Part
from keras_ovary.study.parts.classical import Classical, Radiomics
from keras_ovary.study.parts.ensembles import Average
from keras_ovary.study.parts.given_mask import GivenMask
from keras_ovary.study.phantoms import write_phantoms
from keras_ovary.study.splits import Holdout, Patients
from keras_ovary.study.study import Study

PHANTOM_PATIENT_COUNT = 16
_DECLARED_FIELDS = ("frames", "mask", "embedding", "arrays", "logits")
_METADATA = ModelMetadata(recipe="", title="", profile="", synthetic=True, phantoms="", scaling="")


def check_part(part: Part, *, locate: Part | None = None, data: TableInput | None = None) -> None:
    """Test that a part keeps the contract of `Part`, on a small cohort.

    It is fitted twice, in a study with stand-ins for the other stages. Both fits must be equal, and must leave the
    part's settings unchanged. Its steps must write the declared `outputs` and no others, in the right shapes, and give
    the same probabilities once they are stored and loaded.

    Parameters
    ----------
    part : Part
        Give a network small settings: it is really trained.
    locate : Part, optional
        The locator that a classifier or a preparing part is tested with. By default the table's masks.
    data : str, Path or DataFrame, optional
        A small table with masks, for a part that needs its own columns. By default 16 breast phantoms.

    Raises
    ------
    Refusal
        With every violation.

    Examples
    --------
    >>> ko.check_part(ko.CropToScan())
    """
    study = _build_study(part, locate or GivenMask())
    name = "subject" if "logits" in part.outputs else next(key for key, one in study.parts.items() if one is part)
    part = study.parts[name]
    fingerprint = compute_fingerprint(part)
    raise_if_errors(_find_declaration_errors(part))
    with tempfile.TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        table = write_phantoms("breast", directory, patients=PHANTOM_PATIENT_COUNT, seed=0) if data is None else data
        job, test_indices = _create_job(study, table, directory)
        part.validate(len(job.classes))
        if "probabilities" not in part.outputs:
            raise_if_errors(_find_output_errors(study, name, job, test_indices))
        pipelines = [
            fit_study(study, dataclasses.replace(job, directory=directory / str(number)), None, _METADATA).pipeline
            for number in range(2)
        ]
        arrays: Arrays = {}
        loaded = decode_value(json.loads(format_json(encode_value(pipelines[1], arrays))), arrays)
        fitted, restored = (_predict(pipeline, job, test_indices) for pipeline in (pipelines[1], loaded))
    violations = {
        "Two fits on one job differ. Take every seed from job.derive_seed().": (
            len(set(map(compute_fingerprint, pipelines))) > 1
        ),
        "fit_fold changed the part. Return what is fitted in a step.": compute_fingerprint(part) != fingerprint,
        "The stored steps give other probabilities. Keep all fitted values in their fields.": (
            not np.array_equal(fitted, restored, equal_nan=True)
        ),
        "No test case got probabilities that add up to 1.": not np.isclose(fitted.sum(axis=1), 1).any(),
    }
    raise_if_errors(f"{type(part).__name__}: {message}" for message, applies in violations.items() if applies)


def _build_study(part: Part, locator: Part) -> Study:
    stand_in = Classical(Radiomics(Shape()), LogisticRegression())
    return Study(
        prepare=[part] * ("frames" in part.outputs),
        locate=part if "mask" in part.outputs else locator,
        classify=Average(subject=part if "logits" in part.outputs else stand_in),
        combine=[part] * ("probabilities" in part.outputs),
        split=Holdout(2, 1, 1),
    )


def _create_job(study: Study, table: TableInput, directory: Path) -> tuple[Job, Sequence[int]]:
    from keras_ovary.training.model_cache import ModelCache

    cohort, model_cache = read_cohort(table), ModelCache(directory / "cache")
    raise_if_errors([*cohort.faults, *find_missing_inputs(study.required_columns, cohort.rows)])
    columns = {
        name: infer_column(name, [row.cells.get(name, "") for row in cohort.rows])
        for name in study.list_clinical_columns(include_comparators=True)
    }
    rows = dict(enumerate(resolve_clinical_cells(columns.values(), cohort.rows)))
    groups = np.unique([row.patient or row.case for row in cohort.rows], return_inverse=True)[1].tolist()
    (partition,) = study.split.build_partitions(Patients(rows, groups, seed=0))
    source = SampleSource(
        rows, groups, SampleStore(directory / "samples"), Runtime(model_cache.networks), None, columns
    )
    job = Job(
        name="check",
        seed=0,
        classes=cohort.classes,
        train=partition.train,
        validation=partition.validation,
        source=source,
        model_cache=model_cache,
        directory=directory / "0",
    )
    return job, partition.test


def _find_declaration_errors(part: Part) -> Iterator[str]:
    name = type(part).__name__
    if not dataclasses.is_dataclass(part):
        yield f"{name} must be a dataclass whose fields are its settings."
    if compute_fingerprint(copy.deepcopy(part)) != compute_fingerprint(part):
        yield f"A copy of {name} has other settings, so its runs could not resume."
    if not isinstance(method := part.describe_method(), str) or not method.strip():
        yield f"{name}.describe_method() must return sentences; got {method!r}."


def _find_output_errors(study: Study, name: str, job: Job, indices: Sequence[int]) -> Iterator[str]:
    part, runtime = study.parts[name], job.source.runtime
    job = fit_preparation(study, job) if "logits" in part.outputs else job
    steps: Sequence[Step] = fit_part(part, name, job)
    for _, sample in job.load_samples(indices):
        before = {field: compute_fingerprint(getattr(sample, field)) for field in _DECLARED_FIELDS}
        if apply_steps(steps, sample, runtime).status == OK:
            changed = {field for field in before if compute_fingerprint(getattr(sample, field)) != before[field]}
            for field in changed - set(part.outputs):
                yield f"{type(part).__name__}'s steps write {field!r}, which is not among its `outputs`."
            yield from (f"{type(part).__name__}: {error}" for error in _find_shape_errors(sample, part, name, job))


def _find_shape_errors(sample: Sample, part: Part, name: str, job: Job) -> Iterator[str]:
    if sample.frames.shape[1:3] != (sample.area.height, sample.area.width) or sample.frames.ndim != 4:
        yield "sample.frames must keep its shape. Use sample.crop(box) to change that."
    mask = np.asarray(sample.mask)
    if "mask" in part.outputs and (mask.shape, mask.dtype) != (sample.frames.shape[:3], bool):
        yield f"sample.mask must be bool, of the shape (frames, rows, columns); got {mask.shape}."
    logits = sample.logits.get(name, np.zeros(0))
    if "logits" in part.outputs and (np.shape(logits)[1:] != (len(job.classes),) or not np.isfinite(logits).all()):
        yield f"sample.logits[job.part_name] must be finite, of the shape (frames, classes); got {np.shape(logits)}."


def _predict(pipeline: Pipeline, job: Job, indices: Sequence[int]) -> np.ndarray:
    cases = pipeline.predict_cases(sample.result for _, sample in job.load_samples(indices, steps=[pipeline]))
    return np.array([[case[f"p_{label}"] for label in job.classes] for case in cases])
