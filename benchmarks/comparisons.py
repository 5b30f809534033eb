"""The side-by-side comparisons of wide.py. Each yields lines for its table."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import inputs
import numpy as np
from timing import measure_cpu_seconds, run_cli, run_process
from workloads import Bench

from keras_ovary.data.loading import load_sample
from keras_ovary.data.tables.cohort import read_cohort
from keras_ovary.features.shape import compute_shape_features
from keras_ovary.features.texture import compute_texture_features
from keras_ovary.imaging.boxes import find_bounding_box
from keras_ovary.imaging.pixels import to_grey

SCRIPT_DIRECTORY = Path(__file__).parent
AUC_TOLERANCE = 0.01
LESIONS_PER_ORGAN = 60


class Comparison(NamedTuple):
    work: str
    seconds: float
    peer: str
    peer_seconds: float
    goal: float
    remark: str = ""
    is_as_accurate: bool = True

    @property
    def is_met(self) -> bool:
        return self.is_as_accurate and self.peer_seconds >= self.goal * self.seconds

    def __str__(self) -> str:
        scale, unit = (1, "s") if self.peer_seconds > 0.5 else (1000, "ms")
        return (
            f"{self.work}: {self.seconds * scale:.2f} {unit} against {self.peer_seconds * scale:.2f} {unit} for "
            f"{self.peer}; {self.peer_seconds / self.seconds:.2f}x, goal {self.goal:g}x "
            f"{'met' if self.is_met else 'MISSED'}. {self.remark}"
        ).strip()


def compare_start_up(bench: Bench) -> Iterator[Comparison]:
    """The minimum of three starts each, since the first compiles its imports to bytecode."""
    import_seconds = min(run_process(sys.executable, "-c", "import keras").seconds for _ in range(3))
    commands: dict[str, list[object]] = {
        "--help": ["--help"],
        "check of 20 scans": ["check", bench.ensure_scans(20)],
        "evaluate of 250 cases": [
            "evaluate",
            bench.write_table(inputs.generate_predictions(250)),
            "--compare",
            "expert",
        ],
    }
    for work, arguments in commands.items():
        yield Comparison(work, min(run_cli(*arguments).seconds for _ in range(3)), "import keras", import_seconds, 4)


def compare_lesion_features(bench: Bench) -> Iterator[Comparison]:
    cv2.setNumThreads(1)
    lesions = []
    for organ in "breast-us", "ovary-us":
        rows = read_cohort(bench.data / organ / "manifest.csv").rows
        for sample in map(load_sample, rows[:: len(rows) // LESIONS_PER_ORGAN]):
            if sample.source_mask is not None and (box := find_bounding_box(mask := sample.source_mask[0])):
                lesions.append((to_grey(sample.source_frames[0])[box.slices].copy(), mask[box.slices].copy()))
    np.savez(path := bench.create_path(".npz"), *(array for lesion in lesions for array in lesion))
    peers = json.loads(run_process(bench.peer_python, SCRIPT_DIRECTORY / "features_peers.py", path).output)
    seconds, _ = measure_cpu_seconds(
        lambda: [compute_texture_features(grey, mask) | compute_shape_features(mask) for grey, mask in lesions]
    )
    faster, slower = sorted(peers, key=peers.get)
    remark = f"CPU time on {len(lesions)} lesions; {slower} takes {1000 * peers[slower] / len(lesions):.2f} ms."
    yield Comparison("texture and shape", seconds / len(lesions), faster, peers[faster] / len(lesions), 5, remark)


def compare_training_step(bench: Bench) -> Iterator[Comparison]:
    cost = run_process(sys.executable, SCRIPT_DIRECTORY / "training_step.py", bench.data / "breast-us/manifest.csv")
    seconds = json.loads(cost.output)
    yield Comparison("a paper step of Ovry-Dx's MobileNet", seconds["keras_ovary"], "Keras fit", seconds["keras"], 0.95)


def compare_ii3(bench: Bench) -> Iterator[Comparison]:
    table, run, peer_python = bench.data / "breast-us/manifest.csv", bench.create_path(), bench.peer_python
    cost = run_cli("run", "abus_ii3", "--data", table, "--profile", "fast", "--out", run)
    auc = json.loads((run / "metrics.json").read_text())["auc"]["value"]
    peer_cost = run_process(peer_python, SCRIPT_DIRECTORY / "ii3_timm.py", table, run)
    peer = json.loads(peer_cost.output.splitlines()[-1])
    remark = (
        f"AUC {auc:.3f} against {peer['auc']:.3f}; {cost.megabytes:.0f} MB against {peer_cost.megabytes:.0f} MB. The "
        f"script reused the run's outlines, wrote no report or model, and trained for {peer['epochs']} epochs."
    )
    is_as_accurate = auc >= peer["auc"] - AUC_TOLERANCE
    yield Comparison("II3 on breast-us", cost.seconds, "PyTorch and timm", peer_cost.seconds, 2, remark, is_as_accurate)


COMPARISONS = {
    "start-up": compare_start_up,
    "lesion": compare_lesion_features,
    "step": compare_training_step,
    "ii3": compare_ii3,
}
