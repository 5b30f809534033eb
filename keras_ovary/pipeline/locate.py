"""Steps that outline the lesion."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from keras_ovary.data.sample import DECLINED, Arrays, Sample
from keras_ovary.imaging.outlines import finish_outline, largest_component
from keras_ovary.imaging.pixels import to_grey
from keras_ovary.pipeline.registry import register
from keras_ovary.pipeline.step import NetworkStep, Runtime, Step
from keras_ovary.pipeline.view import View


@register("expert_outline")
@dataclass(frozen=True)
class ExpertOutline(Step):
    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        if sample.expert_mask is None:
            sample.status = DECLINED
        else:
            sample.set_mask(sample.expert_mask)


@register("graph_cut_outline")
@dataclass(frozen=True)
class GraphCutOutline(Step):
    weights: Arrays

    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        from keras_ovary.imaging.graph_cut import outline

        surveys = (get_survey(sample, frame_index, runtime) for frame_index in range(len(sample.frames)))
        sample.set_mask(np.stack([outline(survey, self.weights) for survey in surveys]))


def get_survey(sample: Sample, frame_index: int, runtime: Runtime) -> Arrays:
    """The part of the graph cut that needs no fitted value."""
    from keras_ovary.imaging.graph_cut import survey

    key = f"survey|{sample.cache_key}|{frame_index}"
    return runtime.cache(key, lambda: survey(to_grey(sample.frames[frame_index])))


@register("network_outline")
@dataclass(frozen=True)
class NetworkOutline(NetworkStep):
    view: View
    finish: Literal["smooth", "largest", "none"]
    is_volumetric: bool = False
    """It was trained on volumes, so a lesion is one region across slices. Otherwise each frame has its own."""

    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        windows = self.view.find_windows(sample)
        if not windows:
            sample.status = DECLINED
            return
        maps = self.view.run_network(self.network, sample, windows, runtime, ["mask"])["mask"]
        mask = np.zeros(sample.frames.shape[:3], bool)
        for (index, box), probabilities in zip(windows, maps, strict=True):
            mask[index][box.slices] = finish_outline(probabilities) if self.finish == "smooth" else probabilities >= 0.5
        if self.finish == "largest":
            mask = np.concatenate([largest_component(stack) for stack in split_frames(mask, self.is_volumetric)])
        sample.set_mask(mask)


def split_frames(stack: np.ndarray, is_volumetric: bool) -> list[np.ndarray]:
    """The stacks that are outlined independently: a volume as a whole, or each frame."""
    return np.split(stack, 1 if is_volumetric else len(stack))
