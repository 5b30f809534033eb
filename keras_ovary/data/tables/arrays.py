"""Scans that a Python caller passes in memory."""

from pathlib import Path

import numpy as np

from keras_ovary.data import limits
from keras_ovary.data.readers.scan import Scan
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal

MAX_CHANNELS = 4


def build_array_row(data: np.ndarray | Scan, name: str) -> Row:
    """A row that carries its scan and is a case of its own. Its `image` is a display name, not a file."""
    image = Path(f"<{name}>")
    scan = data if isinstance(data, Scan) else Scan(pixels=_convert_image(data, name)[None], frame_count=1)
    shape = scan.pixels.shape
    if len(shape) < 3 or shape[3:] not in ((), (3,)) or 0 in shape:
        raise Refusal(f"{name}: `Scan.pixels` must be (frames, rows, columns) or that with 3 channels; got {shape}.")
    limits.require_scan_size(image, *shape[:3])
    return Row(name=name, image=image, case=name, scan=scan, cells={"image": name})


def _convert_image(array: np.ndarray, name: str) -> np.ndarray:
    """One image as a file would hold it: (rows, columns) or (rows, columns, 3), of integers."""
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)) or min(array.shape[:2]) <= MAX_CHANNELS:
        raise Refusal(
            f"{name} has the shape {array.shape}, but an array must be one image: (rows, columns) or (rows, columns, "
            "channels) in RGB order. Pass several images as a list, and a clip or volume as "
            "ko.Scan(pixels=frames, frame_count=len(frames), is_volume=...)."
        )
    if array.dtype.kind not in "uif":
        raise Refusal(f"{name} has the dtype {array.dtype}. Pass pixel values as integers or floats.")
    if array.ndim == 3:
        array = array[..., 0] if array.shape[2] == 1 else array[..., :3]
    minimum, maximum = array.min(), array.max()
    if array.dtype.kind == "f":
        if not 0 <= minimum <= maximum <= 1:
            raise Refusal(
                f"{name} holds floats from {minimum:g} to {maximum:g}, so its range from black to white is ambiguous. "
                "Pass floats from 0 to 1, or integers such as uint8."
            )
        return np.asarray(np.rint(array * 255), np.uint8)
    # int32 and int64 are NumPy's defaults, and do not state a bit depth as uint16 does.
    return array.astype(np.uint8) if array.itemsize > 2 and 0 <= minimum <= maximum <= 255 else array
