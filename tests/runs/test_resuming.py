"""A run that is killed, or runs out of disk, ends with the predictions of an unbroken one."""

import errno
import json
import multiprocessing
import random
import time
from pathlib import Path

import pytest

import keras_ovary as ko
from keras_ovary.training.trainer import Trainer

KILLS = 20
RESULTS = ("predictions.csv", "images.csv", "metrics.json", "model/pipeline.json", "model/arrays.safetensors")


def assert_same_results(directory, uninterrupted):
    for name in RESULTS:
        assert (directory / name).read_bytes() == (uninterrupted / name).read_bytes(), name
    jobs = [json.loads((path / "run.json").read_text())["jobs"] for path in (directory, uninterrupted)]
    assert [job["fitted"] for job in jobs[0].values()] == [job["fitted"] for job in jobs[1].values()]


def list_network_files(directory):
    try:
        return {(path, path.stat().st_mtime_ns) for path in directory.glob("work/keras-ovary/job-*/networks/[!.]*")}
    except FileNotFoundError:
        return None


def test_twenty_kills_lose_nothing(tiny_recipe, phantom_table, tmp_path):
    common_arguments = {"recipe": tiny_recipe, "data": phantom_table, "profile": "smoke", "settings": {"epochs": 6}}
    uninterrupted = ko.run(out=tmp_path / "unbroken", **common_arguments)
    out, generator = tmp_path / "killed", random.Random(0)
    # Each attempt is forked from a process that has imported everything and computed nothing.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["keras_ovary.commands.run", "keras_ovary.runs.execution"])
    for kill in range(KILLS):
        before = list_network_files(out)
        process = processes.Process(target=ko.run, kwargs={"out": out, **common_arguments}, daemon=True)
        process.start()
        # Tracing takes most of so small a run's time, so most kills wait until training has moved on.
        while (
            kill % 4
            and list_network_files(out) == before
            and process.is_alive()
            and not (out / "predictions.csv").exists()
        ):
            time.sleep(0.02)
        time.sleep(generator.uniform(0, 0.05 if kill % 4 else 1))
        assert process.is_alive(), "The run ended before it could be killed 20 times."
        process.kill()
        process.join()
    ko.run(out=out, **common_arguments)
    assert_same_results(out, uninterrupted.folder)
    assert not list(out.rglob(".draft-*"))


def test_full_disk_loses_at_most_epoch(tiny_run, tiny_recipe, phantom_table, tmp_path, monkeypatch, cli):
    monkeypatch.setattr("keras_ovary.training.trainer.MAX_UNSAVED_SECONDS", 0)
    epochs, failures = [], [".checkpoint"] * 3 + ["report.html"]
    train_epoch, rename = Trainer._train_epoch, Path.replace

    def count_epoch(*arguments):
        epochs.append(1)
        return train_epoch(*arguments)

    def fail_rename(temporary_path, target):
        if failures and target.name.endswith(failures[0]) and (len(epochs) % 4 == 0 or failures[0] == "report.html"):
            failures.pop(0)
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(temporary_path, target)

    monkeypatch.setattr(Trainer, "_train_epoch", count_epoch)
    monkeypatch.setattr(Path, "replace", fail_rename)
    arguments = (
        "run",
        tiny_recipe,
        "--data",
        phantom_table,
        "--out",
        tmp_path,
        "--profile",
        "smoke",
        "--compare",
        "expert",
    )
    results = [cli(*arguments) for _ in range(5)]
    assert [result.exit_code for result in results] == [1, 1, 1, 1, 0]
    assert "No space left" in results[0].stderr
    assert len(epochs) == 3 * 4 + 3, "three jobs of four epochs, and one more for each lost checkpoint"
    assert_same_results(tmp_path, tiny_run.folder)


def test_unfinished_run_cannot_be_opened_as_result(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 1, "status": "training"}')
    with pytest.raises(ko.Refusal, match="unfinished"):
        ko.Run(tmp_path)
