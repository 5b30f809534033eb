"""A study small enough to run many times, with every kind of fitted value."""

from sklearn.linear_model import LogisticRegression

import keras_ovary as ko


def study(
    profile: ko.Profile, folds: int = 2, epochs: int = 2, network: bool = True, masks: ko.Masks = "auto"
) -> ko.Study:
    members = {"logistic": ko.Classical(ko.Radiomics(ko.Texture(), ko.Shape()), LogisticRegression(), {"C": (0.1, 1)})}
    if network:
        members["resnet"] = ko.Transfer(
            "resnet18",
            size=32,
            weights="none",
            hidden=8,
            dropout=0.3,
            standardise="training set",
            augment=ko.Augment(ko.Flip(), ko.Noise(0.02)),
            views=2,
            schedule=ko.Schedule(
                ko.Head(1e-2, epochs),
                ko.Unfreeze(1e-4, epochs, blocks=1),
                batch=8,
                decay=ko.Plateau(0.5, 1),
                patience=9,
            ),
        )
    return ko.Study(
        locate=ko.locator(masks, profile),
        classify=ko.Average(**members),
        decide=ko.Decision(inconclusive=0.05),
        split=ko.CrossValidation(folds),
    )
