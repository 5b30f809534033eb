"""Detecting truncated and damaged files, which some decoders accept silently."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_ovary.errors import Refusal

_CHUNK_BYTES = 1 << 20
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


@contextmanager
def report_decoding_errors(path: Path) -> Iterator[None]:
    """Convert a decoder's exception, of any type, into a `Refusal` that names `path`."""
    if not path.exists():
        raise Refusal(f"{path} does not exist. Correct the path, or give the files' directory with --image-folder.")
    try:
        yield
    except (Refusal, MemoryError, ImportError):
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].strip(" .")
        raise Refusal(f"{path} cannot be read ({cause}). Copy or export it again.") from error


def require_data_size(path: Path, offset: int, expected_bytes: int, is_compressed: bool) -> None:
    """Raise unless `path` holds `expected_bytes` from `offset` on. A gzip or zlib stream must pass its checksum."""
    size = _measure_stream(path, offset, expected_bytes) if is_compressed else path.stat().st_size - offset
    if size < expected_bytes:
        raise EOFError(f"it is truncated: it has {max(size, 0):,} of {expected_bytes:,} bytes of voxel data")


def _measure_stream(path: Path, offset: int, expected_bytes: int) -> int:
    """The decompressed size, in constant memory. Concatenated gzip members count as one stream."""
    decompressor, size = zlib.decompressobj(_GZIP_OR_ZLIB), 0
    with path.open("rb") as file:
        file.seek(offset)
        pending = b""
        while not (decompressor.eof and size >= expected_bytes):
            if decompressor.eof:
                pending, decompressor = decompressor.unused_data, zlib.decompressobj(_GZIP_OR_ZLIB)
            pending = pending or file.read(_CHUNK_BYTES)
            try:
                chunk = decompressor.decompress(pending, _CHUNK_BYTES)
            except zlib.error as error:
                raise ValueError("its compressed data is damaged") from error
            if not (pending or chunk or decompressor.eof):
                raise EOFError("it is truncated: its compressed data ends early")
            pending, size = decompressor.unconsumed_tail, size + len(chunk)
            if size > 2 * expected_bytes + _CHUNK_BYTES:
                raise ValueError("it holds far more data than its header states")
    return size
