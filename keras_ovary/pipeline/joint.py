"""One network outlines a lesion and pools features under the outline; a probe classifies those."""

from dataclasses import dataclass

import numpy as np

from keras_ovary.data.sample import Patch, Sample
from keras_ovary.imaging.boxes import find_bounding_box
from keras_ovary.imaging.outlines import largest_component
from keras_ovary.pipeline.estimators import Linear, RadialBasis, Scaler
from keras_ovary.pipeline.locate import split_frames
from keras_ovary.pipeline.registry import register
from keras_ovary.pipeline.step import NetworkStep, Runtime, Step
from keras_ovary.pipeline.view import View

# An outline lies at half of the peak probability, so a faint lesion keeps its shape. Below this peak there is none.
MIN_PEAK_PROBABILITY = 0.1


@register("two_pass_outline")
@dataclass(frozen=True)
class TwoPassOutline(NetworkStep):
    """It reads the whole scan, and then the crop round its own outline."""

    scan_view: View
    crop_view: View
    has_normal_class: bool = False
    """It was trained on a class without lesions, so a scan in which it finds none still gets probabilities."""
    is_volumetric: bool = False
    """As in `NetworkOutline`."""

    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        output_names = ["mask", "features", *["cells"] * ("heat" in runtime.optional_fields)]
        windows = self.scan_view.find_windows(sample)
        outputs = self.scan_view.run_network(self.network, sample, windows, runtime, output_names)
        probabilities, embedding = np.stack(outputs["mask"]), np.stack(outputs["features"])
        boxes = enumerate(map(find_bounding_box, self._threshold_probabilities(probabilities)))
        if crops := [(index, self.crop_view.add_margin(sample, box)) for index, box in boxes if box]:
            windows, outputs = crops, self.crop_view.run_network(self.network, sample, crops, runtime, output_names)
            for (index, box), values in zip(crops, outputs["mask"], strict=True):
                probabilities[index][box.slices] = (probabilities[index][box.slices] + values) / 2
            embedding = (embedding[[index for index, _ in crops]] + outputs["features"]) / 2
        sample.embedding = embedding
        pairs = zip(windows, outputs.get("cells", ()), strict=False)
        sample.feature_maps = [Patch(*window, cells) for window, cells in pairs]
        if self.has_normal_class:
            sample.mask = self._threshold_probabilities(probabilities)
        else:
            sample.set_mask(self._threshold_probabilities(probabilities))

    def _threshold_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        return np.concatenate([
            largest_component((stack >= stack.max() / 2) & (stack.max() >= MIN_PEAK_PROBABILITY))
            for stack in split_frames(probabilities, self.is_volumetric)
        ])  # fmt: skip


@register("probe_classifier")
@dataclass(frozen=True)
class ProbeClassifier(Step):
    """Class logits from a sample's embedding."""

    draws_heat_map = True

    name: str
    scaler: Scaler
    estimator: Linear | RadialBasis

    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        scaled = self.scaler(np.asarray(sample.embedding))
        sample.logits[self.name] = self.estimator(scaled)
        if sample.feature_maps:
            sample.heat[self.name] = list(map(self._compute_heat, sample.feature_maps, scaled))

    def _compute_heat(self, patch: Patch, scaled: np.ndarray) -> Patch:
        """What each cell adds to a class's logit over the mean logit: exact if the probe is linear."""
        cells, regions = np.split(patch.values, [-2], axis=-1)
        gradients = np.split(self.estimator.compute_gradient(scaled) / self.scaler.scale[:, None], 2)
        parts = zip(np.split(regions, 2, axis=-1), np.split(self.scaler.mean, 2), gradients, strict=True)
        evidence = np.sum([region * ((cells - mean) @ gradient) for region, mean, gradient in parts], axis=0)
        return patch._replace(values=(evidence - evidence.mean(axis=-1, keepdims=True)).clip(0))
