"""The time in which a U-Net reaches a median Dice of 0.95 from a tight box, in keras-ovary and in MONAI.

At each input size, each library trains a new network on the same crops for an increasing number of epochs, and is
scored at full size on inner validation patients. Its time is its shortest successful training, building included.
Usage: python benchmarks/box_outline.py COHORT.csv PYTHON_WITH_MONAI
"""

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import keras_ovary as ko
from keras_ovary.data.checks.cohort import check_cohort
from keras_ovary.data.store import SampleStore
from keras_ovary.imaging.outlines import finish_outline
from keras_ovary.imaging.overlap import overlap
from keras_ovary.imaging.pixels import resize_image, to_rgb
from keras_ovary.study.splits import GivenSplit, Patients
from keras_ovary.training.examples import Examples
from keras_ovary.training.model_cache import ModelCache

TARGET_DICE = 0.95
SIZES = 48, 64, 96
EPOCHS = 1, 2, 3, 5, 7, 10, 14, 20

Lesion = tuple[np.ndarray, np.ndarray]


class Crops(NamedTuple):
    images: np.ndarray
    masks: np.ndarray
    full_size_masks: list[np.ndarray]


# From epochs, training crops, validation crops and a directory, to seconds and validation logits.
Train = Callable[[int, Crops, Crops, Path], tuple[float, np.ndarray]]


def load_lesions(table: Path, directory: Path) -> Iterator[list[Lesion]]:
    """For training, then for validation: the image and the mask inside each scan's box."""
    cohort, store = ko.read_cohort(table), SampleStore(directory)
    findings = check_cohort(cohort, keep=lambda index, sample: store.put(str(index), sample))
    rows = {index: row for index, row in enumerate(cohort.rows) if index not in findings.dropped}
    (partition,) = GivenSplit().build_partitions(Patients(rows, findings.groups, seed=0))
    for indices in partition.train, partition.validation:
        samples = (store.get(str(index), rows[index]) for index in indices)
        yield [
            (np.array(sample.frames[0][box.slices]), np.array(sample.expert_mask[0][box.slices]))
            for sample in samples
            if sample.expert_mask is not None and (box := sample.prompt)
        ]


def resize_lesions(lesions: list[Lesion], size: int) -> Crops:
    images = np.stack([to_rgb(resize_image(image, size, size)) for image, _ in lesions])
    masks = np.array([resize_image(mask.astype(np.uint8) * 255, size, size) > 127 for _, mask in lesions], np.uint8)
    return Crops(images, masks, [mask for _, mask in lesions])


def compute_median_dice(logits: np.ndarray, masks: list[np.ndarray]) -> float:
    scores = []
    for probabilities, mask in zip(1 / (1 + np.exp(-logits)), masks, strict=True):
        predicted_mask = finish_outline(resize_image(probabilities, *mask.shape))
        scores.append(overlap(predicted_mask[None], mask[None])["dice"])
    return float(np.median(scores))


def build_examples(crops: Crops) -> Examples:
    count = len(crops.images)
    return Examples(
        range(count), lambda key, rng: (crops.images[key], crops.masks[key]), np.ones(count), np.ones(count)
    )


def train_keras_ovary(epochs: int, training: Crops, validation: Crops, directory: Path) -> tuple[float, np.ndarray]:
    schedule = ko.Schedule(ko.Unfreeze(3e-3, epochs), batch=12, decay=ko.Cosine())
    size, model_cache = training.images.shape[1], ModelCache(directory)
    plan = ko.UNet(size=size, width=32, encoder="resnet18_half", schedule=schedule).build_plan(class_count=2)
    started = time.monotonic()
    weights = directory / f"{size}-{epochs}.weights.h5"
    model_cache.train("net", plan, build_examples(training).augment(ko.Flip()), build_examples(validation), 0, weights)
    seconds = time.monotonic() - started
    return seconds, model_cache.networks("net", validation.images.astype(np.float32))["mask"][..., 0]


def train_monai(
    python: str, epochs: int, training: Crops, validation: Crops, directory: Path
) -> tuple[float, np.ndarray]:
    np.savez(directory / "crops.npz", images=training.images, masks=training.masks, validation=validation.images)
    subprocess.run([python, Path(__file__).with_name("box_outline_monai.py"), directory, str(epochs)], check=True)
    result = np.load(directory / "monai.npz")
    return float(result["seconds"]), result["logits"]


def measure_time_to_target(name: str, train: Train, subsets: list[list[Lesion]], directory: Path) -> float:
    """The search at a size stops once a training takes longer than the shortest successful one."""
    best_seconds = math.inf
    for size in SIZES:
        training, validation = (resize_lesions(lesions, size) for lesions in subsets)
        for epochs in EPOCHS:
            seconds, logits = train(epochs, training, validation, directory)
            dice = compute_median_dice(logits, validation.full_size_masks)
            print(f"{name}: {size} px, {epochs} epochs, {seconds:.1f} s, median Dice {dice:.4f}", flush=True)
            if dice >= TARGET_DICE:
                best_seconds = min(best_seconds, seconds)
            if dice >= TARGET_DICE or seconds > best_seconds:
                break
    return best_seconds


def main(table: Path, python: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        subsets = list(load_lesions(table, directory))
        seconds = measure_time_to_target("keras-ovary", train_keras_ovary, subsets, directory)
        peer_seconds = measure_time_to_target("MONAI", partial(train_monai, python), subsets, directory)
    print(f"keras-ovary {seconds:.1f} s, MONAI {peer_seconds:.1f} s: {peer_seconds / seconds:.1f} times as fast")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
