"""Array files with checksums, and the disk cache for a run's intermediate results. Imports no Keras."""

import hashlib
import json
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from keras_ovary.data.quota import DiskQuota
from keras_ovary.data.sample import Arrays
from keras_ovary.errors import Refusal
from keras_ovary.files import write_atomically

RESTORE_FIX = "Copy it again from its source, or repeat the command that wrote it."
CACHE_FIX = "It is a cache: repeat the command, for a run after deleting work/keras-ovary in its directory."


def pack_json(content: Any) -> np.ndarray:
    """JSON as bytes, so that it can be stored among arrays."""
    return np.frombuffer(json.dumps(content).encode(), np.uint8)


def unpack_json(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())


def compute_array_checksum(array: np.ndarray) -> int:
    """CRC-32 of the dtype, shape and bytes. It detects corruption, not tampering, at several GB/s."""
    header = zlib.crc32(f"{array.dtype.name}{array.shape}".encode())
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, header)


def make_corruption_error(path: Path, cause: object, fix: str) -> Refusal:
    return Refusal(f"{path} is damaged: {cause}. {fix}")


def save_arrays(path: Path, arrays: Arrays) -> None:
    """Write a safetensors file atomically, with a checksum for each array in its header."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    # One metadata entry, because safetensors writes several in random order.
    checksums = json.dumps({name: compute_array_checksum(array) for name, array in arrays.items()}, sort_keys=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(arrays, metadata={"checksums": checksums}))


def load_arrays(path: Path, names: Sequence[str] | None = None, *, fix: str = RESTORE_FIX) -> Arrays:
    """Read and verify the arrays in `names`, or all. A file that was written without checksums is not verified.

    A corrupt file raises a Refusal that names it and ends with the sentence `fix`.
    """
    try:
        with safe_open(path, framework="np") as file:
            stored_names, metadata = file.keys(), file.metadata()
            checksums = json.loads(metadata["checksums"]) if metadata else None
            if checksums is not None and set(checksums) != set(stored_names):
                raise ValueError("its arrays are not those of its checksums")
            arrays = {name: file.get_tensor(name) for name in (stored_names if names is None else names)}
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise make_corruption_error(path, f"it cannot be read ({error})", fix) from error
    for name, array in arrays.items():
        if checksums is not None and checksums[name] != compute_array_checksum(array):
            raise make_corruption_error(path, f"the array {name!r} does not match its checksum", fix)
    return arrays


class DiskCache:
    def __init__(self, directory: Path) -> None:
        self.directory, self._quota = directory, DiskQuota(directory)

    def __call__(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        """The stored entry, else the result of `compute`, which is stored while the disk quota lasts."""
        if key in self:
            return load_arrays(self._get_path(key), fix=CACHE_FIX)
        arrays = compute()
        if self._quota.reserve_bytes(sum(array.nbytes for array in arrays.values())):
            save_arrays(self._get_path(key), arrays)
        return arrays

    def ensure_entry(self, key: str, compute: Callable[[], Arrays]) -> None:
        """Store the entry if it is missing, regardless of the disk quota."""
        if key not in self:
            save_arrays(self._get_path(key), compute())

    def load_entry_arrays(self, key: str, *names: str) -> list[np.ndarray]:
        """Read and verify the arrays `names` of an entry, without reading the others."""
        arrays = load_arrays(self._get_path(key), names, fix=CACHE_FIX)
        return [arrays[name] for name in names]

    def __contains__(self, key: str) -> bool:
        return self._get_path(key).exists()

    def _get_path(self, key: str) -> Path:
        return self.directory / hashlib.sha256(key.encode()).hexdigest()[:32]
