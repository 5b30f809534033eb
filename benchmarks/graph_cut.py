"""Score the automatic outline against expert masks, or fit the weights that ship with the package.

python benchmarks/graph_cut.py folds DATA         five folds, one scan per patient
python benchmarks/graph_cut.py defaults DATA      the shipped weights, on scans they have not seen
python benchmarks/graph_cut.py fit BREAST_US      rewrite the shipped weights
"""

import argparse
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from keras_ovary.data.loading import load_sample
from keras_ovary.data.tables.cohort import read_cohort
from keras_ovary.files import write_json
from keras_ovary.imaging import graph_cut
from keras_ovary.imaging.overlap import overlap
from keras_ovary.imaging.pixels import to_grey

FOLD_COUNT = 5
CREDIT = "Fitted on BrEaST: Pawłowska et al. 2024, doi 10.1038/s41597-024-02984-z, CC BY 4.0."

T = TypeVar("T")


def map_timed(title: str, function: Callable[..., T], argument_lists: Sequence[Sequence[Any]]) -> list[T]:
    started = time.process_time()
    results = [function(*arguments) for arguments in argument_lists]
    print(f"{title}: {(time.process_time() - started) / len(results) * 1000:.0f} ms of CPU each")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["folds", "defaults", "fit"])
    parser.add_argument("data")
    arguments = parser.parse_args()
    images, masks = [], []
    for sample in map(load_sample, read_cohort(arguments.data).rows):
        if sample.source_mask is not None and sample.source_mask.any():
            images.append(to_grey(sample.source_frames[0]))
            masks.append(sample.source_mask[0])
    surveys = map_timed("survey", graph_cut.survey, [(image,) for image in images])
    if arguments.mode == "fit":
        write_json(graph_cut.DEFAULT_WEIGHTS_PATH, {"credit": CREDIT, "weights": graph_cut.fit_weights(surveys, masks)})
        return
    weights = [graph_cut.default_weights()] * FOLD_COUNT
    if arguments.mode == "folds":
        parts = [[index for index in range(len(masks)) if index % FOLD_COUNT != fold] for fold in range(FOLD_COUNT)]
        training = [([surveys[index] for index in part], [masks[index] for index in part]) for part in parts]
        weights = map_timed("fit", graph_cut.fit_weights, training)
    outlines = map_timed(
        "outline", graph_cut.outline, [(survey, weights[n % FOLD_COUNT]) for n, survey in enumerate(surveys)]
    )
    dice = np.array([overlap(outline[None], mask[None])["dice"] for outline, mask in zip(outlines, masks, strict=True)])
    print(f"{len(dice)} scans: median Dice {np.median(dice):.3f}, mean {dice.mean():.3f}, {sum(dice < 0.3)} under 0.3")


if __name__ == "__main__":
    main()
