"""Fitting a job's parts, and scoring its rows with fits that never saw their patients."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from keras_ovary.data.sample import OK, SampleResult
from keras_ovary.pipeline.format.serialization import encode_value
from keras_ovary.pipeline.step import Case, Step
from keras_ovary.study.job import Job
from keras_ovary.study.part import Part, Steps
from keras_ovary.study.splits import assign_groups
from keras_ovary.study.study import OUTLINE, Study

# A low-cost part is fitted once for each inner fold. A high-cost one is fitted once for every two or three of them.
INNER_FOLD_COUNT = 6
# From this many validation cases on, they alone set a stable threshold, and networks are at their slowest to refit.
MIN_VALIDATION_CASES = 150


class FittedClassifiers(NamedTuple):
    steps: dict[str, tuple[Step, ...]]
    held_out_results: list[SampleResult]
    """Of the validation rows, and of training rows for the classifiers that were fitted without them."""


def fit_part(part: Part, name: str, job: Job) -> tuple[Step, ...]:
    return _require_storable(part.fit_fold(replace(job, part_name=name)))


def fit_preparation(study: Study, job: Job) -> Job:
    """The job, with the fitted steps that precede the classifiers."""
    for name, part in list(study.parts.items())[: len(study.prepare)]:
        job = replace(job, prepare_steps=(*job.prepare_steps, *fit_part(part, name, job)))
    return _fit_locator(study.locate, job) if study.locate else job


def count_cross_fits(study: Study, job: Job) -> int:
    """How often the locator and the high-cost classifiers are fitted again: 0 where validation rows suffice."""
    if not any(part.needs_cross_fits for part in study.parts.values() if "probabilities" in part.outputs):
        if (error_rate := study.decide.get_error_rate(len(job.classes))) is None:
            return 0
        labels = {job.get_group(index): job.get_label(index) for index in job.validation}
        rarest_count = np.bincount(list(labels.values()), minlength=len(job.classes)).min()
        if len(labels) >= MIN_VALIDATION_CASES and rarest_count + 1 >= 2 / error_rate:
            return 0
    return 2 if study.locate and study.locate.cost == "high" else 3


def fit_classifiers(study: Study, job: Job, cross_fit_count: int) -> FittedClassifiers:
    """A training row is scored only under an outline from a locator that did not learn from it."""
    has_fitted_locator = study.locate is not None and study.locate.cost != "none"
    low_cost = [name for name, part in study.members.items() if part.cost != "high"]
    folds = _assign_inner_folds(job) if cross_fit_count or (low_cost and not has_fitted_locator) else []
    all_rows = job.train + job.validation
    steps, validation_steps, fold_steps = {}, list[Step](), defaultdict[int, list[Step]](list)
    for name, part in study.classifiers.items():
        pool = set(all_rows if part.refits else job.train)
        inner_subsets = [sorted(pool - set(fold)) for fold in folds if name in low_cost]
        subsets = [job.train, *inner_subsets, *[all_rows] * (part.refits and part.cost != "high")]
        fits = list(map(_require_storable, part.fit_subsets(replace(job, part_name=name), subsets)))
        steps[name] = fits[-1] if len(subsets) > len(inner_subsets) + 1 else fits[0]
        validation_steps += fits[0]
        for number in range(len(inner_subsets)):
            fold_steps[number] += fits[number + 1]
    results = list(_score_rows(job, job.validation, validation_steps))
    for numbers in np.array_split(np.arange(len(folds)), cross_fit_count or 1):
        inner_job, high_cost_steps = job, list[Step]()
        if cross_fit_count and len(numbers):
            held_out = {index for number in numbers for index in folds[number]}
            inner_job = job.create_inner_job(f"inner{numbers[0] + 1}", sorted(set(job.train) - held_out))
            inner_job = _fit_locator(study.locate, inner_job) if study.locate and has_fitted_locator else inner_job
            for name in (name for name in study.members if name not in low_cost):
                high_cost_steps += fit_part(study.members[name], name, inner_job)
        for number in numbers:
            results += _score_rows(inner_job, folds[number], [*fold_steps[number], *high_cost_steps])
    if cross_fit_count:
        job.reload_networks()
    return FittedClassifiers(steps, results)


def fit_case_parts(
    parts: Mapping[str, Part], job: Job, cases: Sequence[Case], groups: Sequence[int]
) -> tuple[list[Step], Sequence[Case]]:
    """The parts' steps, and `cases` as steps that were fitted without their patients transform them."""
    steps: list[Step] = []
    labels = [job.get_case_label(case) for case in cases]
    folds = np.array(assign_groups(groups, labels, [1] * INNER_FOLD_COUNT, job.derive_seed("case folds")))
    for name, part in parts.items():
        steps += fit_part(part, name, replace(job, out_of_fold_cases=cases))
        transformed = [replace(case) for case in cases]
        for fold in np.unique(folds):
            kept_cases = list(compress(cases, folds != fold))
            held_out_groups = set(compress(groups, folds == fold))
            train, validation = (
                tuple(index for index in indices if job.get_group(index) not in held_out_groups)
                for indices in (job.train, job.validation)
            )
            inner_job = job.create_inner_job(f"cases{fold}", train)
            inner_job = replace(inner_job, validation=validation, out_of_fold_cases=kept_cases)
            for step in fit_part(part, name, inner_job):
                for index in np.flatnonzero(folds == fold):
                    step.transform_case(transformed[index])
        cases = transformed
    return steps, cases


def _fit_locator(locator: Part, job: Job) -> Job:
    steps = fit_part(locator, OUTLINE, replace(job, locate_steps=()))
    return replace(job, locate_steps=steps, locator_job_name=job.name)


def _require_storable(fitted: Steps) -> tuple[Step, ...]:
    steps = tuple(fitted) if isinstance(fitted, Sequence) else (fitted,)
    encode_value(steps, {})
    return steps


def _assign_inner_folds(job: Job) -> list[list[int]]:
    """Patients of a stratum of fewer than three stay in every training set, so that no fit lacks a class or a mask."""
    strata = {
        index: (job.get_label(index), sample.status == OK, bool(sample.row.mask))
        for index, sample in replace(job, part_name="inner folds").load_samples(job.train)
    }
    members = defaultdict(set)
    for index, stratum in strata.items():
        members[stratum].add(job.get_group(index))
    retained = {
        group for (_, is_usable, _), groups in members.items() if is_usable and len(groups) < 3 for group in groups
    }
    rows = [index for index in job.train if job.get_group(index) not in retained]
    groups, seed = [job.get_group(index) for index in rows], job.derive_seed("inner folds")
    numbers = np.array(assign_groups(groups, [strata[index] for index in rows], [1] * INNER_FOLD_COUNT, seed))
    # Folds fill in order, so this spreads a rare stratum over the groups of folds that are cross-fitted together.
    return [np.array(rows)[numbers == number].tolist() for number in (0, 3, 4, 1, 5, 2) if (numbers == number).any()]


def _score_rows(job: Job, indices: Sequence[int], steps: Sequence[Step]) -> Iterator[SampleResult]:
    return (sample.result for _, sample in replace(job, part_name="calibration").load_samples(indices, steps=steps))
