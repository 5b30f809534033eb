"""Placing a mask's voxels on its scan's grid."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_ovary.data.readers import geometry
from keras_ovary.data.readers.images import apply_exif_orientation
from keras_ovary.data.readers.scan import Scan
from keras_ovary.errors import Refusal

Placement = tuple[tuple[slice, ...], np.ndarray]
"""The slices of the scan's array that a mask covers, and the mask's values there."""


def align_mask(path: Path, mask: Scan, scan: Scan) -> np.ndarray:
    """`mask.pixels` with the frames, rows and columns of `scan.pixels`."""
    if mask.affine is not None and scan.affine is not None:
        if placement := find_placement(mask, scan):
            slices, pixels = placement
            if pixels.shape[:3] == scan.pixels.shape[:3]:
                return pixels
            padded = np.zeros((*scan.pixels.shape[:3], *pixels.shape[3:]), pixels.dtype)
            padded[slices] = pixels
            return padded
        # Drawing tools lose the position of a single slice or an ultrasound file, and write the origin as zero.
        if (scan.is_volume and not scan.is_ultrasound) or mask.affine[:3, 3].any():
            raise make_grid_error(path, mask, scan)
    pixels = mask.pixels if mask.affine is None else _restore_stored_order(path, mask.pixels, mask.affine)
    shape = (scan.frame_count, *scan.pixels.shape[1:3])
    if pixels.shape[:3] != shape and mask.exif_orientation == 1:
        # A drawing tool that ignores EXIF saves the mask as the scan is stored.
        rotated = apply_exif_orientation(pixels, scan.exif_orientation)
        pixels = rotated if rotated.shape[:3] == shape else pixels
    if pixels.shape[:3] != shape:
        raise make_size_error(path, pixels.shape, shape)
    indices = scan.get_frame_indices()
    return pixels if indices == list(range(len(pixels))) else pixels[indices]


def find_placement(mask: Scan, scan: Scan) -> Placement | None:
    """None unless the mask's voxels lie on the scan's grid. It may be cropped, or padded with background."""
    for mask_affine, scan_affine in itertools.product(mask.get_affines(), scan.get_affines()):
        reorientation = geometry.find_reorientation(mask_affine, scan_affine[:3, :3])
        pixels, affine = (
            reorientation.apply(mask.pixels),
            reorientation.transform_affine(mask_affine, mask.pixels.shape),
        )
        offset = geometry.find_grid_offset(scan_affine, affine, pixels.shape)
        # A shifted mask of the scan's own size has a wrong origin; it was not cropped.
        if offset is None or (offset.any() and pixels.shape[:3] == scan.pixels.shape[:3]):
            continue
        start, stop = offset.clip(0), np.minimum(offset + pixels.shape[:3], scan.pixels.shape[:3])
        inside = pixels[tuple(map(slice, start - offset, stop - offset))]
        if (start < stop).all() and (
            inside.size == pixels.size or np.count_nonzero(inside) == np.count_nonzero(pixels)
        ):
            return tuple(map(slice, start, stop)), inside
    return None


def make_grid_error(path: Path, mask: Scan, scan: Scan) -> Refusal:
    mask_grid, scan_grid = (
        geometry.describe_grid(volume.get_affines()[0], volume.pixels.shape) for volume in (mask, scan)
    )
    return Refusal(
        f"{path} does not lie on its scan. The mask has {mask_grid}; the scan has {scan_grid}. "
        "Draw or resample the mask on this scan."
    )


def make_size_error(path: Path, mask_shape: Sequence[int], scan_shape: Sequence[int]) -> Refusal:
    mask_size, scan_size = (
        f"{shape[2]} x {shape[1]} pixels" + (f" in {shape[0]} frames" if shape[0] > 1 else "")
        for shape in (mask_shape, scan_shape)
    )
    return Refusal(
        f"{path} is {mask_size}, but its scan is {scan_size}. "
        "Export the mask again at the scan's size, without cropping."
    )


def find_stored_order(pixels: np.ndarray, affine: np.ndarray) -> geometry.Reorientation:
    """For a scan without a position, which tools put at the origin. A flip moves the origin to the axis's far end."""
    reorientation = geometry.find_reorientation(affine, geometry.AXIAL_STEPS)
    origin = reorientation.transform_affine(affine, pixels.shape)[:3, 3]
    return reorientation if np.abs(origin).max() < 1e-3 and affine[:3, 3].any() else geometry.Reorientation()


def _restore_stored_order(path: Path, pixels: np.ndarray, affine: np.ndarray) -> np.ndarray:
    reorientation = find_stored_order(pixels, affine)
    steps = reorientation.transform_affine(affine, pixels.shape)
    if np.abs(steps[:3, 0]).argmax() == 2 and np.linalg.det(steps[:2, [2, 1]]) < 0:
        raise Refusal(
            f"{path} is stored mirrored, with {geometry.describe_grid(affine, pixels.shape)}, and its scan states no "
            "position to align it with. Draw the mask on the scan file itself, or save it as PNG or TIFF."
        )
    return reorientation.apply(pixels)
