"""What a noisy copy of the label, and pure noise, do to the AUC: python clinical_breast_us.py MANIFEST OUT"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import keras_ovary as ko

FLIPPED_FRACTION, MISSING_FRACTION = 0.2, 0.11


def study(profile: ko.Profile) -> ko.Study:
    classifier = ko.Classical(ko.Radiomics(ko.Shape()), LogisticRegression())
    return ko.Study(locate=ko.GivenMask(), classify=classifier, split=ko.CrossValidation(5))


if __name__ == "__main__":
    manifest, output_directory = map(Path, sys.argv[1:])
    table = pd.read_csv(manifest, dtype=str).query("label != 'normal'")
    for column, seed in (("copy", 0), ("noise", 1), ("noise", 2), ("noise", 3)):
        rng = np.random.default_rng(seed)
        copies = np.where((table["label"] == "malignant") ^ (rng.random(len(table)) < FLIPPED_FRACTION), "yes", "no")
        copies[rng.random(len(table)) < MISSING_FRACTION] = ""
        run = ko.run(
            study,
            table.assign(copy=copies, noise=rng.normal(size=len(table)).round(4)),
            out=output_directory / f"{column}{seed}",
            profile="fast",
            seed=seed,
            options=ko.TableOptions(image_folder=manifest.parent),
            clinical=[column],
            repeats=2,
        )
        repeats = run.metrics["tables"]["Each repeated split"]
        print(column, seed, pd.DataFrame(repeats["rows"], columns=repeats["columns"]).filter(like="AUC"), sep="\n")
