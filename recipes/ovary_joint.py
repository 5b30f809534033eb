"""Joint: a fully automatic outline, a diagnosis from the features under it, and abstention at a stated error rate."""

import keras_ovary as ko


def study(
    profile: ko.Profile,
    encoder: str = "dinov2_small",
    folds: int = 5,
    error: float | None = None,
    abstain: bool = True,
    weights: str = "hub",
) -> ko.Study:
    other_scanners = ko.Gamma(0.3), ko.Brightness(0.2), ko.Sharpness(0.5)
    network = ko.Joint(
        encoder=encoder,
        weights=weights,
        size=profile.pick(paper=336, fast=196, smoke=84),
        reads=profile.pick(paper=None, smoke=(2, 3)),
        augment=ko.Augment(ko.Flip(), ko.Crop(0.12), ko.Affine(rotate=15), *other_scanners),
        views=profile.pick(paper=None, fast=7, smoke=2),
        epochs=profile.pick(paper=60, fast=16, smoke=3),
    )
    return ko.Study(
        locate=network,
        classify=ko.Probe(),
        decide=ko.Conformal(error=error) if abstain else ko.Decision(),
        split=ko.CrossValidation(folds),
        any_classes=True,
        merge={"borderline": "malignant"},
        phantoms="ovary",
    )
