"""Ovry-Dx: three calibrated networks tell benign from malignant ovarian tumours, or abstain."""

from functools import partial

import keras_ovary as ko

TONES = ko.Brightness(0.2), ko.Contrast(0.2), ko.Colour(0.1), ko.Sharpness(0.2), ko.Noise(0.02), ko.Jpeg(0.2)
HISTOLOGY = {"reference": "histology"}


def study(
    profile: ko.Profile,
    folds: int | None = None,
    inconclusive: float = 0.1,
    expert: str | None = None,
    sensitivity: float | None = None,
    masks: ko.Masks | None = None,
    weights: str | None = None,
) -> ko.Study:
    weights = weights or profile.pick(paper="keras", fast="hub")
    network = partial(
        ko.Transfer,
        size=profile.pick(paper=224, smoke=48),
        weights=weights,
        nearest=True,
        standardise=profile.pick(paper="training set", fast="pretrained"),
        augment=ko.Augment(ko.Flip(vertical=True), ko.QuarterTurns(), ko.Crop(0.1), *TONES),
        views=profile.pick(paper=None, fast=12, smoke=2),
        orientations=profile.pick(paper=1, fast=4, smoke=1),
        balance="class and modality",
    )
    vgg16 = build_schedule(profile, 0.002, ko.Unfreeze(5e-5, 6, blocks=1))
    resnet50 = build_schedule(profile, 0.02, ko.Unfreeze(3e-4, 2, blocks=1), ko.Unfreeze(3e-4, 7, blocks=3))
    mobilenet = build_schedule(profile, 0.02, ko.Unfreeze(3e-4, 2, blocks=2), ko.Unfreeze(3e-4, 7, blocks=5))
    return ko.Study(
        prepare=[ko.CropToScan()],
        locate=ko.locator(masks, profile, weights),
        classify=ko.Average(
            vgg16=network("vgg16", hidden=1024, dropout=0.2, schedule=vgg16),
            resnet50=network("resnet50", hidden=1024, dropout=0.5, schedule=resnet50),
            mobilenet=network(ko.mobilenet_for(weights), hidden=512, dropout=0.5, schedule=mobilenet),
        ),
        decide=ko.Decision(
            inconclusive=inconclusive, second_stage=expert, sensitivity=sensitivity, names=("Dx1", "Dx2")
        ),
        split=ko.Holdout(508, 100, 150, test_only=HISTOLOGY) if folds is None else ko.CrossValidation(folds, HISTOLOGY),
        merge={"borderline": "malignant"},
        phantoms="ovary",
        published="AUC 0.950; sensitivity and specificity 96.0 % and 86.7 % for Dx1, and 97.1 % and 93.7 % for Dx2.",
        departures=["The paper cropped by hand; without a `roi` column the scan area is found automatically."],
    )


def build_schedule(profile: ko.Profile, paper_head_rate: float, *fast_stages: ko.Unfreeze) -> ko.Schedule:
    published = ko.Head(paper_head_rate, epochs=100), ko.Unfreeze(2e-4, epochs=100, by="layer")
    return profile.pick(
        paper=ko.Schedule(*published, optimizer="nesterov", batch=32, decay=ko.Plateau(0.5, after=4), patience=10),
        fast=ko.Schedule(ko.Head(3e-4, epochs=6), *fast_stages, batch=32, decay=ko.Cosine(), passes=2),
        smoke=ko.Schedule(ko.Head(1e-3, epochs=6), ko.Unfreeze(1e-5, epochs=1, blocks=1), batch=32),
    )
