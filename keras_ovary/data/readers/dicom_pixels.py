"""From DICOM pixel data to display values: decoding, palette, modality transform, polarity and padding."""

from __future__ import annotations

import struct
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from keras_ovary.data import limits
from keras_ovary.data.readers.dicom import get_frame_count, get_frame_value
from keras_ovary.errors import Refusal

if TYPE_CHECKING:
    from pydicom import Dataset

_UNDEFINED_LENGTH = 0xFFFFFFFF
_START_OF_FRAME_MARKERS = (0xFFC0, 0xFFC1, 0xFFC3, 0xFFF7)
_IMAGE_PIXEL_KEYWORDS = (
    "Rows", "Columns", "SamplesPerPixel", "PlanarConfiguration", "BitsAllocated", "BitsStored", "HighBit",
    "PixelRepresentation",
)  # fmt: skip


class DisplayFrames(NamedTuple):
    pixels: np.ndarray
    is_padding: np.ndarray | None
    """Where the stored value is the file's PixelPaddingValue; None if it states none."""


def require_pixel_data(path: Path) -> None:
    """Raise EOFError unless the file holds its whole pixel data element."""
    with path.open("rb") as file:
        _seek_pixel_data(path, file)


def read_display_frames(path: Path, header: Dataset, indices: Sequence[int]) -> DisplayFrames:
    from pydicom.pixels import apply_color_lut

    stored = read_stored_frames(path, header, indices)
    if stored.ndim == 4:
        return DisplayFrames(stored[..., :3], None)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        # The whole table shows whether entries use 16 bits; a dark frame alone does not.
        lowest = -(2 ** (header.BitsStored - 1)) if header.PixelRepresentation else 0
        values = np.arange(lowest, lowest + 2 ** min(header.BitsStored, 16))
        palette = apply_color_lut(values, header)[..., :3]
        palette = np.asarray(palette >> 8 if palette.max() > 255 else palette, np.uint8)
        return DisplayFrames(np.roll(palette, lowest, axis=0)[stored], None)
    return DisplayFrames(_transform_grey(stored, header, indices), _find_padding(stored, header))


def join_frames(parts: Sequence[DisplayFrames]) -> np.ndarray:
    """Concatenate the frames, with padding set to 0, or to the lowest other value if that is negative."""
    pixels = parts[0].pixels if len(parts) == 1 else np.concatenate([part.pixels for part in parts])
    if any(part.is_padding is not None for part in parts):
        is_padding = np.concatenate(
            [np.zeros(part.pixels.shape, bool) if part.is_padding is None else part.is_padding for part in parts]
        )
        pixels[is_padding] = pixels.min(where=~is_padding, initial=0)
    return pixels


def read_stored_frames(path: Path, header: Dataset, indices: Sequence[int]) -> np.ndarray:
    """(frames, rows, columns) stored values, or (frames, rows, columns, samples) as RGB."""
    from pydicom import uid
    from pydicom.pixels import as_pixel_options, get_decoder
    from pydicom.pixels.utils import get_expected_length

    syntax = header.file_meta.TransferSyntaxUID
    if syntax in uid.MPEGTransferSyntaxes:
        raise Refusal(f"{path} holds MPEG video, which is not read. Export the clip uncompressed, as RLE or as JPEG.")
    with path.open("rb") as file:
        element = _seek_pixel_data(path, file)
        limits.require_scan_size(path, get_frame_count(header), header.Rows, header.Columns, len(indices))
        if not syntax.is_encapsulated and element.length < get_expected_length(header):
            raise EOFError("its pixel data is truncated: it is shorter than its rows, columns and frames require")
        if header.BitsAllocated == 1 and not syntax.is_encapsulated:
            return _unpack_frames(file, header, indices)
        decoder = get_decoder(syntax)
        # Pillow, pydicom's JPEG decoder, supports neither lossless nor 12-bit JPEG.
        if not decoder.is_available or (syntax == uid.JPEGExtended12Bit and header.BitsStored > 8):
            return _decode_with_itk(file, header, indices)
        keyword = {0x0008: "FloatPixelData", 0x0009: "DoubleFloatPixelData"}.get(element.tag.element, "PixelData")
        options = as_pixel_options(header, pixel_keyword=keyword, pixel_vr=element.VR)
        return np.stack([frame for frame, _ in decoder.iter_array(file, indices=indices, **options)])


def _unpack_frames(file: BinaryIO, header: Dataset, indices: Sequence[int]) -> np.ndarray:
    """A 1-bit frame may start inside a byte, which pydicom's frame iterator does not allow for."""
    pixel_count, start = header.Rows * header.Columns, file.tell()
    frames = np.empty((len(indices), pixel_count), np.uint8)
    for frame, index in zip(frames, indices, strict=True):
        byte_offset, bit_offset = divmod(index * pixel_count, 8)
        file.seek(start + byte_offset)
        bits = np.unpackbits(np.frombuffer(file.read(pixel_count // 8 + 2), np.uint8), bitorder="little")
        frame[:] = bits[bit_offset : bit_offset + pixel_count]
    return frames.reshape(-1, header.Rows, header.Columns)


def _seek_pixel_data(path: Path, file: BinaryIO) -> Any:
    """Move `file` to the value of the pixel data element, and return that element without its value."""
    from pydicom.filereader import data_element_generator, dcmread

    header = dcmread(file, stop_before_pixels=True, force=True, specific_tags=["Rows"])
    is_implicit, is_little_endian = map(bool, header.original_encoding)
    try:
        element: Any = next(data_element_generator(file, is_implicit, is_little_endian, defer_size=0))
    except Exception as error:
        raise EOFError("it is truncated: its pixel data is missing or incomplete") from error
    if element.length != _UNDEFINED_LENGTH and element.value_tell + element.length > path.stat().st_size:
        available = path.stat().st_size - element.value_tell
        raise EOFError(f"it is truncated: it has {available:,} of {element.length:,} bytes of pixel data")
    file.seek(element.value_tell)
    return element


def _decode_with_itk(file: BinaryIO, header: Dataset, indices: Sequence[int]) -> np.ndarray:
    """ITK decodes every frame and applies palettes and rescaling, so it gets a copy with only `indices` and no LUT."""
    import SimpleITK as sitk
    from pydicom import Dataset, FileMetaDataset, uid
    from pydicom.encaps import encapsulate, generate_frames

    frames = generate_frames(file, number_of_frames=get_frame_count(header))
    selected = set(indices)
    encoded = {index: frame for index, frame in enumerate(frames) if index in selected}
    if len(encoded) < len(selected) or not all(b"\xff\xd9" in frame[-16:] for frame in encoded.values()):
        raise EOFError("a compressed frame is missing or truncated")
    for frame in encoded.values():
        _require_matching_frame_header(frame, header)
    copy = Dataset()
    copy.update({header[keyword].tag: header[keyword] for keyword in _IMAGE_PIXEL_KEYWORDS if keyword in header})
    copy.PhotometricInterpretation = "MONOCHROME2" if header.SamplesPerPixel == 1 else header.PhotometricInterpretation
    copy.SOPClassUID, copy.SOPInstanceUID = uid.UltrasoundMultiFrameImageStorage, uid.generate_uid()
    copy.NumberOfFrames = len(indices)
    copy.add_new("PixelData", "OB", encapsulate([encoded[index] for index in indices]))
    copy.file_meta = FileMetaDataset()
    copy.file_meta.TransferSyntaxUID = header.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory(prefix="keras-ovary-") as directory:
        copy.save_as(copy_path := Path(directory, "frames.dcm"), enforce_file_format=True)
        try:
            return np.asarray(sitk.GetArrayFromImage(sitk.ReadImage(str(copy_path), imageIO="GDCMImageIO")))
        except RuntimeError as error:
            raise ValueError("its compressed pixel data is damaged") from error


def _require_matching_frame_header(frame: bytes, header: Dataset) -> None:
    """ITK crashes the process on a JPEG frame whose precision is invalid."""
    offset = 2
    while offset + 10 <= len(frame) and frame[offset] == 0xFF:
        marker, length, precision, *shape = struct.unpack_from(">HHBHHB", frame, offset)
        if marker in _START_OF_FRAME_MARKERS:
            if 2 <= precision <= 16 and shape == [header.Rows, header.Columns, header.SamplesPerPixel]:
                return
            break
        offset += 1 if marker == 0xFFFF else 2 + length
    raise ValueError("a compressed frame is damaged, or in an unsupported encoding")


def _transform_grey(stored: np.ndarray, header: Dataset, indices: Sequence[int]) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut

    is_inverted = header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"
    slopes, intercepts = (
        np.array(
            [
                get_frame_value(header, index, "PixelValueTransformationSequence", keyword) or default
                for index in indices
            ],
            np.float32,
        )[:, None, None]
        for keyword, default in (("RescaleSlope", 1), ("RescaleIntercept", 0))
    )
    if header.get("ModalityLUTSequence"):
        pixels = apply_modality_lut(stored.astype(np.int32), header).astype(np.float32)
    elif stored.dtype.kind == "f" or (slopes != 1).any() or intercepts.any():
        pixels = np.asarray(stored * slopes + intercepts, np.float32)
    else:
        is_8_bit = header.BitsStored <= 8 and stored.dtype.kind == "u"
        pixels = stored.astype(np.uint8, copy=False) if is_8_bit else stored
    if not is_inverted:
        return pixels
    return np.asarray((2**header.BitsStored - 1 if stored.dtype.kind == "u" else -1) - pixels)


def _find_padding(stored: np.ndarray, header: Dataset) -> np.ndarray | None:
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(stored.dtype.name, "")
    if (value := header.get(f"{prefix}PixelPaddingValue")) is None:
        return None
    limit = header.get(f"{prefix}PixelPaddingRangeLimit")
    # Writers confuse the VRs US and SS here; the cast gives the value the pixels' own signedness.
    lowest, highest = np.sort(np.array([value, value if limit is None else limit]).astype(stored.dtype))
    return np.asarray((stored >= lowest) & (stored <= highest))
