"""Time the commands and their API functions on small and ten times larger inputs, and compare with other libraries.

    python benchmarks/wide.py ../shared/data [--only check evaluate step] [--skip ii3] [--peer-python PYTHON]

A command's time includes its start. The API's calls follow one that imports what they need, so their ratio shows how
the work itself grows. Memory is the process's peak. The exit status is 1 if a goal is missed or a benchmark fails.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from comparisons import COMPARISONS, Comparison
from timing import Cost, run_cli, run_process
from workloads import TRAINED_SCANS, WORKLOADS, Bench

SCALE_FACTOR, MAX_GROWTH = 10, 11
REQUEST_COUNT = 5


class Scaling(NamedTuple):
    work: str
    sizes: str
    costs: list[Cost]

    @property
    def growth(self) -> float:
        return self.costs[-1].seconds / self.costs[0].seconds

    @property
    def is_met(self) -> bool:
        return self.growth <= MAX_GROWTH

    def __str__(self) -> str:
        costs = "".join(
            f"{cost.seconds:8.2f} s{cost.cpu_seconds:7.2f} s CPU{cost.megabytes:6.0f} MB" for cost in self.costs
        )
        growth = f"{self.growth:7.1f}x{'' if self.is_met else ' MISSED'}" if self.sizes else ""
        return f"{self.work:<21}{self.sizes:<21}{costs}{growth}"


def measure_scaling(bench: Bench, command: str) -> Iterator[Scaling]:
    work = WORKLOADS[command]
    counts = sorted({work.size, SCALE_FACTOR * work.size})
    sizes = f"{counts[0]}, {counts[-1]} {work.unit}" if work.size else ""
    yield Scaling(command, sizes, [run_cli(command, *work.build_call(bench, count).cli_arguments) for count in counts])

    order = [counts[0], *sorted(counts * work.repeats)]
    api_arguments = [
        (work.function, call.arguments, call.options) for call in (work.build_call(bench, count) for count in order)
    ]
    output = run_process(
        sys.executable, Path(__file__).with_name("api_calls.py"), json.dumps(api_arguments, default=str)
    ).output
    _, *warm_costs = zip(order, (Cost(*cost) for cost in json.loads(output)), strict=True)
    yield Scaling(f"ko.{work.function}", sizes, [min(cost for n, cost in warm_costs if n == count) for count in counts])


def measure_serving(bench: Bench) -> Iterator[Scaling]:
    """A server gets no masks, so this model outlines by itself. The API's wall time is of the requests alone."""
    study = bench.build_run_call(TRAINED_SCANS)
    study.options |= {"settings": {"network": False}, "out": bench.create_path()}
    run_cli("run", *study.cli_arguments)
    model, counts = study.options["out"] / "model", (REQUEST_COUNT, SCALE_FACTOR * REQUEST_COUNT)
    for work, python_arguments in {
        "serve": ["-m", "keras_ovary", "serve", "--port=0"],
        "ko.serve": ["-c", "import sys, keras_ovary as ko; ko.serve(sys.argv[1], port=0)"],
    }.items():
        scans = [bench.ensure_scans(TRAINED_SCANS).with_name("scans") / f"{n}.jpg" for n in range(REQUEST_COUNT)]
        client = [
            sys.executable,
            Path(__file__).with_name("serve_scans.py"),
            json.dumps([*python_arguments, str(model)]),
        ]
        costs = [run_process(*client, *scans * (count // REQUEST_COUNT)) for count in counts]
        costs = costs if work == "serve" else [cost._replace(seconds=float(cost.output)) for cost in costs]
        yield Scaling(work, f"{counts[0]}, {counts[1]} requests", costs)


BENCHMARKS: dict[str, Callable[[Bench], Iterator[Scaling | Comparison]]] = {
    **{name: partial(measure_scaling, command=name) for name in WORKLOADS},
    "serve": measure_serving,
    **COMPARISONS,
}


def main() -> None:
    names = list(BENCHMARKS)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory of breast-us, breast-us-doppler and ovary-us")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--skip", nargs="+", choices=names, default=[], metavar="NAME")
    parser.add_argument("--peer-python", type=Path, help="a Python that has peers.txt; default: make .venv/peers")
    options, missed = parser.parse_args(), list[str]()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.data.resolve(), Path(scratch), options.peer_python)
        for part in (name for name in options.only if name not in options.skip):
            try:
                for line in BENCHMARKS[part](bench):
                    print(line, flush=True)
                    missed += [] if line.is_met else [line.work]
            except ChildProcessError as error:
                print(error, flush=True)
                missed.append(f"{part} (failed)")
    sys.exit(f"Missed: {', '.join(missed)}." if missed else None)


if __name__ == "__main__":
    main()
