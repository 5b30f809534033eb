"""What ITK ignores in NIfTI, NRRD and MetaImage headers: where the data ends, a second geometry, and units."""

import gzip
import re
import struct
from pathlib import Path

import numpy as np

from keras_ovary.data.readers.integrity import require_data_size
from keras_ovary.errors import Refusal

_MAX_TEXT_HEADER_BYTES = 1 << 22
_NIFTI_HEADER_BYTES = 348
_NIFTI_MILLIMETRES = {1: 1000.0, 3: 0.001}
_NRRD_MILLIMETRES = {"m": 1000.0, "cm": 10.0, "um": 0.001, "microns": 0.001}


def require_complete_nifti(path: Path, voxel_count: int) -> None:
    header, order = _read_nifti_header(path)
    (bits_per_voxel,), (offset,) = (
        struct.unpack_from(f"{order}h", header, 72),
        struct.unpack_from(f"{order}f", header, 108),
    )
    require_data_size(
        path, 0, max(int(offset), _NIFTI_HEADER_BYTES) + voxel_count * bits_per_voxel // 8, _is_gzip(path)
    )


def read_nifti_affines(path: Path) -> tuple[np.ndarray, ...]:
    """The sform and the qform, where the header sets them, in the convention of `Scan.affine`."""
    header, order = _read_nifti_header(path)
    qform_code, sform_code, b, c, d, *values = struct.unpack_from(f"{order}2h18f", header, 252)
    qfac, *spacing = struct.unpack_from(f"{order}4f", header, 76)
    a = max(1 - b * b - c * c - d * d, 0) ** 0.5
    cross = np.array([[0, -d, c], [d, 0, -b], [-c, b, 0]])
    rotation = np.eye(3) + 2 * a * cross + 2 * cross @ cross
    qform = np.column_stack([rotation * spacing * [1, 1, -1 if qfac < 0 else 1], values[:3]])
    forms = [form for form, code in ((np.reshape(values[3:], (3, 4)), sform_code), (qform, qform_code)) if code > 0]
    ras_to_lps = np.array([[-1], [-1], [1]]) * _NIFTI_MILLIMETRES.get(header[123] & 7, 1.0)
    affines = [np.vstack([form * ras_to_lps, [0, 0, 0, 1]])[:, [2, 1, 0, 3]] for form in forms]
    return tuple(affine for affine in affines if np.isfinite(affine).all() and np.linalg.det(affine))


def require_complete_nrrd(path: Path, data_bytes: int) -> None:
    fields, offset = _read_nrrd_fields(path)
    if (encoding := fields.get("encoding")) in ("raw", "gz", "gzip"):
        _require_complete_data(path, fields.get("datafile"), offset, data_bytes, encoding != "raw")


def read_nrrd_millimetres_per_unit(path: Path) -> float:
    fields, _ = _read_nrrd_fields(path)
    units = re.findall(r'"(.+?)"', fields.get("spaceunits", "").replace('""', ""))
    return _NRRD_MILLIMETRES.get(units[0], 1.0) if units else 1.0


def require_complete_metaimage(path: Path, data_bytes: int) -> None:
    text, offset = _read_text_header(path, rb"ElementDataFile *=[^\n]*(\n|\Z)")
    fields = dict(re.findall(r"^\s*(\w+) *= *(.*?)\s*$", text, re.MULTILINE))
    if fields.get("BinaryData", "True").lower() == "true":
        data_file = None if fields["ElementDataFile"].upper() == "LOCAL" else fields["ElementDataFile"]
        _require_complete_data(path, data_file, offset, data_bytes, fields.get("CompressedData", "").lower() == "true")


def _require_complete_data(
    path: Path, data_file: str | None, offset: int, data_bytes: int, is_compressed: bool
) -> None:
    if data_file is None:
        require_data_size(path, offset, data_bytes, is_compressed)
    elif data_file.startswith("LIST") or "%" in data_file:
        raise Refusal(f"{path} spreads its voxels over several files. Save it as one .nii.gz, .nrrd or .mha file.")
    elif not (path.parent / data_file).is_file():
        raise Refusal(f"{path} keeps its voxels in {data_file}, which does not exist. Copy both files together.")
    else:
        require_data_size(path.parent / data_file, 0, data_bytes, is_compressed)


def _read_nifti_header(path: Path) -> tuple[bytes, str]:
    """The NIfTI-1 header, and its byte order as `struct` spells it."""
    with gzip.open(path) if _is_gzip(path) else path.open("rb") as file:
        header = file.read(_NIFTI_HEADER_BYTES)
    for order in "<>":
        if struct.unpack_from(f"{order}i", header) == (_NIFTI_HEADER_BYTES,):
            return header, order
    raise Refusal(f"{path} is not a NIfTI-1 file. Save it as NIfTI-1, NRRD or MHA.")


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _read_nrrd_fields(path: Path) -> tuple[dict[str, str], int]:
    text, offset = _read_text_header(path, rb"\r?\n\r?\n|\Z")
    fields = re.findall(r"^([A-Za-z ]+): (.*?)\s*$", text, re.MULTILINE)
    return {name.replace(" ", "").lower(): value for name, value in fields}, offset


def _read_text_header(path: Path, end_pattern: bytes) -> tuple[str, int]:
    """The header up to and including `end_pattern`, and its length in bytes."""
    with path.open("rb") as file:
        prefix = file.read(_MAX_TEXT_HEADER_BYTES)
    if not (match := re.search(end_pattern, prefix)):
        raise EOFError("its header is truncated")
    return prefix[: match.end()].decode(errors="surrogateescape"), match.end()
