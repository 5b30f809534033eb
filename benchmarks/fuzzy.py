"""Fuzzy c-means against scikit-fuzzy, and local entropy against scikit-image, on real ovarian masses.

    python benchmarks/fuzzy.py ../shared/data/ovary-us/manifest.csv

Needs scikit-fuzzy, which is not a dependency of the package. Both libraries get the same points and one thread.
"""

import argparse
import csv
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import skfuzzy
from skimage.filters.rank import entropy
from threadpoolctl import threadpool_limits

from keras_ovary.features.lesion import get_lesion_box
from keras_ovary.imaging.components import compute_echo_channels, compute_local_entropy, split_components
from keras_ovary.imaging.fuzzy import compute_fuzzy_memberships

# The stopping rule of scikit-fuzzy's own examples.
PEER_ERROR = 0.005


def compute_peer_labels(points: np.ndarray) -> np.ndarray:
    centres, memberships, *_ = skfuzzy.cmeans(points, 2, 2, error=PEER_ERROR, maxiter=1000, seed=0)
    return memberships[centres[:, 0].argmax()] > 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--every", type=int, default=15, help="take every n-th row")
    options = parser.parse_args()
    seconds = defaultdict[str, float](float)

    def run_timed(name: str, function: Callable[..., Any], *arguments: object) -> Any:
        start = time.process_time()
        result = function(*arguments)
        seconds[name] += time.process_time() - start
        return result

    agreement, sizes = [], []
    for row in list(csv.DictReader(options.table.read_text().splitlines()))[:: options.every]:
        grey, mask = (cv2.imread(options.table.parent / row[name], cv2.IMREAD_GRAYSCALE) for name in ("image", "mask"))
        mask = mask > 0
        points = compute_echo_channels(grey, mask, 9)
        labels = run_timed("fuzzy_c_means", compute_fuzzy_memberships, points) > 0.5
        agreement.append((labels == run_timed("scikit-fuzzy", compute_peer_labels, points)).mean())
        sizes.append(len(labels))
        crop = grey[get_lesion_box(mask).slices].copy()
        run_timed("local_entropy", compute_local_entropy, crop, 9)
        run_timed("scikit-image entropy", entropy, crop, np.ones((9, 9), bool))
        run_timed("split_components", split_components, grey, mask)

    print(f"{len(sizes)} masses, median {np.median(sizes):.0f} pixels")
    for name, total in seconds.items():
        print(f"{name:22}{1000 * total / len(sizes):8.2f} ms a mass")
    print(f"clustering: {seconds['scikit-fuzzy'] / seconds['fuzzy_c_means']:.1f} times faster")
    print(f"entropy: {seconds['scikit-image entropy'] / seconds['local_entropy']:.1f} times faster")
    print(f"same labels: {np.average(agreement, weights=sizes):.3%} of pixels; worst mass {min(agreement):.3%}")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        main()
