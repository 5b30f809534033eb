import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_ovary.imaging import graph_cut
from keras_ovary.imaging.graph_cut_terms.min_cut import RESOLUTION, solve_min_cut
from keras_ovary.imaging.graph_cut_terms.phase_congruency import compute_phase_congruency
from keras_ovary.imaging.graph_cut_terms.seeds import find_reference_point
from keras_ovary.imaging.overlap import overlap
from keras_ovary.imaging.phantoms import draw_breast
from keras_ovary.imaging.pixels import to_grey


def compute_dice(predicted, expected):
    return overlap(predicted[None], expected[None])["dice"]


def predict_outline(grey):
    return graph_cut.outline(graph_cut.survey(grey), graph_cut.default_weights())


@pytest.fixture(scope="module")
def phantoms():
    rng = np.random.default_rng(0)
    frames, masks = zip(*(draw_breast(rng.random(), rng) for _ in range(16)), strict=True)
    greys = [to_grey(frame) for frame in frames]
    return greys, [graph_cut.survey(grey) for grey in greys], masks


@given(st.integers(0, 999))
def test_min_cut_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    unary, pairwise = rng.normal(0, 3, (3, 4)), rng.random((3, 4))
    masks = np.array([solve_min_cut(unary, pairwise).ravel(), *itertools.product([False, True], repeat=12)])
    objective = masks @ unary.ravel()
    for (i, one), (j, other) in itertools.combinations(enumerate(np.ndindex(3, 4)), 2):
        if (distance := np.hypot(*np.subtract(one, other))) < 2:
            objective -= (masks[:, i] != masks[:, j]) * (pairwise[one] + pairwise[other]) / 2 / distance
    assert objective[0] == pytest.approx(objective.max(), abs=3 / RESOLUTION)


def test_phase_congruency_is_contrast_invariant():
    image = np.random.default_rng(0).normal(0, 0.05, (64, 64)) + (np.arange(64) >= 32)
    edges = compute_phase_congruency(image)
    assert set(edges.argmax(axis=1)) <= {31, 32}
    np.testing.assert_allclose(compute_phase_congruency(0.1 * image + 5), edges, atol=1e-3)


def test_reference_point_prefers_a_dark_spot_to_the_deep_shadow():
    image = np.full((100, 100), 0.6, np.float32)
    image[85:] = image[25:45, 55:75] = 0.1
    assert abs(find_reference_point(image) - (64.5 + 34.5j)) < 3


def test_fit_weights_is_deterministic_and_generalises(phantoms):
    _, surveys, masks = phantoms
    weights = graph_cut.fit_weights(surveys[:10], masks[:10])
    np.testing.assert_equal(graph_cut.fit_weights(surveys[:10], masks[:10]), weights)
    assert np.median([compute_dice(graph_cut.outline(surveys[n], weights), masks[n]) for n in range(10, 16)]) > 0.8


def test_fit_weights_handles_blank_scans_and_full_masks(phantoms):
    greys, surveys, masks = phantoms
    blank = graph_cut.survey(np.zeros_like(greys[0]))
    weights = graph_cut.fit_weights([blank, *surveys[:2]], [np.ones_like(masks[0])] * 3)
    assert np.isfinite(np.concatenate(list(weights.values()))).all()
    with pytest.raises(ValueError, match="blank"):
        graph_cut.fit_weights([blank], masks[:1])


def test_outline_is_robust_to_border_zoom_and_calipers(phantoms):
    greys, _, masks = phantoms
    scores = []
    for grey, mask in zip(greys[:5], masks, strict=False):
        grey, mask = (
            np.pad(cv2.resize(image, None, fx=3, fy=3), ((40, 10), (200, 30))) for image in (grey, mask.view("u1"))
        )
        for point in np.argwhere(mask)[[0, -1], ::-1]:
            cv2.drawMarker(grey, point.tolist(), 255, markerSize=14, thickness=2)
        scores.append(compute_dice(predict_outline(grey), mask))
    assert np.median(scores) > 0.8


def test_default_weights_match_current_features(shared):
    """A change to the features needs `benchmarks/graph_cut.py fit`. These scans are among those it fits on."""
    stems = [shared / f"data/breast-us/images/case{number:03}" for number in range(1, 30, 2)]
    scores = [
        compute_dice(predict_outline(cv2.imread(f"{stem}.png", 0)), cv2.imread(f"{stem}_tumor.png", 0) > 0)
        for stem in stems
    ]
    assert np.median(scores) > 0.7


@pytest.mark.parametrize("level", [0, 128, 255])
def test_blank_frame_has_no_lesion(level):
    assert not predict_outline(np.full((200, 300), level, np.uint8)).any()


@settings(max_examples=25)
@given(*[st.sampled_from([1, 2, 16, 17, 90, 1500])] * 2, st.sampled_from([0.02, 0.5, 1]))
def test_outline_matches_input_shape_for_extreme_sizes(rows, columns, density):
    rng = np.random.default_rng(0)
    mask = predict_outline(
        rng.integers(256, size=(rows, columns), dtype=np.uint8) * (rng.random((rows, columns)) < density)
    )
    assert (mask.shape, mask.dtype) == ((rows, columns), bool)
