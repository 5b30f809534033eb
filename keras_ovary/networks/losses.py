"""Losses from logits. Each is a `loss(targets, logits)` that gives one number for the batch."""

from collections.abc import Callable

import keras
from keras import KerasTensor, ops

LossFunction = Callable[[KerasTensor, KerasTensor], KerasTensor]

# In pixels. It rewards an empty prediction for a batch without lesion, where the plain index is always 0.
SMOOTHING = 1.0
_PIXEL_AXES = (0, 1, 2)


def compute_tversky_loss(
    targets: KerasTensor, logits: KerasTensor, false_positive_weight: float, false_negative_weight: float
) -> KerasTensor:
    """1 - TP / (TP + weighted FP + weighted FN) (Salehi et al. 2017), summed over the logits' channels.

    `targets` is (N, h, w, 1) and `logits` (N, h, w, levels). The soft counts are pooled over the batch, so an empty
    slice costs its false positives and no more.
    """
    probabilities = ops.sigmoid(logits)
    targets = ops.cast(targets, probabilities.dtype)
    overlap = ops.sum(targets * probabilities, _PIXEL_AXES)
    false_positives = ops.sum(probabilities, _PIXEL_AXES) - overlap
    false_negatives = ops.sum(targets, _PIXEL_AXES) - overlap
    errors = false_positive_weight * false_positives + false_negative_weight * false_negatives
    return ops.sum(errors / (overlap + errors + SMOOTHING))


def compute_bce_dice_loss(targets: KerasTensor, logits: KerasTensor) -> KerasTensor:
    """Mean binary cross-entropy plus the Dice loss, pooled and summed as in `compute_tversky_loss`."""
    level_targets = ops.cast(targets, logits.dtype) * ops.ones_like(logits)
    entropy = ops.binary_crossentropy(level_targets, logits, from_logits=True)
    return ops.sum(ops.mean(entropy, _PIXEL_AXES)) + compute_tversky_loss(targets, logits, 0.5, 0.5)


def compute_bce_image_dice_loss(targets: KerasTensor, logits: KerasTensor) -> KerasTensor:
    """Each image has its own Dice, so that a small lesion counts as much as a large one."""
    probabilities, targets = ops.sigmoid(logits), ops.cast(targets, logits.dtype)
    overlaps, areas = (ops.sum(pixels, (1, 2, 3)) for pixels in (targets * probabilities, targets + probabilities))
    entropy = ops.mean(ops.binary_crossentropy(targets, logits, from_logits=True))
    return entropy + 1 - ops.mean((2 * overlaps + SMOOTHING) / (areas + SMOOTHING))


class AdaptedLoss(keras.losses.Loss):
    """Feeds one-hot or mask targets and logits to a user's loss, in the form that it expects."""

    def __init__(self, function: LossFunction, takes_logits: bool, encoding: str, reduction: str) -> None:
        super().__init__(name="adapted", reduction=reduction, dtype="float32")
        self.function, self.takes_logits, self.encoding = function, takes_logits, encoding

    def call(self, targets: KerasTensor, logits: KerasTensor) -> KerasTensor:
        if self.encoding == "mask":
            levels = ops.split(logits if self.takes_logits else ops.sigmoid(logits), logits.shape[-1], axis=-1)
            return sum(self.function(targets, level) for level in levels)
        if self.encoding == "binary":  # The sigmoid of the difference is the second class's softmax.
            margin = logits[:, 1:] - logits[:, :1]
            return self.function(targets[:, 1:], margin if self.takes_logits else ops.sigmoid(margin))
        labels = ops.argmax(targets, axis=-1) if self.encoding == "sparse" else targets
        return self.function(labels, logits if self.takes_logits else ops.softmax(logits))
