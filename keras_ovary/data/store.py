"""Decoded samples on disk, so that a scan is decoded once and memory does not grow with the cohort."""

import dataclasses
import hashlib
import json
import zlib
from pathlib import Path

import numpy as np

from keras_ovary import files
from keras_ovary.data.cache import CACHE_FIX, make_corruption_error
from keras_ovary.data.quota import DiskQuota
from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.rows import Row
from keras_ovary.imaging.boxes import Box

_ARRAYS = ("source_frames", "source_mask", "source_second_mask")
_METADATA = [field.name for field in dataclasses.fields(Sample) if field.init and field.name not in (*_ARRAYS, "row")]
_CHUNK_BYTES = 2**20


class SampleStore:
    """Arrays are .npy files. The index, which holds their checksums, is written last, so an entry appears atomically.

    The index has two lines of JSON: the checksum of the second, then the metadata.
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self._quota = DiskQuota(self.directory)
        self._verified: set[tuple[Path, int]] = set()

    def __contains__(self, key: str) -> bool:
        return self._get_path(key, "jsonl").exists()

    def put(self, key: str, sample: Sample) -> None:
        """Store the sample, unless the disk quota is exhausted."""
        self._get_path(key, "jsonl").unlink(missing_ok=True)
        names = [name for name in _ARRAYS if getattr(sample, name) is not None]
        if not self._quota.reserve_bytes(sum(getattr(sample, name).nbytes for name in names)):
            return
        checksums = {}
        for name in names:
            with files.write_atomically(self._get_path(key, f"{name}.npy")) as temporary_path:
                np.save(temporary_path, np.ascontiguousarray(getattr(sample, name)), allow_pickle=False)
                checksums[name] = _compute_file_crc(temporary_path)
        metadata = json.dumps({name: getattr(sample, name) for name in _METADATA} | {"arrays": checksums})
        files.write_text(self._get_path(key, "jsonl"), f"{zlib.crc32(metadata.encode())}\n{metadata}")

    def get(self, key: str, row: Row) -> Sample:
        """The arrays are memory-mapped and read-only. A corrupt file raises a Refusal."""
        index_path = self._get_path(key, "jsonl")
        expected_checksum, _, metadata = index_path.read_bytes().partition(b"\n")
        if expected_checksum.strip() != b"%d" % zlib.crc32(metadata):
            raise make_corruption_error(index_path, "it does not match its checksum", CACHE_FIX)
        fields = json.loads(metadata)
        for name, checksum in fields.pop("arrays").items():
            fields[name] = self._map_array(self._get_path(key, f"{name}.npy"), checksum)
        fields["spacing_mm"] = fields["spacing_mm"] and tuple(fields["spacing_mm"])
        fields["region"] = fields["region"] and Box(*fields["region"])
        return Sample(row=row, **fields)

    def _map_array(self, path: Path, expected_checksum: int) -> np.ndarray:
        # Every epoch maps the file again, so it is verified once for each modification time.
        if (version := (path, path.stat().st_mtime_ns)) not in self._verified:
            if _compute_file_crc(path) != expected_checksum:
                raise make_corruption_error(path, "it does not match its checksum", CACHE_FIX)
            self._verified.add(version)
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))

    def _get_path(self, key: str, suffix: str) -> Path:
        return self.directory / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.{suffix}"


def _compute_file_crc(path: Path) -> int:
    checksum = 0
    with path.open("rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
