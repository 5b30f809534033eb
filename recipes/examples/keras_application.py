"""A keras.applications backbone, with Keras's own loss, optimiser and callback."""

import keras

import keras_ovary as ko


def study(profile: ko.Profile, weights: str | None = None) -> ko.Study:
    network = ko.Transfer(
        profile.pick(paper=keras.applications.EfficientNetV2B0, smoke=keras.applications.MobileNet),
        size=profile.pick(paper=224, fast=160, smoke=32),
        weights=weights or profile.pick(paper="keras", smoke="none"),
        margin=0.3,
        augment=ko.Augment(ko.Flip(), ko.Gamma(0.3)),
        views=profile.pick(paper=None, fast=8, smoke=2),
        loss=keras.losses.CategoricalFocalCrossentropy(),
        schedule=ko.Schedule(
            ko.Head(epochs=profile.pick(paper=30, fast=10, smoke=2)),
            ko.Unfreeze(1e-4, epochs=profile.pick(paper=30, fast=6, smoke=1), blocks=3),
            optimizer=keras.optimizers.AdamW(learning_rate=2e-3),
            callbacks=[keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)],
            batch_norm="held",
        ),
    )
    return ko.Study(locate=ko.GivenMask(), classify=network, split=ko.CrossValidation(profile.pick(paper=5, smoke=2)))
