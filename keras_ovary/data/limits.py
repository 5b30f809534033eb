"""The largest inputs that are read. Sizes are checked on headers, before memory is allocated."""

from pathlib import Path

from keras_ovary.errors import Refusal

MAX_PIXELS = 40_000_000
MAX_VOXELS = 200_000_000
MAX_FRAMES = 5_000
MAX_ROWS = 200_000
MAX_COLUMNS = 2_000
MAX_CELLS = 5_000_000
MAX_TABLE_BYTES = 100_000_000
MAX_ANNOTATION_BYTES = 100_000_000
MAX_SHAPES = 10_000
MAX_DRAWN_PIXELS = 4_000_000_000
"""The number of shapes on a scan times the pixels of a frame."""


def require_at_most(path: Path, count: int, limit: int, unit: str, fix: str) -> None:
    if count > limit:
        raise Refusal(f"{path} has {count:,} {unit}, and the limit is {limit:,}. {fix}")


def require_annotation_size(path: Path, byte_count: int) -> None:
    require_at_most(path, byte_count, MAX_ANNOTATION_BYTES, "bytes of outlines", "Export fewer outlines to each file.")


def require_scan_size(path: Path, frame_count: int, rows: int, columns: int, decoded_count: int | None = None) -> None:
    """`decoded_count` is the number of frames that will be held in memory, if not all."""
    require_at_most(path, rows * columns, MAX_PIXELS, "pixels in a frame", "Export it at a lower resolution.")
    require_at_most(path, frame_count, MAX_FRAMES, "frames or slices", "Export the part that shows the lesion.")
    require_at_most(path, (decoded_count or frame_count) * rows * columns, MAX_VOXELS, "voxels", "Crop or resample it.")
