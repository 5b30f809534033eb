"""A small convolutional network that scores text lines, run in NumPy.

`benchmarks/train_text_detector.py` defines the same graph in Keras and writes the weights. They were trained on
BrEaST, BUS-UCLM and MMOTU and are for non-commercial research only; docs/imaging.md gives the credits.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

WEIGHTS_PATH = Path(__file__).with_suffix(".npz")
OUTPUT_STRIDE = 4
INPUT_MULTIPLE = 8
# Output pixels per matrix product, so that the unfolded windows stay in the CPU cache.
BLOCK_PIXELS = 1024


def compute_text_logits(rgb: np.ndarray) -> np.ndarray:
    """The log-odds that each 4 x 4 cell of a uint8 RGB image lies in the bounding box of a text line.

    The shape is (ceil(rows / 4), ceil(columns / 4)).
    """
    rows, columns = rgb.shape[:2]
    padded = np.pad(rgb, ((0, -rows % INPUT_MULTIPLE), (0, -columns % INPUT_MULTIPLE), (0, 0)))
    x = padded * np.float32(1 / 64) - 1
    x = _apply_layer(_apply_layer(x, 0, stride=2), 1)
    skip = _apply_layer(_apply_layer(x, 2, stride=2), 3)
    x = _apply_layer(_apply_layer(_apply_layer(skip, 4, stride=2), 5), 6, dilation=2)
    x = _apply_layer(skip + x.repeat(2, axis=0).repeat(2, axis=1), 7)
    weights = _load_weights()
    x = x[: -(-rows // OUTPUT_STRIDE), : -(-columns // OUTPUT_STRIDE)]
    return np.asarray(x @ weights["kernel_8"].ravel() + weights["bias_8"])


@cache
def _load_weights() -> dict[str, np.ndarray]:
    with np.load(WEIGHTS_PATH) as archive:
        return {name: archive[name].astype(np.float32) for name in archive}


def _apply_layer(x: np.ndarray, index: int, stride: int = 1, dilation: int = 1) -> np.ndarray:
    """Convolution with "same" zero padding, bias and ReLU, on (rows, columns, channels)."""
    kernel, bias = _load_weights()[f"kernel_{index}"], _load_weights()[f"bias_{index}"]
    span = (len(kernel) - 1) * dilation + 1
    padding = ((span - stride) // 2,) * 2
    windows = sliding_window_view(np.pad(x, (padding, padding, (0, 0))), (span, span), axis=(0, 1))
    windows = windows[::stride, ::stride, :, ::dilation, ::dilation].transpose(0, 1, 3, 4, 2)
    matrix = kernel.reshape(-1, len(bias))
    output = np.empty((*windows.shape[:2], len(bias)), np.float32)
    block_rows = max(BLOCK_PIXELS // output.shape[1], 1)
    for start in range(0, len(output), block_rows):
        block = slice(start, start + block_rows)
        np.matmul(windows[block].reshape(-1, len(matrix)), matrix, out=output[block].reshape(-1, len(bias)))
    output += bias
    return np.maximum(output, 0, out=output)
