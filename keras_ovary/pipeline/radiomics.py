"""The feature set interface, and the built-in sets."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from keras_ovary.data.cache import pack_json, unpack_json
from keras_ovary.data.clinical.encoding import ColumnEncoding
from keras_ovary.data.fingerprint import compute_fingerprint
from keras_ovary.data.sample import Arrays, Sample
from keras_ovary.errors import Refusal
from keras_ovary.features.components import component_features
from keras_ovary.features.lesion import get_relative_spacing, prepare_lesion, select_largest_lesions
from keras_ovary.features.shape import compute_shape_features
from keras_ovary.features.texture import compute_texture_features
from keras_ovary.imaging.components import split_components
from keras_ovary.imaging.pixels import to_grey
from keras_ovary.pipeline.estimators import Term
from keras_ovary.pipeline.registry import register
from keras_ovary.pipeline.step import Runtime, Step


class Lesion(NamedTuple):
    """What a feature set measures: one frame's lesion, and its row of the table.

    Attributes
    ----------
    grey : ndarray of shape (rows, columns)
        The frame, valued 0 to 255, in square pixels.
    mask : ndarray of shape (rows, columns), bool
        The outline. It is empty only for a set whose `inputs` are empty.
    cells : mapping of str to str
        The row's cells as text, by lower-case heading.

    Examples
    --------
    >>> lesion = ko.Lesion(np.array([[10, 30]], np.uint8), np.array([[True, True]]), {"age": "54"})
    >>> float(lesion.grey[lesion.mask].mean())
    20.0
    """

    grey: np.ndarray
    mask: np.ndarray
    cells: Mapping[str, str]


class FeatureSet(ABC):
    """Named numbers from a lesion or from its row of the table.

    Subclass it as a frozen dataclass, and decorate that with `register`. It then serves in `Radiomics`, and in
    ``extract_features(feature_sets=...)``.

    Attributes
    ----------
    inputs : tuple of str
        ``("mask",)`` by default. A set that reads only ``lesion.cells`` declares ``()``, and needs no outline.
    required_columns : tuple of str
        The lower-case headings that every row must fill, in training and in prediction.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @ko.register("example.darkness")
    ... @dataclass(frozen=True)
    ... class Darkness(ko.FeatureSet):
    ...     def measure_lesion(self, lesion):
    ...         return {"echo_minimum": float(lesion.grey[lesion.mask].min())}
    >>> Darkness().measure_lesion(ko.Lesion(np.array([[10, 30]]), np.array([[True, True]]), {}))
    {'echo_minimum': 10.0}
    """

    inputs: ClassVar[tuple[str, ...]] = ("mask",)

    @property
    def required_columns(self) -> tuple[str, ...]:
        return ()

    @property
    def clinical_columns(self) -> tuple[str, ...]:
        """The columns that it reads through `bind_encodings`. Their cells may be empty."""
        return ()

    def bind_encodings(self, encodings: Mapping[str, ColumnEncoding]) -> "FeatureSet":
        """The set to store, given one fold's fitted encodings of `clinical_columns`."""
        return self

    def describe_terms(self) -> dict[str, Term]:
        """Definitions for the table of coefficients, by feature name, where the name does not suffice."""
        return {}

    @abstractmethod
    def measure_lesion(self, lesion: Lesion) -> Mapping[str, float]:
        """Finite values under the same names for every lesion. The report groups names of the form family_feature."""

    def describe_method(self) -> str:
        """A noun phrase for the Methods paragraph."""
        return f"the features of {type(self).__name__}"


@register("texture")
@dataclass(frozen=True)
class Texture(FeatureSet):
    """Co-occurrence features in 4 directions, with the mean, variance and entropy of the grey values.

    Parameters
    ----------
    distances : tuple of int
        Between the pixels of a pair, in pixels.
    levels : int
        The number of equal bins from 0 to 255.

    Examples
    --------
    >>> ko.Texture(distances=(1,)).describe_method()
    '19 texture features (32 grey levels, distances 1 px)'
    """

    distances: tuple[int, ...] = (1, 2, 3)
    levels: int = 32

    def measure_lesion(self, lesion: Lesion) -> Mapping[str, float]:
        return compute_texture_features(lesion.grey, lesion.mask, self.distances, self.levels)

    def describe_method(self) -> str:
        distances = ", ".join(map(str, self.distances))
        return f"{16 * len(self.distances) + 3} texture features ({self.levels} grey levels, distances {distances} px)"


@register("shape")
@dataclass(frozen=True)
class Shape(FeatureSet):
    """The 13 shape features of the outline, none of which depends on its size.

    Examples
    --------
    >>> mask = np.pad(np.ones((10, 20), bool), 5)
    >>> round(ko.Shape().measure_lesion(ko.Lesion(mask * 255, mask, {}))["shape_height_to_width"], 1)
    0.5
    """

    def measure_lesion(self, lesion: Lesion) -> Mapping[str, float]:
        return compute_shape_features(lesion.mask)

    def describe_method(self) -> str:
        return "13 shape features"


@register("components")
@dataclass(frozen=True)
class Components(FeatureSet, Step):
    """Texture of the darker part, the brighter part and the rim. As a step, it fills ``sample.parts``.

    Parameters
    ----------
    window : int
        The odd width, in pixels, over which local entropy and standard deviation are taken.

    Examples
    --------
    >>> ko.Components(window=7).window
    7
    """

    window: int = 9

    def __post_init__(self) -> None:
        if self.window < 3 or self.window % 2 == 0:
            raise Refusal(f"Components' `window` must be an odd number of at least 3; got {self.window}.")

    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        if "parts" in runtime.optional_fields:
            sample.parts = np.zeros(sample.frames.shape[:3], np.uint8)
            for index, mask in sample.get_lesion_frames():
                sample.parts[index] = split_components(to_grey(sample.frames[index]), mask, self.window)

    def measure_lesion(self, lesion: Lesion) -> Mapping[str, float]:
        return component_features(lesion.grey, lesion.mask, split_components(lesion.grey, lesion.mask, self.window))

    def describe_method(self) -> str:
        return (
            "texture features of the rim and of the darker and the brighter component, which fuzzy c-means "
            f"separated by grey level, local entropy and local standard deviation in a window of {self.window} px"
        )


def measure_features(feature_sets: Sequence[FeatureSet], sample: Sample, runtime: Runtime) -> np.ndarray | None:
    """(frames that hold the largest lesion, features), or None if a set needs an outline and there is none.

    The values are also left in ``sample.features``, by name, except clinical terms, which differ between folds.
    """
    if any(feature_set.inputs for feature_set in feature_sets) and not sample.get_lesion_frames():
        return None

    @functools.cache
    def extract_lesions(has_outline: bool) -> list[Lesion]:
        if not has_outline:
            return [Lesion(to_grey(sample.frames[0]), np.zeros(sample.frames.shape[1:3], bool), sample.row.cells)]
        masks, spacing = (
            select_largest_lesions(np.asarray(sample.mask), sample.is_volume)[0],
            get_relative_spacing(sample),
        )
        frames = ((frame, mask) for frame, mask in zip(sample.frames, masks, strict=True) if mask.any())
        return [Lesion(*prepare_lesion(to_grey(frame), mask, spacing), sample.row.cells) for frame, mask in frames]

    def measure_set(feature_set: FeatureSet) -> Arrays:
        measurements = map(feature_set.measure_lesion, extract_lesions(bool(feature_set.inputs)))
        records = [{name: float(value) for name, value in values.items()} for values in measurements]
        if invalid := [name for record in records for name, value in record.items() if not math.isfinite(value)]:
            raise Refusal(f"{type(feature_set).__name__} gave no finite {invalid[0]} for {sample.row.name}.")
        return {"json": pack_json(records)}

    blocks, mask_digest = [], compute_fingerprint(None if sample.mask is None else np.packbits(sample.mask))
    for feature_set in feature_sets:
        if feature_set.clinical_columns:
            blocks.append(np.array([list(feature_set.measure_lesion(extract_lesions(False)[0]).values())]))
            continue
        if (key := compute_fingerprint(feature_set)) not in sample.features:
            cached = runtime.cache(
                f"{key}|{sample.cache_key}|{mask_digest}", functools.partial(measure_set, feature_set)
            )
            sample.features[key] = unpack_json(cached["json"])
        blocks.append(np.array([list(frame.values()) for frame in sample.features[key]]))
    frame_count = max(map(len, blocks))
    return np.hstack([np.broadcast_to(block, (frame_count, block.shape[1])) for block in blocks])


def list_feature_names(feature_sets: Sequence[FeatureSet], sample: Sample) -> tuple[str, ...]:
    """The columns of what `measure_features` returned for `sample`."""
    return tuple(
        name
        for one in feature_sets
        for name in (one.describe_terms() if one.clinical_columns else sample.features[compute_fingerprint(one)][0])
    )


def average_features(sample: Sample) -> dict[str, float]:
    """Each measured feature's mean over the frames."""
    sets = sample.features.values()
    return {name: float(np.mean([frame[name] for frame in frames])) for frames in sets for name in frames[0]}
