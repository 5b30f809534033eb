"""The run directory: owned by one run and one process. Only what the run wrote is ever overwritten or deleted."""

import functools
import glob
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from keras_ovary.data.readers.dicom import list_visible_files
from keras_ovary.data.readers.scan import Scan
from keras_ovary.data.store import SampleStore
from keras_ovary.data.tables.rows import Cohort
from keras_ovary.errors import Refusal
from keras_ovary.files import (
    JOURNAL_NAME,
    compute_checksum,
    is_output_directory,
    lock_directory,
    read_json,
    remove_path,
    start_journal,
    write_json,
)

FORMAT_VERSION = 1
INDEX_NAME, LOCK_NAME, WORK_NAME = "run.json", ".lock", "work"


def fingerprint_cohort(cohort: Cohort) -> str:
    """SHA-256 of the rows' values and their scans' content. It does not depend on where the files are."""
    digest = hashlib.sha256(repr((sorted(cohort.left_out.items()), tuple(cohort.options.mask_values))).encode())
    hash_files = functools.cache(_hash_files)
    for row in cohort.rows:
        fields = {name: value for name, value in vars(row).items() if name not in ("location", "scan")}
        if row.scan is not None:
            fields["image"] = _describe_scan(row.scan)
        for name, value in fields.items():
            paths = [part for part in (value if isinstance(value, tuple) else (value,)) if isinstance(part, Path)]
            digest.update(repr((name, [hash_files(path) for path in paths] or value)).encode())
    return digest.hexdigest()


def _hash_files(path: Path) -> list[str]:
    """A series is a directory, and some volumes store their voxels beside the header."""
    files = list_visible_files(path) if path.is_dir() else [path]
    if path.suffix.lower() in (".mhd", ".nhdr"):
        files += sorted(set(path.parent.glob(f"{glob.escape(path.stem)}.*")) - {path})
    checksums = []
    for file in files:
        with suppress(OSError):  # The cohort check reports unreadable files.
            checksums.append(compute_checksum(file))
    return checksums


def _describe_scan(scan: Scan) -> dict[str, Any]:
    """The fields of an in-memory scan, with a digest for each array, whose `repr` would omit most values."""
    return {
        name: (value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest())
        if isinstance(value, np.ndarray)
        else value
        for name, value in vars(scan).items()
    }


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def work(self) -> Path:
        """Caches and unfinished jobs. It is a subdirectory, so that a user's files in `work/` are outside it."""
        return self.path / WORK_NAME / "keras-ovary"

    @property
    def samples(self) -> SampleStore:
        return SampleStore(self.work / "samples")

    @property
    def model(self) -> Path:
        return self.path / "model"

    def read_index(self) -> dict[str, Any]:
        try:
            index = dict(read_json(self.path / INDEX_NAME))
            version = index["format_version"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Refusal(
                f"{self.path} is not a run directory: it has no readable {INDEX_NAME}. Choose another."
            ) from error
        if version > FORMAT_VERSION:
            raise Refusal(f"{self.path} has format {version}, newer than {FORMAT_VERSION}. Upgrade keras-ovary.")
        return index

    def update_index(self, **metadata: Any) -> None:
        write_json(self.path / INDEX_NAME, self.read_index() | metadata)

    def remove_work(self) -> None:
        """Remove the run's caches and its journal of written files, and `work/` unless a user's files are in it."""
        if self.work.exists():
            remove_path(self.work)
            with suppress(OSError):
                self.work.parent.rmdir()
        remove_path(self.path / JOURNAL_NAME)

    @contextmanager
    def claim(self, fingerprint: str) -> Iterator[None]:
        """Lock the directory for this run. A run that is rejected before it trains leaves nothing behind."""
        self._check_ownership(fingerprint)
        created_directories = [directory for directory in (self.path, *self.path.parents) if not directory.exists()]
        with ExitStack() as stack:
            # Other commands use this lock, and reject the directory once it holds the index.
            with lock_directory(self.path):
                self._check_ownership(fingerprint)
                self.path.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.path / LOCK_NAME, blocking=False)
                try:
                    stack.enter_context(lock)
                except Timeout as error:
                    message = f"Another process is running in {self.path}. Wait for it, or give another --out."
                    raise Refusal(message) from error
                if not (self.path / INDEX_NAME).exists():
                    index = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint, "status": "checking"}
                    write_json(self.path / INDEX_NAME, index)
            if self.read_index()["status"] != "finished":
                self._check_model_ownership()
                start_journal(self.path, exempt_names=(INDEX_NAME, WORK_NAME))
            try:
                yield
            except Refusal:
                if self.read_index()["status"] == "checking":
                    self.remove_work()
                    remove_path(self.path / INDEX_NAME)
                    lock.release()
                    with suppress(OSError):
                        remove_path(self.path / LOCK_NAME)
                        for directory in created_directories:
                            directory.rmdir()
                raise

    def _check_model_ownership(self) -> None:
        """An unfinished run has `model` only after it has moved its own there."""
        if self.model.exists() and (not is_output_directory(self.model) or (self.work / self.model.name).exists()):
            raise Refusal(f"{self.model} was not written by this run. Move or rename it, then repeat the command.")

    def _check_ownership(self, fingerprint: str) -> None:
        if not self.path.exists():
            return
        if (self.path / INDEX_NAME).exists():
            if self.read_index().get("fingerprint") != fingerprint:
                raise Refusal(
                    f"{self.path} holds a run of other data or settings, and a run is never overwritten. "
                    "Give another --out, or none."
                )
        elif not self.path.is_dir() or any(not entry.name.startswith(".") for entry in self.path.iterdir()):
            raise Refusal(f"{self.path} already holds other files, and nothing is overwritten. Give another --out.")
