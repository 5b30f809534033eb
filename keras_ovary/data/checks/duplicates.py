"""A scan's signature, and the copies of a scan within a cohort. docs/overlap.md describes the method."""

import hashlib

import numpy as np

from keras_ovary.data.checks.keypoint_matching import match_images
from keras_ovary.data.checks.keypoints import BLOB_COUNT, GRID_SIZE, KEYPOINT, detect_blobs, sample_grid
from keras_ovary.data.checks.patterns import PATTERN_BYTES, compute_pattern
from keras_ovary.data.sample import UNREADABLE, Sample
from keras_ovary.imaging.pixels import to_grey

DIGEST_BYTES = 16
SIGNATURE = np.dtype(
    [
        ("digest", "u1", DIGEST_BYTES),
        ("pattern", "i1", PATTERN_BYTES),
        ("grid", KEYPOINT, GRID_SIZE**2),
        ("blobs", KEYPOINT, BLOB_COUNT),
    ]
)
SIGNATURE_BYTES = SIGNATURE.itemsize


def compute_signature(sample: Sample) -> np.ndarray:
    """(SIGNATURE_BYTES,) int8: a digest of all pixels, then the pattern and the keypoints of the middle frame.

    All zeros for an unreadable sample, which has no pixels.
    """
    if sample.status == UNREADABLE:
        return np.zeros(1, SIGNATURE).view(np.int8)
    digest = hashlib.sha256(str(sample.source_frames.shape).encode())
    digest.update(np.ascontiguousarray(sample.source_frames).data)
    grey = to_grey(sample.source_frames[len(sample.source_frames) // 2])
    fields = list(digest.digest()[:DIGEST_BYTES]), compute_pattern(grey), sample_grid(grey), detect_blobs(grey)
    return np.array([fields], SIGNATURE).view(np.int8)


def unpack_signatures(signatures: np.ndarray) -> np.ndarray:
    """(scans, SIGNATURE_BYTES) int8 as a (scans,) array of SIGNATURE records."""
    return np.ascontiguousarray(signatures, np.int8).reshape(-1).view(SIGNATURE)


def get_pixel_digests(signatures: np.ndarray) -> list[bytes]:
    """Equal for scans with identical pixels."""
    return [row.tobytes() for row in signatures[:, :DIGEST_BYTES]]


def find_copies(signatures: np.ndarray) -> list[tuple[int, int]]:
    """Sorted pairs of rows (first, other) that show one image.

    The first row of a set of copies represents all, so the pair count is linear in their number. A row of zeros, which
    marks an unreadable scan, matches nothing.
    """
    first_rows: dict[bytes, int] = {}
    parents = [
        first_rows.setdefault(digest, index) if any(digest) else index
        for index, digest in enumerate(get_pixel_digests(signatures))
    ]

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    distinct_rows = list(first_rows.values())

    def find_roots(*pair: int) -> set[int]:
        return {find_root(distinct_rows[index]) for index in pair}

    for kind in "grid", "blobs":
        keypoints = unpack_signatures(signatures)[kind][distinct_rows]
        for pair in match_images(kind, keypoints, None, lambda *candidate: len(find_roots(*candidate)) > 1):
            roots = find_roots(*pair)
            parents[max(roots)] = min(roots)
    return sorted((find_root(index), index) for index, parent in enumerate(parents) if parent != index)
