"""Rounding weights to 8 bits so that a layer's output, not each weight, changes least.

Each input channel's rounding error is propagated to the correlated channels (Frantar et al. 2022, GPTQ), and the
mean error that is left goes into the bias (Nagel et al. 2019).
"""

import numpy as np

# A few dozen images underdetermine a large covariance. This fraction of the mean variance regularises it.
DAMPING = 0.05


def round_weights(weights: np.ndarray, inputs: np.ndarray, has_bias: bool) -> tuple[np.ndarray, np.ndarray]:
    """Float32 weights that int8 holds exactly, and what to add to the bias.

    `weights` have outputs first and input channels last. `inputs` is (samples, channels) of the layer's input.
    """
    taps = weights.reshape(len(weights), -1, weights.shape[-1])
    mean = inputs.mean(axis=0) * has_bias
    rounded_weights = _round_with_error_feedback(taps, inputs - mean)
    return rounded_weights.reshape(weights.shape), (taps - rounded_weights).sum(axis=1) @ mean


def _round_with_error_feedback(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    output_count, taps, channel_count = weights.shape
    max_weights = np.repeat(np.abs(weights).max(axis=(1, 2)), taps)
    scale = max_weights.clip(1e-12) / 127
    covariance = (inputs.T @ inputs / len(inputs)).astype(np.float64)
    covariance += np.eye(channel_count) * (DAMPING * covariance.diagonal().mean() + 1e-12)
    # With covariance = upper @ upper.T, the loss is a sum of squares, each determined by one more channel.
    upper = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    error_gains = np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)
    columns = np.ascontiguousarray(weights.reshape(-1, channel_count).T)
    errors = np.zeros_like(columns)
    for channel, column in enumerate(columns):
        target = column + error_gains[channel, :channel] @ errors[:channel]
        # The largest weight stays, so that the scales can be recovered from the weights alone.
        errors[channel] = (column - np.rint(target / scale).clip(-127, 127) * scale) * (np.abs(column) < max_weights)
    return np.asarray((columns - errors).T.reshape(output_count, taps, channel_count))
