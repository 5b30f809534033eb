"""How a network is trained, as plain settings. Keras is imported only for a recipe's own Keras objects."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.training.keras_objects import describe_keras_object, find_callback_errors, get_default_rate

_OPTIMIZER_TITLES = {"adam": "Adam", "nesterov": "SGD with Nesterov momentum 0.9"}


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class Decay(Protocol):
    def compute_factor(self, progress: float, epoch: int, scores: list[float]) -> float:
        """Of the stage's rate. `progress` runs from 0 to 1, and `scores` are the earlier epochs' validation scores."""

    def describe(self) -> str: ...


@dataclass(frozen=True)
class Cosine:
    """The learning rate rises over the first twentieth of each stage, and falls to zero along a cosine.

    Examples
    --------
    >>> round(ko.Cosine().compute_factor(progress=0.5, epoch=5, scores=[]), 2)
    0.5
    """

    def compute_factor(self, progress: float, epoch: int, scores: list[float]) -> float:
        return min(1.0, 20 * progress) * (1 + math.cos(math.pi * progress)) / 2

    def describe(self) -> str:
        return "scheduled with warm-up and cosine decay"


@dataclass(frozen=True)
class StepDecay:
    """The learning rate falls at fixed intervals.

    Parameters
    ----------
    times : float
        The factor of each step.
    every : int
        The interval, in epochs.

    Examples
    --------
    >>> ko.StepDecay(0.5, every=7).compute_factor(progress=0.3, epoch=14, scores=[])
    0.25
    """

    times: float
    every: int

    def compute_factor(self, progress: float, epoch: int, scores: list[float]) -> float:
        return float(self.times ** (epoch // self.every))

    def describe(self) -> str:
        return f"multiplied by {self.times:g} every {_format_count(self.every, 'epoch')}"


@dataclass(frozen=True)
class Plateau:
    """The learning rate falls when the validation accuracy, or Dice, stops improving.

    Parameters
    ----------
    times : float
        The factor of each reduction.
    after : int
        The number of consecutive epochs without improvement.

    Examples
    --------
    >>> ko.Plateau(0.5, after=2).compute_factor(progress=0.3, epoch=3, scores=[0.8, 0.7, 0.8])
    0.5
    """

    times: float
    after: int

    def compute_factor(self, progress: float, epoch: int, scores: list[float]) -> float:
        best_score, stale_epochs, reduction_count = -math.inf, 0, 0
        for score in scores:
            best_score, stale_epochs = (score, 0) if score > best_score else (best_score, stale_epochs + 1)
            if stale_epochs == self.after:
                stale_epochs, reduction_count = 0, reduction_count + 1
        return float(self.times**reduction_count)

    def describe(self) -> str:
        epochs = _format_count(self.after, "epoch")
        return f"multiplied by {self.times:g} after {epochs} without a better validation accuracy"


@dataclass(frozen=True)
class Stage:
    rate: float | None = None
    epochs: int = 1

    blocks: ClassVar[int | None]
    """How many of the backbone's top blocks are trained; None for all."""
    by: ClassVar[str | None]

    def get_rate_multiplier(self, depth: int) -> float:
        """For the block that lies `depth` blocks below the top one."""
        return 1.0

    def describe(self) -> str:
        if self.blocks == 0:
            return "the new layers alone"
        blocks = "the top block" if self.blocks == 1 else f"the top {self.blocks} blocks"
        layers = "the whole network" if self.blocks is None else f"{blocks} as well"
        return layers + (f", unfrozen {self.by} by {self.by} while the validation loss improved" if self.by else "")


@dataclass(frozen=True)
class Head(Stage):
    """A stage that trains only the new layers on top of the backbone.

    Parameters
    ----------
    rate : float, optional
        The learning rate; by default that of the schedule's Keras optimiser.
    epochs : int
        The maximum number of epochs.

    Examples
    --------
    >>> ko.Head(1e-3, epochs=5).describe()
    'the new layers alone'
    """

    blocks = 0
    by = None


@dataclass(frozen=True)
class Unfreeze(Stage):
    """A stage that also trains the backbone.

    Parameters
    ----------
    rate : float, optional
        The learning rate; by default that of the schedule's Keras optimiser.
    epochs : int
        The maximum number of epochs; with `by`, for each step.
    blocks : int, optional
        How many of the top blocks are trained; by default all.
    by : {"layer", "block"}, optional
        Unfreeze one more layer or block at a time, until one does not lower the validation loss.

    Examples
    --------
    >>> ko.Unfreeze(1e-4, epochs=10, blocks=3).describe()
    'the top 3 blocks as well'
    """

    blocks: int | None = None  # type: ignore[misc]
    by: Literal["layer", "block"] | None = None  # type: ignore[misc]


@dataclass(frozen=True)
class FineTune(Unfreeze):
    """An `Unfreeze` stage in which lower blocks learn more slowly.

    Parameters
    ----------
    rate : float
        The learning rate of the new layers.
    epochs, blocks, by
        As for `Unfreeze`.
    top : float
        The learning rate of the backbone's top block.
    taper : float
        The ratio of each lower block's rate to that of the block above it.

    Examples
    --------
    >>> ko.FineTune(1e-3, epochs=10, top=5e-4, taper=0.5).get_rate_multiplier(depth=1)
    0.25
    """

    top: float = 1e-4
    taper: float = 0.8

    def __post_init__(self) -> None:
        if not self.rate:
            raise Refusal(f"FineTune needs the `rate` of its new layers, beside top={self.top:g}.")

    def get_rate_multiplier(self, depth: int) -> float:
        return float(self.top / (self.rate or self.top) * self.taper**depth)

    def describe(self) -> str:
        return f"{super().describe()}, the topmost at {self.top:g} and each lower one at {self.taper:g} times the last"


@dataclass(frozen=True, init=False)
class Schedule:
    """The stages of a network's training, and what they share.

    Parameters
    ----------
    *stages : Head, Unfreeze or FineTune
        In order, with non-decreasing `blocks`. Each starts with a fresh optimiser and fresh callbacks.
    optimizer : {"adam", "nesterov"} or keras.optimizers.Optimizer
        A Keras optimiser is cloned, and keeps its learning rate or `LearningRateSchedule` in stages without a `rate`.
    batch : int
        The batch size, in images.
    decay : Cosine, StepDecay or Plateau, optional
        How the learning rate changes within each stage.
    patience : int, optional
        End a stage after that many epochs without a lower validation loss, and restore the best epoch.
    batch_norm : {"moving", "held"}
        Whether the backbone's BatchNorm statistics follow the data, also in frozen layers, or stay constant.
    passes : int
        The number of augmented passes over the training set in one epoch.
    callbacks : sequence of keras.callbacks.Callback
        Their logs hold `loss`, `val_loss`, and `val_accuracy` or, for masks, `val_dice`.

    Examples
    --------
    >>> ko.Schedule(ko.Head(1e-3, epochs=1), batch=8).describe()
    'Training used Adam and batches of 8: the new layers alone (rate 0.001, 1 epoch).'
    """

    stages: tuple[Stage, ...]
    optimizer: Any
    batch: int
    decay: Decay | None
    patience: int | None
    batch_norm: Literal["held", "moving"]
    passes: int
    callbacks: Sequence[Any]

    def __init__(
        self,
        *stages: Stage,
        optimizer: Any = "adam",
        batch: int = 16,
        decay: Decay | None = None,
        patience: int | None = None,
        batch_norm: Literal["held", "moving"] = "moving",
        passes: int = 1,
        callbacks: Sequence[Any] = (),
    ) -> None:
        callbacks = tuple(callbacks)
        arguments = dict(locals())
        self.__dict__.update({name: arguments[name] for name in self.__dataclass_fields__})
        raise_if_errors([*self._find_stage_errors(), *self._find_optimizer_errors()])

    @property
    def reads_validation(self) -> bool:
        """Whether a validation loss can change the course of training."""
        return bool(self.patience or self.callbacks or any(stage.by for stage in self.stages))

    def with_one_pass(self) -> "Schedule":
        settings = {name: value for name, value in vars(self).items() if name not in ("stages", "passes")}
        return Schedule(*self.stages, **settings)

    def validate(self, score_name: str) -> None:
        if self.callbacks:
            raise_if_errors(find_callback_errors(self.callbacks, ("loss", "val_loss", score_name)))

    def describe(self) -> str:
        optimizer, limit = self.optimizer, "at most " if self.patience or self.callbacks else ""
        title = _OPTIMIZER_TITLES.get(optimizer) or describe_keras_object(optimizer, "learning_rate")
        stages = ", then ".join(
            f"{stage.describe()} (rate {self._describe_rate(stage)}, {limit}{_format_count(stage.epochs, 'epoch')})"
            for stage in self.stages
        )
        text = f"Training used {title} and batches of {self.batch}: {stages}."
        if self.passes > 1:
            text += f" An epoch was {self.passes} augmented passes over the training set."
        if self.decay:
            text += f" The rate was {self.decay.describe()}."
        if self.patience:
            epochs = _format_count(self.patience, "epoch")
            text += f" Training stopped after {epochs} without a lower inner validation loss."
        if self.callbacks:
            text += f" Each stage ran with Keras's callbacks: {', '.join(map(describe_keras_object, self.callbacks))}."
        return text

    def _describe_rate(self, stage: Stage) -> str:
        rate = stage.rate or self.optimizer.get_config()["learning_rate"]
        return f"{rate:g}" if isinstance(rate, int | float) else describe_keras_object(self.optimizer._learning_rate)

    def _find_stage_errors(self) -> Iterator[str]:
        blocks = [math.inf if stage.blocks is None else stage.blocks for stage in self.stages]
        if not blocks or blocks != sorted(blocks) or blocks[0] < 0:
            yield f"`stages` must be at least one, with non-negative and non-decreasing `blocks`; got {blocks}."
        counts = [("batch", self.batch), ("passes", self.passes), *(("epochs", stage.epochs) for stage in self.stages)]
        yield from (f"`{name}` must be at least 1; got {count}." for name, count in counts if count < 1)
        if self.batch_norm not in ("held", "moving"):
            yield f"`batch_norm` must be 'held' or 'moving'; got {self.batch_norm!r}."
        for stage in self.stages:
            if stage.by not in (None, "layer", "block"):
                yield f"`by` must be 'layer' or 'block'; got {stage.by!r}."
            if stage.rate is not None and not stage.rate > 0:
                yield f"`rate` must be positive; got {stage.rate}."

    def _find_optimizer_errors(self) -> Iterator[str]:
        rates = [stage.rate for stage in self.stages]
        if isinstance(self.optimizer, str) and self.optimizer in _OPTIMIZER_TITLES:
            if None in rates:
                yield f"Every stage needs a `rate` with optimizer={self.optimizer!r}; got {rates}."
            return
        is_optimizer = hasattr(self.optimizer, "update_step") and not isinstance(self.optimizer, type)
        own_rate = self.optimizer.get_config().get("learning_rate") if is_optimizer else None
        if own_rate is None:
            yield (
                "`optimizer` must be 'adam', 'nesterov' or an instance of a Keras optimiser with one learning rate; "
                f"got {self.optimizer!r}."
            )
        elif not isinstance(own_rate, int | float):
            if any(rates) or self.decay:
                yield "`optimizer` has its own LearningRateSchedule. Remove `decay` and every stage's `rate`."
        elif None not in rates and not any(
            math.isclose(own_rate, rate, rel_tol=1e-6)
            for rate in (*rates, get_default_rate(self.optimizer))
            if isinstance(rate, float)
        ):
            yield (
                f"`optimizer` has the learning rate {own_rate:g}, but its stages have {rates}. Leave a stage's `rate` "
                "out to use the optimiser's, as in Head(epochs=5), or give the optimiser none."
            )
