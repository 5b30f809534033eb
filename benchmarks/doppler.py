"""Doppler detection against a table's `doppler` column.

    python benchmarks/doppler.py ../shared/data/breast-us-doppler/manifest.csv

Patients alternate, in alphabetical order, between two halves. The rules were developed on the first. The rules for
dark flow came from misses in the second, so neither is independent.
"""

import argparse
import time
from pathlib import Path

import cv2
import pandas as pd

from keras_ovary.imaging.doppler import has_doppler, inpaint_doppler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    path = parser.parse_args().table
    table = pd.read_csv(path, dtype=str)
    frames = [cv2.imread(path.parent / name, cv2.IMREAD_COLOR_RGB) for name in table["image"]]

    start = time.process_time()
    table["detected"] = [has_doppler(frame) for frame in frames]
    detection_end = time.process_time()
    for index in table.index[table["detected"]]:
        inpaint_doppler(frames[index])
    inpainting_seconds = time.process_time() - detection_end
    print(f"has_doppler: {1000 * (detection_end - start) / len(table):.1f} ms a scan")
    print(f"inpaint_doppler: {1000 * inpainting_seconds / table['detected'].sum():.1f} ms a Doppler scan")

    table["marked"] = table["doppler"].str.lower().str.startswith("y")
    is_development = table["patient"].isin(sorted(set(table["patient"]))[::2])
    subsets = {"first half": table[is_development], "second half": table[~is_development], "all": table}
    for name, part in subsets.items():
        for measure, marked in {"sensitivity": True, "specificity": False}.items():
            is_correct = part["detected"][part["marked"] == marked] == marked
            print(f"{name:12} {measure} {is_correct.mean():.3f} ({is_correct.sum()}/{len(is_correct)})")
    print(table.loc[table["detected"] != table["marked"], ["image", "doppler", "detected"]].to_string(index=False))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    main()
