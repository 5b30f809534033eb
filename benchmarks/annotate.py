"""A scripted user outlines a seeded sample of lesion scans through the HTTP API of `keras-ovary annotate`.

    python benchmarks/annotate.py TABLE [--scans 50] [--seed 0] [--browser]

TABLE has `image` and `mask`. The server gets only the images. The script sees the reference mask, and:

1. accepts a proposal whose Dice is at least 0.90;
2. otherwise draws the reference's bounding box, with each side moved by up to 3 pixels;
3. if Dice is then below 0.85, presses the round brush once, on the thickest part of the error;
4. accepts the result.

Each request is one action. With --browser, it instead times the page in Chromium, from a key to the next image.
"""

import argparse
import csv
import json
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil
import requests
from scipy.stats import spearmanr

from keras_ovary.data.loading import load_sample
from keras_ovary.data.tables.cohort import read_cohort
from keras_ovary.features.lesion import get_lesion_box
from keras_ovary.web.annotation.edits import decode_mask

ACCEPT_DICE, BRUSH_DICE, JITTER_PIXELS = 0.90, 0.85, 3
VIEWING_SECONDS = 1.0
# Resolves once a frame with the next scan's image has been painted.
KEY_TIMER = """() => {
  const image = document.querySelector(".viewer-stage img");
  window.latency = new Promise((resolve) => addEventListener("keydown", ({ timeStamp }) => {
    const stop = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - timeStamp)));
    image.addEventListener("load", stop, { once: true });
  }, { once: true, capture: true }));
}"""


def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    return float(2 * (first & second).sum() / (first.sum() + second.sum()))


def sample_references(table: Path, count: int, seed: int) -> dict[str, np.ndarray]:
    """The reference masks of `count` lesion scans, by the image's absolute path."""
    rows, references = read_cohort(table, labelled=False).rows, dict[str, np.ndarray]()
    for index in np.random.default_rng(seed).permutation(len(rows)):
        if len(references) < count and (mask := load_sample(rows[index]).source_mask) is not None and mask.any():
            references[str(rows[index].image.resolve())] = mask[0]
    return references


@contextmanager
def start_server(images: list[str], directory: Path) -> Iterator[tuple[psutil.Process, str]]:
    with (directory / "scans.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([["image"], *([image] for image in images)])
    command = [sys.executable, "-m", "keras_ovary", "annotate", "scans.csv", "--out", "outlines", "--port", "0"]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield psutil.Process(process.pid), process.stdout.readline().strip() or sys.exit("The server failed.")
        finally:
            process.send_signal(signal.SIGINT)


def outline_scan(
    call_api: Any, frame: dict[str, Any], reference: np.ndarray, rng: np.random.Generator
) -> dict[str, Any]:
    kinds, size = [], reference.shape[::-1]

    def send_action(kind: str, **arguments: Any) -> None:
        action = {"kind": kind, "frame": 0, "revision": frame["revision"], **arguments}
        frame.update(call_api(f"scans/{frame['id']}/actions", action))
        kinds.append(kind)

    def score_outline() -> float:
        return compute_dice(decode_mask(frame["mask"], reference.shape), reference)

    result = {
        "certainty": frame["certainty"],
        "proposal": score_outline(),
        "is_declined": "declined" in frame["reason"],
    }
    if score_outline() < ACCEPT_DICE:
        x, y, width, height = get_lesion_box(reference)
        corners = np.add([[x, y], [x + width, y + height]], rng.integers(-JITTER_PIXELS, JITTER_PIXELS + 1, (2, 2)))
        send_action("box", points=corners.clip(0, size).tolist())
    result["before_brush"] = score_outline()
    if score_outline() < BRUSH_DICE:
        errors = np.pad(decode_mask(frame["mask"], reference.shape) ^ reference, 1).astype(np.uint8)
        _, radius, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(errors, cv2.DIST_L2, 5)[1:-1, 1:-1])
        point = np.add([x, y], rng.integers(-JITTER_PIXELS, JITTER_PIXELS + 1, 2)).clip(0, size)
        send_action("brush", points=[point.tolist()], radius=radius, erase=not reference[y, x])
    send_action("accept")
    return result | {"kinds": kinds}


def run_scripted_user(url: str, references: dict[str, np.ndarray], directory: Path, seed: int) -> dict[str, Any]:
    session, results = requests.Session(), []
    session.trust_env = False

    def call_api(path: str, action: Any = None) -> Any:
        response = session.request("POST" if action else "GET", f"{url}api/{path}", json=action, timeout=300)
        response.raise_for_status()
        return response.json()

    while frame := call_api("next")["frame"]:
        name = call_api(f"scans/{frame['id']}/name")["name"]
        # The order of the scans depends on timing, so each has its own generator.
        rng = np.random.default_rng([seed, list(references).index(name)])
        results.append(outline_scan(call_api, frame, references[name], rng))
    rows = read_cohort(directory / "outlines" / "cohort.csv", labelled=False).rows
    scores = []
    for row in rows:
        mask = load_sample(row).source_mask
        assert mask is not None
        scores.append(compute_dice(mask[0], references[str(row.image.resolve())]))
    columns = {name: [result[name] for result in results] for name in results[0]}
    counts = Counter(kind for kinds in columns["kinds"] for kind in kinds)
    return {
        "scans": len(scores),
        "Dice of the written masks: minimum, quartiles": np.percentile(scores, [0, 25, 50, 75]).round(3).tolist(),
        "median Dice of the proposals": round(np.median(columns["proposal"]), 3),
        "median Dice before the brush": round(np.median(columns["before_brush"]), 3),
        "declined": sum(columns["is_declined"]),
        "actions": counts,
        "actions a scan, with accept": counts.total() / len(scores),
        "actions a scan, without accept": (counts.total() - counts["accept"]) / len(scores),
        "Spearman of certainty and Dice": round(spearmanr(columns["certainty"], columns["proposal"]).statistic, 2),
    }


def time_page(url: str, count: int) -> dict[str, Any]:
    launchers, latencies = runpy.run_path(str(Path(__file__).parents[1] / "tests/web/screenshot.py")), []
    with launchers["launch_chromium"]() as browser:
        page = browser.new_page()
        page.goto(url)
        for _ in range(count - 1):
            page.wait_for_selector("#main[aria-busy=false]", timeout=300_000)
            time.sleep(VIEWING_SECONDS)
            page.evaluate(KEY_TIMER)
            page.keyboard.press("a" if page.is_enabled("#accept") else "n")
            latencies.append(page.evaluate("window.latency"))
    return {"key to image in ms: median, 90 %, maximum": np.percentile(latencies, [50, 90, 100]).round().tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--scans", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--browser", action="store_true")
    arguments = parser.parse_args()
    references, started = sample_references(arguments.table, arguments.scans, arguments.seed), time.perf_counter()
    with tempfile.TemporaryDirectory() as name, start_server(list(references), Path(name)) as (process, url):

        def measure_cost() -> list[float]:
            return [round(time.perf_counter() - started, 1), round(sum(process.cpu_times()[:2]), 1)]

        results: dict[str, Any] = {"until the address: wall and server CPU seconds": measure_cost()}
        if arguments.browser:
            results |= time_page(url, len(references))
        else:
            results |= run_scripted_user(url, references, Path(name), arguments.seed)
        results |= {"in all: wall and server CPU seconds": measure_cost(), "load": psutil.getloadavg()[0]}
    print("\n".join(f"{name}: {json.dumps(value)}" for name, value in results.items()))


if __name__ == "__main__":
    main()
