from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from keras_ovary.data.tables.cohort import read_cohort
from keras_ovary.inference.predictions import PredictionTables
from keras_ovary.pipeline.storage import load_pipeline
from keras_ovary.reporting.record import RunRecord


def _make_predictions(cases, classes, logits, band=0.0):
    probabilities = softmax(logits, axis=1)
    probabilities[cases["status"] != "ok"] = np.nan
    is_conclusive = probabilities.max(axis=1) >= 0.5 + band if len(classes) == 2 else cases["status"] == "ok"
    decisions = np.where(is_conclusive, np.array(classes)[logits.argmax(axis=1)], "inconclusive")
    return cases.assign(
        **{f"p_{name}": probabilities[:, index] for index, name in enumerate(classes)}, decision=decisions
    )


def _make_outlines(random, images, beta_shape, miss_count):
    dice = random.beta(beta_shape, 2, len(images))
    iou, missed = dice / (2 - dice), np.arange(len(images)) < miss_count
    return pd.DataFrame({
        "patient": images["patient"], "sequence": random.choice(["t1", "flair"], len(images)), "dice": dice, "iou": iou,
        "intersection": 900 * iou, "union": 900, "hd95": 60 * (1 - dice), "r_hd_d": (1 - dice) / 2, "missed": missed,
    })  # fmt: skip


def _make_record(classes=("benign", "malignant"), count=120, seed=0, **overrides):
    """A synthetic run that fills every part of the report. All its ids and paths contain SECRET."""
    random, is_binary = np.random.default_rng(seed), len(classes) == 2
    truth = random.integers(len(classes), size=count)
    patients = np.arange(count) * 5 // 6
    cases = pd.DataFrame({
        "case": [f"SECRET-case-{n}" for n in range(count)], "patient": [f"SECRET-{n}" for n in patients],
        "fold": patients % 5 + 1, "label": np.array(classes)[truth],
        "status": np.where(np.arange(count) % 60 == 1, "no_lesion", "ok"),
        "centre": random.choice(["North", "South"], count),
        "reference": random.choice(["histology", "follow-up"], count),
        "expert": np.array(classes)[np.where(random.random(count) < 0.88, truth, 0)],
        "birads": np.array(["2", "3", "4a", "4b", "4c", "5"])[(2 * truth + random.integers(4, size=count)).clip(0, 5)],
    })  # fmt: skip

    def draw_logits(rows=truth):
        return 1.5 * np.eye(len(classes))[rows] + random.normal(size=(len(rows), len(classes)))

    members = {name: draw_logits() for name in ("vgg16", "resnet50", "mobilenet")}
    mean = sum(members.values()) / 2 + random.normal(size=(count, len(classes)))
    views = cases.loc[cases.index.repeat(2)].reset_index(drop=True)
    images = _make_predictions(views, classes, draw_logits(truth.repeat(2))).assign(
        image="/SECRET/scan.png", **{mark: random.choice(["yes", "no"], 2 * count) for mark in ("doppler", "calipers")}
    )
    features = {f"texture_contrast_{n}": truth.repeat(2) * n / 12 + random.normal(size=2 * count) for n in range(14)}
    history = [
        [network, fold, "head" if epoch < 4 else "all", epoch, 0.8**epoch, 0.8**epoch + random.random() / 9 + 0.2, 0.8]
        for network in ("vgg16", "resnet50") for fold in range(5) for epoch in range(9 + fold)
    ]  # fmt: skip
    rules = {
        "Dx1": _make_predictions(cases, classes, mean),
        "Dx2": _make_predictions(cases, classes, mean, 0.1),
    }
    fields = {
        "title": "Three networks, one soft vote", "recipe": "/SECRET/ovry_dx.py", "profile": "fast", "seed": seed,
        "settings": {"folds": 5, "weights": "/SECRET/weights"}, "versions": {"keras": "3.16"},
        "classes": classes, "positive": classes[1] if is_binary else None,
        "design": "5-fold cross-validation by patient",
        "cases": rules["Dx1"], "images": images, "rules": rules if is_binary else {},
        "cohort": cases[["case", "patient", "label"]].assign(
            part=cases["fold"], images=2, age=(random.normal(50, 12, count) + 8 * truth).round().astype(str),
            menopause=random.choice(["pre", "post", ""], count), name=cases["case"],
        ),
        "members": {name: _make_predictions(cases, classes, member_logits) for name, member_logits in members.items()},
        "uncalibrated": _make_predictions(cases, classes, 2.5 * mean),
        "outlines": {"U-Net": _make_outlines(random, images, 14, 3),
                     "Ellipse": _make_outlines(random, images, 8, 0)},
        "features": images[["label", "patient"]].assign(**features, shape_flat=1.0),
        "history": pd.DataFrame(
            history, columns=["network", "fold", "stage", "epoch", "loss", "validation_loss", "validation_score"]
        ),
        "tables": {"Augmentation policy": pd.DataFrame({"operation": ["rotate", "=1+1"], "chance": [0.25, np.nan]})},
        "methods": ["Scans were cropped.", "Three networks were trained."], "departures": ["Scans were smaller."],
        "caveats": ["The expert's mask is an input."], "notes": ["Two scans are copies."],
        "left_out": {"poor quality": 4, "copy of a test scan": 2}, "describe": ["age", "menopause", "name"],
        "compare": ["expert", "birads>=4b"] if is_binary else ["expert"], "prevalence": 0.1 if is_binary else None,
        "per_image": not is_binary, "published": "It reached an AUC of 0.950.",
    }  # fmt: skip
    return RunRecord(**fields | overrides)


@pytest.fixture(scope="session")
def make_record():
    return _make_record


@pytest.fixture(scope="session")
def pipeline():
    """A stored model of the classes benign and malignant. The tests use its metadata only."""
    return load_pipeline(Path(__file__).parents[1] / "pipeline/released/format-1-graph-cut/model").pipeline


@pytest.fixture(scope="session")
def make_predictions(tmp_path_factory):
    """A function from a table's columns to its cohort, and to predictions that repeat its column `risk`."""

    def make_predictions(columns, options=None):
        path = tmp_path_factory.mktemp("cohort") / "cohort.csv"
        table = pd.DataFrame(columns)
        table.assign(image=table.get("image", [f"{index}.png" for index in table.index])).to_csv(path, index=False)
        cohort = read_cohort(path, options, labelled=False)
        images = [
            {
                "row": index, "image": row.name, "case": row.case, "patient": row.patient, "label": row.label or "",
                "fold": "", "p_benign": 1 - risk, "p_malignant": risk, "status": "ok",
                "decision": "malignant" if risk >= 0.5 else "benign",
            }
            for index, row in enumerate(cohort.rows) for risk in [float(row.cells["risk"])]
        ]  # fmt: skip
        cases = list({image["case"]: image for image in images}.values())
        return cohort, PredictionTables(cases=cases, images=images, uncalibrated=cases)

    return make_predictions
