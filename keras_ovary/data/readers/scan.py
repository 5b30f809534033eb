"""A decoded scan file, and the choice of a clip's frames."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from keras_ovary.data.readers.geometry import Reorientation, find_standard_reorientation
from keras_ovary.imaging.boxes import Box

FrameSelector = Callable[[int, int], list[int]]
"""From a clip's frame count and its pixel count per frame to the ascending indices of the frames to decode."""


@dataclass(frozen=True, kw_only=True)
class Scan:
    """The pixels and geometry of one image, clip or volume, as `read_scan` returns them. It holds no other tag.

    Parameters
    ----------
    pixels : numpy.ndarray
        Display values without windowing: (frames, rows, columns), or (frames, rows, columns, 3) for RGB.
    frame_count : int
        The number of frames in the file. `pixels` holds fewer if a clip was sampled.
    is_volume : bool
        Whether the frames are slices in space and not points in time.
    spacing_mm : tuple of float, optional
        Millimetres between rows, and between columns.
    slice_spacing_mm : float, optional
        Millimetres between slices.
    affine : numpy.ndarray, optional
        (4, 4), from (slice, row, column, 1) to the patient's left, posterior and superior in millimetres.
    region : Box, optional
        The scan area in pixels, if an ultrasound DICOM file states a valid one.
    exif_orientation : int
        The EXIF orientation, 1 to 8, that has been applied to the stored pixels.
    frame_indices : tuple of int, optional
        The index in the file of each frame of `pixels`. Default: all frames, in file order.
    alternative_affines : tuple of numpy.ndarray
        Other geometries that the file states for the same voxels, such as a NIfTI sform that differs from the qform.
    pixel_aspect_ratio : float
        A pixel's height divided by its width. Used only if `spacing_mm` is None.
    is_ultrasound : bool
        Whether a DICOM file states that modality. Such a volume keeps its acquired frames and 8-bit values.
    is_calibrated : bool
        False if the stated spacing is a placeholder, or the image was resized after acquisition. It is then not used.

    Examples
    --------
    >>> scan = ko.Scan(pixels=np.zeros((1, 96, 128), np.uint8), frame_count=1, spacing_mm=(0.2, 0.2))
    >>> scan.pixels.shape, scan.is_volume
    ((1, 96, 128), False)
    """

    pixels: np.ndarray
    frame_count: int
    is_volume: bool = False
    spacing_mm: tuple[float, float] | None = None
    slice_spacing_mm: float | None = None
    affine: np.ndarray | None = None
    region: Box | None = None
    exif_orientation: int = 1
    frame_indices: tuple[int, ...] | None = None
    alternative_affines: tuple[np.ndarray, ...] = ()
    pixel_aspect_ratio: float = 1.0
    is_ultrasound: bool = False
    is_calibrated: bool = True

    def get_frame_indices(self) -> list[int]:
        """The index in the file of each frame of `pixels`."""
        return list(self.frame_indices or sample_frame_indices(self.frame_count, len(self.pixels)))

    def get_affines(self) -> list[np.ndarray]:
        """`affine` and its alternatives; empty without a geometry."""
        return [] if self.affine is None else [self.affine, *self.alternative_affines]

    def find_display_reorientation(self) -> Reorientation:
        """To the radiologist's view. Ultrasound keeps the plane of acquisition, the only one with B-mode's detail."""
        if self.affine is None or not self.is_volume or self.is_ultrasound:
            return Reorientation()
        return find_standard_reorientation(self.affine, self.pixels.shape)


def sample_frame_indices(frame_count: int, max_frames: int | None) -> list[int]:
    """The middle frame of each of `max_frames` equal parts of a clip, or every frame if it has no more than that."""
    part_count = min(frame_count, max_frames or frame_count)
    return [(2 * part + 1) * frame_count // (2 * part_count) for part in range(part_count)]


def select_all_frames(frame_count: int, pixel_count: int) -> list[int]:
    return list(range(frame_count))
