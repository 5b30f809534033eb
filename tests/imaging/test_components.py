import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from skimage.filters.rank import entropy

from keras_ovary import Refusal
from keras_ovary.features.components import component_features
from keras_ovary.imaging.boxes import Box
from keras_ovary.imaging.components import compute_local_deviation, compute_local_entropy, split_components
from keras_ovary.imaging.fuzzy import compute_fuzzy_memberships
from keras_ovary.imaging.outlines import inscribed_ellipse

NOISE = np.random.default_rng(0).integers(90, 150, (40, 50), dtype=np.uint8)


def draw_mass():
    """A round cyst with two solid nodules."""
    rng = np.random.default_rng(0)
    mask = inscribed_ellipse(Box(10, 10, 140, 140), 160, 160)
    solid = inscribed_ellipse(Box(30, 55, 44, 44), 160, 160) | inscribed_ellipse(Box(95, 65, 30, 30), 160, 160)
    grey = np.where(solid, rng.normal(140, 25, mask.shape), rng.normal(20, 2, mask.shape))
    return grey.clip(0, 255).astype(np.uint8), mask, solid


@pytest.mark.parametrize("window", [3, 9, 17])
def test_local_entropy_matches_scikit_image(window):
    radius = window // 2
    expected = entropy(np.pad(NOISE, radius, mode="symmetric"), np.ones((window, window), bool))
    np.testing.assert_allclose(
        compute_local_entropy(NOISE, window), expected[radius:-radius, radius:-radius], atol=1e-4
    )


def test_local_deviation_matches_scipy():
    expected = ndimage.generic_filter(NOISE.astype(float), lambda values: values.std(ddof=1), 9, mode="reflect")
    np.testing.assert_allclose(compute_local_deviation(NOISE, 9), expected)


@pytest.mark.parametrize("count", [300, 20_000])
def test_memberships_satisfy_bezdeks_equations(count):
    rng = np.random.default_rng(0)
    points = rng.normal(0.3, 0.1, (3, count)) + 0.3 * (rng.random(count) < 0.3)
    upper = compute_fuzzy_memberships(points)
    low, high = (np.average(points, axis=1, weights=weights**2) for weights in (1 - upper, upper))
    to_low, to_high = (np.linalg.norm(points.T - centre, axis=1) for centre in (low, high))
    np.testing.assert_allclose(upper, 1 / (1 + (to_high / to_low) ** 2), atol=1e-3)
    assert high[0] - low[0] > 0.25


def test_nodules_are_hyperechoic_and_fluid_is_not():
    grey, mask, solid = draw_mass()
    parts = split_components(grey, mask)
    assert (parts[solid] == 2).mean() > 0.99
    assert (parts[mask & ~ndimage.binary_dilation(solid, iterations=6)] == 1).all()
    assert not parts[~mask].any()


def test_split_components_rejects_even_window():
    with pytest.raises(Refusal, match="odd"):
        split_components(*draw_mass()[:2], window=8)


def test_component_features_exclude_rim_from_parts():
    grey, mask, solid = draw_mass()
    features = component_features(grey, mask, mask * np.uint8(1) + solid)
    assert features["rim_share"] == pytest.approx(1 - 0.9**2, abs=0.02)
    assert features["hyperechoic_share"] == solid.sum() / mask.sum()
    assert (features["hyperechoic_pieces"], features["hypoechoic_pieces"]) == (2, 1)
    assert features["hyperechoic_texture_mean"] == pytest.approx(grey[solid].mean())
    assert features["hypoechoic_texture_mean"] == pytest.approx(20, abs=1)
    assert features["rim_hyperechoic_share"] == 0


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=14)))
def test_any_mass_is_covered_and_has_finite_features(grey):
    mask = grey >= np.median(grey)
    parts = split_components(grey, mask)
    features = component_features(grey, mask, parts)
    np.testing.assert_array_equal(parts > 0, mask)
    assert len(features) == 161 and np.isfinite(list(features.values())).all()
    assert sum(features[f"{name}_share"] for name in ("hypoechoic", "hyperechoic", "rim")) == pytest.approx(1)
