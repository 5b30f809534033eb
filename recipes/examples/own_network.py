"""A small residual network of your own, trained from a random start."""

import keras
from keras import layers

import keras_ovary as ko


def small_resnet(input_shape: tuple[int, int, int]) -> keras.Model:
    """From RGB in 0 to 255 to a feature map. `Transfer` adds the head."""
    images = keras.Input(input_shape)
    x = layers.Rescaling(1 / 255)(images)
    for filters in 16, 32, 64:
        x = layers.BatchNormalization()(layers.Conv2D(filters, 3, strides=2, padding="same", activation="relu")(x))
        x = x + layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
    return keras.Model(images, x)


def study(profile: ko.Profile) -> ko.Study:
    network = ko.Transfer(
        small_resnet,
        size=profile.pick(paper=128, smoke=32),
        margin=0.3,
        augment=ko.Augment(ko.Flip(), ko.Gamma(0.3)),
        schedule=ko.Schedule(ko.Unfreeze(1e-3, profile.pick(paper=100, fast=40, smoke=4)), decay=ko.Cosine()),
    )
    return ko.Study(locate=ko.GivenMask(), classify=network, split=ko.CrossValidation(profile.pick(paper=5, smoke=2)))
