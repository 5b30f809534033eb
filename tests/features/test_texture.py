import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from skimage.feature import graycomatrix, graycoprops

from keras_ovary.features.texture import DIRECTIONS, compute_texture_features

IBSI_NAMES = {
    "contrast": "contrast",
    "correlation": "correlation",
    "energy": "angular_second_moment",
    "homogeneity": "inverse_difference",
}


@pytest.mark.parametrize("name", IBSI_NAMES)
def test_matches_the_ibsi_phantom(shared, name):
    phantom = pd.read_csv(shared / "reference/ibsi/phantom.csv").sort_values(["slice", "row", "column"])
    expected = pd.read_csv(shared / "reference/ibsi/expected.csv", index_col=[0, 1]).loc["2d_averaged"]
    greys, masks = (phantom[column].to_numpy(np.uint8).reshape(4, 4, 5) for column in ("value", "mask"))
    slices = [compute_texture_features(grey * 8, mask > 0) for grey, mask in zip(greys, masks, strict=True)]
    mean = np.mean([features[f"texture_{name}_d1_{degrees}"] for features in slices for degrees in DIRECTIONS])
    assert mean == pytest.approx(expected.loc[IBSI_NAMES[name], "recomputed"], abs=1e-7)


@pytest.mark.parametrize("levels", [8, 32, 100])
def test_matches_scikit_image_at_each_offset(levels):
    rng = np.random.default_rng(0)
    grey, mask = rng.integers(256, size=(30, 41), dtype=np.uint8), rng.random((30, 41)) < 0.8
    binned = np.where(mask, grey.astype(int) * levels // 256, levels)
    features = compute_texture_features(grey, mask, levels=levels)
    for distance in (1, 2, 3):
        for degrees in DIRECTIONS:
            # scikit-image measures along the diagonal, and turns clockwise.
            length = distance * (2**0.5 if degrees % 90 else 1)
            counts = graycomatrix(binned, [length], [-np.radians(degrees)], levels + 1, symmetric=True)[:-1, :-1]
            for name, reference_name in {"contrast": "contrast", "correlation": "correlation", "energy": "ASM"}.items():
                expected = graycoprops(counts, reference_name).item()
                assert features[f"texture_{name}_d{distance}_{degrees}"] == pytest.approx(expected)


def test_first_order_statistics_of_two_equal_halves():
    features = compute_texture_features(np.array([[10, 10, 50, 50]], np.uint8), np.ones((1, 4), bool))
    assert [features[f"texture_{name}"] for name in ("mean", "variance", "entropy")] == [30, 400, 1]


def test_one_pixel_is_as_uniform_as_one_grey_level():
    flat, pixel = (
        compute_texture_features(np.full(size, 77, np.uint8), np.ones(size, bool)) for size in ((9, 9), (1, 1))
    )
    assert pixel == flat
    assert [flat[f"texture_{name}_d1_0"] for name in IBSI_NAMES] == [0, 1, 1, 1]


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)).filter(np.any), st.integers(0, 99))
def test_any_mask_gives_51_finite_values_that_ignore_the_outside(mask, seed):
    grey = np.random.default_rng(seed).integers(256, size=mask.shape, dtype=np.uint8)
    features = compute_texture_features(grey, mask)
    assert np.isfinite(list(features.values())).sum() == 51
    assert features == compute_texture_features(np.where(mask, grey, ~grey), mask)


@pytest.mark.parametrize(
    ("grey", "mask", "message"),
    [
        (np.zeros((3, 3), np.uint8), np.zeros((3, 3), bool), "empty"),
        (np.zeros((3, 4), np.uint8), np.ones((3, 3), bool), "size"),
        (np.zeros((3, 3)), np.ones((3, 3), bool), "uint8"),
    ],
)
def test_invalid_arrays_are_rejected(grey, mask, message):
    with pytest.raises(ValueError, match=message):
        compute_texture_features(grey, mask)
