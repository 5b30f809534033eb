"""What a cluster's worker does with a task. The scheduler imports this too, so Keras is loaded only by a task."""

from __future__ import annotations

import functools
import hashlib
import pickle
import secrets
import threading
import time
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cloudpickle
from distributed import get_worker
from filelock import FileLock

from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.files import write_atomically
from keras_ovary.runs.design import find_part_errors
from keras_ovary.runs.directory import RunDirectory
from keras_ovary.runs.request import get_software_versions
from keras_ovary.runs.tasks import Task
from keras_ovary.training.examples import derive_seed

if TYPE_CHECKING:
    from keras_ovary.runs.jobs import JobRunner

ONE_THREAD = "The worker {} has {} threads, but must train one network at a time. Start it with --nthreads 1."
# Workers that were started as threads of one process would share its networks.
_TASK_LOCK = threading.Lock()


@dataclass(frozen=True)
class WorkOrder:
    """Points workers to the run. The study goes by way of its directory, so it outlives any worker."""

    run_directory: Path
    """Absolute."""
    file: str
    digest: str
    """Of that file. A worker unpickles nothing but what the client wrote."""
    working_directory: Path
    """The client's working directory, to which a directory of weights may be relative."""

    @classmethod
    def write(cls, runner: JobRunner) -> WorkOrder:
        """Classes and functions of a recipe's file are pickled whole, so the workers need no copy of it."""
        try:
            content = cloudpickle.dumps((runner.design, runner.metadata, runner.seed))
        except (pickle.PicklingError, TypeError) as error:
            raise Refusal(f"The study cannot be sent to workers ({error}). Take that out of the recipe.") from error
        # With a new name each time, a copy of the directory on a worker's own disk cannot pass for the shared one.
        file = f"study-{secrets.token_hex(8)}.pickle"
        with write_atomically(runner.directory.work / file) as temporary_path:
            temporary_path.write_bytes(content)
        return cls(runner.directory.path.resolve(), file, hashlib.sha256(content).hexdigest(), Path.cwd())


def run_task(order: WorkOrder, task: Task) -> tuple[str, float]:
    """Returns the worker's name, and the seconds spent."""
    worker, started = get_worker(), time.monotonic()
    if worker.state.nthreads > 1:
        raise Refusal(ONE_THREAD.format(worker.name, worker.state.nthreads))
    with _TASK_LOCK, chdir(order.working_directory if order.working_directory.is_dir() else Path.cwd()):
        runner = open_runner(order, str(worker.name))
        # A worker goes on with its task after the client is stopped, and the next client gives that task out again.
        with FileLock(runner.directory.work / f"task-{derive_seed(task)}.lock"):
            task.perform(runner)
    return str(worker.name), time.monotonic() - started


@functools.lru_cache(maxsize=1)
def open_runner(order: WorkOrder, worker: str) -> JobRunner:
    """Kept between tasks, with its traced networks."""
    directory = RunDirectory(order.run_directory)
    try:
        content = (directory.work / order.file).read_bytes()
        cache_directory = directory.work / f"worker-{secrets.token_hex(8)}"
        cache_directory.mkdir()
    except OSError as error:
        raise Refusal(
            f"The worker {worker} cannot read and write {order.run_directory} ({error.strerror}). Give an --out on "
            "a file system that all machines share under the same path."
        ) from error
    if hashlib.sha256(content).hexdigest() != order.digest:
        raise Refusal(f"The worker {worker} found {directory.work / order.file} changed. Give the command again.")
    versions, run_versions = get_software_versions(), directory.read_index()["versions"]
    raise_if_errors(
        f"The worker {worker} has {name} {versions.get(name, 'not installed')}, but this run has "
        f"{run_versions.get(name, 'none')}. Start the workers in the same environment, with the same KERAS_BACKEND."
        for name in versions | run_versions
        if versions.get(name) != run_versions.get(name)
    )
    try:
        design, metadata, seed = pickle.loads(content)
    except (ImportError, AttributeError) as error:
        raise Refusal(
            f"The worker {worker} lacks something that the recipe imports ({error}). Install it there, or move it "
            "into the recipe's own file."
        ) from error
    raise_if_errors(f"On the worker {worker}: {error}" for error in find_part_errors(design.study, len(design.classes)))
    from keras_ovary.runs.jobs import JobRunner

    return JobRunner.create(design, metadata, seed, directory, cache_directory)
