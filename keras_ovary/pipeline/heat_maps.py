"""Networks' coarse maps, laid over the image."""

from collections.abc import Iterable, Sequence

import numpy as np

from keras_ovary.data.sample import Patch, Sample
from keras_ovary.imaging.pixels import resize_image


def compute_heat_map(sample: Sample, frame: int, class_index: int, members: Iterable[str]) -> np.ndarray | None:
    """What speaks for that class, from 0 to 1 at the sample's size: the mean of those networks' Grad-CAM maps."""
    return _overlay_patches(
        sample, frame, [sample.heat[name] for name in members if name in sample.heat], [class_index]
    )


def compute_attention_map(sample: Sample, frame: int) -> np.ndarray | None:
    """The mean of the attention gates."""
    return _overlay_patches(sample, frame, list(sample.attention.values()), slice(None))


def _overlay_patches(
    sample: Sample, frame: int, networks: Sequence[Sequence[Patch]], channels: list[int] | slice
) -> np.ndarray | None:
    patches = [patch for patches in networks for patch in patches if patch.frame == frame]
    if not patches:
        return None
    overlay = np.zeros(sample.source_frames.shape[1:3], np.float32)
    for patch in patches:
        values = patch.values[..., channels].clip(0).astype(np.float32)
        values = (values / values.max(axis=(0, 1)).clip(1e-12)).mean(axis=-1)
        overlay[sample.area.slices][patch.box.slices] += resize_image(values, patch.box.height, patch.box.width)
    return np.asarray(overlay / max(float(overlay.max()), 1e-12))
