import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

import keras_ovary as ko
from keras_ovary.imaging.policies import OPERATIONS, Operation, Policy

GEOMETRIC_TRANSFORMS = [
    ko.Flip(vertical=True),
    ko.QuarterTurns(),
    ko.FlipsAndRotations(),
    ko.Crop(0.3),
    ko.Affine(shift=0.1, rotate=30, stretch=0.2, zoom=0.2),
    *(Operation(name, 1, 0.75) for name in OPERATIONS[:5]),
]
INTENSITY_TRANSFORMS = [
    *(
        transform_class(0.3)
        for transform_class in (ko.Noise, ko.Jpeg, ko.Sharpness, ko.Brightness, ko.Contrast, ko.Colour, ko.Gamma)
    ),
    *(Operation(name, 1, 0.75) for name in OPERATIONS[5:]),
]
IMAGE = np.random.default_rng(0).integers(40, 200, (40, 40, 3), dtype=np.uint8)


def sample_outputs(transform, image=IMAGE, mask=None, count=8):
    rng = np.random.default_rng(1)
    return [transform(image, mask, rng) for _ in range(count)]


@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([1, 3]), st.sampled_from([np.uint8, np.float32]))
def test_transforms_preserve_shape_dtype_range_and_input(rows, columns, channels, dtype):
    image = np.random.default_rng(rows).integers(0, 256, (rows, columns, channels)).astype(dtype)
    mask = (image[..., 0] > 128) * np.uint8(7)
    image.flags.writeable = mask.flags.writeable = False
    for transform in GEOMETRIC_TRANSFORMS + INTENSITY_TRANSFORMS:
        output, output_mask = transform(image, mask, np.random.default_rng(columns))
        assert (output.shape, output.dtype, output_mask.shape, output_mask.dtype) == (
            image.shape,
            dtype,
            mask.shape,
            np.uint8,
        )
        assert output.min() >= 0 and output.max() <= 255.001
        assert set(np.unique(output_mask)) <= {0, 7}


@pytest.mark.parametrize("transform", GEOMETRIC_TRANSFORMS, ids=repr)
def test_geometric_transform_moves_mask_with_image(transform):
    mask = np.zeros((60, 80), np.uint8)
    mask[12:35, 20:50] = 1
    results = sample_outputs(transform, np.dstack([mask * 255] * 3), mask)
    assert all(
        image[output_mask > 0].min() > 50 and image[output_mask == 0].max() < 205 for image, output_mask in results
    )
    assert any((output_mask != mask).any() for _, output_mask in results)


@pytest.mark.parametrize("transform", INTENSITY_TRANSFORMS, ids=repr)
def test_intensity_transform_preserves_mask(transform):
    mask = np.eye(40, dtype=np.uint8)
    image, output_mask = sample_outputs(transform, mask=mask)[1]
    assert (image != IMAGE).any()
    assert output_mask is mask


@pytest.mark.parametrize(
    ("transform_class", "pillow_name"),
    [(ko.Brightness, "Brightness"), (ko.Contrast, "Contrast"), (ko.Colour, "Color"), (ko.Sharpness, "Sharpness")],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_enhancement_factors_match_pillow(transform_class, pillow_name, dtype):
    factor = np.random.default_rng(4).uniform(0.7, 1.3)
    expected = np.array(getattr(ImageEnhance, pillow_name)(Image.fromarray(IMAGE)).enhance(factor), float)
    image, _ = transform_class(0.3)(IMAGE.astype(dtype), None, np.random.default_rng(4))
    np.testing.assert_allclose(image[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1.5)


def test_noise_has_requested_deviation_and_equal_channels():
    image, _ = sample_outputs(ko.Noise(0.02), np.full((100, 100, 3), 100, np.uint8), count=1)[0]
    assert image.std() == pytest.approx(5.1, abs=0.15)
    assert (image == image[..., :1]).all()


def test_jpeg_preserves_channel_order():
    red = np.full((16, 16, 3), (200, 20, 20), np.uint8)
    np.testing.assert_allclose(sample_outputs(ko.Jpeg(0.2), red)[0][0], red.astype(int), atol=4)


def test_flips_and_turns_produce_expected_orientations():
    def collect_outputs(transform):
        return {image.tobytes() for image, _ in sample_outputs(transform, count=80)}

    assert collect_outputs(ko.Flip()) == {IMAGE.tobytes(), IMAGE[:, ::-1].tobytes()}
    assert collect_outputs(ko.Flip(horizontal=False, vertical=True)) == {IMAGE.tobytes(), IMAGE[::-1].tobytes()}
    assert collect_outputs(ko.QuarterTurns()) == {np.rot90(IMAGE, turns).tobytes() for turns in range(4)}
    assert len(collect_outputs(ko.FlipsAndRotations())) == 8


def test_augment_is_reproducible_and_describes_transforms():
    chain = ko.Augment(ko.Noise(0.02), ko.Flip(vertical=True), ko.Gamma(0.3))
    np.testing.assert_array_equal(sample_outputs(chain)[3][0], sample_outputs(chain)[3][0])
    assert repr(chain) == "Augment(Noise(most=0.02), Flip(horizontal=True, vertical=True), Gamma(most=0.3))"
    assert chain.describe().endswith("horizontal and vertical flips, changes of gamma by up to 30 %")
    assert ko.Brightness(0.2) != ko.Contrast(0.2)


@pytest.mark.parametrize("build", [ko.Brightness, ko.Crop, lambda value: ko.Affine(shift=value)])
def test_transforms_reject_percentages(build):
    with pytest.raises(ko.Refusal, match=r"write 0\.2"):
        build(20)


def test_operation_level_maps_to_published_range_with_random_sign():
    dot = np.zeros((100, 100), np.uint8)
    dot[50, 50] = 1
    output_mask = sample_outputs(Operation("TranslateX", 1, 1), dot[..., None], dot)
    assert {tuple(np.argwhere(mask)[0]) for _, mask in output_mask} == {(50, 5), (50, 95)}
    assert Operation("Brightness", 0.5, 0.25).describe() == "Brightness 0.55 with probability 0.50"


def test_policy_samples_one_sub_policy_and_applies_probabilities():
    policy = Policy(((Operation("Invert", 1, 0),), (Operation("Invert", 0, 0), Operation("Rotate", 0, 1))))
    assert {image.tobytes() for image, _ in sample_outputs(policy, count=20)} == {IMAGE.tobytes(), (~IMAGE).tobytes()}


@pytest.mark.parametrize("arguments", [("Blur", 1, 1), ("Rotate", 1, 30)])
def test_operation_rejects_invalid_name_or_level(arguments):
    with pytest.raises(ko.Refusal):
        Operation(*arguments)
