"""From the logits of frames to the calibrated probabilities of scans and cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from keras_ovary.data.sample import OK, SampleResult
from keras_ovary.pipeline.registry import register

# The run of consecutive frames that represents a clip or volume: long enough to smooth one noisy frame.
MAX_PEAK_FRAMES, FRAMES_PER_PEAK_FRAME = 5, 40


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


@register("calibration")
@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    offset: tuple[float, ...] = (0.0,)
    """Added to the scaled logits, to undo the class weights of training."""

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits / self.temperature + np.array(self.offset))


def qualify_name(name: str, sequence: str | None) -> str:
    return name if sequence is None else f"{sequence}/{name}"


@register("combiner")
@dataclass(frozen=True)
class Combiner:
    """The mean over frames, then over members, then over a case's scans, then over its sequences."""

    members: tuple[str, ...]
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    """By `qualify_name`. A member without one is uncalibrated."""
    sequences: tuple[str, ...] = ()
    """The sequences that are fused; empty where the study has none."""
    peak_class: int | None = None
    """Average only the consecutive frames in which this class peaks, because the others may not show the lesion."""

    def combine_frames(self, result: SampleResult) -> np.ndarray | None:
        if result.status != OK or any(name not in result.logits for name in self.members):
            return None
        names = {name: qualify_name(name, self._get_sequence(result)) for name in self.members}
        return _average([
            self._pool(self.calibrations.get(key, Calibration())(result.logits[name])) for name, key in names.items()
        ])  # fmt: skip

    def combine_scans(self, results: Sequence[SampleResult]) -> np.ndarray | None:
        """None where no scan has probabilities. Scans without a lesion count only if no other has one."""
        if any(result.has_lesion for result in results):
            results = [result for result in results if result.has_lesion]
        return _average([
            _average([self.combine_frames(result) for result in results if self._get_sequence(result) == sequence])
            for sequence in self.sequences or (None,)
        ])  # fmt: skip

    def _pool(self, probabilities: np.ndarray) -> np.ndarray:
        if self.peak_class is None:
            return np.asarray(probabilities.mean(axis=0))
        length = min(1 + len(probabilities) // FRAMES_PER_PEAK_FRAME, MAX_PEAK_FRAMES)
        means = np.lib.stride_tricks.sliding_window_view(probabilities, length, axis=0).mean(axis=-1)
        return np.asarray(means[means[:, self.peak_class].argmax()])

    def _get_sequence(self, result: SampleResult) -> str | None:
        return result.row.sequence if self.sequences else None


def _average(probabilities: Sequence[np.ndarray | None]) -> np.ndarray | None:
    present = [values for values in probabilities if values is not None]
    return np.mean(present, axis=0) if present else None
