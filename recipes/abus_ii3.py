"""II3: automatic outline, texture and shape features, three classifiers, one vote."""

from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import keras_ovary as ko


def study(
    profile: ko.Profile,
    masks: ko.Masks = "auto",
    folds: int = 5,
    weights: str | None = None,
    sensitivity: float | None = None,
) -> ko.Study:
    features = ko.Radiomics(ko.Texture(distances=(1, 2, 3)), ko.Shape())
    inception = ko.Transfer(
        "inception_v3",
        size=profile.pick(paper=299, fast=171, smoke=75),
        weights=weights or profile.pick(paper="keras", fast="hub"),
        dropout=0.3,
        margin=0.3,
        jitter=0.2,
        augment=ko.Augment(ko.Flip(), ko.Affine(rotate=10, stretch=0.1), ko.Gamma(0.3), ko.Contrast(0.2)),
        views=profile.pick(paper=None, fast=8, smoke=2),
        orientations=2,
        schedule=profile.pick(
            paper=ko.Schedule(ko.Head(1e-3, 30), ko.Unfreeze(2e-5, 60), patience=8, batch_norm="held"),
            fast=ko.Schedule(ko.Head(1e-3, 10), ko.Unfreeze(5e-5, 6, blocks=3), decay=ko.Cosine(), batch_norm="held"),
            smoke=ko.Schedule(ko.Head(1e-3, 5), ko.Unfreeze(1e-4, 1, blocks=1), batch_norm="held"),
        ),
    )
    return ko.Study(
        locate=ko.locator(masks, profile, weights),
        classify=ko.Vote(
            svm=ko.Classical(features, SVC(), tune={"C": (1, 3, 10), "gamma": (0.002, 0.008)}),
            logistic=ko.Classical(features, LogisticRegression(), tune={"C": (0.03, 0.1, 0.3, 1)}),
            inception=inception,
        ),
        decide=ko.Decision(sensitivity=sensitivity),
        split=ko.CrossValidation(folds),
        published="Accuracy 88.6 % on 149 lesions in automated breast ultrasound.",
        departures=[
            "The paper gives neither the graph cut's cost nor the network's training; both are our own.",
            "Eight of the 13 shape formulas (V and VII to XIII) are changed, so that they are finite for any outline "
            "and do not depend on its size.",
            "The mean and variance are those of the lesion's grey values, and the entropy that of their 32-level "
            "histogram. The paper's formulas use the co-occurrence matrix, and give a standard deviation in place of "
            "the variance.",
            "The classifiers weigh the classes equally, and are calibrated by temperature scaling.",
        ],
    )
