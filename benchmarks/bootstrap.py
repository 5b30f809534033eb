"""Time a bootstrap interval of the AUC against the usual scikit-learn loop, side by side.

python benchmarks/bootstrap.py [CASES]...
"""

import sys
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score
from timing import measure_cpu_seconds

from keras_ovary.stats.auc import bootstrap_auc
from keras_ovary.stats.resampling import RESAMPLES

REQUIRED_SPEED_UP = 20
# One call can be shorter than the CPU clock's resolution.
CALLS_PER_TIMING = 20

Interval = tuple[float, float]


def compute_sklearn_interval(truth: np.ndarray, scores: np.ndarray) -> Interval:
    random = np.random.default_rng(1)
    draws = (random.integers(len(truth), size=len(truth)) for _ in range(RESAMPLES))
    low, high = np.quantile([roc_auc_score(truth[rows], scores[rows]) for rows in draws], [0.025, 0.975])
    return low, high


def compute_package_interval(truth: np.ndarray, scores: np.ndarray) -> Interval:
    auc = bootstrap_auc(truth, scores, np.arange(len(truth)))
    return auc["low"], auc["high"]


def repeat_package_interval(truth: np.ndarray, scores: np.ndarray) -> list[Interval]:
    return [compute_package_interval(truth, scores) for _ in range(CALLS_PER_TIMING)]


def main(sizes: list[int]) -> None:
    print(f"{RESAMPLES} resamples\ncases  scikit-learn  keras-ovary  speed-up  intervals, in that order")
    speed_ups = []
    for case_count in sizes:
        random = np.random.default_rng(0)
        truth = random.random(case_count) < 0.4
        scores = random.normal(1.5 * truth)
        peer_seconds, peer_interval = measure_cpu_seconds(partial(compute_sklearn_interval, truth, scores))
        total_seconds, (interval, *_) = measure_cpu_seconds(partial(repeat_package_interval, truth, scores))
        seconds = total_seconds / CALLS_PER_TIMING
        speed_ups.append(peer_seconds / seconds)
        intervals = "     ".join(f"{low:.3f}-{high:.3f}" for low, high in (peer_interval, interval))
        print(f"{case_count:5}  {peer_seconds:10.2f} s  {seconds:9.3f} s  {peer_seconds / seconds:7.0f}x  {intervals}")
    if min(speed_ups) < REQUIRED_SPEED_UP:
        sys.exit(f"Less than {REQUIRED_SPEED_UP} times faster.")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [252, 2000])
