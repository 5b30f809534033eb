import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from pytest import approx

from keras_ovary.features.shape import compute_shape_features


def draw_mask(get_radius, scale=100):
    span = np.arange(-1.5 * scale, 1.5 * scale) + 0.5
    points = (span - 1j * span[:, None]) / scale
    return np.abs(points) <= get_radius(np.angle(points))


def make_ellipse(minor_radius, tilt=0.0):
    return lambda angle: minor_radius / np.hypot(minor_radius * np.cos(angle - tilt), np.sin(angle - tilt))


def make_star(arms, depth=0.25):
    return lambda angle: 1 + depth * np.cos(arms * angle)


def measure_shape(mask):
    return {name.removeprefix("shape_"): value for name, value in compute_shape_features(mask).items()}


def test_circle_matches_analytic_values():
    features = measure_shape(draw_mask(make_ellipse(1)))
    assert features["roundness"] == approx(4 * np.pi, rel=0.01)
    for name in ("height_to_width", "radial_mean", "radial_ratio", "elliptic_circumference"):
        assert features[name] == approx(1, abs=0.025), name
    for name in ("radial_deviation", "area_ratio", "lobulation", "elliptic_skeleton"):
        assert features[name] == approx(0, abs=0.03), name
    assert features["radial_entropy"] < np.log10(3)
    assert features["spiculation"] < measure_shape(draw_mask(make_star(12, depth=0.05)))["spiculation"]


def test_two_to_one_ellipse_matches_analytic_values():
    features = measure_shape(draw_mask(make_ellipse(0.5)))
    assert features["roundness"] == approx(4.8442**2 / (np.pi / 2), rel=0.015)
    assert features["height_to_width"] == approx(0.5, abs=0.01)
    assert features["radial_ratio"] == approx(0.5, abs=0.015)
    assert features["lobulation"] == 4
    assert features["roughness"] == approx(4 * 0.5, rel=0.08)
    assert features["elliptic_circumference"] == approx(1, abs=0.02)


@pytest.mark.parametrize(("tilt", "expected"), [(0, 0), (30, 30), (-30, 30), (90, 90), (120, 60)])
def test_orientation_is_angle_of_major_axis_to_horizontal(tilt, expected):
    assert np.degrees(measure_shape(draw_mask(make_ellipse(0.5, np.radians(tilt))))["orientation"]) == approx(
        expected, abs=1
    )


@pytest.mark.parametrize("arms", [3, 5, 8])
def test_star_matches_analytic_values(arms):
    features = measure_shape(draw_mask(make_star(arms)))
    angles = np.linspace(0, 2 * np.pi, 5000, endpoint=False)
    radii = make_star(arms)(angles) / 1.25
    arcs = np.hypot(radii, np.gradient(radii, angles))
    mean = np.average(radii, weights=arcs)
    assert features["lobulation"] == 2 * arms
    assert features["radial_ratio"] == approx(0.6, abs=0.02)
    assert features["roughness"] == approx(2 * arms * 0.4, rel=0.06)
    assert features["radial_mean"] == approx(mean, abs=0.015)
    assert features["radial_deviation"] == approx(np.average((radii - mean) ** 2, weights=arcs) ** 0.5, rel=0.05)
    assert features["area_ratio"] == approx(np.average(np.maximum(radii - mean, 0), weights=arcs) / mean, rel=0.05)


def test_spicules_raise_the_margin_features_above_those_of_lobes():
    lobed, spiculated = measure_shape(draw_mask(make_star(3))), measure_shape(draw_mask(make_star(12)))
    for name in ("spiculation", "elliptic_circumference", "elliptic_skeleton"):
        assert spiculated[name] > 1.5 * lobed[name], name


def test_skeleton_of_a_rectangle_is_its_midline_and_four_diagonals():
    features = measure_shape(np.ones((40, 128), bool))
    ellipse_perimeter = 2 / 3**0.5 * 282.3
    # Diagonals bend half as sharply as the midline, and start three pixels in.
    assert features["elliptic_skeleton"] * ellipse_perimeter == approx(88 + 4 * 17 / 2, rel=0.05)


def test_features_are_scale_invariant():
    coarse, fine = (
        measure_shape(draw_mask(lambda angle: make_star(7)(angle) * make_ellipse(0.6)(angle), scale))
        for scale in (60, 300)
    )
    assert coarse == approx(fine, rel=0.1, abs=0.01)


def test_holes_and_smaller_components_are_ignored():
    whole = draw_mask(make_star(5))
    degraded = whole.copy()
    degraded[140:160, 140:160], degraded[:5, :5] = False, True
    assert compute_shape_features(degraded) == compute_shape_features(whole)


@pytest.mark.parametrize("mask", [np.ones((1, 1)), np.ones((1, 900)), np.eye(200), np.eye(900), np.ones((50, 50))])
def test_degenerate_masks_are_finite(mask):
    assert np.isfinite(list(compute_shape_features(mask > 0).values())).all()


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)).filter(np.any))
def test_features_are_finite_and_translation_invariant(mask):
    features = compute_shape_features(mask)
    assert np.isfinite(list(features.values())).sum() == 13
    assert features == compute_shape_features(np.pad(mask, ((3, 0), (8, 2))))


def test_empty_mask_is_rejected():
    with pytest.raises(ValueError, match="empty"):
        compute_shape_features(np.zeros((4, 4), bool))
