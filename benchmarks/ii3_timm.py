"""II3 as a competent PyTorch and timm user would script it. wide.py runs it in the peers' environment.

    python benchmarks/ii3_timm.py COHORT.csv RUN_DIRECTORY

It reuses a finished run's folds and outlines, and writes neither a report nor a model. Like the run, it trains
on crops of the expert's outlines, tests on crops of the automatic ones, and ends with a fit on all patients.
"""

import copy
import json
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import timm
import torch
from skimage import feature, measure
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch.nn import functional

IMAGE_SIZE, BATCH_SIZE, MARGIN = 171, 16, 0.3
LEARNING_RATE, MAX_EPOCHS, MAX_EPOCHS_WITHOUT_IMPROVEMENT = 1e-4, 30, 3

# scikit-image's RegionProperties class is private.
Region = Any


def find_largest_region(mask: np.ndarray) -> Region:
    labels = measure.label(mask if mask.any() else np.ones_like(mask))
    return max(measure.regionprops(labels), key=lambda region: region.area)


def compute_features(image: np.ndarray, region: Region) -> np.ndarray:
    pixels = image[region.slice]
    levels = np.where(region.image, pixels // 8 + 1, 0).astype(np.uint8)
    counts = feature.graycomatrix(levels, [1, 2, 3], np.arange(4) * np.pi / 4, 33, symmetric=True)[1:, 1:]
    texture = [feature.graycoprops(counts, name).ravel() for name in ("contrast", "correlation", "ASM", "homogeneity")]
    inside = pixels[region.image]
    contour = max(measure.find_contours(np.pad(region.image, 1), 0.5), key=len)
    radii = np.hypot(*(contour - contour.mean(axis=0)).T)
    radii /= radii.max()
    shape = [
        region.perimeter**2 / region.area,
        pixels.shape[0] / pixels.shape[1],
        radii.mean(),
        radii.std(),
        measure.shannon_entropy(np.rint(radii * 100)),
        (radii - radii.mean()).clip(0).mean() / radii.mean(),
        radii.min(),
        region.solidity,
        region.extent,
        np.abs(np.diff(radii)).sum(),
        abs(region.orientation),
        region.perimeter / (region.axis_major_length + region.axis_minor_length + 1),
        region.eccentricity,
    ]
    return np.concatenate([*texture, [inside.mean(), inside.var(), measure.shannon_entropy(inside)], shape])


def crop_region(image: np.ndarray, region: Region) -> torch.Tensor:
    top, left, bottom, right = region.bbox
    pad = round(MARGIN * (bottom - top + right - left) / 2)
    window = image[max(top - pad, 0) : bottom + pad, max(left - pad, 0) : right + pad]
    return torch.from_numpy(cv2.resize(window, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA))[None] / 255


def augment_crops(crops: torch.Tensor) -> torch.Tensor:
    """A mirror, a rotation of up to 10 degrees, a zoom, gamma and contrast, for the whole batch at once."""
    mirror, rotation, zoom, gamma, contrast = torch.rand(5, len(crops), 1, 1, 1) * 2 - 1
    cos, sin = (function(rotation * np.radians(10)) * (1 + 0.15 * zoom) for function in (torch.cos, torch.sin))
    rows = [cos * mirror.sign(), -sin, 0 * cos, sin * mirror.sign(), cos, 0 * cos]
    grid = functional.affine_grid(torch.stack(rows, dim=1).view(-1, 2, 3), crops.shape, align_corners=False)
    crops = functional.grid_sample(crops, grid, padding_mode="reflection", align_corners=False)
    return ((crops ** torch.exp(0.3 * gamma) - 0.5) * (1 + 0.2 * contrast) + 0.5).clamp(0, 1)


def compute_logits(network: torch.nn.Module, crops: torch.Tensor) -> torch.Tensor:
    images = (crops * 2 - 1).expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        return network(images).float()[:, 0]


@torch.inference_mode()
def predict_logits(network: torch.nn.Module, crops: torch.Tensor) -> torch.Tensor:
    network.eval()
    return torch.cat([compute_logits(network, batch) for batch in crops.split(2 * BATCH_SIZE)])


def train_network(
    pretrained: torch.nn.Module, crops: torch.Tensor, labels: torch.Tensor
) -> tuple[torch.nn.Module, int]:
    train, validation = train_test_split(torch.arange(len(labels)), test_size=0.2, stratify=labels, random_state=0)
    network, labels = copy.deepcopy(pretrained), labels.float()
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, fused=True)
    losses: list[float] = []
    while len(losses) < MAX_EPOCHS and (
        not losses or len(losses) - np.argmin(losses) <= MAX_EPOCHS_WITHOUT_IMPROVEMENT
    ):
        network.train()
        for rows in train[torch.randperm(len(train))].split(BATCH_SIZE)[: len(train) // BATCH_SIZE]:
            optimizer.zero_grad()
            logits = compute_logits(network, augment_crops(crops[rows]))
            functional.binary_cross_entropy_with_logits(logits, labels[rows]).backward()
            optimizer.step()
        logits = predict_logits(network, crops[validation])
        losses.append(float(functional.binary_cross_entropy_with_logits(logits, labels[validation])))
        if np.argmin(losses) == len(losses) - 1:
            best_state = copy.deepcopy(network.state_dict())
    network.load_state_dict(best_state)
    return network, len(losses)


def main(table: Path, run: Path) -> None:
    torch.manual_seed(0)
    cohort = pd.read_csv(table, dtype=str).merge(
        pd.read_csv(run / "images.csv", dtype=str)[["image", "fold", "predicted_mask"]]
    )
    labels = (cohort["label"] == "malignant").to_numpy(int)
    feature_rows, automatic_crops, expert_crops = [], [], []
    for row in cohort.itertuples():
        paths = table.parent / row.image, run / row.predicted_mask, table.parent / row.mask
        image, *masks = (cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in paths)
        automatic, expert = (find_largest_region(mask > 0) for mask in masks)
        feature_rows.append(compute_features(image, automatic))
        automatic_crops.append(crop_region(image, automatic))
        expert_crops.append(crop_region(image, expert))
    features = np.nan_to_num(feature_rows)
    test_crops, training_crops = torch.stack(automatic_crops), torch.stack(expert_crops)
    pretrained = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=1, drop_rate=0.3)
    pretrained = pretrained.to(memory_format=torch.channels_last)
    scores, epochs = np.zeros(len(cohort)), []
    for fold in [*sorted(set(cohort["fold"])), "final"]:
        test = (cohort["fold"] == fold).to_numpy(copy=True)
        estimators = CalibratedClassifierCV(SVC(), ensemble=False), LogisticRegression(C=0.1, max_iter=1000)
        classical = [
            make_pipeline(StandardScaler(), estimator).fit(features[~test], labels[~test]) for estimator in estimators
        ]
        network, epoch_count = train_network(pretrained, training_crops[~test], torch.tensor(labels[~test]))
        epochs.append(epoch_count)
        if test.any():
            logits = (
                predict_logits(network, test_crops[test]) + predict_logits(network, test_crops[test].flip(-1))
            ) / 2
            votes = [estimator.predict_proba(features[test])[:, 1] for estimator in classical]
            scores[test] = np.mean([*votes, logits.sigmoid().numpy()], axis=0)
    print(json.dumps({"auc": roc_auc_score(labels, scores), "epochs": epochs}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
