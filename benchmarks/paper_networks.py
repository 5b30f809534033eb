"""The segmentation studies' `paper` networks at full size: each builds, learns one batch of phantoms, and exports.

Usage: python benchmarks/paper_networks.py [STEPS]
"""

import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import keras_ovary as ko
from keras_ovary.data.loading import load_sample
from keras_ovary.data.tables.rows import Row
from keras_ovary.imaging.pixels import resize_image
from keras_ovary.inference.litert import LiteExecutor
from keras_ovary.networks.conversion import SavedModelExecutor, convert_network
from keras_ovary.networks.keras_executor import KerasExecutor
from keras_ovary.pipeline.view import View
from keras_ovary.study.phantoms import write_phantoms
from keras_ovary.study.recipe import Recipe
from keras_ovary.training.plan import TrainingPlan
from keras_ovary.training.traced import TracedNetwork


def build_batch(rows: Sequence[Row], plan: TrainingPlan) -> tuple[np.ndarray, np.ndarray]:
    """Two phantoms, one of each class."""
    size, images, masks = plan.config["size"], [], []
    for row in {row.label: row for row in rows}.values():
        sample = load_sample(row)
        assert sample.expert_mask is not None
        frame_index = sample.expert_mask.sum(axis=(1, 2)).argmax()
        images.append(View(size).crop_frame(sample.frames[frame_index], sample.bounds))
        masks.append(
            resize_image(sample.expert_mask[frame_index].astype(np.uint8), size, size, nearest=True)[..., None]
        )
    return np.array(images, np.float32), np.array(np.eye(2) if plan.class_count else masks, np.float32)


def measure_network(title: str, plan: TrainingPlan, rows: Sequence[Row], step_count: int, directory: Path) -> None:
    started, network = time.monotonic(), TracedNetwork(plan)
    network.reset(0)
    (phase,) = network.phases
    compiled_model, (images, targets), losses = network.get_compiled_model(phase), build_batch(rows, plan), []
    for _ in range(step_count):
        compiled_model.reset_metrics()
        losses.append(float(compiled_model.train_on_batch(images, targets)))
    network.model.save_weights(directory / "net.weights.h5")
    keras_executor, changes = KerasExecutor(), []
    model = keras_executor.load("net", plan.config, directory / "net.weights.h5")
    expected = keras_executor("net", images[:1])[plan.output]
    for form, executor_class in ("tflite", LiteExecutor), ("savedmodel", SavedModelExecutor):
        convert_network(model, form, directory / form)
        changes.append(
            np.abs(executor_class({"net": directory / form})("net", images[:1])[plan.output] - expected).max()
        )
    print(
        f"{title}: {model.count_params() / 1e6:.1f} M weights at {plan.config['size']} px; loss {losses[0]:.3f} to "
        f"{losses[-1]:.3f} in {step_count} steps; largest change of a logit {changes[0]:.0e} in TFLite and "
        f"{changes[1]:.0e} in SavedModel; {time.monotonic() - started:.0f} s",
        flush=True,
    )


def main(step_count: int) -> None:
    for recipe in "adnexal_components", "mri_bot_eoc":
        study = Recipe.load(recipe).study(ko.Profile("paper"))
        with tempfile.TemporaryDirectory() as scratch:
            rows = ko.read_cohort(write_phantoms(study.phantoms, Path(scratch), patients=2, seed=0)).rows
            for name, part in study.parts.items():
                for plan in part.list_plans(class_count=2):
                    measure_network(f"{recipe}, {name}", plan, rows, step_count, Path(tempfile.mkdtemp(dir=scratch)))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 12)
