"""Runs on a real Dask scheduler, with worker processes on loopback."""

import json
import pickle
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import keras_ovary as ko
from keras_ovary.data.fingerprint import compute_fingerprint
from keras_ovary.runs import cluster, execution, worker
from keras_ovary.runs.tasks import Task, build_task_graph
from keras_ovary.study.recipe import Recipe, list_built_in_recipes

QUICK = {"profile": "smoke", "settings": {"network": False, "masks": "expert"}}
OWN_PARTS = """

class Darker:
    def __call__(self, image, mask, rng):
        return image // 2, mask

    def describe(self):
        return "halved brightness"


tiny_study = study


def study(profile):
    from dataclasses import replace

    plain = tiny_study(profile, masks="expert")
    resnet = replace(plain.classify["resnet"], augment=Darker(), schedule=ko.Schedule(ko.Head(1e-2, 3), batch=8))
    return replace(plain, classify=ko.Average(plain.classify, resnet=resnet), per_sequence=True)
"""


@contextmanager
def start_scheduler(**workers):
    """Any workers are threads of this process."""
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    where = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "scheduler_kwargs": quiet}
    with LocalCluster(**{"n_workers": 0} | workers, processes=False, memory_limit=0, **where) as started:
        yield started.scheduler_address


@contextmanager
def start_workers(address, directory):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1", "--nthreads", "1"]
    command += ["--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--memory-limit", "0"]
    processes = {name: subprocess.Popen([*command, "--name", name], cwd=directory) for name in ("first", "second")}
    try:
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=300)
        yield processes
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


def test_two_workers_give_local_runs_results_though_one_is_killed(
    tiny_recipe, phantom_table, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(execution, "ensure_tflite", lambda *_: False)  # Slow, and no worker's business.
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(tiny_recipe.read_text() + OWN_PARTS)
    table = pd.read_csv(phantom_table, dtype=str)
    pd.concat([table.assign(sequence=name) for name in ("t2", "t1")]).to_csv("cohort.csv", index=False)
    common_arguments = {"profile": "smoke", "options": ko.TableOptions(image_folder=phantom_table.parent)}
    local = ko.run("mine.py", "cohort.csv", out="local", **common_arguments)
    capsys.readouterr()

    trained, killed = set(), False
    with start_scheduler() as address, ThreadPoolExecutor(1) as pool, start_workers(address, sys.prefix) as processes:
        running = pool.submit(ko.run, "mine.py", "cohort.csv", out="spread", cluster=address, **common_arguments)
        while not running.done():
            time.sleep(0.05)
            trained |= {path.stem for path in Path("spread").glob("work/keras-ovary/job-[12]/networks/[!.]*.h5")}
            if not killed and len(trained) == 2:
                processes["first"].kill()
                killed = True
        distributed_run = running.result()

    log_text = capsys.readouterr().err
    assert ("[9/9]" in log_text, "resnet (t1)" in log_text, killed) == (True, True, True)
    assert trained == {path.stem for path in local.model.glob("networks/*.h5")}, "no network is trained in vain"
    for name in ("predictions.csv", "images.csv", "metrics.json", "model/pipeline.json"):
        assert (distributed_run.folder / name).read_bytes() == (local.folder / name).read_bytes(), name
    jobs = [json.loads((run.folder / "run.json").read_text())["jobs"] for run in (distributed_run, local)]
    assert [job["fitted"] for job in jobs[0].values()] == [job["fitted"] for job in jobs[1].values()]
    assert [path.name for path in distributed_run.folder.rglob(".*")] in ([], [".lock"])


@pytest.mark.parametrize("name", list_built_in_recipes())
def test_every_recipe_reaches_worker_unchanged(name):
    study = Recipe.load(name).study(ko.Profile("paper"))
    assert compute_fingerprint(pickle.loads(cloudpickle.dumps(study))) == compute_fingerprint(study)


def build_tasks(name, sequences):
    """Of a single split of that recipe."""
    study = Recipe.load(name).study(ko.Profile("paper"))

    job = SimpleNamespace(split_by_sequence=lambda: dict.fromkeys(sequences))
    runner = SimpleNamespace(design=SimpleNamespace(classes="ab"), get_study=lambda _: study, create_job=lambda _: job)
    return build_task_graph(runner, [SimpleNamespace(name="test")])


def test_single_split_spreads_its_members_and_sequences():
    assert [len(before) for before in build_tasks("ovry_dx", []).values()] == [0, 0, 0, 3]
    mri = build_tasks("mri_bot_eoc", ["t1", "t2"])
    assert mri[Task("test", "vgg16", "t2")] == [Task("test", "outline", "t2")]
    assert len(mri[Task("test")]) == 2 * 4


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{}", "", "telnet://127.0.0.1:{}", "127.0.0.1:port"])
def test_address_without_scheduler_is_rejected(address, tiny_recipe, phantom_table, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused, pytest.raises(ko.Refusal, match="Give the address"):
        unused.bind(("127.0.0.1", 0))
        ko.run(tiny_recipe, phantom_table, out=tmp_path / "a", cluster=address.format(unused.getsockname()[1]), **QUICK)
    assert not list(tmp_path.iterdir())


def test_worker_with_several_threads_is_rejected(tiny_recipe, phantom_table, tmp_path):
    with start_scheduler(n_workers=1, threads_per_worker=2) as address, pytest.raises(ko.Refusal, match="--nthreads 1"):
        ko.run(tiny_recipe, phantom_table, out=tmp_path, cluster=address, **QUICK)


def test_workers_error_comes_back_as_one(tiny_recipe, phantom_table, tmp_path, monkeypatch):
    write, software = worker.WorkOrder.write, worker.get_software_versions
    errors = {
        "all machines share": (
            worker.WorkOrder,
            "write",
            lambda jobs: replace(write(jobs), run_directory=tmp_path / "unmounted"),
        ),
        "changed": (worker.WorkOrder, "write", lambda jobs: replace(write(jobs), digest="0")),
        "has keras-ovary 0.0.1, but": (worker, "get_software_versions", lambda: software() | {"keras-ovary": "0.0.1"}),
    }
    with start_scheduler(n_workers=1, threads_per_worker=1) as address:
        for cause, change in errors.items():
            with monkeypatch.context() as patch, pytest.raises(ko.Refusal, match=cause):
                patch.setattr(*change)
                ko.run(tiny_recipe, phantom_table, out=tmp_path / "run", cluster=address, **QUICK)


def test_scheduler_that_goes_away_stops_run_with_error(tiny_recipe, phantom_table, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 2)
    with ThreadPoolExecutor(1) as pool:
        with start_scheduler() as address, Client(address, set_as_default=False) as client:
            running = pool.submit(ko.run, tiny_recipe, phantom_table, out=tmp_path, cluster=address, **QUICK)
            while not running.done() and not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
                time.sleep(0.1)
        with pytest.raises(ko.Refusal, match="scheduler has gone"):
            running.result()
