"""Running a pipeline over a few scans, and keeping the values by which two such runs are compared."""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from keras_ovary.data.loading import load_sample
from keras_ovary.data.sample import Arrays, Sample, SampleResult
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.inference.loop import run_steps
from keras_ovary.inference.predictions import select_key_frame
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.pipeline.step import Cache, NetworkExecutor, Runtime


@dataclass(frozen=True)
class TrialResult:
    """The result of one scan."""

    sample_result: SampleResult
    mask: np.ndarray | None
    """Packed bits; None where the pipeline outlines nothing."""
    expert_mask: np.ndarray | None
    networks: frozenset[str]
    """The networks that ran on the scan."""
    seconds: float
    """Wall time in those networks."""
    key_frame: int = 0


def remove_guards(pipeline: Pipeline) -> Pipeline:
    """No export changes a guard, and a scan that it declines would compare nothing."""
    return replace(pipeline, steps=tuple(step for step in pipeline.steps if not step.is_guard))


def run_trial(
    pipeline: Pipeline, executor: NetworkExecutor, cohort: Cohort, cache: Cache, title: str
) -> list[TrialResult]:
    """One result for each row. A single thread keeps the timings, and the order of network calls, reproducible."""
    timings: list[tuple[str, float]] = []
    results = []
    has_outlines = pipeline.metadata.predicts_outline

    def run_timed(name: str, images: np.ndarray) -> Arrays:
        start_time = time.perf_counter()
        outputs = executor(name, images)
        timings.append((name, time.perf_counter() - start_time))
        return outputs

    def add_result(row: Row, sample: Sample) -> None:
        mask = np.packbits(sample.pad_to_source(sample.mask)) if has_outlines else None
        expert_mask = None if mask is None or sample.source_mask is None else np.packbits(sample.source_mask)
        networks, seconds = frozenset(name for name, _ in timings), sum(duration for _, duration in timings)
        results.append(TrialResult(sample.result, mask, expert_mask, networks, seconds, select_key_frame(sample)))
        timings.clear()

    load, runtime = partial(load_sample, options=cohort.options), Runtime(run_timed, cache)
    for _ in run_steps([remove_guards(pipeline)], runtime, cohort.rows, load, title, add_result, thread_count=1):
        pass
    return results
