"""Attention-gated ResNet18 with Fast AutoAugment, for any number of classes."""

from dataclasses import replace

import keras_ovary as ko


def study(
    profile: ko.Profile, folds: int = 5, baseline: bool = False, masks: ko.Masks | None = None, weights: str = "hub"
) -> ko.Study:
    base = ko.Augment(ko.Flip(), ko.Affine(0.1, 15, 0.15, 0.25), ko.Gamma(0.4), ko.Contrast(0.3), ko.Sharpness(0.5))
    judge = ko.Schedule(ko.Unfreeze(1e-3, 4, blocks=6), batch=32, decay=ko.Cosine())
    search = profile.pick(
        paper=ko.FastAutoAugment(splits=5, trials=200, keep=10),
        fast=ko.FastAutoAugment(base=base, splits=1, trials=30, keep=4, images=64, schedule=judge),
        smoke=ko.FastAutoAugment(base=base, splits=1, trials=3, keep=1, images=8),
    )
    network = ko.Transfer(
        "resnet18",
        attention=True,
        size=profile.pick(paper=224, fast=160, smoke=64),
        weights=weights,
        augment=search,
        loss=ko.Focal(alpha=0.25, gamma=3),
        balance=None,
        orientations=profile.pick(paper=1, fast=2),
        schedule=profile.pick(
            paper=ko.Schedule(ko.Unfreeze(1e-4, 50), batch=64, decay=ko.StepDecay(0.1, every=7), patience=7, passes=21),
            fast=ko.Schedule(ko.Unfreeze(1.5e-3, 16, blocks=6), batch=32, decay=ko.Cosine(), passes=2),
            smoke=ko.Schedule(ko.Unfreeze(1e-3, 2), batch=16),
        ),
    )
    return ko.Study(
        prepare=[ko.CropToScan(), ko.InpaintDoppler()],
        locate=ko.locator(masks, profile, weights),
        classify=network,
        beside={"resnet18": replace(network, attention=False)} if baseline else {},
        split=ko.CrossValidation(folds),
        any_classes=True,
        per_image=True,
        phantoms="skin",
        published="Mean one-against-rest accuracy 95.87 % on three benign skin tumours.",
        departures=[
            "Early stopping watches inner validation patients, never the test fold.",
            "The gates are Schlemper's additive ones, with a softmax over positions.",
            "Probabilities are calibrated by temperature scaling.",
        ],
    )
