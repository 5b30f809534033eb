"""Atomic writes, exclusive access to output paths, and JSON and CSV in which users' text stays text."""

from __future__ import annotations

import glob
import hashlib
import json
import math
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_ovary.errors import Refusal, raise_if_errors

if TYPE_CHECKING:
    import pandas as pd

# What a spreadsheet would run as a formula, behind any apostrophes. A plain signed number is not one.
_FORMULA = re.compile(r"(?![+-]\d+([.,]\d+)?$)'*[=+\-@\t\r]")
_TEMPORARY_PREFIX, _TOKEN_DIGITS = ".draft-keras-ovary-", 8
_TOKEN_PATTERN = "[0-9a-f]" * _TOKEN_DIGITS
_LOCK_NAME = f"{_TEMPORARY_PREFIX}lock"
OUTPUT_MARKER, JOURNAL_NAME = ".keras-ovary-output", ".keras-ovary-journal"
_MAX_JOURNAL_DEPTH = 3
# Outputs without a marker are recognised by the first bytes of the files that they always have.
_UNMARKED_OUTPUTS = (
    {"run.json": rb'\{\s*"format_version": \d+,\s*"fingerprint": "'},
    {"pipeline.json": rb'\{\s*"format_version": \d+,\s*"written_by": "'},
)
_UNMARKED_RESULTS = (
    {"predictions.csv": rb"case,patient,fold,label,p_", "images.csv": rb"image,case,p_.*,predicted_mask,"},
    {"metrics.json": rb"\{", "report.html": rb'<!doctype html>[\s\S]*<link rel="icon" href="data:,">'},
)
_RESULT_DIRECTORIES = ("masks", "parts", "heat", "attention", "tables", "figures")
_DOCUMENT_SUFFIXES = (".csv", ".docx", ".html", ".json", ".md", ".pdf", ".txt", ".xlsx")


@contextmanager
def write_atomically(target: Path, *, replace_directory: bool = False) -> Iterator[Path]:
    """Yield a temporary path, for a file or a directory, that is renamed to `target` when the block succeeds.

    A non-empty directory is replaced only with `replace_directory`. Under a directory with a journal (`start_journal`),
    no user's file is replaced or removed. Each call has its own temporary path, so writers may be concurrent.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _make_temporary_path(target)
    try:
        yield temporary_path
        if journal := _find_journal(target):
            _move_with_journal(temporary_path, target, journal)
            return
        if replace_directory:
            remove_path(target)
        elif target.is_dir():
            target.rmdir()
        temporary_path.replace(target)
    finally:
        remove_path(temporary_path)


def start_journal(directory: Path, exempt_names: Sequence[str]) -> None:
    """Make `write_atomically`, in every process, overwrite only its own files under `directory`.

    The journal holds the checksum of each file that was written, so it tells them from those that a user added or
    edited between two attempts. It ignores the entries of `directory` in `exempt_names`.
    """
    (directory / JOURNAL_NAME).mkdir(exist_ok=True)
    for name in exempt_names:
        (directory / JOURNAL_NAME / f"exempt-{name}").touch()


@contextmanager
def reserve_output_file(path: Path) -> Iterator[Path]:
    """Hold `path` for one command's whole work. Rejects an existing file and a concurrent writer."""
    with _hold_lock(path.with_name(f"{_LOCK_NAME}-{path.name}"), path):
        if os.path.lexists(path):
            raise _make_exists_error(path)
        _remove_stale_temporaries(path)
        yield path


@contextmanager
def create_output_directory(target: Path) -> Iterator[Path]:
    """Yield a staging directory whose content appears in `target` when the block succeeds.

    Rejects a non-empty `target` and a concurrent writer. An existing empty directory is kept, with its mode and owner,
    and the staging directory is then inside it, so that the content is never less private than `target`.
    """
    target = target.resolve()
    stem = target / "output" if target.is_dir() else target
    with lock_directory(target):
        require_unused_path(target)
        _remove_stale_temporaries(stem)
        staging = _make_temporary_path(stem)
        try:
            staging.mkdir()
            (staging / OUTPUT_MARKER).write_text("Written by keras-ovary, which reads no scans from here.\n")
            yield staging
            require_unused_path(target)
            if target.is_dir():
                for entry in sorted(staging.iterdir()):
                    entry.rename(target / entry.name)
            else:
                staging.rename(target)
        finally:
            remove_path(staging)


def lock_directory(path: Path) -> AbstractContextManager[None]:
    """Exclude other writers of the output directory `path`, whose parent may be read-only once it exists."""
    return _hold_lock(path / _LOCK_NAME if path.is_dir() else path.with_name(f"{_LOCK_NAME}-{path.name}"), path)


def is_output_directory(path: Path) -> bool:
    """Whether keras-ovary wrote `path`: a command's output, a run directory or a model."""
    if os.path.lexists(path / OUTPUT_MARKER) or any(_match_headers(path, headers) for headers in _UNMARKED_OUTPUTS):
        return True
    # Result tables that were copied into a directory of scans do not make it an output.
    return any(_match_headers(path, headers) for headers in _UNMARKED_RESULTS) and all(
        entry.name in _RESULT_DIRECTORIES or entry.suffix.lower() in _DOCUMENT_SUFFIXES for entry in path.glob("[!.]*")
    )


def is_temporary_path(path: Path) -> bool:
    """Whether `path` is one of this module's temporary files, staging directories or locks."""
    return path.name.startswith(_TEMPORARY_PREFIX)


def remove_path(path: Path) -> None:
    """Remove a file or a directory tree. A symbolic link is removed, never followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_temporary_files(directory: Path) -> None:
    """Remove the temporary files that killed processes left under `directory`. Needs exclusive access."""
    for temporary_path in list(directory.rglob(f"{_TEMPORARY_PREFIX}{_TOKEN_PATTERN}-*")):
        remove_path(temporary_path)


def require_unused_path(path: Path) -> None:
    """Reject an output path that is a file or a non-empty directory."""
    if path.exists() and (not path.is_dir() or not all(map(is_temporary_path, path.iterdir()))):
        raise _make_exists_error(path)


def compute_checksum(path: Path) -> str:
    """The SHA-256 of a file's bytes, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def _hold_lock(lock_path: Path, target: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    created_directories = [parent for parent in lock_path.parents if not parent.exists()]
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise Refusal(f"Another process is writing {target}. Wait for it, or give another --out.") from error
    try:
        yield
    finally:
        # Unlinking after the release could remove the next writer's lock. Windows unlinks on release.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
        with suppress(OSError):
            for parent in created_directories:
                parent.rmdir()


def _find_journal(target: Path) -> Path | None:
    path = target.absolute()
    for entry in (path, *path.parents)[:_MAX_JOURNAL_DEPTH]:
        if (journal := entry.parent / JOURNAL_NAME).is_dir():
            return None if os.path.lexists(journal / f"exempt-{entry.name}") else journal
    return None


def _move_with_journal(source: Path, target: Path, journal: Path) -> None:
    """Move a file, or merge a directory into `target`. The journal is written first, so a kill cannot outdate it."""
    sources = [path for path in source.rglob("*") if path.is_file()] if source.is_dir() else [source]
    moves = {path: target / path.relative_to(source) for path in sources}
    for path in sources:
        (journal / compute_checksum(path)).touch()
    raise_if_errors(
        f"{path} was not written by this run, and is never overwritten. Move or rename it, then repeat the command."
        for path in moves.values()
        if os.path.lexists(path) and not (path.is_file() and (journal / compute_checksum(path)).exists())
    )
    for path, destination in moves.items() if target.is_dir() else [(source, target)]:
        destination.parent.mkdir(parents=True, exist_ok=True)
        path.replace(destination)


def _make_temporary_path(target: Path) -> Path:
    return target.with_name(f"{_TEMPORARY_PREFIX}{secrets.token_hex(_TOKEN_DIGITS // 2)}-{target.name}")


def _remove_stale_temporaries(target: Path) -> None:
    for stale in target.parent.glob(f"{_TEMPORARY_PREFIX}{_TOKEN_PATTERN}-{glob.escape(target.name)}"):
        remove_path(stale)


def _make_exists_error(path: Path) -> Refusal:
    return Refusal(f"{path} already exists, and results are never overwritten. Give another --out, or remove it.")


def _match_headers(directory: Path, patterns: Mapping[str, bytes]) -> bool:
    try:
        for name, pattern in patterns.items():
            with (directory / name).open("rb") as stream:
                if not re.match(pattern, stream.read(4096)):
                    return False
    except OSError:
        return False
    return True


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def format_json(content: Any) -> str:
    """Strict JSON: NumPy values become built-in types and NaN becomes null."""
    return json.dumps(_to_builtin(content), indent=1, ensure_ascii=False) + "\n"


def write_json(path: Path, content: Any) -> None:
    write_text(path, format_json(content))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_text(path, format_csv(table))


def format_csv(table: pd.DataFrame) -> str:
    """CSV in which a cell such as =1+1 is written as '=1+1, so that no spreadsheet runs it."""
    escaped = table.rename(columns=escape_cell)
    for column in escaped.select_dtypes(exclude=["number", "bool"]):
        escaped[column] = escaped[column].map(escape_cell)
    return str(escaped.to_csv(index=False, lineterminator="\n"))


def escape_cell(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape_cell(cell: str) -> str:
    """Undo `escape_cell`, so that written tables round-trip."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def _to_builtin(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_builtin(item) for item in value]
    if hasattr(value, "tolist"):
        return _to_builtin(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
