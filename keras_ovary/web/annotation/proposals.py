"""A stored model's outline of a whole scan, and of the lesion in a user's box."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_ovary import files
from keras_ovary.data.sample import DECLINED, OK, Arrays, Sample
from keras_ovary.errors import Refusal
from keras_ovary.imaging.boxes import Box, find_bounding_box
from keras_ovary.imaging.outlines import finish_outline, largest_component
from keras_ovary.imaging.pixels import resize_image
from keras_ovary.networks.executors import create_executor
from keras_ovary.pipeline.joint import TwoPassOutline
from keras_ovary.pipeline.locate import NetworkOutline
from keras_ovary.pipeline.step import Runtime, SequenceStep, apply_steps
from keras_ovary.pipeline.storage import load_pipeline
from keras_ovary.pipeline.view import View

# The shape prior, in log odds, is PRIOR_SLOPE * (PRIOR_RADIUS - r), where r is 1 on the box's inscribed superellipse.
PRIOR_SLOPE, PRIOR_RADIUS, PRIOR_EXPONENT = 8.0, 0.95, 2.2
MAX_PROBABILITY = 0.99
# A user's box is more exact than a first pass's, so the crop round it needs less context than `View.margin`.
BOX_MARGIN = 0.1


class Proposal(NamedTuple):
    mask: np.ndarray
    """(frames, rows, columns) bool, at the size of the source frames."""
    certainty: float
    """From 0 to 1; 0 without an outline or without a network."""
    reason: str
    """Why `mask` is empty."""


class Proposer:
    def __init__(self, model: str | Path) -> None:
        stored = load_pipeline(Path(model))
        self.metadata, self._steps = stored.pipeline.metadata, stored.pipeline.steps
        if not self.metadata.outline or "mask" in self.metadata.needs:
            raise Refusal(f"{model} does not outline lesions, so it cannot propose any. Give another --model.")
        self.checksum = files.compute_checksum(stored.directory / "pipeline.json")
        # With two callers, a user's box does not wait for the background thread.
        self._runtime = Runtime(create_executor(stored, 2))

    def propose_outline(self, source: Sample) -> Proposal:
        """Run the model's steps up to its outline. No classifier runs."""
        sample, certainties = replace(source), []

        def run_network(name: str, images: np.ndarray) -> Arrays:
            outputs = self._runtime.run_network(name, images)
            if "mask" in outputs:
                certainties.append(compute_expected_dice(outputs["mask"]))
            return outputs

        if "box" in self.metadata.needs and sample.prompt is None:
            return Proposal(sample.pad_to_source(None), 0.0, "This model starts from a box.")
        for step in self._steps:
            if sample.mask is None:
                apply_steps([step], sample, Runtime(run_network))
        if sample.status == OK and sample.mask is not None and sample.mask.any():
            return Proposal(sample.pad_to_source(sample.mask), float(np.mean(certainties or [0])), "")
        reason = "The model found no lesion, which does not show that there is none."
        if sample.status == DECLINED:
            reason = f"The model declined this scan. {sample.reason}".strip()
        return Proposal(sample.pad_to_source(None), 0.0, reason)

    def outline_box(self, source: Sample, frame_index: int, box: Box) -> np.ndarray:
        """(rows, columns) bool. `box` is in the source frame. A model without a network gives the prior's shape."""
        row = replace(source.row, roi=None, box=None)
        sample = Sample(row=row, source_frames=source.source_frames[frame_index : frame_index + 1])
        probabilities = np.full(sample.frames.shape[1:3], 0.5, np.float32)
        if network_view := self._find_network(row.sequence):
            network, view = network_view
            window = sample.bounds if view.target == "scan" else view.add_margin(sample, box)
            outputs = view.run_network(network, sample, [(0, window)], self._runtime, ["mask"])
            probabilities[window.slices] = outputs["mask"][0]
        mask = np.zeros(probabilities.shape, bool)
        mask[box.slices] = fit_outline_to_box(probabilities[box.slices])
        return mask

    def _find_network(self, sequence: str | None) -> tuple[str, View] | None:
        for step in self._steps:
            if isinstance(step, SequenceStep) and step.sequence == sequence:
                step = step.step
            if isinstance(step, TwoPassOutline):
                return step.network, replace(step.crop_view, margin=BOX_MARGIN)
            if isinstance(step, NetworkOutline):
                return step.network, step.view
        return None


def compute_expected_dice(logits: np.ndarray) -> float:
    """The Dice score of the thresholded map against the map's own probabilities."""
    probabilities, mask = 0.5 + 0.5 * np.tanh(logits / 2), logits > 0
    return float(2 * probabilities[mask].sum() / max(probabilities.sum() + mask.sum(), 1))


def fit_outline_to_box(probabilities: np.ndarray) -> np.ndarray:
    """One region without holes that touches all four sides, from the lesion probabilities inside a tight box."""
    rows, columns = probabilities.shape
    y, x = (np.abs((2 * np.arange(length) + 1) / length - 1) ** PRIOR_EXPONENT for length in (rows, columns))
    prior = PRIOR_SLOPE * (PRIOR_RADIUS - (y[:, None] + x) ** (1 / PRIOR_EXPONENT))
    clipped = probabilities.clip(1 - MAX_PROBABILITY, MAX_PROBABILITY)
    mask = largest_component(finish_outline(np.log(clipped / (1 - clipped)) + prior > 0, window=1))
    if (bounds := find_bounding_box(mask)) is None:
        return np.asarray(prior > 0)
    return np.asarray(resize_image(mask[bounds.slices].astype(np.float32), rows, columns) > 0.5)
