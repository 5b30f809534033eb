"""Random transforms of a training image and its mask.

Images are (rows, columns, channels), uint8 or float32, valued 0 to 255; masks are (rows, columns) uint8.
Both keep their size and type, and the arrays passed in are never written to.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from keras_ovary.errors import Refusal
from keras_ovary.imaging.pixels import resize_image, to_grey, to_uint8

ImageAndMask = tuple[np.ndarray, np.ndarray | None]
# Pillow's smoothing kernel, against which its sharpness factor is defined.
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
_LUMA = np.array([0.299, 0.587, 0.114])


class Transform(Protocol):
    """The interface of an augmentation: `transform(image, mask, rng)` returns a new `(image, mask)`.

    `image` is (rows, columns, 1 or 3), uint8 or float32, valued 0 to 255. `mask` is (rows, columns) uint8, or None.
    `rng` is the `numpy.random.Generator` from which all parameters are sampled. The outputs have the shapes and dtypes
    of the inputs, which are never modified. `describe()` returns a phrase for the Methods paragraph.

    Examples
    --------
    >>> class Invert:
    ...     def __call__(self, image, mask, rng):
    ...         return 255 - image, mask
    ...
    ...     def describe(self):
    ...         return "inversion"
    >>> ko.Augment(ko.Flip(), Invert()).describe()
    'horizontal flips, inversion'
    """

    def __call__(self, image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> ImageAndMask: ...

    def describe(self) -> str:
        """A phrase for a Methods paragraph."""


@dataclass(frozen=True, init=False)
class Augment:
    """Apply transforms in sequence. Like each of them, it is called as a `Transform`.

    Parameters
    ----------
    *transforms : Transform
        In order of application. With none, the inputs are returned unchanged.

    Examples
    --------
    >>> augment = ko.Augment(ko.Flip(), ko.Brightness(0.2))
    >>> image, mask = augment(np.full((8, 8, 1), 100, np.uint8), np.eye(8, dtype=np.uint8), np.random.default_rng(0))
    >>> image.shape, int(mask.sum())
    ((8, 8, 1), 8)
    """

    transforms: tuple[Transform, ...]

    def __init__(self, *transforms: Transform) -> None:
        object.__setattr__(self, "transforms", transforms)

    def __repr__(self) -> str:
        return f"Augment({', '.join(map(repr, self.transforms))})"

    def __call__(self, image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> ImageAndMask:
        for transform in self.transforms:
            image, mask = transform(image, mask, rng)
        return image, mask

    def describe(self) -> str:
        return ", ".join(transform.describe() for transform in self.transforms) or "no augmentation"


@dataclass(frozen=True)
class Flip:
    """A `Transform` that mirrors image and mask, with probability 0.5 for each enabled axis.

    Parameters
    ----------
    horizontal : bool, default True
        Enable left-right flips.
    vertical : bool, default False
        Enable top-bottom flips.

    Examples
    --------
    >>> image = np.uint8([[[1], [2]], [[3], [4]]])
    >>> output, _ = ko.Flip(vertical=True)(image, None, np.random.default_rng(0))
    >>> output[..., 0].tolist()
    [[3, 4], [1, 2]]
    """

    horizontal: bool = True
    vertical: bool = False

    def __call__(self, image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> ImageAndMask:
        horizontal, vertical = (rng.random(2) < 0.5) & (self.horizontal, self.vertical)
        return _reorient(image, mask, horizontal=horizontal, vertical=vertical)

    def describe(self) -> str:
        directions = ["horizontal"] * self.horizontal + ["vertical"] * self.vertical
        return f"{' and '.join(directions) or 'no'} flips"


@dataclass(frozen=True)
class QuarterTurns:
    """A `Transform` that rotates image and mask by 0, 90, 180 or 270 degrees.

    A non-square image is resized back to its shape.

    Examples
    --------
    >>> image = np.uint8([[[1], [2]], [[3], [4]]])
    >>> output, _ = ko.QuarterTurns()(image, None, np.random.default_rng(0))
    >>> output[..., 0].tolist()
    [[2, 4], [1, 3]]
    """

    def __call__(self, image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> ImageAndMask:
        return _reorient(image, mask, turns=int(rng.integers(4)))

    def describe(self) -> str:
        return "rotations by multiples of 90°"


@dataclass(frozen=True)
class FlipsAndRotations:
    """A `Transform` that combines no flip, a horizontal or a vertical one with a rotation by a multiple of 90 degrees.

    Of the 12 equally likely combinations, 8 are distinct. A non-square image is resized back to its shape.

    Examples
    --------
    >>> image = np.uint8([[[1], [2]], [[3], [4]]])
    >>> output, _ = ko.FlipsAndRotations()(image, None, np.random.default_rng(0))
    >>> output[..., 0].tolist()
    [[2, 1], [4, 3]]
    """

    def __call__(self, image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> ImageAndMask:
        flip, turns = divmod(int(rng.integers(12)), 4)
        return _reorient(image, mask, horizontal=flip == 1, vertical=flip == 2, turns=turns)

    def describe(self) -> str:
        return "12 combinations of flips and rotations by multiples of 90°"


@dataclass(frozen=True)
class Crop:
    """A `Transform` that crops image and mask at a random position and resizes them back to their shape.

    Parameters
    ----------
    most : float, default 0.1
        The largest fraction removed from the height, and from the width. In [0, 1).

    Examples
    --------
    >>> image = np.full((8, 8, 1), 100, np.uint8)
    >>> output, _ = ko.Crop(0.3)(image, None, np.random.default_rng(0))
    >>> output.shape
    (8, 8, 1)
    """

    most: float = 0.1

    def __post_init__(self) -> None:
        _validate_fraction("`most` of Crop", self.most)

    def __call__(self, image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> ImageAndMask:
        rows, columns = image.shape[:2]
        removed = (rng.uniform(0, self.most, 2) * (rows, columns)).astype(int)
        top, left = rng.integers(removed + 1)
        window = np.s_[top : top + rows - removed[0], left : left + columns - removed[1]]
        return resize_image(image[window], rows, columns), None if mask is None else resize_image(
            mask[window], rows, columns, True
        )

    def describe(self) -> str:
        return f"cropping by up to {_format_percent(self.most)}"


@dataclass(frozen=True)
class Affine:
    """A `Transform` that warps image and mask about the centre. Pixels from outside the image are 0.

    Each parameter is sampled uniformly between minus and plus its limit.

    Parameters
    ----------
    shift : float, default 0
        Translation along each axis, as a fraction of its length. In [0, 1).
    rotate : float, default 0
        Rotation in degrees.
    stretch : float, default 0
        Relative change of scale, sampled for each axis. In [0, 1).
    zoom : float, default 0
        Relative change of scale, common to both axes. In [0, 1).

    Examples
    --------
    >>> ko.Affine(shift=0.05, rotate=10).describe()
    'shifts of up to 5 % of the side, rotations of up to 10°'
    """

    shift: float = 0.0
    rotate: float = 0.0
    stretch: float = 0.0
    zoom: float = 0.0

    def __post_init__(self) -> None:
        for name in ("shift", "stretch", "zoom"):
            _validate_fraction(f"`{name}` of Affine", getattr(self, name))

    def __call__(self, image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> ImageAndMask:
        samples = rng.uniform(-1, 1, 6)
        scale = (1 + self.stretch * samples[:2]) * (1 + self.zoom * samples[2])
        return warp_affine(
            image, mask, make_rotation_matrix(self.rotate * samples[3]) * scale, self.shift * samples[4:]
        )

    def describe(self) -> str:
        limits = {
            f"shifts of up to {_format_percent(self.shift)} of the side": self.shift,
            f"rotations of up to {self.rotate:g}°": self.rotate,
            f"stretching by up to {_format_percent(self.stretch)}": self.stretch,
            f"zooming by up to {_format_percent(self.zoom)}": self.zoom,
        }
        return ", ".join(phrase for phrase, limit in limits.items() if limit) or "no warping"


@dataclass(frozen=True)
class _Intensity(ABC):
    """An intensity transform with a magnitude up to `most`. The mask is passed through."""

    most: float

    def __post_init__(self) -> None:
        _validate_fraction(f"`most` of {type(self).__name__}", self.most)

    def __call__(self, image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> ImageAndMask:
        transformed = self.transform_pixels(image, rng).reshape(image.shape)
        return transformed if image.dtype == np.uint8 else transformed.clip(0, 255).astype(
            image.dtype, copy=False
        ), mask

    @abstractmethod
    def transform_pixels(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    def describe(self) -> str:
        return f"changes of {type(self).__name__.lower()} by up to {_format_percent(self.most)}"

    def _sample_factor(self, rng: np.random.Generator) -> float:
        return rng.uniform(1 - self.most, 1 + self.most)


class Noise(_Intensity):
    """A `Transform` that adds Gaussian noise, identical in every channel.

    Parameters
    ----------
    most : float
        The standard deviation, as a fraction of 255. In [0, 1).

    Examples
    --------
    >>> image = np.full((64, 64, 1), 100, np.uint8)
    >>> output, _ = ko.Noise(0.02)(image, None, np.random.default_rng(0))
    >>> round(float(output.std()))
    5
    """

    def transform_pixels(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal(image.shape[:2], np.float32) * (255 * self.most)
        depth = cv2.CV_8U if image.dtype == np.uint8 else cv2.CV_32F
        return cv2.add(image, cv2.merge([noise] * image.shape[2]), dtype=depth)

    def describe(self) -> str:
        return f"Gaussian noise with a standard deviation of {_format_percent(self.most)} of the range"


class Jpeg(_Intensity):
    """A `Transform` that adds JPEG compression artefacts.

    Parameters
    ----------
    most : float
        The quality is uniform in [100 * (1 - most), 100]. In [0, 1).

    Examples
    --------
    >>> ko.Jpeg(0.2).describe()
    'JPEG compression by up to 20 %'
    """

    def transform_pixels(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        quality = round(100 * (1 - rng.uniform(0, self.most)))
        bgr = cv2.cvtColor(to_uint8(image), cv2.COLOR_RGB2BGR) if image.shape[2] == 3 else to_uint8(image)
        encoded = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
        return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB if image.shape[2] == 3 else cv2.IMREAD_GRAYSCALE)

    def describe(self) -> str:
        return f"JPEG compression by up to {_format_percent(self.most)}"


class Sharpness(_Intensity):
    """A `Transform` that blurs or sharpens, as Pillow's `ImageEnhance.Sharpness` does.

    Parameters
    ----------
    most : float
        The factor is uniform in [1 - most, 1 + most]. In [0, 1).

    Examples
    --------
    >>> image = np.uint8([[[100], [100], [200], [200]]])
    >>> output, _ = ko.Sharpness(0.5)(image, None, np.random.default_rng(0))
    >>> output.ravel().tolist()
    [100, 97, 203, 200]
    """

    def transform_pixels(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        factor = self._sample_factor(rng)
        kernel = (1 - factor) * _SMOOTHING
        kernel[1, 1] += factor
        return cv2.filter2D(image, -1, kernel)


class Brightness(_Intensity):
    """A `Transform` that multiplies all pixel values by a factor.

    Parameters
    ----------
    most : float
        The factor is uniform in [1 - most, 1 + most]. In [0, 1).

    Examples
    --------
    >>> image = np.full((8, 8, 1), 100, np.uint8)
    >>> output, _ = ko.Brightness(0.2)(image, None, np.random.default_rng(0))
    >>> int(output.max())
    105
    """

    def transform_pixels(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return cv2.addWeighted(image, self._sample_factor(rng), image, 0, 0)


class Contrast(_Intensity):
    """A `Transform` that scales pixel values about the image's mean grey level.

    Parameters
    ----------
    most : float
        The factor is uniform in [1 - most, 1 + most]. In [0, 1).

    Examples
    --------
    >>> image = np.uint8([[[50], [150]]])
    >>> output, _ = ko.Contrast(0.2)(image, None, np.random.default_rng(0))
    >>> output.ravel().tolist()
    [47, 153]
    """

    def transform_pixels(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        factor = self._sample_factor(rng)
        return cv2.addWeighted(image, factor, image, 0, (1 - factor) * cv2.mean(to_grey(image))[0])


class Colour(_Intensity):
    """A `Transform` that scales saturation. A grey image is unchanged.

    Parameters
    ----------
    most : float
        The factor is uniform in [1 - most, 1 + most]. In [0, 1).

    Examples
    --------
    >>> image = np.uint8([[[200, 100, 100]]])
    >>> output, _ = ko.Colour(0.2)(image, None, np.random.default_rng(0))
    >>> output.ravel().tolist()
    [204, 98, 98]
    """

    def transform_pixels(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        factor = self._sample_factor(rng)
        return image if image.shape[2] == 1 else cv2.transform(image, factor * np.eye(3) + (1 - factor) * _LUMA)


class Gamma(_Intensity):
    """A `Transform` that maps each value v to 255 * (v / 255) ** exponent.

    Parameters
    ----------
    most : float
        The exponent is uniform in [1 - most, 1 + most]. In [0, 1).

    Examples
    --------
    >>> image = np.full((8, 8, 1), 100, np.uint8)
    >>> output, _ = ko.Gamma(0.3)(image, None, np.random.default_rng(0))
    >>> int(output.max())
    93
    """

    def transform_pixels(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        exponent = self._sample_factor(rng)
        if image.dtype == np.uint8:
            return cv2.LUT(image, to_uint8(255 * np.linspace(0, 1, 256) ** exponent))
        return 255 * (image.clip(0) / 255) ** exponent


def make_rotation_matrix(degrees: float) -> np.ndarray:
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cosine, -sine], [sine, cosine]])


def warp_affine(image: np.ndarray, mask: np.ndarray | None, linear: np.ndarray, shift: np.ndarray) -> ImageAndMask:
    """Apply a 2 x 2 map of (x, y) about the centre, then a shift in fractions of the width and height."""
    size = image.shape[1::-1]
    centre = (np.array(size) - 1) / 2
    matrix = np.c_[linear, centre - linear @ centre + shift * size]
    output = cv2.warpAffine(image, matrix, size, flags=cv2.INTER_LINEAR).reshape(image.shape)
    return output, None if mask is None else cv2.warpAffine(mask, matrix, size, flags=cv2.INTER_NEAREST)


def _reorient(
    image: np.ndarray, mask: np.ndarray | None, *, horizontal: bool = False, vertical: bool = False, turns: int = 0
) -> ImageAndMask:
    def reorient_array(array: np.ndarray) -> np.ndarray:
        output = (
            cv2.flip(array, -1 if horizontal and vertical else int(horizontal)) if horizontal or vertical else array
        )
        output = cv2.rotate(output, turns - 1) if turns else output
        if output.shape[:2] != array.shape[:2]:
            output = resize_image(output, array.shape[0], array.shape[1], nearest=array is mask)
        return output.reshape(array.shape)

    return reorient_array(image), None if mask is None else reorient_array(mask)


def _validate_fraction(name: str, fraction: float) -> None:
    if not 0 <= fraction < 1:
        raise Refusal(f"{name} must be a fraction in [0, 1); got {fraction}. For 20 %, write 0.2.")


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.3g} %"
