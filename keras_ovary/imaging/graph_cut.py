"""A breast lesion's outline with no user input and no network. docs/graph-cut.md describes the method."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from keras_ovary.files import read_json
from keras_ovary.imaging.boxes import Box
from keras_ovary.imaging.graph_cut_terms import candidates
from keras_ovary.imaging.graph_cut_terms.candidate_features import compute_candidate_features
from keras_ovary.imaging.graph_cut_terms.min_cut import solve_min_cut
from keras_ovary.imaging.graph_cut_terms.phase_congruency import compute_phase_congruency
from keras_ovary.imaging.graph_cut_terms.ranking import fit_ranking
from keras_ovary.imaging.graph_cut_terms.seeds import blur_image, find_reference_point, find_seed_ellipses
from keras_ovary.imaging.outlines import finish_outline, largest_component
from keras_ovary.imaging.pixels import resize_image
from keras_ovary.imaging.scan_area import find_scan_area

Arrays = Mapping[str, np.ndarray]

DEFAULT_WEIGHTS_PATH = Path(__file__).with_name("graph_cut_weights.json")
FEWEST_MASKS_TO_FIT = 40
MAX_MASKS_TO_FIT = 300
SEARCH_SIZE, EDGE_SIZE, DETAIL_SIZE, CUT_SIZE = 160, 224, 384, 88
"""Working sizes, each as the side of a square of the same area."""
MIN_SCAN_SIZE = 16
MAX_VOTERS = 60
VOTE_SHARPNESS = 1.6
PAIRWISE_WEIGHT = 1.0
MARGIN_WEIGHT = 1.5
"""Extra weight on intensity where the vote is split. The fitted weights alone smooth away an ill-defined margin."""


class _Window(NamedTuple):
    """The surroundings of the best candidates, on the grid that is cut."""

    box: Box
    """In the scan's own pixels."""
    terms: np.ndarray
    """(rows, columns, terms): the unary cost is their weighted sum."""
    margin: np.ndarray
    """Darkness, where the candidates disagree."""
    edges: np.ndarray


def survey(grey: np.ndarray) -> dict[str, np.ndarray]:
    """All the work on a (rows, columns) uint8 scan that needs no fitted value."""
    arrays = {"shape": np.array(grey.shape)}
    area = find_scan_area(grey[..., None])
    if min(area.width, area.height) < MIN_SCAN_SIZE:
        return arrays
    detail = _resize_to_area(grey[area.slices], DETAIL_SIZE)
    # Calipers and text are thin and much brighter than what surrounds them.
    median = cv2.medianBlur(detail, 5)
    detail = np.where(cv2.subtract(detail, median) > 60, median, detail)
    image = _resize_to_area(detail.astype(np.float32), SEARCH_SIZE)
    black, white = np.percentile(image, [1, 99]).tolist()
    if white - black < 8:
        return arrays
    image = ((image - black) / (white - black)).clip(0, 1.2)
    detail = ((detail.astype(np.float32) - black) / (white - black)).clip(0, 1.2)
    edges = compute_phase_congruency(candidates.compress_tone(_resize_to_area(detail, EDGE_SIZE))).astype(np.float32)
    reference = find_reference_point(image)
    paths = candidates.grow_candidates(image, find_seed_ellipses(image, reference))
    features = compute_candidate_features(image, resize_image(edges, *image.shape), reference, paths)
    scale_x, scale_y = area.width / image.shape[1], area.height / image.shape[0]
    paths = area.x + (paths.real + 0.5) * scale_x - 0.5 + 1j * (area.y + (paths.imag + 0.5) * scale_y - 0.5)
    return arrays | {
        "area": np.array(area),
        "tone": np.rint(candidates.compress_tone(detail) * 230).astype(np.uint8),
        "edges": np.rint(edges * 255).astype(np.uint8),
        "paths": paths.astype(np.complex64),
        "traits": features.astype(np.float32),
    }


def default_weights() -> dict[str, np.ndarray]:
    """Fitted on BrEaST (Pawłowska et al. 2024, CC BY 4.0), for tables that have no masks."""
    return {name: np.array(values) for name, values in read_json(DEFAULT_WEIGHTS_PATH)["weights"].items()}


def outline(survey: Arrays, weights: Arrays) -> np.ndarray:
    """The lesion as one part without holes, bool at the scan's size; all false if there is none."""
    mask = np.zeros(survey["shape"], bool)
    if "paths" in survey:
        window = _build_window(survey, weights["ranking"])
        unary = window.terms @ weights["evidence"] + MARGIN_WEIGHT * window.margin
        lesion = blur_image(solve_min_cut(unary, PAIRWISE_WEIGHT * np.exp(-3 * window.edges)).astype(np.float32), 0.6)
        lesion = largest_component(resize_image(lesion, window.box.height, window.box.width) > 0.5)
        mask[window.box.slices] = finish_outline(lesion, window=1)
    return mask


def fit_weights(surveys: Sequence[Arrays], masks: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Weights from expert masks alone. Of very many scans, an evenly spaced sample is read."""
    indices = np.linspace(0, len(surveys) - 1, min(len(surveys), MAX_MASKS_TO_FIT)).round().astype(int)
    pairs = [(arrays, masks[index]) for index in indices if "paths" in (arrays := surveys[index])]
    if not pairs:
        raise ValueError(f"Cannot fit the graph cut: every scan is blank or smaller than {MIN_SCAN_SIZE} pixels.")
    dice_scores = [candidates.estimate_dice(arrays["paths"], mask) for arrays, mask in pairs]
    ranking = fit_ranking([arrays["traits"] for arrays, _ in pairs], dice_scores)
    # A window on the wrong structure gives no training signal for the boundary.
    top_dice = np.array(
        [dice[(arrays["traits"] @ ranking).argmax()] for (arrays, _), dice in zip(pairs, dice_scores, strict=True)]
    )
    located = compress(pairs, top_dice >= min(0.6, np.median(top_dice)))
    return {"ranking": ranking, "evidence": _fit_unary_weights(located, ranking)}


def _fit_unary_weights(pairs: Iterable[tuple[Arrays, np.ndarray]], ranking: np.ndarray) -> np.ndarray:
    """Weights that make the unary term the log odds of a pixel being lesion."""
    from sklearn.linear_model import LogisticRegression

    samples = []
    for arrays, mask in pairs:
        window = _build_window(arrays, ranking)
        truth = resize_image(mask[window.box.slices].astype(np.float32), *window.edges.shape) > 0.5
        signed = window.terms[1::3, 1::3] * np.where(truth[1::3, 1::3, None], 1.0, -1.0)
        samples.append(signed.reshape(-1, signed.shape[-1]))
    # Negating a sample with its label leaves the fit as it is, and gives two classes whatever the masks hold.
    matrix = np.concatenate(samples)
    matrix[::2] *= -1
    model = LogisticRegression(C=0.1, fit_intercept=False, solver="newton-cholesky")
    return model.fit(matrix, np.arange(len(matrix)) % 2).coef_[0]


def _compute_working_shape(shape: tuple[int, ...], size: int) -> list[int]:
    scale = size / (shape[0] * shape[1]) ** 0.5
    return [min(max(round(length * scale), size // 4), size * 4) for length in shape]


def _resize_to_area(image: np.ndarray, size: int) -> np.ndarray:
    rows, columns = _compute_working_shape(image.shape, size)
    return resize_image(image, rows, columns)


def _build_window(survey: Arrays, ranking: np.ndarray) -> _Window:
    paths, votes = _select_voters(survey["paths"], survey["traits"] @ ranking)
    area = Box(*survey["area"].tolist())
    points = paths[votes > 0.1 * votes.max()].ravel() - complex(area.x, area.y)
    inner = Box(*cv2.boundingRect(points.view(np.float32).reshape(-1, 2))).expand(0.22)
    inner = inner.clip_to(area.height, area.width)
    box = inner._replace(x=inner.x + area.x, y=inner.y + area.y)
    rows, columns = _compute_working_shape((box.height, box.width), CUT_SIZE)

    def crop_to_window(image: np.ndarray) -> np.ndarray:
        scale_x, scale_y = image.shape[1] / area.width, image.shape[0] / area.height
        xs = (inner.x + (np.arange(columns) + 0.5) * box.width / columns) * scale_x - 0.5
        ys = (inner.y + (np.arange(rows) + 0.5) * box.height / rows) * scale_y - 0.5
        smooth = blur_image(image.astype(np.float32) / 255, max(0.4 * (xs[1] - xs[0]), 0.3))
        return candidates.sample_image(smooth, xs + 1j * ys[:, None])

    # Polygons are drawn to a sixteenth of a pixel.
    corners = (np.stack([paths.real - box.x, paths.imag - box.y], axis=-1) + 0.5) * [
        columns / box.width,
        rows / box.height,
    ]
    prior = np.zeros((rows, columns), np.float32)
    for polygon, vote in zip(np.rint((corners - 0.5) * 16).astype(np.int32), votes.tolist(), strict=True):
        prior += cv2.fillPoly(np.zeros_like(prior), [polygon], vote, shift=4)
    return _Window(box, *_compute_unary_terms(prior, crop_to_window(survey["tone"])), crop_to_window(survey["edges"]))


def _select_voters(paths: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best candidates that agree on one location, and their votes, which sum to 1."""
    best = np.argsort(-scores, kind="stable")[:MAX_VOTERS]
    paths, votes = paths[best], np.exp(VOTE_SHARPNESS * (scores[best] - scores[best[0]]))
    centres, radii = paths.mean(axis=1), np.sqrt(candidates.compute_areas(paths) / np.pi)
    agree = np.abs(centres[:, None] - centres) < 0.9 * np.maximum(radii[:, None], radii)
    similarity = np.exp(-((np.abs(paths[:, None] - paths).mean(axis=2) / (0.25 * (radii[:, None] + radii))) ** 2))
    kept = agree[(similarity @ votes).argmax()]
    return paths[kept], votes[kept] / votes[kept].sum()


def _compute_unary_terms(prior: np.ndarray, tone: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Position and shape, from the candidates' vote; intensity, against the tone inside and around that."""
    near, wide = blur_image(prior, 1.5), blur_image(prior, 6)
    rim = (1 - prior) * wide + 1e-6
    inside, outside = np.average(tone, weights=prior + 1e-6), np.average(tone, weights=rim)
    # Experts draw near the outer edge of a blurred margin, so zero lies nearer the outside's tone.
    darkness = (inside + 0.75 * (outside - inside) - tone) / (abs(outside - inside) + 0.04)
    fine, coarse = np.tanh(blur_image(darkness, 0.8)), np.tanh(blur_image(darkness, 2.5))
    local = np.tanh(blur_image(darkness, 1.2) - blur_image(darkness, 8))
    rows, columns = prior.shape
    y, x = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    terms = [
        np.ones_like(prior), near, wide, np.log(wide + 0.003), y, y**2, x**2,
        fine, coarse, local, coarse * y, coarse * np.abs(y), coarse * wide, coarse**2,
    ]  # fmt: skip
    return np.stack(terms, axis=-1, dtype=np.float32), (fine + local) * 4 * wide * (1 - wide)
