"""The search space of Fast AutoAugment (Lim et al. 2019), and the policies found in it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from keras_ovary.errors import Refusal
from keras_ovary.imaging.augment import ImageAndMask, make_rotation_matrix, warp_affine
from keras_ovary.imaging.pixels import to_uint8

# Each maps a magnitude to a 2 x 2 matrix and a shift. They move the mask too, and take a random sign.
_GEOMETRIC_OPERATIONS: dict[str, Callable[[float], tuple[np.ndarray, tuple[float, float]]]] = {
    "ShearX": lambda shear: (np.array([[1, shear], [0, 1]]), (0, 0)),
    "ShearY": lambda shear: (np.array([[1, 0], [shear, 1]]), (0, 0)),
    "TranslateX": lambda fraction: (np.eye(2), (fraction, 0)),
    "TranslateY": lambda fraction: (np.eye(2), (0, fraction)),
    "Rotate": lambda degrees: (make_rotation_matrix(degrees), (0, 0)),
}
_INTENSITY_OPERATIONS: dict[str, Callable[[Image.Image, float], Image.Image]] = {
    "AutoContrast": lambda pil_image, _: ImageOps.autocontrast(pil_image),
    "Invert": lambda pil_image, _: ImageOps.invert(pil_image),
    "Equalize": lambda pil_image, _: ImageOps.equalize(pil_image),
    "Solarize": lambda pil_image, threshold: ImageOps.solarize(pil_image, round(threshold)),
    "Posterize": lambda pil_image, bits: ImageOps.posterize(pil_image, int(bits)),
    "Contrast": lambda pil_image, factor: ImageEnhance.Contrast(pil_image).enhance(factor),
    "Color": lambda pil_image, factor: ImageEnhance.Color(pil_image).enhance(factor),
    "Brightness": lambda pil_image, factor: ImageEnhance.Brightness(pil_image).enhance(factor),
    "Sharpness": lambda pil_image, factor: ImageEnhance.Sharpness(pil_image).enhance(factor),
}
_RANGES = {
    **dict.fromkeys(("ShearX", "ShearY"), (-0.3, 0.3)),
    **dict.fromkeys(("TranslateX", "TranslateY"), (-0.45, 0.45)),
    "Rotate": (-30, 30),
    "Solarize": (0, 256),
    "Posterize": (4, 8),
    **dict.fromkeys(("Contrast", "Color", "Brightness", "Sharpness"), (0.1, 1.9)),
    "Cutout": (0, 0.2),
}
OPERATIONS = (*_GEOMETRIC_OPERATIONS, *_INTENSITY_OPERATIONS, "Cutout")
_CUTOUT_GREY = 128


@dataclass(frozen=True)
class Operation:
    """One of `OPERATIONS`, applied with that probability. The level, 0 to 1, maps linearly onto its range."""

    name: str
    probability: float
    level: float

    def __post_init__(self) -> None:
        if self.name not in OPERATIONS:
            raise Refusal(f"Unknown operation `name` {self.name!r}. Choose from {', '.join(OPERATIONS)}.")
        if not (0 <= self.probability <= 1 and 0 <= self.level <= 1):
            raise Refusal(f"`probability` and `level` must be in [0, 1]; got {self}.")

    @property
    def magnitude(self) -> float | None:
        """The level in the operation's own unit; None if it has no magnitude."""
        return float(np.interp(self.level, (0, 1), _RANGES[self.name])) if self.name in _RANGES else None

    def __call__(self, image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> ImageAndMask:
        if rng.random() >= self.probability:
            return image, mask
        magnitude = self.magnitude or 0.0
        if self.name in _GEOMETRIC_OPERATIONS:
            linear, shift = _GEOMETRIC_OPERATIONS[self.name](magnitude if rng.random() < 0.5 else -magnitude)
            return warp_affine(image, mask, linear, np.array(shift))
        if self.name == "Cutout":
            return _apply_cutout(image, magnitude, rng), mask
        pil_image = Image.fromarray(to_uint8(image if image.shape[2] == 3 else image[..., 0]))
        return np.array(_INTENSITY_OPERATIONS[self.name](pil_image, magnitude), image.dtype).reshape(image.shape), mask

    def describe(self) -> str:
        magnitude_text = "" if self.magnitude is None else f" {self.magnitude:.3g}"
        return f"{self.name}{magnitude_text} with probability {self.probability:.2f}"


@dataclass(frozen=True)
class Policy:
    """Draws one sub-policy for each image and applies its operations in order. With none, it changes nothing."""

    sub_policies: tuple[tuple[Operation, ...], ...]

    def __call__(self, image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> ImageAndMask:
        if self.sub_policies:
            for operation in self.sub_policies[rng.integers(len(self.sub_policies))]:
                image, mask = operation(image, mask, rng)
        return image, mask

    def describe(self) -> str:
        return f"one of {len(self.sub_policies)} Fast AutoAugment sub-policies, drawn for each image"


def _apply_cutout(image: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    size = round(fraction * image.shape[1])
    top, left = (rng.integers(image.shape[:2]) - size // 2).clip(0)
    image = image.copy()
    image[top : top + size, left : left + size] = _CUTOUT_GREY
    return image
