"""The coarse pattern by which runs of releases up to 0.2.0 recorded their training scans."""

import cv2
import numpy as np

PATTERN_SIZE, CENTRE_SIZE = 32, 16
PATTERN_BYTES = PATTERN_SIZE**2 + CENTRE_SIZE**2
MIN_CORRELATION, SUFFICIENT_CORRELATION = 0.85, 0.96
MIN_CENTRE_CORRELATION = 0.75
BATCH_SIZE = 256

# Banners and scales lie near the border and are alike in all of a scanner's images, so the centre has most weight.
_WINDOW = np.exp(-0.5 * (np.linspace(-0.5, 0.5, PATTERN_SIZE) / 0.25) ** 2)


def compute_pattern(grey: np.ndarray) -> np.ndarray:
    """(PATTERN_BYTES,) int8: the frame's normalised detail at 32 x 32, then that of its centre at twice the scale."""
    fine = cv2.resize(grey.astype(np.float32), (2 * PATTERN_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    coarse = cv2.resize(fine, (PATTERN_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    centre = slice(PATTERN_SIZE - CENTRE_SIZE // 2, PATTERN_SIZE + CENTRE_SIZE // 2)
    pattern = np.append(_normalize_detail(coarse) * np.outer(_WINDOW, _WINDOW), _normalize_detail(fine)[centre, centre])
    return np.asarray(np.rint(48 * pattern).clip(-127, 127), np.int8)


def match_patterns(queries: np.ndarray, references: np.ndarray) -> dict[int, int]:
    """For each row of `queries` that matches in any flip or quarter turn, a row of `references`. Compares all pairs."""
    reference_parts = [_normalize_rows(part) for part in _split_patterns(references)]
    matches: dict[int, int] = {}
    for start in range(0, len(queries), BATCH_SIZE):
        for turns in range(4):
            parts = [np.rot90(part, turns, (1, 2)) for part in _split_patterns(queries[start : start + BATCH_SIZE])]
            for step in 1, -1:
                whole, centre = (
                    _normalize_rows(part[..., ::step]) @ reference.T
                    for part, reference in zip(parts, reference_parts, strict=True)
                )
                # Where text fills most of the screen, only the centre tells two examinations apart.
                is_confirmed = (whole >= SUFFICIENT_CORRELATION) | (centre >= MIN_CENTRE_CORRELATION)
                pairs = np.argwhere(is_confirmed & (whole >= MIN_CORRELATION)).tolist()
                matches |= {start + query: reference for query, reference in pairs}
    return matches


def _normalize_detail(grey: np.ndarray) -> np.ndarray:
    """High-pass detail at uniform contrast, so that text and the sector's edge do not outweigh tissue."""
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 1.0)
    return np.asarray(detail / np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 1.0) + 1.0))


def _split_patterns(patterns: np.ndarray) -> list[np.ndarray]:
    whole, centre = np.split(patterns, [PATTERN_SIZE**2], axis=1)
    return [whole.reshape(-1, PATTERN_SIZE, PATTERN_SIZE), centre.reshape(-1, CENTRE_SIZE, CENTRE_SIZE)]


def _normalize_rows(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(-1, images.shape[1] ** 2).astype(np.float32)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1))
