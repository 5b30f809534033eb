"""Adnexal components: a U-Net outline from a box, its cystic and solid parts, and their radiomics."""

from sklearn.linear_model import LogisticRegression

import keras_ovary as ko


def study(profile: ko.Profile, window: int = 9, folds: int | None = None, weights: str = "hub") -> ko.Study:
    outline = ko.UNet(
        from_box=True,
        size=profile.pick(paper=256, fast=128, smoke=64),
        width=profile.pick(paper=64, fast=32, smoke=8),
        encoder=profile.pick(paper=None, fast="resnet18"),
        weights=weights,
        jitter=0.2,
        augment=profile.pick(paper=ko.FlipsAndRotations(), fast=ko.Augment(ko.Flip(), ko.Gamma(0.3))),
        schedule=profile.pick(
            paper=ko.Schedule(ko.Unfreeze(1e-3, 120), batch=12, passes=12),
            fast=ko.Schedule(ko.Unfreeze(2e-3, 18), batch=12, decay=ko.Cosine()),
            smoke=ko.Schedule(ko.Unfreeze(3e-3, 8), batch=12, decay=ko.Cosine()),
        ),
        orientations=profile.pick(paper=1, fast=2),
        finish="smooth",
    )
    strengths = {"C": (0.003, 0.01, 0.03, 0.1, 0.3)}
    components = ko.Radiomics(ko.Components(window), ko.Shape())
    whole_lesion = ko.Radiomics(ko.Texture(), ko.Shape())
    return ko.Study(
        locate=outline,
        classify=ko.Average(components=ko.Classical(components, LogisticRegression(), tune=strengths)),
        beside={"whole_lesion": ko.Classical(whole_lesion, LogisticRegression(), tune=strengths)},
        split=ko.Holdout(52, 13, 35, stratify="subtype") if folds is None else ko.CrossValidation(folds),
        any_classes=True,
        merge={"borderline": "malignant"},
        phantoms="ovary",
        published="Median Dice 0.91 and R_HD-D 0.04, on 54 adnexal masses.",
        departures=[
            "The paper excluded scans with Doppler or calipers; here they are kept, and counted if marked.",
            "Training boxes are jittered, and a fifth of the training patients is kept for calibration.",
            "The paper ends at the components. The classifier on them is the next step that it names; it is calibrated "
            "by temperature scaling.",
        ],
    )
