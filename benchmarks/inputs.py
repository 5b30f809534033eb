"""Inputs of any size for the benchmarks: variations of real scans, and tables drawn at random."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd

ROWS_PER_COPY = 100
READER_COUNT = 6


def write_scans(originals: pd.DataFrame, source: Path, directory: Path, count: int) -> Path:
    """Rotate, mirror and zoom each original into several distinct scans with masks, and return their table.

    Every hundredth row is a smaller, re-saved copy of the row before it, under another patient.
    """
    (directory / "scans").mkdir(parents=True, exist_ok=True)
    rows = []
    for index in range(count):
        if (index + 1) % ROWS_PER_COPY:
            variant, original_index = divmod(index, len(originals))
            original = originals.iloc[original_index]
            scan = cv2.imread(source / original["image"], cv2.IMREAD_UNCHANGED)
            pair: list[np.ndarray] = [
                scan,
                np.uint8(255) * (cv2.imread(source / original["mask"], cv2.IMREAD_GRAYSCALE) > 0),
            ]
            size = scan.shape[1::-1]
            rotation = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 9 * variant, 1 + variant / 20)
            pair = [cv2.flip(pixels, 1) if variant % 2 else pixels for pixels in pair]
            pair = [cv2.warpAffine(pixels, rotation, size, flags=cv2.INTER_NEAREST) for pixels in pair]
        else:
            methods = zip(pair, (cv2.INTER_AREA, cv2.INTER_NEAREST), strict=True)
            pair = [cv2.resize(pixels, None, fx=0.6, fy=0.6, interpolation=method) for pixels, method in methods]
        row = {"image": f"scans/{index}.jpg", "mask": f"scans/{index}_mask.png"}
        cv2.imwrite(directory / row["image"], pair[0], [cv2.IMWRITE_JPEG_QUALITY, 85])
        cv2.imwrite(directory / row["mask"], pair[1])
        rows.append(row | {"label": original["label"], "patient": index})
    pd.DataFrame(rows).to_csv(directory / "cohort.csv", index=False)
    return directory / "cohort.csv"


def generate_predictions(count: int) -> pd.DataFrame:
    """Two cases a patient, with an expert's predicted labels, subgroups and an age."""
    random = np.random.default_rng(count)
    malignant = random.random(count) < 0.4
    risks = 1 / (1 + np.exp(-random.normal(2.0 * malignant - 1.2, 1.3)))
    return pd.DataFrame({
        "case": np.arange(count),
        "patient": np.arange(count) // 2,
        "label": np.where(malignant, "malignant", "benign"),
        "p_benign": 1 - risks,
        "p_malignant": risks,
        "expert": np.where(malignant ^ (random.random(count) < 0.15), "malignant", "benign"),
        "centre": random.choice(list("ABCD"), count),
        "doppler": random.choice(["yes", "no"], count),
        "age": random.integers(18, 90, count),
    })  # fmt: skip


def generate_ratings(count: int) -> pd.DataFrame:
    """Six readers in two groups rate every case, unaided and aided."""
    random, cases = np.random.default_rng(count), generate_predictions(count // READER_COUNT // 2)
    table = pd.MultiIndex.from_product(
        [range(READER_COUNT), ["unaided", "aided"]], names=["reader", "modality"]
    ).to_frame()
    table = table.merge(cases[["case", "patient", "label"]].rename(columns={"label": "truth"}), how="cross")
    ratings = random.normal(2.3 + 1.4 * (table["truth"] == "malignant")).round().clip(1, 5).astype(int)
    return table.assign(rating=ratings, group=np.where(table["reader"] % 2, "novice", "experienced"))


def generate_heat_scores(count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One physician's scores, and their key."""
    random, codes = np.random.default_rng(count), [f"H{number}" for number in range(count)]
    key = pd.DataFrame({"code": codes, "confidence": random.uniform(0.5, 1, count), "patient": np.arange(count) // 2})
    return pd.DataFrame({"code": codes, "reviewer": "A", "score": random.integers(3, size=count)}), key


def generate_findings(count: int) -> pd.DataFrame:
    """The inputs of ADNEX."""
    random = np.random.default_rng(count)
    lesion = random.integers(20, 200, count)
    flags = ("more_than_10_locules", "shadows", "ascites", "oncology_centre")
    return pd.DataFrame({
        "age": random.integers(18, 90, count),
        "lesion_mm": lesion,
        "solid_mm": random.integers(3, lesion),
        "papillations": random.integers(5, size=count),
        "ca125": random.integers(3, 900, count),
        **{name: random.choice(["yes", "no"], count) for name in flags},
    })  # fmt: skip
