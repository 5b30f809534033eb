"""How a network's square input is cropped from an image, in training and in prediction alike."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from keras_ovary.data.sample import Sample
from keras_ovary.imaging.boxes import Box, find_bounding_box
from keras_ovary.imaging.pixels import resize_image, to_rgb
from keras_ovary.pipeline.registry import register
from keras_ovary.pipeline.step import Runtime

# A z-scored slice is passed as Z_MEAN + Z_STD * z, in the range that augmentation expects; the network undoes that.
Z_MEAN, Z_STD = 96.0, 32.0
MIN_MARGIN_BASE = 8
MAX_WINDOWS_PER_BATCH = 32
# Each is its own inverse.
_ORIENTATIONS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda batch: batch,
    lambda batch: batch[:, :, ::-1],
    lambda batch: batch[:, ::-1],
    lambda batch: batch.swapaxes(1, 2),
)
Orientations = Literal[1, 2, 3, 4]
Window = tuple[int, Box]
"""A frame's index, and a box in it."""


@register("view")
@dataclass(frozen=True)
class View:
    size: int
    target: Literal["scan", "lesion", "box"] = "scan"
    margin: float = 0.0
    """Context on each side, as a fraction of the target's mean width and height."""
    nearest: bool = False
    z_score: bool = False
    orientations: Orientations = 1
    """How many of these the network reads: upright, mirrored, upside down, transposed."""

    def find_targets(self, sample: Sample) -> list[Window]:
        if self.target == "lesion":
            return [(index, box) for index, mask in sample.get_lesion_frames() if (box := find_bounding_box(mask))]
        box = sample.bounds if self.target == "scan" else sample.prompt
        return [] if box is None else [(index, box) for index in range(len(sample.frames))]

    def find_windows(self, sample: Sample) -> list[Window]:
        return [(index, self.add_margin(sample, target)) for index, target in self.find_targets(sample)]

    def add_margin(self, sample: Sample, target: Box) -> Box:
        """The result is clipped to the image."""
        pad = round(self.margin * max((target.width + target.height) / 2, MIN_MARGIN_BASE))
        padded = Box(target.x - pad, target.y - pad, target.width + 2 * pad, target.height + 2 * pad)
        return padded.clip_to(sample.area.height, sample.area.width)

    def crop_frame(self, frame: np.ndarray, window: Box) -> np.ndarray:
        """(size, size, 3), valued about 0 to 255."""
        pixels = resize_image(frame[window.slices], self.size, self.size, self.nearest)
        if self.z_score:
            scale = np.float32(Z_STD / max(float(frame.std()), 1e-6))
            pixels = (pixels.astype(np.float32) - np.float32(frame.mean())) * scale + np.float32(Z_MEAN)
        return to_rgb(pixels)

    def build_batch(self, sample: Sample, windows: Sequence[Window]) -> np.ndarray:
        """The windows as one float32 batch, once in each orientation."""
        images = np.stack([self.crop_frame(sample.frames[index], box) for index, box in windows]).astype(np.float32)
        return np.concatenate([orient(images) for orient in _ORIENTATIONS[: self.orientations]])

    def run_network(
        self, network: str, sample: Sample, windows: Sequence[Window], runtime: Runtime, output_names: Sequence[str]
    ) -> dict[str, list[np.ndarray]]:
        """For each of `output_names` that the network has, each window's mean over the orientations.

        The output "mask" becomes the probability of lesion, at the window's own size.
        """
        results: dict[str, list[np.ndarray]] = defaultdict(list)
        for start in range(0, len(windows), MAX_WINDOWS_PER_BATCH):
            batch_windows = windows[start : start + MAX_WINDOWS_PER_BATCH]
            outputs = runtime.run_network(network, self.build_batch(sample, batch_windows))
            for name in outputs.keys() & set(output_names):
                if name == "mask":
                    maps = self._average(0.5 + 0.5 * np.tanh(outputs[name] / 2))[..., 0]
                    pairs = zip(maps, batch_windows, strict=True)
                    results[name] += [resize_image(values, box.height, box.width) for values, (_, box) in pairs]
                else:
                    results[name] += list(self._average(outputs[name]))
        return dict(results)

    def _average(self, output: np.ndarray) -> np.ndarray:
        parts = zip(_ORIENTATIONS, np.split(output, self.orientations), strict=False)
        return np.asarray(np.mean([orient(part) if part.ndim == 4 else part for orient, part in parts], axis=0))
