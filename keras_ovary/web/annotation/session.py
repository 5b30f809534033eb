"""A cohort's scans under review: their order, the user's actions, and the files that record them."""

import hashlib
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from keras_ovary import files
from keras_ovary.data.loading import load_sample, write_mask
from keras_ovary.data.mask_sources import GIVEN, PROPOSED, SOURCE_COLUMN
from keras_ovary.data.sample import UNREADABLE, Sample
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.progress import log_message
from keras_ovary.web.annotation import edits
from keras_ovary.web.annotation.proposals import Proposal, Proposer
from keras_ovary.web.annotation.records import DRAWING_KINDS, REVIEW_KINDS, Action, ScanRecord, create_revision
from keras_ovary.web.annotation.table import PROPOSAL_COLUMN, TABLE_NAME, read_input_table, write_output_table

STATE_NAME, PENDING = "annotation-state", "pending"
CACHED_SAMPLE_COUNT = 3
TABLE_INTERVAL_SECONDS = 5.0


class StaleRevisionError(Exception):
    """The scan has changed since the sender of an action received it."""


@contextmanager
def open_session(source: Path, directory: Path, proposer: Proposer, options: TableOptions) -> Iterator["Session"]:
    """Start or resume in `directory`, which stays locked."""
    session = Session(source, directory.resolve(), proposer, options)
    if not (directory / STATE_NAME).is_dir():
        files.require_unused_path(directory)
    (directory / STATE_NAME).mkdir(parents=True, exist_ok=True)
    with files.lock_directory(directory):
        files.remove_temporary_files(directory)
        files.write_text(directory / files.OUTPUT_MARKER, "Written by keras-ovary, which reads no scans from here.\n")
        session.restore_records()
        try:
            yield session
        finally:
            session.stop_proposing()


class Session:
    """Any thread may call it. An action writes the scan's record, then its mask, then the table."""

    def __init__(self, source: Path, directory: Path, proposer: Proposer, options: TableOptions) -> None:
        self.directory, self.proposer, self._options = directory, proposer, options
        self._table = read_input_table(source, options, directory)
        # The order of the ids is unrelated to the table's, which is often sorted by diagnosis.
        self.rows = dict(sorted(self._table.rows.items(), key=lambda item: (item[1].mask is not None, item[0])))
        self.records: dict[str, ScanRecord] = {}
        self.errors: dict[str, str] = {}
        self._scan_locks = {scan_id: threading.Lock() for scan_id in self.rows}
        self._table_lock, self._stop_event = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._propose_all, daemon=True)
        self._load_cached = lru_cache(CACHED_SAMPLE_COUNT)(self._load_verified)

    def restore_records(self) -> None:
        """Read the stored records, and finish the writes that a kill interrupted."""
        errors, unlisted_count = [], 0
        for path in sorted((self.directory / STATE_NAME).glob("scan-*.json")):
            scan_id, record = path.stem.removeprefix("scan-"), _read_record(path)
            if scan_id not in self.rows:
                unlisted_count += bool(record.actions)
                continue
            file_stats = _read_file_stats(self.rows[scan_id])
            if not record.actions and (record.file_stats, record.model) != (file_stats, self.proposer.checksum):
                continue
            self.records[scan_id] = record
            is_unwritten = record.source not in (None, GIVEN) and not self._has_mask_file(record)
            if (record.file_stats != file_stats or is_unwritten) and (sample := self._try_load(scan_id)):
                if _compute_checksum(sample) == record.checksum:
                    self._save_record(scan_id, replace(record, file_stats=file_stats), sample)
                else:
                    errors.append(self._format_change_error(scan_id))
        raise_if_errors(errors)
        if unlisted_count:
            log_message(f"{unlisted_count} scans with saved work are not in this input. Their work stays on disk.")
        for scan_id, row in self.rows.items():
            if self._needs_mask_copy(row):
                self.prepare_scan(scan_id)
        self.write_table()

    def start_proposing(self) -> None:
        self._thread.start()

    def stop_proposing(self) -> None:
        self._stop_event.set()
        if self._thread.is_alive():
            self._thread.join()

    def get_status(self, scan_id: str) -> str:
        """The source of the reviewed mask, else "unreadable" or "pending"."""
        if scan_id in self.errors:
            return UNREADABLE
        if record := self.records.get(scan_id):
            return record.source or PENDING
        return GIVEN if self.rows[scan_id].mask else PENDING

    def count_statuses(self) -> Counter[str]:
        return Counter(map(self.get_status, self.rows))

    def find_next_scan(self, skipped_ids: Collection[str] = ()) -> str | None:
        """A scan that was begun, else the least certain proposal so far. It waits only if none is ready."""

        def get_priority(scan_id: str) -> float:
            record = self.records.get(scan_id)
            return np.inf if record is None else -1 if record.actions else record.certainty

        candidates = [key for key in self.rows if key not in skipped_ids and self.get_status(key) == PENDING]
        candidates.sort(key=get_priority)
        scan_id = next((key for key in candidates if self.prepare_scan(key) and self._try_load(key, True)), None)
        if candidates and scan_id != candidates[0]:
            self.write_table()
        return scan_id

    def prepare_scan(self, scan_id: str) -> ScanRecord | None:
        """The scan's record, with a new proposal if it has none. None if the scan is unreadable."""
        with self._scan_locks[scan_id]:
            if scan_id not in self.records and scan_id not in self.errors and (sample := self._try_load(scan_id)):
                self._save_record(scan_id, self._create_record(scan_id, sample), sample)
            return None if scan_id in self.errors else self.records[scan_id]

    def open_scan(self, scan_id: str) -> tuple[ScanRecord, Sample]:
        if (record := self.prepare_scan(scan_id)) and (sample := self._try_load(scan_id, is_cached=True)):
            return record, sample
        raise Refusal(self.errors[scan_id])

    def apply_action(self, scan_id: str, request: Mapping[str, Any]) -> int:
        """Store one action, or undo the scan's last. Returns the index of the frame that it concerned."""
        _, sample = self.open_scan(scan_id)
        with self._scan_locks[scan_id]:
            record = self.records[scan_id]
            if request.get("revision") != record.revision:
                raise StaleRevisionError
            if request.get("kind") != "undo":
                actions = [*record.actions, action := self._build_action(record, sample, request)]
            elif record.actions:
                *actions, action = record.actions
            else:
                raise Refusal("This scan has no action to undo.")
            changed = replace(record, actions=actions, mask_path="", revision=create_revision())
            self._save_record(scan_id, changed, sample)
        if record.source or changed.source:
            self.write_table()
        return action["frames"][0]

    def write_table(self) -> None:
        with self._table_lock:
            changes = {scan_id: self._get_cells(scan_id) for scan_id in self.rows}
            checksum_path = self.directory / STATE_NAME / "table-checksums.json"
            write_output_table(self._table, changes, self.directory / TABLE_NAME, checksum_path)

    def _get_cells(self, scan_id: str) -> dict[str, str]:
        """A given mask stays until its replacement is accepted. An unreviewed proposal is never in `mask`."""
        row, record = self.rows[scan_id], self.records.get(scan_id)
        cells = {"excluded": UNREADABLE} if scan_id in self.errors else {}
        if record and record.source and record.source != GIVEN and record.mask_path:
            return cells | {"mask": record.mask_path, SOURCE_COLUMN: record.source, PROPOSAL_COLUMN: ""}
        if row.mask:
            cells |= {"mask": record.initial_path} if record and record.initial_path else {}
            return cells | {SOURCE_COLUMN: row.cells.get(SOURCE_COLUMN) or GIVEN}
        path = record.initial_path if record else ""
        return cells | {"mask": "", SOURCE_COLUMN: PROPOSED if path else "", PROPOSAL_COLUMN: path}

    def _build_action(self, record: ScanRecord, sample: Sample, request: Mapping[str, Any]) -> Action:
        kind, index, shape = request.get("kind"), request.get("frame"), sample.source_frames.shape[1:3]
        if kind not in (kinds := (*REVIEW_KINDS, *DRAWING_KINDS)):
            raise Refusal(f"`kind` must be undo or one of {', '.join(kinds)}; got {kind!r}.")
        if type(index) is not int or not 0 <= index < len(record.masks):
            raise Refusal(f"`frame` must be an integer from 0 to {len(record.masks) - 1}; got {index!r}.")
        action = Action(kind=kind, frames=[index], mask="")
        if kind == "accept":
            if not record.masks[index]:
                raise Refusal("There is no outline to accept. Draw one, or choose No lesion.")
            del action["mask"]
        elif kind == "no_lesion_elsewhere":
            if edited := [
                other for other in record.pending_frames if record.masks[other] and other in record.last_kinds
            ]:
                raise Refusal(f"Slice {edited[0] + 1} has an edit that is not accepted. Accept or clear it first.")
            if not record.pending_frames:
                raise Refusal("Every slice is reviewed already.")
            action["frames"] = record.pending_frames
        elif kind == "box":
            action["mask"] = edits.encode_mask(
                self.proposer.outline_box(sample, index, edits.parse_box(request, shape))
            )
        elif kind in ("brush", "polygon"):
            action["mask"] = edits.encode_mask(edits.paint_mask(edits.decode_mask(record.masks[index], shape), request))
        return action

    def _create_record(self, scan_id: str, sample: Sample) -> ScanRecord:
        given_mask, path = sample.source_mask, ""
        proposal = self.proposer.propose_outline(sample) if given_mask is None else Proposal(given_mask, 1.0, "")
        if given_mask is None and proposal.mask.any():
            path = self._write_mask(proposal.mask, sample, f"proposals/{scan_id}")
        elif self._needs_mask_copy(sample.row):
            path = self._write_mask(proposal.mask, sample, f"masks/{scan_id}-given")
        return ScanRecord(
            file_stats=_read_file_stats(sample.row),
            checksum=_compute_checksum(sample),
            model=self.proposer.checksum,
            is_given=given_mask is not None,
            initial_masks=list(map(edits.encode_mask, proposal.mask)),
            certainty=proposal.certainty,
            reason=proposal.reason,
            initial_path=path,
        )

    def _needs_mask_copy(self, row: Row) -> bool:
        """One cell cannot name several files, and `--mask-value` would not match the masks that are written here."""
        return bool(row.mask and (row.extra_masks or self._options.mask_values))

    def _has_mask_file(self, record: ScanRecord) -> bool:
        return bool(record.mask_path) and (self.directory / record.mask_path).is_file()

    def _save_record(self, scan_id: str, record: ScanRecord, sample: Sample) -> None:
        path = self.directory / STATE_NAME / f"scan-{scan_id}.json"
        files.write_json(path, asdict(record))
        if record.source not in (None, GIVEN) and not self._has_mask_file(record):
            mask = np.stack([edits.decode_mask(text, sample.source_frames.shape[1:3]) for text in record.masks])
            record = replace(record, mask_path=self._write_mask(mask, sample, f"masks/{scan_id}"))
            files.write_json(path, asdict(record))
        self.records[scan_id] = record

    def _write_mask(self, mask: np.ndarray, sample: Sample, stem: str) -> str:
        layout = sample.layout
        if layout["kind"] == "clip":
            # Frames that were not shown stay empty, so that `run` loads exactly the frames that were.
            every_frame = np.zeros((layout["frames"], *mask.shape[1:]), bool)
            every_frame[layout["frame_indices"]] = mask
            mask, layout = every_frame, {**layout, "frame_indices": list(range(layout["frames"]))}
        return write_mask(mask, layout, self.directory / stem).relative_to(self.directory).as_posix()

    def _try_load(self, scan_id: str, is_cached: bool = False) -> Sample | None:
        try:
            return self._load_cached(scan_id) if is_cached else load_sample(self.rows[scan_id], self._options)
        except Refusal as refusal:
            self.errors[scan_id] = " ".join(refusal.faults)
            log_message(self.errors[scan_id])
            return None

    def _load_verified(self, scan_id: str) -> Sample:
        sample = load_sample(self.rows[scan_id], self._options)
        if _compute_checksum(sample) != self.records[scan_id].checksum:
            raise Refusal(self._format_change_error(scan_id))
        return sample

    def _format_change_error(self, scan_id: str) -> str:
        return (
            f"{self.rows[scan_id].image} or its mask differs from the one that was outlined in {self.directory}. "
            f"Restore it, give another --out, or delete {STATE_NAME}/scan-{scan_id}.json there to outline it again."
        )

    def _propose_all(self) -> None:
        written_at = time.monotonic()
        try:
            for scan_id in self.rows:
                if self._stop_event.is_set():
                    break
                self.prepare_scan(scan_id)
                if time.monotonic() - written_at > TABLE_INTERVAL_SECONDS:
                    self.write_table()
                    written_at = time.monotonic()
            self.write_table()
        except OSError as error:
            log_message(f"Cannot write to {self.directory}: {error}. Proposals are now made only as they are needed.")


def _read_record(path: Path) -> ScanRecord:
    try:
        return ScanRecord(**files.read_json(path))
    except (TypeError, ValueError) as error:
        raise Refusal(f"{path} is damaged ({error}). Restore it, or delete it to outline that scan again.") from error


def _read_file_stats(row: Row) -> list[int]:
    stats = [path.stat() for path in (row.image, row.mask, *row.extra_masks) if path and path.exists()]
    return [value for stat in stats for value in (stat.st_size, stat.st_mtime_ns)]


def _compute_checksum(sample: Sample) -> str:
    digest = hashlib.sha256(repr(sample.source_frames.shape).encode())
    for array in sample.source_frames, sample.source_mask:
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
