"""Boxes in pixels, and crops by them."""

from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """Rows, then columns."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    def expand(self, fraction: float) -> "Box":
        """Grown on each side by that fraction of its own width and height."""
        dx, dy = round(self.width * fraction), round(self.height * fraction)
        return Box(self.x - dx, self.y - dy, self.width + 2 * dx, self.height + 2 * dy)

    def clip_to(self, rows: int, columns: int) -> "Box":
        """The part inside an image of that size; it has no area if the box lies outside."""
        x, y = min(max(self.x, 0), columns), min(max(self.y, 0), rows)
        return Box(x, y, max(min(self.x + self.width, columns) - x, 0), max(min(self.y + self.height, rows) - y, 0))


def find_bounding_box(mask: np.ndarray) -> Box | None:
    """The tightest box around a (rows, columns) mask; None if it is empty."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not rows.size:
        return None
    return Box(int(columns[0]), int(rows[0]), int(columns[-1] - columns[0]) + 1, int(rows[-1] - rows[0]) + 1)
