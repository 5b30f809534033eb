"""Steps that change the pixels before anything is located or classified."""

from dataclasses import dataclass

import numpy as np

from keras_ovary.data.sample import Arrays, Sample
from keras_ovary.imaging.boxes import Box
from keras_ovary.imaging.doppler import inpaint_doppler
from keras_ovary.imaging.scan_area import find_scan_area
from keras_ovary.pipeline.registry import register
from keras_ovary.pipeline.step import Runtime, Step


@register("crop_to_scan")
@dataclass(frozen=True)
class ScanAreaCrop(Step):
    """Crop to the scan area, unless the table or the file has stated it."""

    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        def find_area() -> Arrays:
            return {"box": np.array(find_scan_area(sample.frames.max(axis=0)))}

        if not (sample.row.roi or sample.region or sample.is_volume):
            sample.crop(Box(*runtime.cache(f"scan area|{sample.cache_key}", find_area)["box"].tolist()))


@register("inpaint_doppler")
@dataclass(frozen=True)
class DopplerInpainting(Step):
    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        def inpaint_frames() -> Arrays:
            frames = np.stack([inpaint_doppler(frame) for frame in sample.frames])
            return {} if np.array_equal(frames, sample.frames) else {"frames": frames}

        sample.cache_key += "|inpainted"
        sample.frames = runtime.cache(sample.cache_key, inpaint_frames).get("frames", sample.frames)
