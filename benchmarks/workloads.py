"""The workload that wide.py runs for each command, at any size."""

import functools
import itertools
import subprocess
import sys
import venv
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import inputs
import pandas as pd
from timing import run_cli

ROOT = Path(__file__).resolve().parents[1]
PEER_REQUIREMENTS = Path(__file__).with_name("peers.txt")
TRAINED_SCANS = 20


class Call:
    """The arguments of one call, for both the command line and the API."""

    def __init__(self, *arguments: object, **options: Any) -> None:
        self.arguments, self.options = arguments, options

    @property
    def cli_arguments(self) -> list[object]:
        arguments = [part for value in self.arguments for part in (value if isinstance(value, list) else [value])]
        for name, value in self.options.items():
            arguments += [f"--set={key}={value[key]}" for key in value] if name == "settings" else [f"--{name}={value}"]
        return arguments


class Bench:
    """The public data, the peers, and a scratch directory for inputs and results."""

    def __init__(self, data: Path, scratch: Path, peer_python: Path | None) -> None:
        self.data, self.scratch, self._peer_python = data, scratch, peer_python
        self._counter = itertools.count()

    def create_path(self, suffix: str = "") -> Path:
        return self.scratch / f"{next(self._counter)}{suffix}"

    def write_table(self, content: pd.DataFrame) -> Path:
        content.to_csv(path := self.create_path(".csv"), index=False)
        return path

    def ensure_scans(self, count: int, unseen: bool = False) -> Path:
        """Every size varies the same originals, so ten times the scans are ten times the pixels.

        No run is given the originals of the `unseen` ones.
        """
        source, directory = self.data / "breast-us-doppler", self.scratch / f"{'unseen' if unseen else 'scans'}-{count}"
        if not directory.exists():
            table = pd.read_csv(source / "manifest.csv", dtype=str).query("label != 'normal'")
            classes = table.sample(frac=1, random_state=0).groupby("label")
            inputs.write_scans(classes.tail(10) if unseen else classes.head(10), source, directory, count)
        return directory / "cohort.csv"

    def build_run_call(self, count: int) -> Call:
        """Radiomics and a small network on the expert's outlines; graph_cut.py times the automatic ones."""
        # Each has a seed of its own, because `compare` rejects two identical runs.
        options = {
            "data": self.ensure_scans(count),
            "out": self.create_path(f"-run-{count}"),
            "seed": next(self._counter),
        }
        return Call(ROOT / "tests/tiny_recipe.py", profile="smoke", settings={"masks": "expert"}, **options)

    def ensure_runs(self, count: int, run_count: int) -> list[Path]:
        """Finished runs on that many scans. Those that were timed are reused."""
        while len(finished := sorted(self.scratch.glob(f"*-run-{count}/metrics.json"))) < run_count:
            run_cli("run", *self.build_run_call(count).cli_arguments)
        return [path.parent for path in finished[:run_count]]

    @property
    def model(self) -> Path:
        return self.ensure_runs(TRAINED_SCANS, 1)[0] / "model"

    @functools.cached_property
    def peer_python(self) -> Path:
        if self._peer_python:
            return self._peer_python
        python = ROOT / ".venv/peers/bin/python"
        if not python.exists():
            print(f"Installing {PEER_REQUIREMENTS.name} into {python.parents[1]}", file=sys.stderr)
            venv.create(python.parents[1], with_pip=True)
        # PyRadiomics needs these to build, but does not declare them.
        for packages in ["numpy", "setuptools", "wheel"], ["--no-build-isolation", "--requirement", PEER_REQUIREMENTS]:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        return python


class Workload(NamedTuple):
    function: str
    size: int
    """Of the small input; 0 where there is none."""
    unit: str
    build_call: Callable[[Bench, int], Call]
    repeats: int = 2
    """Of the API's calls, of which the fastest counts."""


def _build_cohort_call(bench: Bench, count: int) -> Call:
    sheet = bench.write_table(pd.read_csv(bench.ensure_scans(count))[["patient", "label"]])
    scan_directory = bench.ensure_scans(count).with_name("scans")
    return Call(scan_directory, sheet=sheet, match="patient", out=bench.create_path(".csv"))


def _build_evaluate_call(bench: Bench, count: int) -> Call:
    table = bench.write_table(inputs.generate_predictions(count))
    return Call(table, compare="expert", describe="age", out=bench.create_path())


def _build_review_call(bench: Bench, count: int) -> Call:
    scores, key = map(bench.write_table, inputs.generate_heat_scores(count))
    return Call(scores, key=key)


def _build_predict_call(bench: Bench, count: int) -> Call:
    return Call(bench.model, bench.ensure_scans(count, unseen=True), out=bench.create_path())


def _build_export_call(bench: Bench, count: int) -> Call:
    return Call(bench.model, format="tflite", data=bench.ensure_scans(count, unseen=True), out=bench.create_path())


WORKLOADS = {
    "recipes": Workload("list_recipes", 0, "", lambda bench, _: Call()),
    "weights": Workload("fetch_weights", 0, "", lambda bench, _: Call("abus_ii3", out=bench.create_path())),
    "cohort": Workload("build_cohort", 60, "scans", _build_cohort_call),
    "check": Workload("check", 60, "scans", lambda bench, n: Call(bench.ensure_scans(n))),
    "features": Workload(
        "extract_features", 60, "scans", lambda bench, n: Call(bench.ensure_scans(n), out=bench.create_path(".csv"))
    ),
    "evaluate": Workload("evaluate", 1000, "cases", _build_evaluate_call, repeats=1),
    "readers": Workload(
        "readers", 6000, "ratings", lambda bench, n: Call(bench.write_table(inputs.generate_ratings(n)))
    ),
    "review": Workload("review", 2000, "scores", _build_review_call),
    "iota": Workload(
        "iota",
        2000,
        "masses",
        lambda bench, n: Call(bench.write_table(inputs.generate_findings(n)), out=bench.create_path(".csv")),
    ),
    "run": Workload("run", TRAINED_SCANS, "scans", Bench.build_run_call, repeats=1),
    "compare": Workload("compare", TRAINED_SCANS, "cases", lambda bench, n: Call(bench.ensure_runs(n, 2))),
    "predict": Workload("predict", 20, "scans", _build_predict_call, repeats=1),
    "export": Workload("export", 20, "scans", _build_export_call, repeats=1),
}
