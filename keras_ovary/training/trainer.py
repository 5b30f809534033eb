"""The training loop of every network."""

import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import keras
import numpy as np
from keras.callbacks import CallbackList

from keras_ovary.errors import Refusal
from keras_ovary.networks.build import set_mask_prior, set_standardisation
from keras_ovary.pipeline.view import Z_MEAN, Z_STD
from keras_ovary.progress import show_progress
from keras_ovary.training.batch_norm import estimate_statistics, has_statistics, list_batch_norms
from keras_ovary.training.checkpoint import TrainingState, load_training_state, restore_checkpoint, save_checkpoint
from keras_ovary.training.examples import Batch, Examples, derive_seed
from keras_ovary.training.frozen import FrozenCache
from keras_ovary.training.keras_objects import clone_callbacks
from keras_ovary.training.plan import Epoch
from keras_ovary.training.traced import Phase, TracedNetwork

SAMPLE_BATCH_COUNT = 8
# For cached layers. An update fraction of 1.0 amplifies low-variance channels, and degrades pretrained features.
CACHED_UPDATE_FRACTION = 0.4
# After this many steps, 12 % of a moving average's initial value remains.
MIN_AVERAGING_STEPS = 20
# Where epochs are quick, the next checkpoint waits this many times as long as the last took, up to a limit.
CHECKPOINT_SPACING, MAX_UNSAVED_SECONDS = 20, 10.0


class Trainer:
    """Trains a network from its start. The result depends on the arguments alone, also after an interruption."""

    def __init__(self, network: TracedNetwork, seed: int, checkpoint: Path, title: str) -> None:
        self.network, self.seed, self.checkpoint, self.title = network, seed, checkpoint, title
        self.plan, self.schedule = network.plan, network.plan.schedule
        self._next_checkpoint_time = 0.0

    def train(self, training: Examples, validation: Examples, cache_directory: Path) -> list[Epoch]:
        state, phases, views = load_training_state(self.checkpoint), self.network.phases, self.plan.views
        self.network.reset(self.seed)
        self._standardise(training)
        if not self.plan.class_count:
            fractions = [batch.targets.mean() for batch in self._sample_batches(training)]
            set_mask_prior(self.network.model, float(np.mean(fractions)))
        self._initialise_batch_norm(training)
        if views and self.network.trunk:
            cache = FrozenCache(self.network.trunk, cache_directory, training.variation, training.preparation)
            cache.fill(training, views, self.title)
            cache.fill(validation, 1, self.title)
        while state.phase < len(phases):
            phase, data = phases[state.phase], (training, validation)
            if views and phase.source:
                data = cache.get_outputs(phase.source, training, views), cache.get_outputs(phase.source, validation, 1)
            self._run_phase(phase, *data, state)
            has_improved = state.stale_epochs < len(state.scores)
            state = TrainingState(state.phase + 1, state.best_loss, state.history)
            # Only `by` makes several phases of one stage.
            while not has_improved and state.phase < len(phases) and phases[state.phase].stage is phase.stage:
                state.phase += 1
        return state.history

    def _sample_batches(self, training: Examples) -> Iterable[Batch]:
        """Full batches of plain examples: statistics of augmented ones would not fit the scans that are predicted."""
        size = min(self.schedule.batch, len(training))
        order = np.random.default_rng(derive_seed(self.seed, "sample")).permutation(len(training))
        return training.select(order[: size * min(SAMPLE_BATCH_COUNT, len(order) // size)]).iterate_in_order(size)

    def _standardise(self, training: Examples) -> None:
        if self.plan.standardise == "slice":
            set_standardisation(self.network.model, Z_MEAN, Z_STD)
        elif self.plan.standardise == "training set":
            sums = np.zeros((2, 3))
            for images, *_ in training.iterate_in_order(self.schedule.batch):
                sums += [(images**power).mean(axis=(1, 2), dtype=np.float64).sum(axis=0) for power in (1, 2)]
            mean, square = sums / len(training)
            set_standardisation(self.network.model, mean, np.sqrt(np.maximum(square - mean**2, 0)))

    def _initialise_batch_norm(self, training: Examples) -> None:
        """Pretrained statistics hold only for the input that they were measured on, and random ones for none."""
        fraction = 1.0
        if self.plan.standardise == "pretrained" and self.schedule.batch_norm == "held":
            fraction = 0.0
        elif self.plan.standardise == "pretrained" and self.network.trunk:
            fraction = CACHED_UPDATE_FRACTION
        updates = [(layer, fraction if has_statistics(layer) else 1.0) for layer in self.network.batch_norms]
        for layer, layer_fraction in updates:
            layer.trainable = layer_fraction > 0
        batches = (batch.images for batch in self._sample_batches(training))
        estimate_statistics(self.network.model, [update for update in updates if update[1]], batches)

    def _refresh_batch_norm(self, model: keras.Model, training: Examples) -> None:
        updates = [(layer, 1.0) for layer in list_batch_norms(model) if layer.trainable]
        estimate_statistics(model, updates, (batch.images for batch in self._sample_batches(training)))

    def _can_average_lag(self, step_count: int) -> bool:
        """Moving averages catch up with the weights only where the rate decays to zero, over enough steps."""
        schedule, epochs = self.schedule, self.schedule.stages[-1].epochs
        is_annealed = schedule.decay is not None and schedule.decay.compute_factor(1.0, epochs, []) < 1e-9
        return schedule.reads_validation or not is_annealed or epochs * step_count < MIN_AVERAGING_STEPS

    def _run_phase(self, phase: Phase, training: Examples, validation: Examples, state: TrainingState) -> None:
        model, schedule, epochs = self.network.get_compiled_model(phase), self.schedule, phase.stage.epochs
        step_count = training.count_steps(schedule.batch, schedule.passes)
        clones = clone_callbacks(schedule.callbacks)
        callbacks = CallbackList(clones, model=model, verbose=0, epochs=epochs, steps=step_count)
        model.stop_training = state.is_stopped
        callbacks.on_train_begin()
        if state.scores:
            restore_checkpoint(self.checkpoint, model, clones)
        elif schedule.patience:
            state.best_weights = model.get_weights()
        with show_progress(f"{self.title}: {phase.name}", (epochs - len(state.scores)) * step_count) as advance:
            while len(state.scores) < epochs and not model.stop_training:
                if state.stale_epochs >= (schedule.patience or math.inf):
                    break
                callbacks.on_epoch_begin(len(state.scores))
                loss = self._train_epoch(model, phase, training, state, callbacks, advance)
                if self._can_average_lag(step_count):
                    self._refresh_batch_norm(model, training)
                validation_loss, score = self.evaluate(model, validation.iterate_in_order(schedule.batch))
                if not math.isfinite(loss + validation_loss):
                    raise Refusal(f"{self.title} diverged in the phase '{phase.name}'. Lower its learning rate.")
                state.stale_epochs += 1
                if validation_loss < state.best_loss:
                    state.best_loss, state.stale_epochs = validation_loss, 0
                    state.best_weights = model.get_weights() if schedule.patience else []
                logs = {"loss": loss, "val_loss": validation_loss, self.plan.score_name: score}
                callbacks.on_epoch_end(len(state.scores), logs)
                state.scores.append(score)
                state.is_stopped = model.stop_training
                metrics = {"loss": loss, "validation_loss": validation_loss, "validation_score": score}
                state.history.append({"stage": phase.name, "epoch": len(state.history) + 1, **metrics})
                self._save_checkpoint(state, model, clones)
        if model.optimizer.use_ema:
            model.optimizer.finalize_variable_values(model.trainable_weights)
            self._refresh_batch_norm(model, training)
        callbacks.on_train_end()
        if state.best_weights:
            model.set_weights(state.best_weights)

    def _save_checkpoint(self, state: TrainingState, model: keras.Model, callbacks: list[object]) -> None:
        if (start_time := time.monotonic()) >= self._next_checkpoint_time:
            save_checkpoint(self.checkpoint, state, model, callbacks)
            end_time = time.monotonic()
            delay = min(CHECKPOINT_SPACING * (end_time - start_time), MAX_UNSAVED_SECONDS)
            self._next_checkpoint_time = end_time + delay

    def _train_epoch(
        self,
        model: keras.Model,
        phase: Phase,
        training: Examples,
        state: TrainingState,
        callbacks: CallbackList,
        advance: Callable[[], None],
    ) -> float:
        schedule, epoch, total_loss = self.schedule, len(state.scores), 0.0
        step_count = training.count_steps(schedule.batch, schedule.passes)
        seed = derive_seed(self.seed, state.phase, epoch)
        # Between epochs the optimiser holds the undecayed rate, which a callback may change. Through `str`, the
        # float32 value becomes the decimal that it represents.
        rate = float(str(keras.ops.convert_to_numpy(model.optimizer.learning_rate)))
        for step, batch in enumerate(training.iterate_shuffled(schedule.batch, schedule.passes, seed)):
            if schedule.decay:
                progress = (epoch + (step + 0.5) / step_count) / phase.stage.epochs
                model.optimizer.learning_rate = rate * schedule.decay.compute_factor(progress, epoch, state.scores)
            callbacks.on_train_batch_begin(step)
            model.reset_metrics()
            total_loss += float(model.train_on_batch(batch.images, *self.network.encode_targets(batch)))
            callbacks.on_train_batch_end(step, {"loss": total_loss / (step + 1)})
            advance()
            if model.stop_training:
                break
        if schedule.decay:
            model.optimizer.learning_rate = rate
        return total_loss / (step + 1)

    def evaluate(self, model: keras.Model, batches: Iterable[Batch]) -> tuple[float, float]:
        """The loss, and the accuracy or the pooled Dice."""
        total_loss, example_count, numerator, denominator = 0.0, 0, 0.0, 0.0
        for batch in batches:
            logits, (targets, *weights) = model.predict_on_batch(batch.images), self.network.encode_targets(batch)
            total_loss += float(self.network.loss(targets, logits, *weights)) * len(logits)
            example_count += len(logits)
            if self.plan.class_count:
                numerator, denominator = numerator + (logits.argmax(axis=1) == batch.targets).sum(), example_count
            else:
                mask = logits[..., -1:] > 0
                numerator, denominator = numerator + 2 * targets[mask].sum(), denominator + mask.sum() + targets.sum()
        return total_loss / example_count, float(numerator / max(denominator, 1))
