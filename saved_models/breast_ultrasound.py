"""Breast ultrasound: a small joint network outlines the lesion, and calls it benign, malignant or inconclusive."""

# python saved_models/breast_ultrasound.py BREAST_US.csv OTHER_HOSPITAL.csv OUTPUT_DIRECTORY

import sys
from pathlib import Path

from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import keras_ovary as ko
from keras_ovary.pipeline.storage import load_pipeline, save_pipeline

CREDIT = """
## Source of the data

BrEaST: Pawłowska et al. 2024, doi 10.1038/s41597-024-02984-z, under CC BY 4.0. It is the only data that this model was
fitted on: B-mode scans of 252 lesions from linear probes, with their radiologists' outlines and diagnoses. The encoder
began as timm's `resnet50.a1_in1k` (Apache-2.0).

## At another hospital

The exported model on the {scans} benign and malignant scans of BUS-UCLM (Vallez et al. 2025, doi
10.1038/s41597-025-04562-3), half of whose patients helped to choose its design:

- AUC {image_auc:.3f} per image, and {case_auc:.3f} per case; mean Dice {dice:.3f}. {unscored} scans got no probability.
- Of the malignant scans: {malignant}.
- Of the benign scans: {benign}.

It knows no normal scans, and outlines the most lesion-like part of one. Where it outlines the wrong thing, a cancer
may get a low probability, so look at the outline first. It declines scans from curved and endocavitary probes, but
cannot tell another organ under a linear probe from a breast.
"""


def study(profile: ko.Profile) -> ko.Study:
    other_scanners = ko.Gamma(0.4), ko.Brightness(0.3), ko.Contrast(0.2), ko.Sharpness(0.8)
    network = ko.Joint(
        encoder="resnet50",
        size=176,
        reads=(7, 10, 13),
        pools=(5, 7),
        rate=3e-4,
        augment=ko.Augment(ko.Flip(), ko.Crop(0.25), ko.Affine(0.05, rotate=15, stretch=0.15), *other_scanners),
        views=24,
        epochs=36,
    )
    shape = ko.Classical(ko.Radiomics(ko.Shape()), LogisticRegression(C=0.1))
    return ko.Study(
        locate=network,
        classify=ko.Average(probe=ko.Probe(refits=False), shape=shape),
        decide=ko.Conformal(),
        split=ko.Holdout(65, 20, 15),
    )


def remove_patient_hashes(directory: Path) -> None:
    """The source numbers its patients from 001, as users do. The model then recognises its scans by pixels alone."""
    stored = load_pipeline(directory)
    record = stored.load_training_record() or {}
    save_pipeline(stored.pipeline, directory, stored.form, record | {"patients": record["patients"][:0]})


def format_validation(model: Path, external_table: Path, output_directory: Path) -> str:
    options = ko.TableOptions(where=["label!=normal"])
    prediction = ko.predict(model, external_table, out=output_directory, options=options)
    images, cases = (table.dropna(subset="p_malignant") for table in (prediction.images, prediction.cases))
    counts = {
        label: ", ".join(
            f"{'called ' * (decision != 'inconclusive')}{decision} {(decisions == decision).sum()}/{len(decisions)}"
            for decision in ("malignant", "inconclusive", "benign")
        )
        for label, decisions in prediction.images.groupby("label")["decision"]
    }
    return CREDIT.format(
        scans=len(prediction.images),
        unscored=len(prediction.images) - len(images),
        image_auc=roc_auc_score(images["label"], images["p_malignant"]),
        case_auc=roc_auc_score(cases["label"], cases["p_malignant"]),
        dice=prediction.images["dice"].mean(),
        **counts,
    )


def main(table: Path, external_table: Path, out: Path) -> None:
    run = ko.run(Path(__file__), table, profile="fast", organ="breast")
    ko.export(run.model, "tflite", out, quantize="dynamic", data=table, single_file=False)
    remove_patient_hashes(out)
    with (out / "model-card.md").open("a", encoding="utf-8") as card:
        card.write(format_validation(out, external_table, run.folder.with_name(f"{run.folder.name}-external")))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
