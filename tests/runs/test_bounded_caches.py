from pathlib import Path

import numpy as np
import pandas as pd

import keras_ovary as ko
from keras_ovary.data import quota
from keras_ovary.data.cache import DiskCache
from keras_ovary.data.store import SampleStore
from keras_ovary.runs import execution


def test_full_caches_keep_their_bound_and_change_no_prediction(tiny_recipe, phantom_table, tmp_path, monkeypatch):
    def run(name):
        settings = {"network": False, "masks": "expert"}
        return ko.run(tiny_recipe, phantom_table, out=tmp_path / name, profile="smoke", settings=settings)

    unbounded, stored, execute = run("roomy"), {}, execution.execute_run

    def record_cache_size(*arguments, **named):
        summary, work = execute(*arguments, **named), tmp_path / "tight/work/keras-ovary"
        stored["bytes"] = sum(file.stat().st_size for file in work.glob("samples/*.npy"))
        stored["scans"] = sum(str(index) in SampleStore(work / "samples") for index in range(24))
        return summary

    monkeypatch.setattr(quota, "MAX_CACHE_BYTES", 500_000)
    monkeypatch.setattr(execution, "execute_run", record_cache_size)
    pd.testing.assert_frame_equal(run("tight").predictions, unbounded.predictions)
    assert 0 < stored["scans"] < 24
    assert stored["bytes"] < 510_000


def test_network_whose_views_would_not_fit_trains_without_them(tiny_recipe, phantom_table, tmp_path, monkeypatch):
    monkeypatch.setattr(quota, "MAX_CACHE_BYTES", 1000)
    settings = {"epochs": 1, "masks": "expert"}
    run = ko.run(tiny_recipe, phantom_table, out=tmp_path / "run", profile="smoke", settings=settings)
    assert "Too many scans to cache their views" in run.metrics["tables"]
    assert run.predictions["p_malignant"].notna().all()


def test_cache_lists_its_directory_only_once_it_needs_its_quota(tmp_path, monkeypatch):
    text, glob = [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda directory, pattern: text.append(directory) or glob(directory, pattern))
    monkeypatch.setattr(quota, "MAX_CACHE_BYTES", 3000)
    for key in "abc":
        DiskCache(tmp_path).ensure_entry(key, lambda: {"pixels": np.zeros(1000, np.uint8)})
    assert not text
    cache = DiskCache(tmp_path)
    cache("d", lambda: {"pixels": np.zeros(1000, np.uint8)})
    assert "d" not in cache
