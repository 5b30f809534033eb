"""A random forest on shape and on the echo behind the lesion."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import RandomForestClassifier

import keras_ovary as ko


@ko.register("examples.posterior_echo")
@dataclass(frozen=True)
class PosteriorEcho(ko.FeatureSet):
    depth: int = 20
    """Of the band below the lesion, in pixels."""

    def measure_lesion(self, lesion: ko.Lesion) -> dict[str, float]:
        rows, columns = np.nonzero(lesion.mask)
        band = lesion.grey[rows.max() : rows.max() + self.depth]
        return {
            "echo_posterior": band[:, columns.min() : columns.max() + 1].mean() - band.mean(),
            "echo_inside": lesion.grey[lesion.mask].mean() - lesion.grey.mean(),
        }

    def describe_method(self) -> str:
        return f"the relative echo inside the lesion and in a band of {self.depth} px below it"


def study(profile: ko.Profile, folds: int = 3) -> ko.Study:
    forest = RandomForestClassifier(n_estimators=profile.pick(paper=200, smoke=20), min_samples_leaf=2)
    return ko.Study(
        locate=ko.GivenMask(),
        classify=ko.Classical(ko.Radiomics(PosteriorEcho(), ko.Shape()), forest),
        split=ko.CrossValidation(folds),
    )
