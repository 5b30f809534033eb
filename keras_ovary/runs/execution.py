"""Executing a designed study: its jobs, then the files of the run directory."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from keras_ovary.data.checks.duplicates import get_pixel_digests
from keras_ovary.data.loading import SCALING_RULE
from keras_ovary.data.tables.merging import resolve_merges
from keras_ovary.files import remove_temporary_files, write_csv, write_text
from keras_ovary.inference.predictions import PredictionTables
from keras_ovary.inference.tables import build_user_tables, write_tables
from keras_ovary.networks.executors import ensure_tflite
from keras_ovary.pipeline.pipeline import ModelMetadata, Pipeline, Record
from keras_ovary.pipeline.storage import load_pipeline
from keras_ovary.progress import format_duration, log_message
from keras_ovary.reporting import card
from keras_ovary.reporting.cells import format_list
from keras_ovary.reporting.narrative import format_summary
from keras_ovary.reporting.record_builder import build_record
from keras_ovary.reporting.run_report import write_report
from keras_ovary.reporting.scans.blinded import write_heat_review, write_reading_sheets
from keras_ovary.reporting.scans.fan_out import fan_out
from keras_ovary.reporting.scans.gallery import write_gallery
from keras_ovary.runs.design import Design, count_cases
from keras_ovary.runs.directory import RunDirectory
from keras_ovary.runs.estimate import estimate_run_seconds
from keras_ovary.runs.jobs import JobRunner
from keras_ovary.runs.request import RunRequest
from keras_ovary.runs.spread import summarize_repeats
from keras_ovary.study.methods import describe_departures, describe_methods
from keras_ovary.study.splits import FINAL, Partition

Scheduler = Callable[[JobRunner, Sequence[Partition]], None]
POOLED_CENTRES = (
    "Each centre was scored by a model that never saw it. The headline pools those models' scores, so it also reflects "
    "differences between centres: the report's table of subgroups gives each centre's own result."
)


def execute_run(
    request: RunRequest, design: Design, signatures: np.ndarray, directory: RunDirectory, scheduler: Scheduler | None
) -> dict[str, Any]:
    """The jobs run in this process, unless `scheduler` sends them elsewhere. Returns timings and jobs' summaries."""
    runner = JobRunner.create(design, _build_metadata(request, design), request.seed, directory, directory.work)
    if pending := [partition for partition in design.all_partitions if not runner.get_result_path(partition).exists()]:
        (scheduler or _run_locally)(runner, pending)
    log_message("Writing the report and the model")
    started = time.monotonic()
    remove_temporary_files(directory.path)
    stored = load_pipeline(runner.model_directory)
    pipeline, results = stored.pipeline, {one.name: runner.read_result(one) for one in design.partitions}
    tables, repeat_caveats = _join_predictions(results.values()), []
    if design.further_repeats:
        repeats = [_join_predictions(map(runner.read_result, repeat)) for repeat in design.further_repeats]
        repeat_tables, caveat = summarize_repeats([tables, *repeats], design)
        tables.tables, repeat_caveats = repeat_tables | tables.tables, [caveat]
    if centres := _list_held_out_centres(design):
        tables.tables = {"Centres held out": centres} | tables.tables
    write_tables(
        *build_user_tables(tables, pipeline, design.rows, request.options.keep, design.positive), directory.path
    )
    write_csv(directory.path / "splits.csv", _build_split_table(design, signatures))
    cutoff = f" with the cut-off in {month}" if (month := design.partitions[0].cutoff_month) else ""
    scheme = f"{design.study.split.describe()}{cutoff}, by {'image' if design.is_split_by_image else 'patient'}"
    record = build_record(
        tables,
        pipeline,
        design.rows,
        design.split_names,
        replace(request.report_options, clinical=tuple(design.study.clinical)),
        labels=runner.metadata.merge,
        seed=request.seed,
        settings=request.public_settings,
        design=scheme,
        methods=(*runner.metadata.methods, *_merge_sentences(results, "methods")),
        departures=describe_departures(design.study, request.build_paper_study()),
        notes=design.notes,
        left_out=design.left_out,
        caveats=(
            *runner.metadata.caveats,
            *_merge_sentences(results, "caveats"),
            *[POOLED_CENTRES] * bool(centres),
            *repeat_caveats,
        ),
        published=design.study.published,
    )
    record = replace(record, per_image=record.per_image or design.study.per_image)
    scores = format_summary(write_report(record, directory.path))
    _write_pages(runner, tables, pipeline)
    seconds = {"report": time.monotonic() - started}
    model_card = card.format_model_card(pipeline, design.case_counts, scheme, scores, len(design.partitions) > 1)
    write_text(stored.directory / card.FILE_NAME, model_card)
    ensure_tflite(stored, runner.model_cache.networks)
    if not directory.model.exists():
        stored.directory.rename(directory.model)
    seconds["model"] = time.monotonic() - started - seconds["report"]
    return {"seconds": seconds, "jobs": {name: result["summary"] for name, result in results.items()}}


def _join_predictions(results: Iterable[Mapping[str, Any]]) -> PredictionTables:
    return PredictionTables.concatenate(PredictionTables(**result["predictions"]) for result in results)


def _build_metadata(request: RunRequest, design: Design) -> ModelMetadata:
    """Its `merge` is complete, for the folds. The stored model gets `design.shared_merges`."""
    study, merges = design.study, resolve_merges(design.study.merge, request.options)
    used_labels = {*(row.cells.get("label") for row in design.rows.values()), *resolve_merges({}, request.options)}
    merge_sentences = [
        f"The label {label} counted as {name}." for label, name in design.shared_merges.items() if label in used_labels
    ]
    caveats: Mapping[str, object] = {
        "The expert's mask is an input at test time, so the result is not fully automatic.": (
            "mask" in study.required_columns
        ),
        "A box round the lesion is an input at test time; without one in the table it is the expert mask's own.": (
            "box" in study.required_columns
        ),
        f"The column '{study.decide.second_stage}' settles inconclusive cases.": study.decide.second_stage,
        "The split is by image: no patients are named.": design.is_split_by_image,
        "The smoke profile only proves that the study runs. Its scores mean nothing.": request.profile.name == "smoke",
    }
    return ModelMetadata(
        recipe=request.recipe.name,
        title=request.recipe.title,
        profile=request.profile.name,
        synthetic=request.synthetic,
        phantoms=study.phantoms,
        scaling=SCALING_RULE,
        organ=request.organ,
        outline=study.locate.title if study.locate else "",
        needs=study.required_columns,
        clinical=tuple(
            design.clinical_columns[name] for name in study.list_clinical_columns(include_comparators=False)
        ),
        merge=merges,
        methods=(*merge_sentences, *describe_methods(study, len(design.classes))),
        caveats=tuple(caveat for caveat, applies in caveats.items() if applies),
    )


def _merge_sentences(results: Mapping[str, Mapping[str, Any]], key: str) -> Iterator[str]:
    """Each sentence that a job logged, with its jobs unless all logged it."""
    titles = defaultdict(list)
    for name, result in results.items():
        for sentence in dict.fromkeys(result[key]):
            titles[sentence].append("the final model" if name == FINAL else f"fold {name}")
    for sentence, own_titles in titles.items():
        yield sentence if len(own_titles) == len(results) else f"{sentence.rstrip('.')} ({format_list(own_titles)})."


def _build_split_table(design: Design, signatures: np.ndarray) -> pd.DataFrame:
    digests, names = get_pixel_digests(signatures), design.split_names
    records = [
        (row.name, row.case, row.patient or "", names[index], digests[index].hex())
        for index, row in design.rows.items()
    ]
    return pd.DataFrame(records, columns=["image", "case", "patient", "part", "pixels"])


def _list_held_out_centres(design: Design) -> list[Record]:
    counts = {fold: count_cases(design.rows, fold.test) for fold in design.partitions if fold.centre}
    return [
        {"fold": fold.name, "centre": fold.centre} | {f"{label} cases tested": cases[label] for label in design.classes}
        for fold, cases in counts.items()
    ]


def _run_locally(runner: JobRunner, pending: Sequence[Partition]) -> None:
    expected = format_duration(estimate_run_seconds(runner, pending))
    log_message(f"Expect about {expected}. If the run stops, the same command continues it.")
    remark = ""
    for number, partition in enumerate(pending, 1):
        sizes = f"{len(partition.train)} training, {len(partition.validation)} validation, {len(partition.test)} test"
        log_message(f"{runner.format_title(partition)}: {sizes} scans{remark}")
        started = time.monotonic()
        runner.run_job(partition)
        remaining = format_duration((time.monotonic() - started) * (len(pending) - number))
        # The first job also traces the networks and fills the caches.
        remark = f"; {'under' if number == 1 else 'about'} {remaining} left"


def _write_pages(runner: JobRunner, tables: PredictionTables, pipeline: Pipeline) -> None:
    directory, metadata = runner.directory.path, pipeline.metadata
    common: dict[str, Any] = {"classes": pipeline.classes, "synthetic": metadata.synthetic}
    fan_out(
        runner.previews.iter_previews(tables, pipeline.classes),
        partial(
            write_gallery, path=directory / "cases.html", title=metadata.title, positive=pipeline.positive, **common
        ),
        partial(
            write_reading_sheets, output_directory=directory, positive=pipeline.positive, seed=runner.seed, **common
        ),
        partial(write_heat_review, output_directory=directory, seed=runner.seed, **common),
    )
