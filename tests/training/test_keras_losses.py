"""Keras's own losses give the value that their definition has for our logits."""

import keras
import numpy as np
import pytest
from keras import losses
from scipy.special import expit, softmax

import keras_ovary as ko
from keras_ovary.errors import Refusal
from keras_ovary.training.losses import get_loss

LOGITS = np.random.default_rng(0).normal(0, 2, (4, 2)).astype("float32")
LABELS, WEIGHTS = np.array([0, 1, 1, 0]), np.array([1, 2, 0.5, 1], "float32")
TARGETS = np.eye(2, dtype="float32")[LABELS]
TRUE_PROBABILITIES = softmax(LOGITS, axis=1)[np.arange(4), LABELS]


@pytest.mark.parametrize(
    "loss",
    [
        ko.CrossEntropy(),
        losses.CategoricalCrossentropy(),
        losses.CategoricalCrossentropy(from_logits=True, reduction=None),
        losses.SparseCategoricalCrossentropy(),
        losses.BinaryCrossentropy(),
        losses.KLDivergence(),
        losses.sparse_categorical_crossentropy,
        "categorical_crossentropy",
        "binary_crossentropy",
        lambda targets, probabilities: -keras.ops.log(keras.ops.sum(targets * probabilities, axis=-1)),
    ],
)
def test_every_form_of_cross_entropy_gives_the_same_value(loss):
    actual = get_loss(loss).create_function(2)(TARGETS, LOGITS, WEIGHTS)
    assert float(actual) == pytest.approx(np.mean(-WEIGHTS * np.log(TRUE_PROBABILITIES)), rel=1e-4)


def test_keras_loss_keeps_its_settings_and_is_not_modified():
    loss = losses.CategoricalFocalCrossentropy(alpha=0.5, gamma=3)
    expected = np.mean(-0.5 * (1 - TRUE_PROBABILITIES) ** 3 * np.log(TRUE_PROBABILITIES))
    assert float(get_loss(loss).create_function(2)(TARGETS, LOGITS)) == pytest.approx(expected, rel=1e-4)
    assert get_loss(loss).describe() == "the loss CategoricalFocalCrossentropy (alpha 0.5, gamma 3)"
    assert not loss.from_logits


@pytest.mark.parametrize("loss", [losses.Dice(), losses.BinaryCrossentropy()])
def test_mask_loss_is_summed_over_levels(loss):
    rng = np.random.default_rng(0)
    masks, logits = rng.integers(0, 2, (2, 4, 4, 1)).astype("f"), rng.normal(size=(2, 4, 4, 3)).astype("f")
    expected = sum(float(loss(masks, expit(logits[..., [level]]))) for level in range(3))
    assert float(get_loss(loss).create_function(None)(masks, logits)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::UserWarning")
@pytest.mark.parametrize(
    ("loss", "class_count", "message"),
    [
        (losses.BinaryCrossentropy(), 3, "for 3 classes"),
        (losses.CategoricalCrossentropy(), None, "for masks"),
        ("focal", 2, "neither a loss of keras-ovary nor one of Keras"),
        (ko.Tversky(0.5, 0.5), 2, "is for masks"),
        (ko.Focal(), None, "is for classes"),
    ],
)
def test_validate_rejects_unsuitable_loss(loss, class_count, message):
    with pytest.raises(Refusal, match=message):
        get_loss(loss).validate(class_count)
