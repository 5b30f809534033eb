"""Radiomics for each part of a mass: the fluid, the solid tissue, and the rim apart from both."""

import math

import cv2
import numpy as np

from keras_ovary.features.lesion import get_lesion_box
from keras_ovary.features.texture import compute_texture_features
from keras_ovary.imaging.components import HYPERECHOIC, HYPOECHOIC

# The rim's width, as a fraction of the mass's effective diameter.
RIM_WIDTH_FRACTION = 0.05
# A connected component below this fraction of the mass is speckle, not a locule or a nodule.
MIN_COMPONENT_FRACTION = 0.01


def component_features(grey: np.ndarray, mask: np.ndarray, parts: np.ndarray) -> dict[str, float]:
    """51 texture features and the fraction of the mass for each region, and component counts: 161 in all.

    `parts` comes from `split_components`. The rim is left out of both components, so the three fractions add up to 1.
    An empty region has a fraction of 0, and the texture of one black pixel.
    """
    box = get_lesion_box(mask).slices
    grey, mask, parts = grey[box], np.asarray(mask[box], bool), parts[box]
    area = int(mask.sum())
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]
    # The thinnest rim is one pixel: 1.2 lies safely between the depths 1 and the root of 2.
    core = depth > max(RIM_WIDTH_FRACTION * math.sqrt(4 * area / math.pi), 1.2)
    rim = mask & ~core
    components = {"hypoechoic": core & (parts == HYPOECHOIC), "hyperechoic": core & (parts == HYPERECHOIC)}

    features: dict[str, float] = {}
    for name, region in {**components, "rim": rim}.items():
        pixels = (grey, region) if region.any() else (np.zeros((1, 1), np.uint8), np.ones((1, 1), bool))
        features |= {f"{name}_{key}": value for key, value in compute_texture_features(*pixels).items()}
        features[f"{name}_share"] = float(region.sum() / area)
    for name, region in components.items():
        fractions = cv2.connectedComponentsWithStats(region.view(np.uint8))[2][1:, cv2.CC_STAT_AREA] / area
        features[f"{name}_pieces"] = float((fractions >= MIN_COMPONENT_FRACTION).sum())
        features[f"{name}_largest_share"] = float(fractions.max(initial=0))
    features["rim_hyperechoic_share"] = float((parts[rim] == HYPERECHOIC).mean())
    return features
