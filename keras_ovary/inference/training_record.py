"""The record of a model's training scans and patients, which travels with the model. See docs/overlap.md.

It holds truncated pixel digests, keypoints and salted hashes of ids: no id, file name or image.
"""

import csv
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from keras_ovary.data.cache import load_arrays, unpack_json
from keras_ovary.data.checks.duplicates import DIGEST_BYTES, unpack_signatures
from keras_ovary.data.checks.keypoint_matching import match_images
from keras_ovary.data.checks.keypoints import KEYPOINT
from keras_ovary.data.checks.patterns import PATTERN_BYTES, match_patterns
from keras_ovary.data.sample import Arrays
from keras_ovary.data.tables.identity import is_placeholder_id, normalize_id
from keras_ovary.files import unescape_cell
from keras_ovary.parallel import count_scan_threads, map_parallel
from keras_ovary.pipeline.storage import FORMAT_VERSION, StoredModel

LEGACY_FILE_NAME = "trained-on.safetensors"
STORED_BLOB_COUNT = 70
"""With the grid and the digest, 868 bytes for each scan."""
SCRYPT_COST = 2**10

SAME_IMAGE = "same image"
SAME_PATIENT = "same patient id"
SAME_PATIENT_AS_COPY = "same patient as a training image"
UNCONFIRMED_PATIENT = (
    "same patient id, but no image in common (if the ids only clash, prefix yours with the centre's name)"
)


def build_training_record(signatures: np.ndarray, patient_ids: Sequence[str]) -> Arrays:
    """The record of the scans with these `compute_signature` rows and of their patients.

    `patient_ids` may be empty and is not aligned with the rows: the record does not link a scan to a patient.
    """
    scans = unpack_signatures(signatures)
    record = _hash_patients(scans["digest"], patient_ids)
    record["digests"], rows = np.unique(_truncate_digests(scans["digest"]), return_index=True)
    for kind, keypoints in ("grid", scans["grid"][rows]), ("blobs", scans["blobs"][rows, :STORED_BLOB_COUNT]):
        # Sorting hides the order of prominence, which would give away the blobs' sizes.
        keypoints = np.take_along_axis(keypoints, keypoints["descriptor"].argsort(kind="stable"), axis=1)
        record[kind] = np.ascontiguousarray(keypoints).view(np.uint8)
    return record


def extend_training_record(record: Arrays | None, signatures: np.ndarray, patient_ids: Sequence[str]) -> Arrays:
    """`record` with these scans and patients added. Its salt is kept, because its ids cannot be hashed again."""
    if record is None:
        return build_training_record(signatures, patient_ids)
    added = build_training_record(signatures, ())
    hashes = _hash_keys(filter(None, map(_get_patient_key, patient_ids)), record["salt"])
    extended = record | {"patients": np.union1d(record["patients"], np.array(list(hashes.values()), np.uint64))}
    for name in "digests", "grid", "blobs":
        extended[name] = np.concatenate([record[name], added[name]]) if name in record else added[name]
    return extended


def find_overlap(record: Arrays, signatures: np.ndarray, patient_ids: Sequence[str | None]) -> dict[int, str]:
    """The reason, by row index, for each scan that is a training image or belongs to a training patient.

    `patient_ids` has one id for each row of `signatures`, None where it is unknown.
    """
    image_rows = _match_scans(record, unpack_signatures(signatures))
    keys = {index: key for index, patient_id in enumerate(patient_ids) if (key := _get_patient_key(patient_id))}
    image_keys, id_keys = {keys[index] for index in image_rows if index in keys}, set()
    if known_hashes := set(record["patients"].tolist()):
        hashes = _hash_keys(keys.values(), record["salt"])
        id_keys = {key for key, value in hashes.items() if value in known_hashes}
    # One patient who matches by both id and image shows that the table uses the training cohort's numbering.
    id_reason = SAME_PATIENT if id_keys & image_keys else UNCONFIRMED_PATIENT
    reasons = {index: SAME_PATIENT_AS_COPY for index, key in keys.items() if key in image_keys}
    reasons |= {index: id_reason for index, key in keys.items() if key in id_keys}
    return dict(sorted((reasons | dict.fromkeys(image_rows, SAME_IMAGE)).items()))


def load_training_record(stored: StoredModel, include_patients: bool = True) -> Arrays | None:
    """Earlier formats left it in the run directory, which says nothing about another model that was copied there."""
    if stored.format_version < FORMAT_VERSION and (path := stored.directory.resolve()).name == "model":
        return read_legacy_record(path.parent, include_patients=include_patients)
    return stored.load_training_record()


def read_legacy_record(run_directory: Path, *, include_patients: bool = True) -> Arrays | None:
    """The record of a run of release 0.2.0 or earlier, which lies beside its model; None if there is none.

    Hashing the patients of splits.csv takes about 2.5 ms each, so pass `include_patients=False` for scans without ids.
    """
    if not (path := run_directory / LEGACY_FILE_NAME).is_file():
        return None
    stored, patient_ids = load_arrays(path), []
    if include_patients and (splits := run_directory / "splits.csv").is_file():
        names = set(unpack_json(stored["names"]))
        with splits.open(encoding="utf-8", newline="") as stream:
            rows = [row for row in csv.DictReader(stream) if unescape_cell(row.get("image") or "") in names]
        patient_ids = [unescape_cell(row["patient"]) for row in rows]
    digests = stored["signatures"][:, :DIGEST_BYTES]
    patterns = stored["signatures"][:, DIGEST_BYTES : DIGEST_BYTES + PATTERN_BYTES]
    return _hash_patients(digests, patient_ids) | {"digests": _truncate_digests(digests), "patterns": patterns}


def _match_scans(record: Arrays, scans: np.ndarray) -> set[int]:
    digests = _truncate_digests(scans["digest"])
    matches = set(np.flatnonzero(np.isin(digests, record["digests"]) & (digests != 0)).tolist())
    if "patterns" in record:
        matches |= match_patterns(scans["pattern"], record["patterns"]).keys()
    for kind in "grid", "blobs":
        if kind in record and len(matches) < len(scans):
            references = record[kind].view(KEYPOINT)
            for query, _ in match_images(kind, scans[kind], references, lambda query, _: query not in matches):
                matches.add(query)
    return matches


def _truncate_digests(digests: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(digests[:, :8]).view("<u8").ravel()


def _get_patient_key(patient_id: str | None) -> str:
    return "" if not patient_id or is_placeholder_id(patient_id) else normalize_id(patient_id)


def _hash_patients(digests: np.ndarray, patient_ids: Iterable[str]) -> Arrays:
    """The salt comes from the scans, so it differs between cohorts while a repeated run stores the same bytes."""
    salt = np.frombuffer(hashlib.sha256(np.unique(digests, axis=0).tobytes()).digest()[:16], np.uint8)
    hashes = _hash_keys(filter(None, map(_get_patient_key, patient_ids)), salt)
    return {"salt": salt, "patients": np.array(sorted(hashes.values()), np.uint64)}


def _hash_keys(keys: Iterable[str], salt: np.ndarray) -> dict[str, int]:
    def hash_key(key: str) -> tuple[str, int]:
        return key, int.from_bytes(hashlib.scrypt(key.encode(), salt=salt.tobytes(), n=SCRYPT_COST, r=8, p=1, dklen=8))

    thread_count = count_scan_threads()
    return dict(map_parallel(hash_key, set(keys), thread_count, ahead=2 * thread_count))
