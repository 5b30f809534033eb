"""Keeping BatchNorm's moving statistics equal to those of the data."""

from collections.abc import Iterable, Sequence

import keras
import numpy as np

from keras_ovary.networks.layers import list_sublayers

# Keras's 0.99 lags by 100 steps, which is many epochs of a small cohort.
MAX_MOMENTUM = 0.9


def list_batch_norms(layer: keras.Layer) -> list[keras.layers.BatchNormalization]:
    return [sublayer for sublayer in list_sublayers(layer) if isinstance(sublayer, keras.layers.BatchNormalization)]


def has_statistics(layer: keras.layers.BatchNormalization) -> bool:
    """False for a layer that has never seen data, whatever the source of the weights."""
    return bool(layer.moving_mean.numpy().any())


def estimate_statistics(
    model: keras.Model,
    updates: Sequence[tuple[keras.layers.BatchNormalization, float]],
    batches: Iterable[np.ndarray],
) -> None:
    """Move each layer's statistics its fraction of the way to those of `batches`. No other may be trainable."""
    statistics = [
        (variable, variable.numpy(), layer.momentum, fraction)
        for layer, fraction in updates
        for variable in (layer.moving_mean, layer.moving_variance)
    ]
    if not statistics:
        return
    for variable, previous, _, _ in statistics:
        variable.assign(np.zeros_like(previous))
    batch_count = 0
    for inputs in batches:
        model(inputs, training=True)
        batch_count += 1
    for variable, previous, momentum, fraction in statistics:
        # A moving average that starts at zero is too small by exactly this factor.
        variable.assign(fraction * variable.numpy() / (1 - momentum**batch_count) + (1 - fraction) * previous)
