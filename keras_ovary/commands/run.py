"""Running a recipe."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_ovary.data.checks.cohort import check_cohort
from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.cohort import read_cohort
from keras_ovary.data.tables.columns import TableInput
from keras_ovary.data.tables.merging import apply_merges
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Cohort
from keras_ovary.errors import Refusal, collect_errors
from keras_ovary.files import write_atomically
from keras_ovary.networks.hardware import has_gpu
from keras_ovary.progress import format_duration, log_message
from keras_ovary.reporting.record_builder import ReportOptions
from keras_ovary.runs.design import design_study
from keras_ovary.runs.directory import RunDirectory, fingerprint_cohort
from keras_ovary.runs.repeat import write_repeat_files
from keras_ovary.runs.request import RunRequest, get_software_versions
from keras_ovary.runs.results import Run
from keras_ovary.study.phantoms import write_phantoms
from keras_ovary.study.profile import Profile
from keras_ovary.study.recipe import Recipe
from keras_ovary.study.study import Study

if TYPE_CHECKING:
    from keras_ovary.runs.execution import Scheduler

PHANTOM_PATIENT_COUNTS = {"breast": 60, "ovary": 40, "skin": 45, "mri": 24}
MAX_ORGAN_LENGTH = 200
MAX_REPEATS = 100


def run(
    recipe: str | Path | Callable[..., Study],
    data: TableInput | None = None,
    *,
    out: str | Path | None = None,
    profile: str | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    options: TableOptions | None = None,
    compare: Sequence[str] = (),
    describe: Sequence[str] = (),
    prevalence: float | None = None,
    clinical: Sequence[str] = (),
    by: Sequence[str] = (),
    margin: float | None = None,
    organ: str = "",
    split_by_centre: bool = False,
    split_by_date: str | None = None,
    repeats: int = 1,
    cluster: str | None = None,
) -> Run:
    """Train and test a study, and write its report and model. The same call continues an unfinished run.

    Parameters
    ----------
    recipe : str, Path or callable
        A built-in recipe's name, a recipe file, or a function from a `Profile` to a `Study`.
    data : str, Path or DataFrame, optional
        The cohort table, or a directory with a subdirectory for each class. By default, synthetic phantoms.
    out : str or Path, optional
        The run directory. By default ``runs/RECIPE-FINGERPRINT``.
    profile : {"paper", "fast", "smoke"}, optional
        By default "paper" with a GPU, "fast" without, and "smoke" on phantoms.
    seed : int
        Decides splits, initial weights and augmentation.
    settings : mapping, optional
        Keyword arguments of the recipe's function.
    options : TableOptions, optional
        How to read `data`.
    compare : sequence of str
        Columns to test the model against, each with an optional cut-off, such as "birads>=4b".
    describe : sequence of str
        Columns for the table of patient characteristics.
    prevalence : float, optional
        Between 0 and 1. Adds predictive values at that prevalence.
    clinical : sequence of str
        Columns for a clinical model. The stored model combines it with the image model, and needs these columns.
    by : sequence of str
        Columns to give subgroups by: categories, or a number with cut-offs, such as "age>=50".
    margin : float, optional
        The non-inferiority margin of specificity against `compare`, as a fraction.
    organ : str
        What the scans show. The model states it.
    split_by_centre : bool
        Test each centre on a model that was fitted on the others.
    split_by_date : str, optional
        A column of dates. The latest quarter of the patients is tested, or those from a month on: "date>=2024-03".
    repeats : int
        The number of random splits. The headline is the first one's, and the report adds the spread over all.
    cluster : str, optional
        The address of a Dask scheduler whose workers do the training.

    Returns
    -------
    Run

    Raises
    ------
    Refusal
        Before any training, with every error in the data and the settings.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> def study(profile):
    ...     classifier = ko.Classical(ko.Radiomics(ko.Shape()), LogisticRegression())
    ...     return ko.Study(locate=ko.GivenMask(), classify=classifier, split=ko.Holdout(2, 1, 1))
    >>> ko.run(study, out="shape").predictions.columns[:4].tolist()
    ['case', 'patient', 'fold', 'label']
    """
    loaded_recipe = Recipe.load(recipe)
    values, errors = loaded_recipe.parse_settings(settings or {})
    request = RunRequest(
        recipe=loaded_recipe,
        profile=Profile(profile or _select_default_profile(has_data=data is not None)),
        settings=values,
        seed=seed,
        options=options or TableOptions(),
        report_options=ReportOptions(
            compare=_to_tuple(compare),
            describe=_to_tuple(describe),
            prevalence=prevalence,
            clinical=_to_tuple(clinical),
            by=_to_tuple(by),
            margin=margin,
        ),
        synthetic=data is None,
        organ=" ".join(organ.split()),
        split_by_centre=split_by_centre,
        split_by_date=split_by_date,
        repeats=repeats,
    )
    if not 1 <= repeats <= MAX_REPEATS:
        errors.append(f"--repeats must be from 1 to {MAX_REPEATS}; got {repeats}.")
    if len(request.organ) > MAX_ORGAN_LENGTH or not request.organ.isprintable():
        errors.append(f"--organ takes up to {MAX_ORGAN_LENGTH} printable characters, such as 'ovary, transvaginal'.")
    study = None
    with collect_errors(errors):
        study = request.build_study()
    # An invalid setting is replaced by its default, so that the data's errors are listed too.
    study = study or replace(request, settings=loaded_recipe.defaults).build_study()
    with tempfile.TemporaryDirectory() as phantom_directory:
        if data is None:
            log_message("No data given: running on synthetic phantoms.")
            patient_count = PHANTOM_PATIENT_COUNTS.get(study.phantoms, 0)
            data = write_phantoms(study.phantoms, Path(phantom_directory), patients=patient_count, seed=0)
        try:
            cohort = apply_merges(read_cohort(data, request.options), study.merge)
        except Refusal as refusal:
            raise Refusal(*errors, *refusal.faults) from refusal
        if errors:
            # This raises, and adds the errors of the scans and the design.
            design_study(study, cohort, check_cohort(cohort), request.report_options, seed, errors)
        data_fingerprint = fingerprint_cohort(cohort)
        fingerprint = request.compute_fingerprint(study, data_fingerprint)
        directory = RunDirectory(Path(out or Path("runs") / f"{loaded_recipe.name}-{fingerprint[:8]}"))
        with directory.claim(fingerprint):
            if directory.read_index()["status"] == "finished":
                log_message(f"This run is already finished, in {directory.path}.")
            else:
                source_labels = _read_source_labels(data, request.options)
                with _connect_scheduler(cluster) as scheduler:
                    _execute(request, study, cohort, source_labels, directory, data_fingerprint, scheduler)
            directory.remove_work()
    return Run(directory.path)


def _to_tuple(columns: Sequence[str]) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else tuple(columns)


def _read_source_labels(data: TableInput, options: TableOptions) -> list[str]:
    """Each row's label before --label replaced it; empty without that option."""
    rows = read_cohort(data, replace(options, labels={}), labelled=False).rows if options.labels else ()
    return [row.label or "" for row in rows]


def _select_default_profile(has_data: bool) -> str:
    if not has_data:
        return "smoke"
    log_message("A GPU was found." if has_gpu() else "No GPU was found.")
    return "paper" if has_gpu() else "fast"


@contextmanager
def _connect_scheduler(address: str | None) -> Iterator[Scheduler | None]:
    if address is None:
        yield None
        return
    if not find_spec("distributed"):
        raise Refusal("--cluster needs Dask. Install it on every machine: pip install 'keras-ovary[cluster]'.")
    from keras_ovary.runs.cluster import connect_client, run_on_cluster

    with connect_client(address) as client:
        yield partial(run_on_cluster, client)


def _execute(
    request: RunRequest,
    study: Study,
    cohort: Cohort,
    source_labels: Sequence[str],
    directory: RunDirectory,
    data_fingerprint: str,
    scheduler: Scheduler | None,
) -> None:
    started, store = time.monotonic(), directory.samples

    def store_sample(index: int, sample: Sample) -> None:
        if str(index) not in store:
            store.put(str(index), sample)

    findings = check_cohort(cohort, keep=store_sample)
    design = design_study(
        study, cohort, findings, request.report_options, request.seed, [], request.repeats, source_labels
    )
    for warning in (*findings.warnings, *design.notes[len(findings.notes) :]):
        log_message(f"Note: {warning}")
    positive = f"; the positive class is {design.positive}" if design.positive else ""
    log_message(f"{request.recipe.name}, profile {request.profile.name}, in {directory.path}")
    log_message(f"{len(design.rows)} scans in the classes {', '.join(design.classes)}{positive}.")
    versions = get_software_versions()
    if (stored_versions := directory.read_index().get("versions", versions)) != versions:
        changed = ", ".join(f"{name} {value}" for name, value in stored_versions.items() if versions.get(name) != value)
        raise Refusal(
            f"The unfinished run in {directory.path} was begun with other software ({changed or 'fewer packages'}), "
            "and its folds would differ. Go back to that, or delete the directory to start again."
        )
    if directory.read_index()["status"] == "checking":
        write_repeat_files(
            request, None if request.synthetic or not cohort.source.exists() else cohort.source, directory.path
        )
        if request.synthetic:
            with write_atomically(directory.path / "phantoms", replace_directory=True) as temporary_path:
                shutil.copytree(cohort.source.parent, temporary_path)
    directory.update_index(
        status="training",
        recipe=request.recipe.name,
        profile=request.profile.name,
        settings=request.settings,
        seed=request.seed,
        classes=design.classes,
        positive=design.positive,
        synthetic=request.synthetic,
        data_fingerprint=data_fingerprint,
        versions=versions,
    )
    check_seconds = time.monotonic() - started
    from keras_ovary.runs.execution import execute_run

    summary = execute_run(request, design, findings.signatures, directory, scheduler)
    seconds = {"check": check_seconds, **summary["seconds"], "total": time.monotonic() - started}
    directory.update_index(status="finished", seconds=seconds, jobs=summary["jobs"])
    log_message(f"Finished in {format_duration(seconds['total'])}.")
