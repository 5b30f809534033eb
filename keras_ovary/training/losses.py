"""The losses that a recipe chooses from, and the adapter for Keras's own. Keras is imported only to create one."""

import inspect
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from keras_ovary.errors import Refusal
from keras_ovary.training.keras_objects import describe_keras_object


class Loss(ABC):
    is_for_masks: ClassVar[bool | None] = False
    """None if it can serve both masks and classes."""

    @abstractmethod
    def create_function(self, class_count: int | None) -> Any:
        """A Keras loss of (targets, logits). Targets are one-hot, or masks where `class_count` is None."""

    @abstractmethod
    def describe(self) -> str: ...

    def validate(self, class_count: int | None) -> None:
        if self.is_for_masks != (class_count is None):
            raise Refusal(f"loss={self} is for {'masks' if self.is_for_masks else 'classes'}. Choose another loss.")


def get_loss(loss: Any) -> Loss:
    """Resolve one of our losses, or whatever `keras.losses.get` takes."""
    return loss if isinstance(loss, Loss) else KerasLoss(loss)


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Categorical cross-entropy, the default loss of a `Transfer`.

    Examples
    --------
    >>> ko.CrossEntropy().describe()
    'cross-entropy'
    """

    def create_function(self, class_count: int | None) -> Any:
        import keras

        return keras.losses.CategoricalCrossentropy(from_logits=True)

    def describe(self) -> str:
        return "cross-entropy"


@dataclass(frozen=True)
class Focal(Loss):
    """The focal loss of a classifier: -alpha (1 - p)^gamma ln p for the true class (Lin et al. 2017).

    Parameters
    ----------
    alpha : float
        The factor of the whole loss.
    gamma : float
        The exponent; 0 gives cross-entropy, and larger values discount easy examples more.

    Examples
    --------
    >>> ko.Focal(gamma=3).describe()
    'focal loss (alpha 0.25, gamma 3)'
    """

    alpha: float = 0.25
    gamma: float = 2.0

    def create_function(self, class_count: int | None) -> Any:
        import keras

        return keras.losses.CategoricalFocalCrossentropy(self.alpha, self.gamma, from_logits=True, dtype="float32")

    def describe(self) -> str:
        return f"focal loss (alpha {self.alpha:g}, gamma {self.gamma:g})"


@dataclass(frozen=True)
class Tversky(Loss):
    """The Tversky loss of a mask: 1 - (TP + 1) / (TP + 1 + weighted FP + weighted FN) (Salehi et al. 2017).

    The counts are in pixels, soft, and pooled over the batch.

    Parameters
    ----------
    false_positives, false_negatives : float
        The weight of each kind of error. 0.5 for both gives the Dice loss.

    Examples
    --------
    >>> ko.Tversky(0.7, 0.3).describe()
    'Tversky loss (0.7 on false positives, 0.3 on false negatives)'
    """

    is_for_masks = True

    false_positives: float
    false_negatives: float

    def create_function(self, class_count: int | None) -> Any:
        from keras_ovary.networks.losses import compute_tversky_loss

        return lambda targets, logits: compute_tversky_loss(targets, logits, self.false_positives, self.false_negatives)

    def describe(self) -> str:
        return (
            f"Tversky loss ({self.false_positives:g} on false positives, {self.false_negatives:g} on false negatives)"
        )


@dataclass(frozen=True)
class CrossEntropyAndDice(Loss):
    """Mean binary cross-entropy plus the batch's Dice loss, the default loss of a `UNet`.

    Examples
    --------
    >>> ko.CrossEntropyAndDice().describe()
    'cross-entropy plus Dice loss'
    """

    is_for_masks = True

    def create_function(self, class_count: int | None) -> Any:
        from keras_ovary.networks.losses import compute_bce_dice_loss

        return compute_bce_dice_loss

    def describe(self) -> str:
        return "cross-entropy plus Dice loss"


@dataclass(frozen=True)
class CrossEntropyAndImageDice(Loss):
    is_for_masks = True

    def create_function(self, class_count: int | None) -> Any:
        from keras_ovary.networks.losses import compute_bce_image_dice_loss

        return compute_bce_image_dice_loss

    def describe(self) -> str:
        return "cross-entropy plus each image's Dice loss"


@dataclass(frozen=True)
class KerasLoss(Loss):
    """It gets logits wherever it has a `from_logits` setting, whatever its value, and otherwise probabilities."""

    loss: Any

    def create_function(self, class_count: int | None) -> Any:
        from keras_ovary.networks.losses import AdaptedLoss

        function, takes_logits, reduction = self._unwrap()
        if class_count is None:
            encodings = ["mask"]
        elif "binary" in self._name.lower():
            encodings = ["binary"] if class_count == 2 else []
        else:
            encodings = ["one-hot", "sparse"]
        # The targets' encoding is the one under which the loss runs, and prefers right logits to wrong ones.
        labels = np.arange(2 * (class_count or 2) + 1) % (class_count or 2)
        targets = (np.eye(class_count)[labels] if class_count else np.tile(labels[:, None], (2, 4, 1, 1))).astype("f")
        reason = f"for {class_count} classes" if class_count else "for masks"
        for encoding in encodings:
            loss = AdaptedLoss(function, takes_logits, encoding, reduction)
            try:
                if float(loss(targets, 4 * targets - 2)) < float(loss(targets, 2 - 4 * targets)):
                    return loss
            except Exception as error:  # Each backend has its own error for shapes that do not match.
                reason += f" ({encoding} targets: {str(error)[:200]})"
        raise Refusal(f"The loss {self._name} does not give a lower value to right predictions {reason}. Use another.")

    def validate(self, class_count: int | None) -> None:
        self.create_function(class_count)

    def describe(self) -> str:
        is_object = hasattr(self.loss, "get_config")
        return f"the loss {describe_keras_object(self.loss, 'from_logits') if is_object else self._name}"

    @property
    def _name(self) -> str:
        function = getattr(self.loss, "func", self.loss)
        return function if isinstance(function, str) else getattr(function, "__name__", type(function).__name__)

    def _unwrap(self) -> tuple[Any, bool, str]:
        """The unreduced function, whether it takes logits, and the reduction."""
        import keras

        try:
            loss = keras.losses.get(self.loss)
        except (ValueError, TypeError) as error:
            raise Refusal(f"loss={self.loss!r} is neither a loss of keras-ovary nor one of Keras.") from error
        if not isinstance(loss, keras.losses.Loss):
            takes_logits = "from_logits" in inspect.signature(loss).parameters
            return partial(loss, from_logits=True) if takes_logits else loss, takes_logits, "sum_over_batch_size"
        if "from_logits" in (config := loss.get_config()):
            loss = type(loss).from_config(config | {"from_logits": True})
        reduction = "sum_over_batch_size" if loss.reduction in (None, "none") else loss.reduction
        return loss.call, "from_logits" in config or getattr(loss, "from_logits", False), reduction
