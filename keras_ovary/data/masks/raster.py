"""Filling polygons and ellipses. Pixel (row, column) is inside if the point (column + 0.5, row + 0.5) is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_COORDINATE = 100_000
MAX_PERIMETER_PIXELS = 2_000_000

Size = tuple[int, ...]
"""Rows and columns."""


def parse_points(coordinates: Any) -> np.ndarray:
    """(points, 2) as x and y. The limits bound the time and memory of drawing them."""
    points = np.array(coordinates, float).reshape(-1, 2)
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise ValueError(f"a coordinate is not a number within {MAX_COORDINATE:,} pixels of the image")
    if np.abs(np.diff(points, axis=0)).sum() > MAX_PERIMETER_PIXELS:
        raise ValueError(f"an outline is longer than the limit of {MAX_PERIMETER_PIXELS:,} pixels")
    return points


def fill_polygons(polygons: Sequence[np.ndarray], size: Size, *, even_odd: bool = True) -> np.ndarray:
    """With `even_odd`, a polygon inside another is a hole; otherwise any non-zero winding number is inside.

    A pixel centre on a left or top edge is inside, and one on a right or bottom edge is outside.
    """
    rows, columns = size
    starts = np.concatenate(polygons) - 0.5
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons]) - 0.5
    first_rows, stop_rows = np.sort(np.ceil([starts[:, 1], ends[:, 1]]).clip(0, rows).astype(int), axis=0)
    # One entry for each crossing of an edge with a row of pixel centres.
    counts = stop_rows - first_rows
    edges = np.repeat(np.arange(len(counts)), counts)
    y = first_rows[edges] + np.arange(len(edges)) - (counts.cumsum() - counts)[edges]
    (x0, y0), (dx, dy) = starts[edges].T, (ends - starts)[edges].T
    x = np.ceil(x0 + (y - y0) * dx / dy).clip(0, columns).astype(int)
    crossings = np.zeros((rows, columns + 1), np.int8)
    np.add.at(crossings, (y, x), np.sign(dy).astype(np.int8))
    winding = crossings.cumsum(axis=1, dtype=np.int8)[:, :-1]
    return np.asarray((winding & 1 if even_odd else winding) != 0)


def fill_ellipse(centre: Sequence[float], radii: Sequence[float], size: Size, angle: float = 0.0) -> np.ndarray:
    """`centre` and `radii` are x and y. `angle` is in radians, clockwise on the screen."""
    inside = np.zeros(size, bool)
    if min(radii) > 0:
        left, top = (max(int(value - max(radii)), 0) for value in centre)
        window = inside[top : max(int(centre[1] + max(radii)) + 1, 0), left : max(int(centre[0] + max(radii)) + 1, 0)]
        x = np.arange(window.shape[1]) + left + 0.5 - centre[0]
        y = np.arange(window.shape[0])[:, None] + top + 0.5 - centre[1]
        cosine, sine = np.cos(angle), np.sin(angle)
        window[:] = ((x * cosine + y * sine) / radii[0]) ** 2 + ((y * cosine - x * sine) / radii[1]) ** 2 < 1
    return inside


def get_box_corners(left: float, top: float, width: float, height: float) -> np.ndarray:
    return parse_points([[left, top], [left + width, top], [left + width, top + height], [left, top + height]])


def require_inside(points: np.ndarray, size: Size) -> None:
    """For formats that state no image size. A shape may overhang the image, but its centre lies on it."""
    low, high = points.min(axis=0), points.max(axis=0)
    if ((low + high) / 2 > size[::-1]).any() or (high < 0).any():
        raise OutsideImageError(f"spans x = {low[0]:g} to {high[0]:g} and y = {low[1]:g} to {high[1]:g}")


class OutsideImageError(ValueError):
    """A shape lies outside the image on which it is drawn."""
