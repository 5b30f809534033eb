"""The work of `TwoPassOutline` between and after its two passes, in operators of fixed shape.

Maps are (1, size, size, channels). A window is (2, 2): for rows, then columns, its first pixel and one past its last.
"""

import tensorflow as tf

from keras_ovary.pipeline.joint import MIN_PEAK_PROBABILITY
from keras_ovary.pipeline.view import MIN_MARGIN_BASE

# Connected components are traced on a grid of this many cells a side.
GRID_SIZE = 64


def threshold_outline(probabilities: tf.Tensor) -> tf.Tensor:
    """1 inside and 0 outside. The thickest component approximates the largest, which is costly to find."""
    image_size, peak = probabilities.shape[1], tf.reduce_max(probabilities)
    foreground = tf.cast(probabilities >= peak / 2, tf.float32) * tf.cast(peak >= MIN_PEAK_PROBABILITY, tf.float32)
    cell_size = -(-image_size // GRID_SIZE)
    cells = tf.nn.max_pool2d(foreground, cell_size, cell_size, "SAME")
    thickness = tf.nn.avg_pool2d(tf.nn.avg_pool2d(cells, 9, 1, "SAME"), 9, 1, "SAME") * cells
    component = tf.cast(thickness >= tf.reduce_max(thickness), tf.float32)
    for _ in range(cells.shape[1]):
        component = tf.nn.max_pool2d(component, 3, 1, "SAME") * cells
    return foreground * tf.image.resize(component, (image_size, image_size), "nearest")


def find_window(mask: tf.Tensor, margin: float, aspect: tf.Tensor) -> tf.Tensor:
    """As `View.add_margin` on the image before it was stretched square. Of an empty mask, it is the whole image."""
    image_size = mask.shape[1]
    occupancy = tf.stack([tf.reduce_max(mask, axis=(0, 2, 3)), tf.reduce_max(mask, axis=(0, 1, 3))])
    indices = tf.range(image_size, dtype=tf.float32)
    occupancy += 1 - tf.reduce_max(occupancy)
    starts, ends = (
        image_size - tf.reduce_max(occupancy * (image_size - indices), axis=1),
        tf.reduce_max(occupancy * (indices + 1), axis=1),
    )
    spacing = tf.stack([1.0, aspect])
    pad = tf.round(margin * tf.maximum(tf.reduce_mean((ends - starts) * spacing), MIN_MARGIN_BASE) / spacing)
    return tf.clip_by_value(tf.stack([starts - pad, ends + pad], axis=1), 0, image_size)


def crop_image(image: tf.Tensor, window: tf.Tensor, size: int) -> tf.Tensor:
    centers = tf.range(size, dtype=tf.float32) + 0.5
    weights = []
    for axis in range(2):
        start, scale = window[axis, 0], (window[axis, 1] - window[axis, 0]) / size
        weights.append(_compute_weights(start + centers * scale, scale, _mask_span(window[axis], image.shape[1])))
    return _resample_image(image, *weights)


def blend_probabilities(probabilities: tf.Tensor, crop_probabilities: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
    """Inside the window, the mean of the whole scan's probabilities and the crop's."""
    image_size, size = probabilities.shape[1], crop_probabilities.shape[1]
    centers = tf.range(image_size, dtype=tf.float32) + 0.5
    weights = []
    for axis in range(2):
        start, scale = window[axis, 0], size / (window[axis, 1] - window[axis, 0])
        weights.append(_compute_weights((centers - start) * scale, scale, tf.ones(size)))
    inside = (
        _mask_span(window[0], image_size)[None, :, None, None] * _mask_span(window[1], image_size)[None, None, :, None]
    )
    return probabilities + inside * (_resample_image(crop_probabilities, *weights) - probabilities) / 2


def _mask_span(span: tf.Tensor, image_size: int) -> tf.Tensor:
    indices = tf.range(image_size, dtype=tf.float32)
    return tf.cast(indices >= span[0], tf.float32) * tf.cast(indices < span[1], tf.float32)


def _compute_weights(centers: tf.Tensor, scale: tf.Tensor, is_valid: tf.Tensor) -> tf.Tensor:
    """(new pixels, old pixels): by area when shrinking, and bilinear when enlarging."""
    starts, radius = tf.range(is_valid.shape[0], dtype=tf.float32), tf.maximum(scale, 1) / 2
    overlap = tf.minimum(centers[:, None] + radius, starts + 1) - tf.maximum(centers[:, None] - radius, starts)
    overlap = tf.nn.relu(overlap) * is_valid
    return overlap / tf.maximum(tf.reduce_sum(overlap, axis=1, keepdims=True), 1e-6)


def _resample_image(image: tf.Tensor, row_weights: tf.Tensor, column_weights: tf.Tensor) -> tf.Tensor:
    for weights in row_weights, column_weights:
        _, rows, columns, channels = image.shape
        image = tf.reshape(weights @ tf.reshape(image, (rows, columns * channels)), (1, -1, columns, channels))
        image = tf.transpose(image, (0, 2, 1, 3))
    return image
