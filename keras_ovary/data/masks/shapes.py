"""What the annotation formats of 2D drawing tools have in common: named shapes on named images."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_ovary.data.masks.raster import Size
from keras_ovary.data.masks.selection import Label, select_labels
from keras_ovary.data.masks.values import MaskValues, fold_label
from keras_ovary.data.tables.columns import format_examples
from keras_ovary.errors import Refusal


class Shape(NamedTuple):
    label: Label
    draw: Callable[[Size], np.ndarray]
    """Returns the bool pixels that it encloses, on an image of that size."""
    frame: int | None = None
    """Its index in a stack."""


class AnnotatedImage(NamedTuple):
    name: str
    """The path as the tool recorded it; empty if the format records none."""
    shapes: Sequence[Shape]
    size: Size | None = None
    byte_count: int | None = None
    embedded: str | None = None
    """A copy of the image, in base64."""
    ignores_exif: bool = False


class AnnotationFile:
    """The images of one parsed file, indexed so that finding one takes constant time."""

    def __init__(self, path: Path, images: Sequence[AnnotatedImage], unused_labels: Iterable[Label] = ()) -> None:
        self.path, self.images = path, images
        used_labels = (shape.label for image in images for shape in image.shapes)
        self.labels = list(dict.fromkeys([*used_labels, *unused_labels]))
        self._selections: dict[frozenset[str], set[Label] | tuple[str, ...]] = {}
        self._indices: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, image in enumerate(images):
            key = get_path_key(image.name)
            for start in range(len(key)):
                self._indices[key[start:]].append(index)

    def select_labels(self, values: MaskValues) -> set[Label]:
        """Chosen from the whole file, so that a name means the same on every image. The result or error is cached."""
        if (key := frozenset(values.texts)) not in self._selections:
            try:
                self._selections[key] = select_labels(self.path, self.labels, values)
            except Refusal as refusal:
                self._selections[key] = refusal.faults
        if isinstance(selection := self._selections[key], tuple):
            raise Refusal(*selection)
        return selection

    def find_candidates(self, scan_path: Path) -> list[int]:
        """The indices of the images whose paths end most like `scan_path`. A suffix may differ, as for an export."""
        key = get_path_key(os.path.abspath(scan_path))  # noqa: PTH100
        tail = next((key[start:] for start in range(len(key)) if key[start:] in self._indices), ())
        indices = self._indices.get(tail, [])
        preferences: list[Callable[[AnnotatedImage], bool]] = [
            lambda image: get_path_key(image.name) == tail,
            lambda image: _has_same_name(image.name, scan_path),
            lambda image: scan_path.is_file() and image.byte_count == scan_path.stat().st_size,
        ]
        for is_preferred in preferences:
            if len(indices) > 1:
                indices = [index for index in indices if is_preferred(self.images[index])] or indices
        return [index for index in indices if not self._names_other_file(self.images[index].name, scan_path)]

    def find_image(self, scan_path: Path) -> AnnotatedImage:
        if len(indices := self.find_candidates(scan_path)) == 1:
            return self.images[indices[0]]
        if indices:
            names = format_examples((self.images[index].name for index in indices), 3)
            raise Refusal(
                f"{self.path} has several images that match {scan_path}: {names}. "
                "Give each its path from the annotation file's directory, or use one file for each directory."
            )
        names = format_examples([image.name for image in self.images[:3]])
        raise Refusal(
            f"{self.path} belongs to {names or 'no image'}{' and others' * (len(self.images) > 3)}, and not to "
            f"{scan_path}. Give the scan's own outline, or correct the image's name in the file."
        )

    def _names_other_file(self, name: str, scan_path: Path) -> bool:
        """Whether `name` leads to an existing file of the scan's name that is neither the scan nor a copy of it."""
        if not _has_same_name(name, scan_path):
            return False
        relative_path = name.replace("\\", "/")
        bases = [self.path.parent, *(scan_path.absolute().parents if "/" in relative_path else ())]
        paths = [base / relative_path for base in bases if os.path.isfile(base / relative_path)]  # noqa: PTH113
        if not paths or not scan_path.is_file():
            return False
        return not any(path.samefile(scan_path) or filecmp.cmp(path, scan_path, shallow=False) for path in paths)


def get_path_key(name: str) -> tuple[str, ...]:
    """The case-folded components of a path from any system, without the file's suffix."""
    text = re.sub(r"\.[a-z][a-z0-9]{1,4}(\.gz)?$", "", fold_label(name))
    return tuple(part for part in re.split(r"[\\/]", text) if part not in ("", ".", ".."))


def _has_same_name(name: str, scan_path: Path) -> bool:
    return fold_label(re.split(r"[\\/]", name)[-1]) == fold_label(scan_path.name)
