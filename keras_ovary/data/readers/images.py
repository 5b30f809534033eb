"""PNG, JPEG, TIFF, BMP, GIF and WebP files."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image

from keras_ovary.data import limits
from keras_ovary.data.readers.scan import FrameSelector, Scan, select_all_frames
from keras_ovary.errors import Refusal

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".gif", ".webp")
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "GIF", "WEBP")
_Tag = ExifTags.Base
_WHITE_IS_ZERO, _REDUCED_RESOLUTION = 0, 1

# Both conditions are reported as errors here: the size limit is below Pillow's, and TIFF pages are checked.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")


def get_display_pixels(image: Image.Image) -> np.ndarray:
    """Palette applied, alpha dropped, 1-bit as 0 and 255, values of more than 8 bits kept."""
    if image.mode in ("1", "LA"):
        return np.asarray(image.convert("L"))
    # Pillow inverts a WhiteIsZero TIFF only up to 8 bits.
    if image.mode.startswith("I;16") and _get_tiff_tags(image).get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
        return ~np.asarray(image)
    if image.mode in ("L", "RGB", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA"))[..., :3]


def read_image(
    path: Path,
    select_frames: FrameSelector = select_all_frames,
    decode: Callable[[Image.Image], np.ndarray] = get_display_pixels,
) -> Scan:
    """A file with several pages is a clip."""
    with _open_image(path) as image:
        limits.require_scan_size(path, 1, image.height, image.width)
        pages = _list_pages(path, image)
        indices = select_frames(len(pages), image.height * image.width)
        frames = []
        for index in indices:
            image.seek(pages[index])
            limits.require_scan_size(path, len(pages), image.height, image.width, len(indices))
            frames.append(_read_16_bit_colour(path, pages[index]) if _is_16_bit_colour(image) else decode(image))
        # Pillow applies the orientation of a TIFF itself.
        orientation = 1 if image.format == "TIFF" else image.getexif().get(_Tag.Orientation, 1)
        aspect_ratio = _get_pixel_aspect_ratio(image)
    if len({frame.shape[:2] for frame in frames}) > 1:
        raise Refusal(f"{path} has pages of different sizes, so it is not a clip. Save each page as its own file.")
    if len({frame.ndim for frame in frames}) > 1:
        frames = [frame if frame.ndim == 3 else np.dstack([frame] * 3) for frame in frames]
    return Scan(
        pixels=apply_exif_orientation(frames[0][None] if len(frames) == 1 else np.stack(frames), orientation),
        frame_count=len(pages),
        frame_indices=tuple(indices),
        exif_orientation=orientation,
        pixel_aspect_ratio=1 / aspect_ratio if orientation in (5, 6, 7, 8) else aspect_ratio,
    )


def count_image_frames(path: Path) -> int:
    """Without decoding any pixels."""
    with _open_image(path) as image:
        return len(_list_pages(path, image))


def apply_exif_orientation(frames: np.ndarray, exif_orientation: int) -> np.ndarray:
    if exif_orientation in (5, 6, 7, 8):
        frames = frames.swapaxes(1, 2)
    if exif_orientation in (3, 4, 7, 8):
        frames = frames[:, ::-1]
    return frames[:, :, ::-1] if exif_orientation in (2, 3, 6, 7) else frames


def is_lossy_image(path: Path) -> bool:
    """Whether the file is JPEG, JPEG within TIFF, or lossy WebP, regardless of its suffix."""
    with _open_image(path) as image, path.open("rb") as file:
        if image.format == "WEBP":
            return b"VP8L" not in file.read(4096)
        return image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))


def is_grey(colours: np.ndarray) -> bool:
    """Whether the three channels of the last axis are equal everywhere."""
    return np.array_equal(colours[..., 0], colours[..., 1]) and np.array_equal(colours[..., 0], colours[..., 2])


def _open_image(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        limit = f"{limits.MAX_PIXELS:,} pixels in a frame"
        raise Refusal(f"{path} is far past the limit of {limit}. Export it at a lower resolution.") from error
    except Image.UnidentifiedImageError as error:
        raise Refusal(
            f"{path} is damaged or truncated, or is not an image, a DICOM file or a volume. "
            "Export it again as DICOM, PNG, JPEG, TIFF, BMP, NIfTI, NRRD or MHA."
        ) from error


def _list_pages(path: Path, image: Image.Image) -> list[int]:
    """The pages that are frames, without previews. Raises on a truncated file, where Pillow would find fewer pages."""
    if image.format == "TIFF":
        return _list_tiff_pages(path, image)
    if image.format == "PNG":
        with _open_image(path) as unverified:
            try:
                unverified.verify()
            except (OSError, SyntaxError) as error:
                raise EOFError("it is truncated, or fails its PNG checksums") from error
    if image.format == "GIF":
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 1024, 0))
            if not file.read().rstrip(b"\0\r\n").endswith(b"\0;"):
                raise EOFError("it is truncated: the GIF trailer is missing")
    page_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    limits.require_scan_size(path, page_count, image.height, image.width, decoded_count=1)
    return list(range(int(bool(image.info.get("default_image"))), page_count))


def _list_tiff_pages(path: Path, image: Any) -> list[int]:
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    pages, visited, file_size = [], set(), path.stat().st_size
    with path.open("rb") as file:
        prefix = file.read(16)
        tags = ImageFileDirectory_v2(prefix if b"+" in prefix[2:4] else prefix[:8])
        while (offset := tags.next) and offset not in visited:
            visited.add(offset)
            limits.require_scan_size(path, len(visited), image.height, image.width, decoded_count=1)
            file.seek(offset)
            # `load` leaves `next` as it is if the directory is incomplete.
            tags.next = -1
            tags.load(file)
            starts = tags.get(_Tag.StripOffsets) or tags.get(_Tag.TileOffsets) or ()
            lengths = tags.get(_Tag.StripByteCounts) or tags.get(_Tag.TileByteCounts) or ()
            if tags.next < 0 or any(start + length > file_size for start, length in zip(starts, lengths, strict=False)):
                raise EOFError(f"it is truncated at page {len(visited)}")
            if not tags.get(_Tag.NewSubfileType, 0) & _REDUCED_RESOLUTION:
                pages.append(len(visited) - 1)
    return pages or [0]


def _get_tiff_tags(image: Image.Image) -> Any:
    return getattr(image, "tag_v2", {})


def _get_pixel_aspect_ratio(image: Image.Image) -> float:
    tags = _get_tiff_tags(image)
    resolution = (tags.get(_Tag.XResolution), tags.get(_Tag.YResolution)) if tags else image.info.get("dpi")
    is_stated = resolution and all(value and value > 0 for value in resolution)
    return float(resolution[0]) / float(resolution[1]) if resolution and is_stated else 1.0


def _is_16_bit_colour(image: Image.Image) -> bool:
    is_packed = image.format == "BMP"
    return (
        image.mode in ("RGB", "RGBA")
        and not is_packed
        and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    )


def _read_16_bit_colour(path: Path, page: int) -> np.ndarray:
    """Pillow would keep only the top 8 of the 16 bits."""
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    _, frames = cv2.imdecodemulti(np.memmap(path, mode="r"), flags, range=(page, page + 1))
    return np.asarray(cv2.cvtColor(frames[0], cv2.COLOR_BGR2RGB))
