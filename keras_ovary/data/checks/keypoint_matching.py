"""Finding images with the same keypoints, without comparing every pair."""

from collections.abc import Callable, Iterator

import numpy as np

from keras_ovary.data.checks.keypoints import orient_keypoints

ORIENTATION_COUNT = 8
TABLE_COUNT, MAX_BUCKET_SIZE = 8, 8
MAX_CANDIDATE_DISTANCE, MAX_MATCH_DISTANCE = 8, 14
"""Hamming distances between descriptors."""
MIN_VOTES, MAX_CANDIDATES = 2, 4
MIN_INLIERS, MIN_INLIER_FRACTION = 6, 0.3
CENTRAL_COUNT_RANGE = 4, 8
MIN_CENTRAL_FRACTION = {"grid": 1.0, "blobs": 0.1}
"""By kind of keypoint, the fraction of those nearest to the centre that must be inliers."""
MAX_POSITION_ERROR, MAX_SCALE = 3.0, 4.0

_INDEX_MASK = np.uint64(2**32 - 1)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def match_images(
    kind: str, queries: np.ndarray, references: np.ndarray | None, is_undecided: Callable[[int, int], bool]
) -> Iterator[tuple[int, int]]:
    """Pairs of rows of two (images, keypoints) arrays that show one image. `references=None` joins `queries` to itself.

    A candidate pair is verified only if `is_undecided(query, reference)` still holds when its turn comes.
    """
    is_self_join, references = references is None, queries if references is None else references
    tables = _build_tables(references)
    for orientation in range(ORIENTATION_COUNT):
        oriented = orient_keypoints(queries, orientation)
        for query, reference in _find_candidates(oriented, references, tables, is_self_join):
            if is_undecided(query, reference) and _verify_match(kind, oriented[query], references[reference]):
                yield query, reference


def _build_tables(references: np.ndarray) -> list[tuple[np.uint64, np.ndarray]]:
    """Bit-sampling hash tables (Indyk and Motwani 1998). Keys grow with the data, so buckets stay small."""
    random, bit_count = np.random.default_rng(0), max(references.size.bit_length() + 2, 14)
    masks = [np.uint64(sum(1 << int(bit) for bit in random.permutation(64)[:bit_count])) for _ in range(TABLE_COUNT)]
    descriptors = references["descriptor"].ravel()
    return [(mask, _sort_by_key(descriptors, mask)) for mask in masks]


def _sort_by_key(descriptors: np.ndarray, mask: np.uint64) -> np.ndarray:
    """For each used descriptor, a hash of its bits under `mask` in the upper 32 bits and its index in the lower."""
    entries = (descriptors & mask) * _HASH_MULTIPLIER & ~_INDEX_MASK | np.arange(len(descriptors), dtype=np.uint64)
    return np.sort(entries[descriptors != 0])


def _find_candidates(
    queries: np.ndarray, references: np.ndarray, tables: list[tuple[np.uint64, np.ndarray]], is_self_join: bool
) -> list[list[int]]:
    """For each query image, the few references with which it shares the most similar descriptors."""
    query_descriptors, reference_descriptors = queries["descriptor"].ravel(), references["descriptor"].ravel()
    hits = []
    for mask, table in tables:
        entries = _sort_by_key(query_descriptors, mask)
        starts = np.searchsorted(table, entries & ~_INDEX_MASK)
        sizes = np.minimum(np.searchsorted(table, entries | _INDEX_MASK) - starts, MAX_BUCKET_SIZE)
        positions = np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())
        query, reference = ((part & _INDEX_MASK).astype(np.int64) for part in (entries.repeat(sizes), table[positions]))
        is_hit = np.bitwise_count(query_descriptors[query] ^ reference_descriptors[reference]) <= MAX_CANDIDATE_DISTANCE
        if is_self_join:
            is_hit &= query // queries.shape[1] > reference // references.shape[1]
        hits.append(reference[is_hit] // references.shape[1] * queries.size + query[is_hit])
    # A keypoint votes once for an image, however many tables found it.
    keys, votes = np.unique(np.unique(np.concatenate(hits)) // queries.shape[1], return_counts=True)
    reference, query = np.divmod(keys[votes >= MIN_VOTES], len(queries))
    pairs = np.column_stack([query, reference])[np.lexsort((-votes[votes >= MIN_VOTES], query))]
    ranks = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    return list(pairs[ranks < MAX_CANDIDATES].tolist())


def _verify_match(kind: str, query: np.ndarray, reference: np.ndarray) -> bool:
    """Whether one scaling and shift explains enough of the keypoints in the area that both images cover."""
    query, reference = query[query["descriptor"] != 0], reference[reference["descriptor"] != 0]
    distances = np.bitwise_count(query["descriptor"][:, None] ^ reference["descriptor"])
    nearest, nearest_distances = distances.argmin(axis=1), distances.min(axis=1)
    is_mutual = distances.argmin(axis=0)[nearest] == np.arange(len(query))
    matched = np.flatnonzero(is_mutual & (nearest_distances <= MAX_MATCH_DISTANCE))
    if len(matched) < MIN_INLIERS:
        return False
    matched = matched[np.argsort(nearest_distances[matched], kind="stable")]
    query_points, reference_points = (points["x"] + 1j * points["y"] for points in (query, reference))
    source, target = query_points[matched], reference_points[nearest[matched]]
    # Each pair of the best matches proposes a transform.
    first, second = np.triu_indices(min(len(matched), 8), 1)
    scales = np.abs(target[first] - target[second]).clip(1) / np.abs(source[first] - source[second]).clip(1)
    scales = scales.clip(1 / MAX_SCALE, MAX_SCALE)
    shifts = (target[first] + target[second] - scales * (source[first] + source[second])) / 2
    errors = np.abs(scales[:, None] * source + shifts[:, None] - target) / np.sqrt(scales[:, None])
    best = np.count_nonzero(errors <= MAX_POSITION_ERROR, axis=1).argmax()
    inliers, mapped = matched[errors[best] <= MAX_POSITION_ERROR], scales[best] * query_points + shifts[best]
    if len(inliers) < MIN_INLIERS:
        return False
    # A crop has more keypoints on the shared area than its original, so only the sparser image's can all match.
    sides = (mapped, reference_points, inliers), (reference_points, mapped, nearest[inliers])
    shared, inlier_points = min(
        ((_select_inside(points, others), points[indices]) for points, others, indices in sides),
        key=lambda pair: len(pair[0]),
    )
    if len(shared) < MIN_INLIERS or len(inliers) < MIN_INLIER_FRACTION * len(shared):
        return False
    # Different scans inside one textured template agree everywhere but at the centre.
    centre = complex(shared.real.min() + shared.real.max(), shared.imag.min() + shared.imag.max()) / 2
    radii = np.sort(np.abs(shared - centre))
    radius = radii[np.clip(len(shared) // 4, *CENTRAL_COUNT_RANGE) - 1]
    central_fraction = np.count_nonzero(np.abs(inlier_points - centre) <= radius) / np.count_nonzero(radii <= radius)
    return bool(central_fraction >= MIN_CENTRAL_FRACTION[kind])


def _select_inside(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The complex `points` that lie in the bounding box of `others`."""
    is_inside = np.ones(len(points), bool)
    for values, bounds in (points.real, others.real), (points.imag, others.imag):
        is_inside &= (values >= bounds.min() - MAX_POSITION_ERROR) & (values <= bounds.max() + MAX_POSITION_ERROR)
    return np.asarray(points[is_inside])
