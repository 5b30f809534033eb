"""A network that is built and traced once, and then reinitialised and trained for every fold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_ovary.networks.build import build, list_blocks, load_backbone_weights, reinitialise
from keras_ovary.networks.hardware import trains_in_bfloat16
from keras_ovary.networks.layers import list_sublayers
from keras_ovary.training.batch_norm import MAX_MOMENTUM, list_batch_norms
from keras_ovary.training.examples import Batch
from keras_ovary.training.optimizers import create_optimizer
from keras_ovary.training.plan import TrainingPlan
from keras_ovary.training.schedule import Stage


@dataclass(frozen=True, eq=False)
class Phase:
    """A period of training with one set of trainable layers."""

    name: str
    stage: Stage
    frozen: list[keras.Layer]
    source: str | None
    """The block whose cached output is the input; None for the image."""


class TracedNetwork:
    def __init__(self, plan: TrainingPlan) -> None:
        self.plan = plan
        bfloat16 = trains_in_bfloat16(bool(plan.backbone and plan.backbone.bfloat16_is_faster))
        self.model = build(plan.config, bfloat16=bfloat16)
        self.blocks = list_blocks(self.model)
        self.backbone_layers = [layer for block in self.blocks for layer in block.layers]
        self.batch_norms = list_batch_norms(self.model)
        for layer in self.batch_norms:
            layer.momentum = min(layer.momentum, MAX_MOMENTUM)
        self._tensors = {block.name: block.output for block in self.blocks}
        if plan.class_count:
            self._tensors["pooled"] = self.model.get_layer("pooled").output
        self.phases = [phase for stage in plan.schedule.stages for phase in self._list_phases(stage)]
        sources = {name: self._tensors[name] for name in sorted({p.source for p in self.phases if p.source})}
        self.trunk = keras.Model(self.model.input, sources) if sources else None
        self.loss = plan.loss.create_function(plan.class_count)
        self._compiled: dict[Phase, tuple[keras.Model, list[Any]]] = {}

    def reset(self, seed: int) -> None:
        """Remove every effect of earlier jobs."""
        reinitialise(self.model, seed)
        if self.plan.backbone:
            load_backbone_weights(self.model, self.plan.config, self.plan.backbone, self.plan.weights, seed)

    def get_compiled_model(self, phase: Phase) -> keras.Model:
        """The part of the network that the phase runs, with an optimiser in its initial state."""
        self._freeze(phase)
        if phase not in self._compiled:
            source = self.model.input if phase.source is None else self._tensors[phase.source]
            model = keras.Model(source, self.model.output[self.plan.output])
            model.compile(create_optimizer(self.plan.schedule.optimizer, phase.stage, model, self.blocks), self.loss)
            # Nearly all are zero, and need no copy.
            values = (variable.numpy() for variable in model.optimizer.variables)
            self._compiled[phase] = model, [value if value.any() else 0 for value in values]
        model, initial_values = self._compiled[phase]
        for variable, value in zip(model.optimizer.variables, initial_values, strict=True):
            variable.assign(np.full(variable.shape, value, variable.dtype))
        return model

    def encode_targets(self, batch: Batch) -> tuple[np.ndarray, ...]:
        """The loss's targets and, for classes, the sample weights."""
        if not self.plan.class_count:
            return (batch.targets,)
        return np.eye(self.plan.class_count, dtype=np.float32)[batch.targets], batch.weights

    def _list_phases(self, stage: Stage) -> Iterator[Phase]:
        block_count = len(self.blocks) if stage.blocks is None else min(stage.blocks, len(self.blocks))
        for count in range(1, block_count + 1) if stage.by and block_count else [block_count]:
            below = self.blocks[: len(self.blocks) - count]
            frozen = [layer for block in below for layer in block.layers]
            name, source = (f"top {count} blocks", below[-1].name) if below else ("all layers", None)
            if stage.blocks == 0:
                name, source = "head", "pooled" if "pooled" in self._tensors else source
            source = source if self.plan.views else None
            if stage.by != "layer" or not count:
                yield Phase(name, stage, frozen, source)
                continue
            # A layer with a kernel is unfrozen together with the BatchNorm that follows it.
            leaves = {
                f"{layer.name}/{number}" if leaf is not layer else layer.name: leaf
                for layer in self.blocks[len(below)].layers
                for number, leaf in enumerate(list_sublayers(layer))
                if len(list_sublayers(leaf)) == 1
            }
            for index, (name, leaf) in reversed(list(enumerate(leaves.items()))):
                if any(len(weight.shape) > 1 for weight in leaf.weights):
                    yield Phase(f"down to {name}", stage, [*frozen, *list(leaves.values())[:index]], source)

    def _freeze(self, phase: Phase) -> None:
        """Freezing a BatchNorm layer would stop its statistics too, so it is the weights that are frozen."""
        for layer in self.backbone_layers:
            layer.trainable = False  # Only a change of this flag reaches the layer's weights.
            layer.trainable = True
            for batch_norm in list_batch_norms(layer):
                batch_norm.trainable = self.plan.schedule.batch_norm == "moving"
        for layer in phase.frozen:
            for weight in layer.trainable_weights:
                weight.trainable = False
