"""How long a plan will take, from a few timed steps. Training then reuses their traces."""

import time
from collections.abc import Callable
from functools import partial

import keras
import numpy as np

from keras_ovary.training.examples import Batch
from keras_ovary.training.traced import TracedNetwork

# A stage that stops early is assumed to last this many times its `patience`, and `by` this many phases.
PATIENCE_MULTIPLE, STEPWISE_PHASE_COUNT = 3, 2
# In gradient steps: an epoch's validation, for a quarter as many examples, and drawing the examples.
EPOCH_OVERHEAD = 1.25
MIN_TIMED_SECONDS = 0.2


def estimate_training_seconds(network: TracedNetwork, example_count: int, job_count: int) -> float:
    plan, schedule = network.plan, network.plan.schedule
    size, seconds = plan.config["size"], 0.0
    if network.trunk and plan.views:
        is_constant = (schedule.batch_norm == "held" or not network.batch_norms) and plan.weights != "none"
        fill_count = 1.25 if is_constant and plan.standardise == "pretrained" else job_count
        seconds += example_count * fill_count * measure_forward_seconds(network.trunk, plan.views)
    targets = np.zeros(schedule.batch, int) if plan.class_count else np.ones((schedule.batch, size, size, 1), "f")
    step_count = -(-example_count * schedule.passes // schedule.batch)
    for stage in schedule.stages:
        for phase in [phase for phase in network.phases if phase.stage is stage][:STEPWISE_PHASE_COUNT]:
            model = network.get_compiled_model(phase)
            images = _draw_inputs(model, schedule.batch)
            batch = Batch(images, targets, np.ones(len(images), np.float32))
            step_seconds = _measure_seconds(partial(model.train_on_batch, images, *network.encode_targets(batch)))
            epochs = min(stage.epochs, PATIENCE_MULTIPLE * (schedule.patience or stage.epochs))
            seconds += job_count * epochs * step_count * step_seconds * EPOCH_OVERHEAD
    return seconds


def measure_forward_seconds(model: keras.Model, image_count: int) -> float:
    return _measure_seconds(partial(model.predict_on_batch, _draw_inputs(model, image_count)))


def _draw_inputs(model: keras.Model, count: int) -> np.ndarray:
    return np.random.default_rng(0).random((count, *model.input.shape[1:]), np.float32)


def _measure_seconds(function: Callable[[], object]) -> float:
    """Of one call, once it is traced."""
    function()
    start_time, call_count = time.monotonic(), 0
    while (elapsed := time.monotonic() - start_time) < MIN_TIMED_SECONDS:
        function()
        call_count += 1
    return elapsed / call_count
