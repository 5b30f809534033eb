"""Reorienting volumes without resampling. An affine maps (slice, row, column, 1) to left, posterior, superior."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

THICK_SLICE_RATIO = 1.5
TOLERANCE_IN_VOXELS = 0.1

# The directions of slices, rows and columns in a radiologist's view: sagittal, coronal, axial.
_VIEWS = np.array([
    [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    [[0, 1, 0], [0, 0, -1], [1, 0, 0]],
    [[0, 0, 1], [0, 1, 0], [1, 0, 0]],
])  # fmt: skip
AXIAL_STEPS = _VIEWS[2].T


class Reorientation(NamedTuple):
    order: Sequence[int] = (0, 1, 2)
    """The stored axis that becomes each new one."""
    flipped: Sequence[int] = ()
    """The new axes that are reversed."""

    def apply(self, voxels: np.ndarray) -> np.ndarray:
        return np.flip(voxels.transpose(*self.order, *range(3, voxels.ndim)), tuple(self.flipped))

    def undo(self, voxels: np.ndarray) -> np.ndarray:
        return np.flip(voxels, tuple(self.flipped)).transpose(np.argsort(self.order))

    def transform_affine(self, stored_affine: np.ndarray, stored_shape: Sequence[int]) -> np.ndarray:
        affine = stored_affine[:, [*self.order, 3]]
        for axis in self.flipped:
            affine[:, 3] += affine[:, axis] * (stored_shape[self.order[axis]] - 1)
            affine[:, axis] *= -1
        return affine


def find_standard_reorientation(affine: np.ndarray, shape: Sequence[int]) -> Reorientation:
    """To the radiologist's view of the acquisition plane, or to the axial view if voxels are about cubic."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    thickness = np.where(np.array(shape[:3]) == 1, np.inf, spacing)
    if thickness.max() <= THICK_SLICE_RATIO * np.median(thickness):
        return find_reorientation(affine, AXIAL_STEPS)
    normal = affine[:3, thickness.argmax()]
    return find_reorientation(affine, _VIEWS[np.abs(normal).argmax()].T, slice_axis=int(thickness.argmax()))


def find_reorientation(affine: np.ndarray, steps: np.ndarray, slice_axis: int | None = None) -> Reorientation:
    """The reorientation whose axes are closest to the columns of `steps`. `slice_axis` fixes the first axis."""
    cosines = _normalize_columns(steps).T @ _normalize_columns(affine[:3, :3])
    orders = [order for order in itertools.permutations(range(3)) if slice_axis in (None, order[0])]
    order = max(orders, key=lambda order: np.abs(cosines[range(3), order]).sum())
    return Reorientation(order, [axis for axis in range(3) if cosines[axis, order[axis]] < 0])


def find_grid_offset(affine: np.ndarray, other_affine: np.ndarray, other_shape: Sequence[int]) -> np.ndarray | None:
    """The index in `affine`'s grid of the other volume's first voxel; None unless all its voxels lie on that grid."""
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, size - 1) for size in other_shape[:3]))]).T
    shifts = (np.linalg.solve(affine, other_affine @ corners) - corners)[:3]
    offset = np.rint(shifts[:, :1])
    return offset[:, 0].astype(int) if np.abs(shifts - offset).max() <= TOLERANCE_IN_VOXELS else None


def describe_grid(affine: np.ndarray, shape: Sequence[int]) -> str:
    def format_values(values: np.ndarray, separator: str) -> str:
        return separator.join(f"{value + 0:g}" for value in values.round(3))

    steps = affine[:3, 2::-1]
    return (
        f"{shape[2]} x {shape[1]} x {shape[0]} voxels of {format_values(np.linalg.norm(steps, axis=0), ' x ')} mm "
        f"from origin ({format_values(affine[:3, 3], ', ')}) "
        f"with direction ({format_values(_normalize_columns(steps).ravel(), ' ')})"
    )


def _normalize_columns(steps: np.ndarray) -> np.ndarray:
    return np.asarray(steps / np.linalg.norm(steps, axis=0))
