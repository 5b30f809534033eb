"""Time and memory of `keras-ovary check` on a large cohort, and whether it finds inserted copies.

    python benchmarks/check.py ../shared/data/ovary-us/by-patient.csv DIRECTORY

DIRECTORY caches the generated scans, which are variations of the table's.
"""

import argparse
import json
from pathlib import Path

import pandas as pd
from inputs import ROWS_PER_COPY, write_scans
from timing import run_cli


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--scans", type=int, default=15_000)
    arguments = parser.parse_args()
    cohort = arguments.directory / str(arguments.scans) / "cohort.csv"
    if not cohort.exists():
        write_scans(pd.read_csv(arguments.table, dtype=str), arguments.table.parent, cohort.parent, arguments.scans)

    cost = run_cli("check", cohort, "--json")
    result = json.loads(cost.output)
    groups = {int(Path(name).stem): number for number, names in enumerate(result["duplicates"]) for name in names}
    copy_indices = range(ROWS_PER_COPY - 1, arguments.scans, ROWS_PER_COPY)
    match_count = sum(groups.get(index, -1) == groups.get(index - 1) for index in copy_indices)
    print(f"{result['total']['scans']} scans with masks")
    print(f"{cost.seconds:.0f} s, {cost.cpu_seconds:.0f} s of CPU, {cost.megabytes:.0f} MB")
    print(f"{match_count} of {len(copy_indices)} inserted copies found; {len(result['duplicates'])} groups in all")


if __name__ == "__main__":
    main()
