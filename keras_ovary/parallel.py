"""CPU limits of this process, and a bounded parallel map."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

from threadpoolctl import threadpool_limits

S = TypeVar("S")
T = TypeVar("T")
# Each thread holds a scan, which may be a volume.
MAX_SCAN_THREADS = 4


def count_usable_cores() -> int:
    """The size of the CPU affinity mask, which taskset or a cluster's scheduler may restrict."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_scan_threads() -> int:
    """How many scans are processed concurrently."""
    return min(MAX_SCAN_THREADS, count_usable_cores())


def map_parallel(function: Callable[[S], T], items: Iterable[S], threads: int, ahead: int) -> Iterator[T]:
    """Yield `function(item)` in order. At most `ahead` further items are submitted, which bounds memory."""
    pending: deque[Future[T]] = deque()
    # BLAS's own threads would compete with the pool's, and wait for each other in a busy loop.
    with threadpool_limits(1, "blas") if threads > 1 else nullcontext(), ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
