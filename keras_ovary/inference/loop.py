"""The one loop that runs steps over scans, for fitting, testing, `predict`, `serve` and the checks of exports."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from keras_ovary.data.loading import load_sample
from keras_ovary.data.sample import UNREADABLE, Sample
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal
from keras_ovary.parallel import count_scan_threads, map_parallel
from keras_ovary.pipeline.step import Runtime, Step, apply_steps
from keras_ovary.progress import track_progress

K = TypeVar("K")


def run_steps(
    steps: Sequence[Step],
    runtime: Runtime,
    keys: Sequence[K],
    load: Callable[[K], Sample],
    title: str = "",
    on_sample: Callable[[K, Sample], None] | None = None,
    thread_count: int | None = None,
) -> Iterator[tuple[K, Sample]]:
    """Each key with its transformed sample, in order. Only a few samples are in memory at once.

    `title` shows progress. `on_sample` runs in the worker thread, for further work that needs the pixels.
    """

    def transform(key: K) -> Sample:
        sample = apply_steps(steps, load(key), runtime)
        if on_sample:
            on_sample(key, sample)
        return sample

    thread_count = thread_count or min(count_scan_threads(), max(len(keys), 1))
    samples = map_parallel(transform, keys, thread_count, thread_count)
    return zip(keys, track_progress(samples, title, len(keys)) if title else samples, strict=True)


def load_or_mark_unreadable(row: Row, options: TableOptions | None = None) -> Sample:
    """A scan or mask that cannot be decoded gives a one-pixel sample with the status "unreadable", and the cause."""
    try:
        return load_sample(row, options)
    except Refusal as refusal:
        sample = Sample(row=row, source_frames=np.zeros((1, 1, 1, 1), np.uint8))
        sample.status, sample.reason = UNREADABLE, " ".join(refusal.faults)
        return sample
