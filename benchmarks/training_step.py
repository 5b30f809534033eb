"""Seconds per `paper` training step: keras-ovary with its input pipeline, and Keras `fit` on arrays in memory.

    python benchmarks/training_step.py COHORT.csv [--member mobilenet] [--steps 6] [--rounds 2]

The network is a member of Ovry-Dx with all layers trainable. That recipe has the longest chain of augmentations, and
MobileNet the shortest step to overlap it with. The two alternate, each training for one step and for several more. The
difference excludes tracing, validation and saving.
"""

import argparse
import itertools
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

import keras_ovary as ko
from keras_ovary.data.cache import DiskCache
from keras_ovary.data.loading import load_sample
from keras_ovary.data.store import SampleStore
from keras_ovary.pipeline.step import Runtime
from keras_ovary.study.job import Job, SampleSource
from keras_ovary.study.out_of_fold import fit_preparation
from keras_ovary.study.recipe import Recipe
from keras_ovary.training.model_cache import ModelCache


def create_job(table: Path, row_count: int, study: ko.Study, directory: Path) -> Job:
    """A job on `row_count` shuffled rows, repeated if necessary, with the study's preparing steps fitted."""
    cohort, store, model_cache = ko.read_cohort(table), SampleStore(directory / "samples"), ModelCache(directory)
    order = np.resize(np.random.default_rng(0).permutation(len(cohort.rows)), row_count)
    rows = {index: cohort.rows[source_index] for index, source_index in enumerate(order)}
    for index, row in rows.items():
        store.put(str(index), load_sample(row))
    job = Job(
        name="1",
        seed=0,
        classes=tuple(cohort.classes),
        train=tuple(rows),
        validation=(0, 1),
        source=SampleSource(rows, list(rows), store, Runtime(model_cache.networks, DiskCache(directory / "cache"))),
        model_cache=model_cache,
        directory=directory,
    )
    return fit_preparation(study, job)


def measure_step_seconds(table: Path, member: str, steps: int, rounds: int, directory: Path) -> dict[str, float]:
    study = Recipe.load("ovry_dx").study(ko.Profile("paper"), weights="hub")
    part = study.members[member]
    assert isinstance(part, ko.Transfer)
    batch_size, stage = part.schedule.batch, ko.Unfreeze(part.schedule.stages[-1].rate, epochs=1)
    # The training set's mean is measured once for a whole training, so it is not part of a step.
    part = replace(part, standardise="pretrained", schedule=ko.Schedule(stage, optimizer="nesterov", batch=batch_size))
    job = replace(create_job(table, batch_size * (1 + steps), study, directory), part_name=member)
    counter = itertools.count()

    def train_with_keras_ovary(step_count: int) -> None:
        train = job.train[: step_count * batch_size]
        part.fit_fold(replace(job, train=train, directory=directory / str(next(counter))))

    train_with_keras_ovary(1 + steps)  # Traces the step, and finds each scan's area, as a study's first fold does.
    traced_model = job.model_cache.get_traced_network(part.build_plan(len(job.classes))).model
    model = keras.Model(traced_model.input, traced_model.output["logits"])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(stage.rate, momentum=0.9, nesterov=True), loss)
    images = np.random.default_rng(0).uniform(0, 255, (len(job.train), *model.input_shape[1:])).astype(np.float32)
    labels = np.array([job.get_label(index) for index in job.train])

    def train_with_keras(step_count: int) -> None:
        image_count = step_count * batch_size
        model.fit(images[:image_count], labels[:image_count], batch_size=batch_size, verbose=0)

    train_with_keras(1)
    seconds = np.zeros((rounds, 2, 2))
    for round_index, is_long, trainer_index in np.ndindex(seconds.shape):
        started = time.perf_counter()
        (train_with_keras_ovary, train_with_keras)[trainer_index](1 + is_long * steps)
        seconds[round_index, is_long, trainer_index] = time.perf_counter() - started
    short_seconds, long_seconds = seconds.min(axis=0)
    return dict(zip(("keras_ovary", "keras"), (long_seconds - short_seconds) / steps, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--member", default="mobilenet", choices=["mobilenet", "resnet50", "vgg16"])
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=2)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure_step_seconds(**vars(parser.parse_args()), directory=Path(scratch))))
