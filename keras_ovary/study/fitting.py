"""Fitting a study's parts, in order, into a pipeline."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_ovary.data.sample import SampleResult
from keras_ovary.pipeline.combine import Combiner, qualify_name
from keras_ovary.pipeline.decide import find_critical_class
from keras_ovary.pipeline.pipeline import ModelMetadata, Pipeline, group_by_case
from keras_ovary.pipeline.step import Case, SequenceStep, Step
from keras_ovary.study.calibration import fit_calibration
from keras_ovary.study.job import Job
from keras_ovary.study.out_of_fold import count_cross_fits, fit_case_parts, fit_classifiers, fit_part, fit_preparation
from keras_ovary.study.parts.decision import CaseScores
from keras_ovary.study.parts.guard import AppearanceGuard
from keras_ovary.study.study import OUTLINE, Study

MAX_SEQUENCES_FULLY_COMBINED = 4


@dataclass(frozen=True)
class FittedStudy:
    pipeline: Pipeline
    comparators: list[Step]
    """Classifiers that run after the pipeline's own steps, for the report alone."""
    baselines: dict[str, list[Step]]
    """Other ways to outline a scan, by title."""
    sequences: tuple[str, ...]


def fit_study(study: Study, job: Job, positive: str | None, metadata: ModelMetadata) -> FittedStudy:
    steps, comparators, results = list[Step](), list[Step](), list[SampleResult]()
    calibrations, baselines = {}, defaultdict[str, list[Step]](list)
    sequence_jobs, cross_fit_count = study.split_job(job), count_cross_fits(study, job)
    # Sequences that the fusion leaves out keep their models: their scans still get an outline and a row.
    for sequence, own_job in sequence_jobs.items():
        guard = fit_part(AppearanceGuard(), "guard", own_job)
        own_job = fit_preparation(study, own_job)
        steps += _route(sequence, [*guard, *own_job.prepare_steps, *own_job.locate_steps])
        for locator in study.locators:
            for title, route in locator.list_baselines(
                replace(own_job, part_name=OUTLINE), own_job.locate_steps
            ).items():
                baselines[title] += _route(sequence, [*own_job.prepare_steps, *route])
        fitted = fit_classifiers(study, own_job, cross_fit_count)
        results += fitted.held_out_results
        for name, part in study.classifiers.items():
            (comparators if name in study.beside else steps).extend(_route(sequence, fitted.steps[name]))
            calibration = fit_calibration(name, part.is_balanced, fitted.held_out_results, own_job)
            calibrations[qualify_name(name, sequence)] = calibration

    positive_index = None if positive is None else job.classes.index(positive)
    critical_class = find_critical_class(job.classes, positive_index)
    every_frame_has_lesion = "mask" in study.required_columns or (
        job.is_volumetric and any(locator.learns_from_masks for locator in study.locators)
    )
    combiner = Combiner(tuple(study.members), calibrations, (), None if every_frame_has_lesion else critical_class)
    if sequences := tuple(filter(None, sequence_jobs)):
        candidates = (replace(combiner, sequences=fusion) for fusion in list_fusions(sequences))
        combiner = min(candidates, key=lambda candidate: _compute_loss(candidate, results, job))
        job.add_record("Fusion chosen on validation data", sequences=" + ".join(combiner.sequences))

    scored = ((case, combiner.combine_scans(case)) for case in group_by_case(results))
    cases: Sequence[Case] = [Case(case, probabilities) for case, probabilities in scored if probabilities is not None]
    case_groups = {job.source.rows[index].case: job.get_group(index) for index in job.train + job.validation}
    groups = [case_groups[case.results[0].row.case] for case in cases]
    case_parts = {name: part for name, part in study.parts.items() if "probabilities" in part.outputs}
    case_steps, cases = fit_case_parts(case_parts, job, cases, groups)
    scores = CaseScores(
        np.array([job.get_case_label(case) for case in cases], int),
        np.reshape([case.probabilities for case in cases], (len(cases), len(job.classes))),
        np.array(groups, int),
    )
    rule = study.decide.fit_rule(scores, positive_index, job)
    metadata = replace(
        metadata,
        methods=(*metadata.methods, *dict.fromkeys(job.log.methods)),
        caveats=(*metadata.caveats, *dict.fromkeys(job.log.caveats)),
    )
    pipeline = Pipeline(
        metadata=metadata,
        classes=job.classes,
        steps=tuple(steps),
        case_steps=tuple(case_steps),
        combiner=combiner,
        rule=replace(rule, majority=study.uses_majority, critical_class=critical_class),
        networks={name: job.log.configs[name] for step in steps for name in step.network_names},
    )
    return FittedStudy(pipeline, comparators, dict(baselines), sequences)


def list_fusions(sequences: Sequence[str]) -> list[tuple[str, ...]]:
    """The largest first, so that it wins a tie."""
    count = len(sequences)
    sizes = range(count, 0, -1) if count <= MAX_SEQUENCES_FULLY_COMBINED else (count, 1)
    return [fusion for size in sizes for fusion in itertools.combinations(sequences, size)]


def _route(sequence: str | None, steps: Iterable[Step]) -> list[Step]:
    return [step if sequence is None else SequenceStep(sequence, step) for step in steps]


def _compute_loss(combiner: Combiner, results: Sequence[SampleResult], job: Job) -> float:
    """A case that a fusion cannot score gets the maximum loss, so that omitting cases never lowers the mean."""
    likelihoods = [
        0.0 if (values := combiner.combine_scans(case)) is None else values[job.classes.index(str(case[0].row.label))]
        for case in group_by_case(results)
    ]
    return float(-np.log(np.clip(likelihoods, 0.05, None)).mean())
