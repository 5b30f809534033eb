"""From a job's rows to the examples that a network learns from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_ovary.data.sample import OK, Sample
from keras_ovary.errors import Refusal
from keras_ovary.imaging.boxes import Box
from keras_ovary.imaging.pixels import resize_image
from keras_ovary.pipeline.view import View
from keras_ovary.study.job import Job
from keras_ovary.training.examples import Examples

# People draw boxes too large far more often than too small.
MAX_INWARD_FRACTION = 0.25
# The fraction of draws that keep their box. An outline learns much from knowing that a box is tight.
EXACT_CROP_FRACTION, EXACT_PROMPT_FRACTION = 0.5, 0.7

VaryBox = Callable[[Box, np.random.Generator], Box]


class Key(NamedTuple):
    row: int
    frame: int
    target: Box


def collect_examples(
    job: Job, rows: Sequence[int], load: Callable[[int], Sample], view: View, vary_box: VaryBox | None, with_masks: bool
) -> Examples:
    """One example for each target that the view finds, with even weights. `vary_box` varies a target's box."""
    samples = job.load_samples(rows, load)
    keys = [Key(row, *target) for row, sample in samples if sample.status == OK for target in view.find_targets(sample)]
    if not keys:
        raise Refusal(
            f"In fold {job.name}, no lesion was found in any of {len(rows)} training or validation scans, so a network "
            "has nothing to learn from. Check the masks, or add patients."
        )

    def draw(key: Key, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray | None]:
        sample = job.load_prepared(key.row)
        window = view.add_margin(sample, vary_box(key.target, rng) if vary_box and rng else key.target)
        if not window.width or not window.height:
            window = view.add_margin(sample, key.target)
        image = view.crop_frame(sample.frames[key.frame], window)
        if not with_masks or sample.expert_mask is None:
            return image, None
        mask = sample.expert_mask[key.frame][window.slices].astype(np.uint8) * 255
        return image, (resize_image(mask, view.size, view.size) > 127).astype(np.uint8)

    return Examples(keys, draw, np.array([job.get_label(key.row) for key in keys]), np.ones(len(keys)))


def loosen_box(max_shift: float, exact_fraction: float, box: Box, rng: np.random.Generator) -> Box:
    """Except in `exact_fraction` of draws, each side moves out by up to `max_shift` of the size, or slightly in."""
    if not max_shift or rng.random() < exact_fraction:
        return box
    return _shift_sides(box, rng.uniform(-MAX_INWARD_FRACTION * max_shift, max_shift, 4))


def jitter_box(max_shift: float, box: Box, rng: np.random.Generator) -> Box:
    """Each side moves in or out by up to that fraction of the box's size."""
    return _shift_sides(box, rng.uniform(-max_shift, max_shift, 4))


def _shift_sides(box: Box, fractions: np.ndarray) -> Box:
    left, top, right, bottom = np.rint(fractions * [box.width, box.height, box.width, box.height]).astype(int).tolist()
    return Box(box.x - left, box.y - top, max(box.width + left + right, 1), max(box.height + top + bottom, 1))


def compute_balancing_weights(strata: Sequence[object]) -> np.ndarray:
    """Weights with a mean of 1 under which every stratum counts the same."""
    _, codes, counts = np.unique(np.array(strata), axis=0, return_inverse=True, return_counts=True)
    return np.asarray(len(codes) / (len(counts) * counts[codes]))
