"""Sending a run's tasks to the workers of a Dask scheduler."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from graphlib import TopologicalSorter
from importlib import metadata
from typing import TYPE_CHECKING

from distributed import Client, Future, KilledWorker, wait
from distributed.client import ClosedClientError

from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.progress import format_duration, log_message
from keras_ovary.runs.tasks import Task, build_task_graph
from keras_ovary.runs.worker import ONE_THREAD, WorkOrder, run_task
from keras_ovary.study.splits import Partition
from keras_ovary.study.study import OUTLINE

if TYPE_CHECKING:
    from keras_ovary.runs.jobs import JobRunner

CONNECT_TIMEOUT_SECONDS = 5
PACKAGE = "keras-ovary"
RESUME_HINT = "Finished work is kept: give the same command again to continue."


@contextmanager
def connect_client(address: str) -> Iterator[Client]:
    fix = "Give the address that the scheduler prints when it starts, such as tcp://HOST:8786."
    if not address.strip():
        raise Refusal(f"--cluster is empty. {fix}")
    try:
        client = Client(address.strip(), timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise Refusal(f"No Dask scheduler answers at {address!r} ({error}). {fix}") from error
    with client, client.as_current():
        raise_if_errors(_find_worker_errors(client))
        yield client


def _find_worker_errors(client: Client) -> Iterator[str]:
    """The checks that need no task. Workers may also join later, so each checks the rest before its first task."""
    yield from (ONE_THREAD.format(worker, threads) for worker, threads in client.nthreads().items() if threads > 1)
    version = metadata.version(PACKAGE)
    for worker, worker_version in client.run(metadata.version, PACKAGE, on_error="return").items():
        if worker_version != version and not isinstance(
            worker_version, OSError
        ):  # The latter is a worker that has just gone.
            installed = f"{PACKAGE} {worker_version}" if isinstance(worker_version, str) else f"no {PACKAGE}"
            yield f"The worker {worker} has {installed}, and this is {version}. Start it in this environment."


def run_on_cluster(client: Client, runner: JobRunner, pending: Sequence[Partition]) -> None:
    """Results lie in the run directory, so Dask is given no dependencies: it would redo what a lost worker had done."""
    graph, order = build_task_graph(runner, pending), WorkOrder.write(runner)
    worker_count = len(client.nthreads())
    waiting = "" if worker_count else " Waiting for the first."
    log_message(
        f"Tasks: {len(graph)}. Workers: {worker_count}.{waiting} If the run stops, the same command continues it."
    )
    sorter, done_count = TopologicalSorter(graph), 0
    running: dict[Future, Task] = {}
    sorter.prepare()
    while sorter.is_active():
        try:
            for task in sorter.get_ready():
                running[client.submit(run_task, order, task, pure=False, priority=int(task.network == OUTLINE))] = task
            for future in wait(list(running), return_when="FIRST_COMPLETED").done:
                task = running.pop(future)
                worker, seconds = future.result()
                sorter.done(task)
                done_count += 1
                log_message(
                    f"[{done_count}/{len(graph)}] {task.format_title(runner)}, "
                    f"by the worker {worker} in {format_duration(seconds)}"
                )
        except KilledWorker as error:
            raise Refusal(
                f"Worker after worker died on the task '{task.format_title(runner)}'. Their logs say why; "
                f"most often they need more memory or time. {RESUME_HINT}"
            ) from error
        except (CancelledError, ClosedClientError) as error:
            raise Refusal(f"The scheduler has gone, or cancelled the run's tasks. {RESUME_HINT}") from error
