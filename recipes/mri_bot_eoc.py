"""Borderline tumour or ovarian cancer on MRI: U-Net++ outlines, SE-ResNet-34 on the crops, sequences fused."""

from dataclasses import replace

import keras_ovary as ko


def study(profile: ko.Profile, level: int = 4, folds: int | None = None, weights: str = "hub") -> ko.Study:
    augment = ko.Affine(shift=12 / 320, rotate=10, stretch=0.2)
    varied = ko.Augment(
        ko.Flip(), ko.Affine(shift=0.06, rotate=15, stretch=0.2, zoom=0.15), ko.Gamma(0.4), ko.Contrast(0.3)
    )
    published_schedule = ko.Schedule(ko.Unfreeze(1e-4, 500), batch=16, patience=20)
    outline = ko.UNetPlusPlus(
        size=profile.pick(paper=320, fast=128, smoke=64),
        width=profile.pick(paper=32, fast=16, smoke=8),
        encoder=profile.pick(paper=None, fast="resnet18"),
        weights=weights,
        level=level,
        z_score=True,
        loss=profile.pick(paper=ko.Tversky(0.7, 0.3), fast=ko.CrossEntropyAndDice()),
        augment=profile.pick(paper=augment, fast=varied),
        schedule=profile.pick(
            paper=published_schedule,
            fast=ko.Schedule(ko.Unfreeze(2e-3, 20), batch=16, decay=ko.Cosine()),
            smoke=ko.Schedule(ko.Unfreeze(5e-3, 8), batch=16, decay=ko.Cosine()),
        ),
        orientations=profile.pick(paper=1, fast=2),
        finish=profile.pick(paper="none", fast="largest"),
    )
    classifier = ko.Transfer(
        "se_resnet34",
        size=profile.pick(paper=96, smoke=32),
        weights=profile.pick(paper="none", fast=weights),
        standardise="slice",
        augment=augment,
        schedule=profile.pick(
            paper=published_schedule,
            fast=ko.Schedule(ko.Unfreeze(2e-4, 6), batch=16, decay=ko.Cosine()),
            smoke=ko.Schedule(ko.Head(1e-3, 1), batch=16, batch_norm="held"),
        ),
    )
    comparators = {"vgg16": replace(classifier, backbone="vgg16"), "resnet34": replace(classifier, backbone="resnet34")}
    return ko.Study(
        per_sequence=True,
        locate=outline,
        classify=classifier,
        beside=profile.pick(paper=comparators, fast={}),
        split=ko.Holdout(60, 15, 25) if folds is None else ko.CrossValidation(folds),
        positive="borderline",
        phantoms="mri",
        published="Dice 0.73, 0.76 and 0.60 on three sequences; AUC 0.87 for their fusion.",
        departures=[
            "The fusion is chosen on validation data, and a missing sequence is left out of a case's mean.",
            "The classifier's loss is weighted by class, and its output is calibrated by temperature scaling.",
            "The paper does not give the width of U-Net++.",
        ],
    )
