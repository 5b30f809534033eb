"""A run's jobs as tasks that separate processes can perform, and the order among them.

A network whose weights are in its job's directory is not trained again. So a task can fit one network ahead of the
job, which then has only to calibrate and test.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from keras_ovary.study.out_of_fold import fit_part, fit_preparation
from keras_ovary.study.splits import Partition
from keras_ovary.study.study import OUTLINE

if TYPE_CHECKING:
    from keras_ovary.runs.jobs import JobRunner


@dataclass(frozen=True)
class Task:
    partition: str
    network: str | None = None
    """OUTLINE or a classifier's name; None for the job itself."""
    sequence: str | None = None

    def perform(self, runner: JobRunner) -> None:
        """Repeating it, whole or after an interruption, changes no result."""
        partition = self._get_partition(runner)
        if runner.get_result_path(partition).exists():
            return
        if self.network is None:
            runner.run_job(partition)
            return
        study = runner.get_study(partition)
        job = fit_preparation(study, study.split_job(runner.create_job(partition))[self.sequence])
        if self.network != OUTLINE:
            fit_part(study.classifiers[self.network], self.network, job)

    def format_title(self, runner: JobRunner) -> str:
        detail = f": {self.network}" * bool(self.network) + f" ({self.sequence})" * bool(self.sequence)
        return runner.format_title(self._get_partition(runner)) + detail

    def _get_partition(self, runner: JobRunner) -> Partition:
        return next(partition for partition in runner.design.all_partitions if partition.name == self.partition)


def build_task_graph(runner: JobRunner, partitions: Sequence[Partition]) -> dict[Task, list[Task]]:
    """Each task, with those that must be done before it."""
    graph: dict[Task, list[Task]] = {}
    for partition in partitions:
        study, network_tasks = runner.get_study(partition), dict[Task, list[Task]]()
        names = [name for name, part in study.parts.items() if part.list_plans(len(runner.design.classes))]
        for sequence in study.split_job(runner.create_job(partition)):
            outline = [Task(partition.name, OUTLINE, sequence)] * (OUTLINE in names)
            network_tasks |= {task: [] for task in outline}
            network_tasks |= {
                Task(partition.name, name, sequence): outline for name in study.classifiers if name in names
            }
        # A lone network gains nothing from a task of its own.
        network_tasks = network_tasks if len(network_tasks) > 1 else {}
        graph |= network_tasks | {Task(partition.name): list(network_tasks)}
    return graph
