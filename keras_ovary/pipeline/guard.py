"""Declining an input that is not the kind of image that a model learned from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_ovary.data.sample import DECLINED, Arrays, Sample
from keras_ovary.imaging.appearance import Appearance, measure_appearance
from keras_ovary.pipeline.registry import register
from keras_ovary.pipeline.step import Runtime, Step

BLANK = "The image is blank, or nearly of one shade."
# The grain of ultrasound lies above this, and that of MRI below.
SPECKLED = 1.0


class Tolerance(NamedTuple):
    margin: float
    """How far another scanner or another way of saving may move a feature. One cohort cannot show that."""
    too_low: str
    too_high: str
    """What a value past that end means. Empty where it is no cause to decline."""


TOLERANCES = {
    "grain": Tolerance(
        0.7,
        "The image lacks the ultrasound speckle that the training scans have.",
        "The image is streaked like ultrasound, and the training scans are not.",
    ),
    "fan": Tolerance(
        0.3,
        "The speckle lies level, as under a linear probe, but the training scans fan out from a curved one.",
        "The speckle fans out, as under a curved or endocavitary probe, and that of the training scans does not.",
    ),
    "rings": Tolerance(
        0.2,
        "The image lacks the rounded layers that the training scans have.",
        "The image is made of rings round its middle, and the training scans are not.",
    ),
    "streaks": Tolerance(
        0.2,
        "The texture has less direction than in the training scans, as noise has.",
        "The image has more regular lines than the training scans.",
    ),
    "patchiness": Tolerance(
        1.8,
        "The texture is more uniform than in the training scans, as that of noise or a pattern is.",
        "The image has smooth areas beside sharp edges, where the training scans have texture throughout.",
    ),
    "fineness": Tolerance(
        1.5,
        "The image is much smoother than the training scans.",
        "The image is much grainier than the training scans.",
    ),
    "edges": Tolerance(
        1.5,
        "",
        "The image's detail lies in a few sharp edges, as in text or a photograph, unlike the training scans.",
    ),
    "ruling": Tolerance(0.3, "", "The image is ruled in level lines, as text is, and the training scans are not."),
    "pallor": Tolerance(0.35, "", "The image is mostly near its brightest shade, and the training scans are not."),
    "corners": Tolerance(0.6, "", "The image fills its frame, but the training scans lie on a dark ground."),
    "colour": Tolerance(10, "", "The image is in many colours throughout, and the training scans are not."),
}


@register("guard")
@dataclass(frozen=True)
class Guard(Step):
    """Each feature's usual range among the training scans, and how far past it a scan may lie."""

    is_guard = True

    feature_names: tuple[str, ...]
    low: np.ndarray
    high: np.ndarray
    margin: np.ndarray

    @classmethod
    def fit(cls, scans: Sequence[Appearance]) -> "Guard":
        """The most extreme scans are left out of each range, so that a stray image cannot widen it."""
        scans = [scan for scan in scans if scan]
        count = len(scans)
        if count < 2:
            return cls((), *np.zeros((3, 0)))
        # Only scans with speckle have beams that could fan out.
        is_speckled = np.median([scan["grain"] for scan in scans]) > SPECKLED
        names = tuple(name for name in TOLERANCES if is_speckled or name != "fan")
        values = np.sort([[scan[name] for name in names] for scan in scans], axis=0)
        outlier_count = min(2 + count // 50, count // 6)
        low, high = values[outlier_count], values[-1 - outlier_count]
        # Few scans show little of their own range. From 20 up, this reaches about 3 deviations of a normal feature.
        sampling_margin = (high - low) * 4.7 / np.sqrt(count)
        min_margin = np.array([TOLERANCES[name].margin for name in names]) * (1 + 8 / count)
        return cls(names, low, high, np.maximum(min_margin, sampling_margin))

    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        reason = self.find_reason(get_appearance(sample, runtime))
        # A small DICOM region can hide what kind of scan it was cut from.
        if reason not in ("", BLANK) and sample.region:
            reason = self.find_reason(measure_appearance(sample.source_frames)) and reason
        if not reason and sample.row.roi and not measure_appearance(sample.frames):
            reason = BLANK
        if reason:
            sample.status, sample.reason = DECLINED, reason

    def find_reason(self, scan: Appearance) -> str:
        """What is most unfamiliar, if the features together lie more than one margin outside their ranges."""
        if not scan:
            return BLANK
        values = np.array([scan[name] for name in self.feature_names])
        excesses = (values - values.clip(self.low, self.high)) / self.margin
        violations = [
            (abs(excess), sentence)
            for name, excess in zip(self.feature_names, excesses, strict=True)
            if (sentence := TOLERANCES[name].too_low if excess < 0 else TOLERANCES[name].too_high)
        ]
        return max(violations)[1] if sum(excess**2 for excess, _ in violations) > 1 else ""


def get_appearance(sample: Sample, runtime: Runtime) -> Appearance:
    """Of the whole scan whatever its `roi`, because a crop of another organ can look familiar."""

    def measure_frames() -> Arrays:
        frames = sample.source_frames
        if sample.region:
            frames = frames[:, *sample.region.clip_to(*frames.shape[1:3]).slices]
        return {name: np.array(value) for name, value in measure_appearance(frames).items()}

    return {
        name: float(value) for name, value in runtime.cache(f"appearance|{sample.cache_key}", measure_frames).items()
    }
