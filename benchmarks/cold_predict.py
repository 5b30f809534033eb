"""One scan predicted by a new process, against a process that only imports Keras.

Usage: python benchmarks/cold_predict.py MODEL SCAN [OPTION...]
"""

import statistics
import subprocess
import sys
from pathlib import Path

from timing import run_process

REPEATS = 5


def main(arguments: list[str]) -> None:
    commands = {
        "predict": [str(Path(sys.executable).with_name("keras-ovary")), "predict", *arguments],
        "import keras": [sys.executable, "-c", "import keras"],
    }
    # The output is shown, because a declined scan runs no network and would understate the time.
    subprocess.run(commands["predict"], check=True)
    rounds = [{name: run_process(*command)[:3] for name, command in commands.items()} for _ in range(REPEATS)]
    medians = {
        name: [statistics.median(values) for values in zip(*(costs[name] for costs in rounds), strict=True)]
        for name in commands
    }
    for name, (seconds, cpu_seconds, megabytes) in medians.items():
        print(f"{name}: {seconds:.2f} s, {cpu_seconds:.2f} s of CPU, {megabytes:.0f} MB")
    wall_ratio, cpu_ratio = (medians["import keras"][index] / medians["predict"][index] for index in (0, 1))
    print(f"Predicting is {wall_ratio:.1f} times faster, and takes {cpu_ratio:.1f} times less CPU.")


if __name__ == "__main__":
    main(sys.argv[1:])
