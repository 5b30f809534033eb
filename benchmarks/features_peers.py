"""Texture and shape per lesion in scikit-image and PyRadiomics. wide.py runs it in the peers' environment.

Each gets the lesion's box alone, one thread, and only the measures that keras-ovary also computes.
"""

import json
import logging
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import SimpleITK as sitk
from radiomics import firstorder, glcm, shape2D
from skimage import feature, measure, morphology
from timing import measure_cpu_seconds

RADIOMICS = {
    glcm.RadiomicsGLCM: ("Contrast", "Correlation", "JointEnergy", "Id"),
    firstorder.RadiomicsFirstOrder: ("Mean", "Variance", "Entropy"),
    shape2D.RadiomicsShape2D: ("Perimeter", "Sphericity", "MajorAxisLength", "MinorAxisLength", "Elongation"),
}


def compute_skimage_features(grey: np.ndarray, mask: np.ndarray) -> list[Any]:
    """Level 32 marks pixels outside the mask, and is dropped."""
    counts = feature.graycomatrix(np.where(mask, grey // 8, 32), (1, 2, 3), np.arange(4) * np.pi / 4, 33, True)
    values = [feature.graycoprops(counts[:32, :32], name) for name in ("contrast", "correlation", "ASM", "homogeneity")]
    values += [grey[mask].mean(), grey[mask].var(), measure.shannon_entropy(grey[mask] // 8)]
    region = measure.regionprops(mask.astype(np.uint8))[0]
    values += [region.perimeter**2 / region.area, region.orientation, region.axis_major_length]
    values += [region.axis_minor_length, morphology.skeletonize(mask).sum()]
    radii = np.hypot(*(max(measure.find_contours(np.pad(mask, 1)), key=len) - 1 - region.centroid).T)
    return [*values, radii.mean(), radii.std(), np.histogram(radii, 100), np.fft.rfft(radii), np.diff(radii)]


def compute_pyradiomics_features(grey: np.ndarray, mask: np.ndarray) -> dict[str, Any]:
    """Its classes are called directly, which skips the extractor's checks. It has no radial or skeleton measures."""
    images, values = [sitk.GetImageFromArray(array.astype(np.int16)) for array in (grey, mask)], dict[str, Any]()
    for feature_class, names in RADIOMICS.items():
        extractor = feature_class(*images, binWidth=8, distances=[1, 2, 3])
        for name in names:
            extractor.enableFeatureByName(name)
        values |= extractor.execute()
    assert np.isfinite(list(values.values())).all(), values  # PyRadiomics logs failures without raising.
    return values


def main(path: str) -> None:
    logging.getLogger("radiomics").setLevel(logging.ERROR)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    arrays = list(np.load(path).values())
    lesions = list(zip(arrays[::2], arrays[1::2], strict=True))

    def time_peer(compute_features: Callable[[np.ndarray, np.ndarray], object]) -> float:
        return measure_cpu_seconds(lambda: [compute_features(*lesion) for lesion in lesions])[0]

    print(
        json.dumps(
            {
                "scikit-image": time_peer(compute_skimage_features),
                "PyRadiomics": time_peer(compute_pyradiomics_features),
            }
        )
    )


if __name__ == "__main__":
    main(sys.argv[1])
