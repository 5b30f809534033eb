"""Many requests from several clients at once: is every response `predict`'s, and does the server's memory stay flat?

    python benchmarks/server.py breast_ultrasound ../shared/data/breast-us/manifest.csv

SCANS is a table or a directory, and MODEL one that needs nothing beside the scan.
Every fifth request holds an invalid file. Of the others, a quarter are cases of three scans, and half
ask for the page's images.
"""

import argparse
import base64
import csv
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import requests

import keras_ovary as ko

TOLERANCE = 1e-5
MAX_GROWTH = 0.1


class Case(NamedTuple):
    files: list[tuple[str, bytes]]
    expected: dict[str, Any] | None
    """Its row of predictions.csv; None if the last file must be rejected."""
    masks: list[bytes | None]


def build_valid_cases(model: str, scans: list[Path], directory: Path) -> list[Case]:
    groups = [scans[start : start + 3] if start % 4 == 0 else [scans[start]] for start in range(len(scans))]
    cases = []
    # A table may name a scan only once, so the larger cases have one of their own.
    for part, part_groups in enumerate([[g for g in groups if len(g) == 1], [g for g in groups if len(g) > 1]]):
        table, out = directory / f"{part}.csv", directory / str(part)
        with table.open("w", newline="", encoding="utf-8") as file:
            rows = [(path.resolve(), f"case{number}") for number, group in enumerate(part_groups) for path in group]
            csv.writer(file).writerows([("image", "case"), *rows])
        prediction = ko.predict(model, table, out=out)
        masks = iter((out / name).read_bytes() if name else None for name in prediction.images["predicted_mask"])
        for group, row in zip(part_groups, prediction.cases.to_dict("records"), strict=True):
            files = [(f"{index}-{path.name}", path.read_bytes()) for index, path in enumerate(group)]
            cases.append(Case(files, row, [next(masks) for _ in group]))
    return cases


def build_invalid_cases(scan: Path) -> list[Case]:
    content, noise = scan.read_bytes(), random.Random(0).randbytes(100_000)
    truncated = (f"cut-{scan.name}", content[: len(content) // 2])
    detached = b"NDims = 2\nDimSize = 8 8\nElementType = MET_UCHAR\nElementDataFile = absent.raw\n"
    files = [truncated, ("empty.png", b""), ("noise.dcm", noise), ("noise.nii.gz", noise), ("header.mhd", detached)]
    return [*(Case([file], None, []) for file in files), Case([(scan.name, content), truncated], None, [])]


def is_correct(case: Case, response: requests.Response) -> bool:
    if response.status_code != (200 if case.expected else 422):
        return False
    body, row = response.json(), case.expected
    if row is None:
        return case.files[-1][0] in " ".join(body["faults"])
    expected = {name[2:]: value for name, value in row.items() if name.startswith("p_") and not math.isnan(value)}
    actual = body["probabilities"] or {}
    return (
        (body["decision"], body["status"], set(actual)) == (row["decision"], row["status"], set(expected))
        and all(abs(actual[name] - value) <= TOLERANCE for name, value in expected.items())
        and len(body["scans"]) == len(case.masks)
        and all(map(has_mask, body["scans"], case.masks))
    )


def has_mask(scan: dict[str, Any], mask: bytes | None) -> bool:
    if "outline" in scan["masks"]:
        return base64.b64decode(scan["masks"]["outline"]["base64"]) == mask
    return mask is None or scan["status"] == "declined"


def send_request(url: str, server: psutil.Process, case: Case, with_images: bool) -> tuple[bool, float, float]:
    """Whether the response was correct, its seconds, and the server's resident megabytes just after."""
    start_time = time.perf_counter()
    with requests.Session() as session:
        session.trust_env = False
        files = [("files", file) for file in case.files]
        response = session.post(f"{url}api/diagnose?pictures={str(with_images).lower()}", files=files, timeout=300)
    return is_correct(case, response), time.perf_counter() - start_time, server.memory_info().rss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("scans", type=Path)
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--distinct", type=int, default=40, help="How many of the scans to use; at least 4.")
    arguments = parser.parse_args()
    scans = [row.image for row in ko.read_cohort(arguments.scans, labelled=False).rows][: arguments.distinct]
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as directory:
        valid_cases, invalid_cases = (
            build_valid_cases(arguments.model, scans, Path(directory)),
            build_invalid_cases(scans[0]),
        )
    cases = [
        invalid_cases[n // 5 % len(invalid_cases)] if n % 5 == 0 else rng.choice(valid_cases)
        for n in range(arguments.requests)
    ]
    with_images = [rng.random() < 0.5 for _ in cases]

    command = [sys.executable, "-m", "keras_ovary", "serve", arguments.model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            url, server = process.stdout.readline().strip(), psutil.Process(process.pid)
            start_time = time.perf_counter()
            with ThreadPoolExecutor(arguments.clients) as clients:
                correct_flags, seconds, memory = zip(
                    *clients.map(partial(send_request, url, server), cases, with_images), strict=True
                )
            wall, cpu = time.perf_counter() - start_time, sum(server.cpu_times()[:2])
        finally:
            process.terminate()

    count, ok_count = len(cases), sum(case.expected["status"] == "ok" for case in cases if case.expected)
    decile_memory = [statistics.median(memory[n * count // 10 : (n + 1) * count // 10]) for n in range(10)]
    # The first fifth loads the decoders and meets the largest scans.
    growth = statistics.mean(decile_memory[-2:]) / statistics.mean(decile_memory[2:4]) - 1
    print(f"{count} requests from {arguments.clients} clients in {wall:.0f} s; the server used {cpu:.0f} s of CPU")
    print(f"{ok_count} with probabilities, {sum(case.expected is None for case in cases)} with an invalid file")
    print(f"incorrect responses: {correct_flags.count(False)}")
    print(
        f"seconds to a response, waiting included: median {statistics.median(seconds):.2f}, maximum {max(seconds):.2f}"
    )
    deciles = " ".join(f"{value:.0f}" for value in decile_memory)
    print(f"resident MB in each tenth: {deciles}; highest sample {max(memory):.0f}")
    print(f"growth from the second fifth to the last: {growth:+.1%} (the limit is {MAX_GROWTH:.0%})")
    sys.exit(not all(correct_flags) or growth > MAX_GROWTH)


if __name__ == "__main__":
    main()
