"""Removal of burnt-in text, on scans and fonts that the detector was not trained on.

    python benchmarks/burnt_in_text.py ../shared/data --scans 70 --seed 2 --tesseract --contact-sheet sheet.png

Each scan is processed twice: as it is, and with one random name. `--development` uses the training sets and fonts,
on which thresholds are chosen. `--ppocr MODEL.onnx` measures a PP-OCR detection model in place of the package's.
"""

import argparse
import difflib
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import SimpleITK as sitk
from synthetic_text import (
    COLOURS,
    HELD_OUT_FONTS,
    TRAINING_FONTS,
    blend_text,
    compress_jpeg,
    compute_contrast,
    find_fonts,
    generate_text,
    render_text,
)

from keras_ovary.imaging.boxes import Box
from keras_ovary.imaging.burnt_in_text import fill_masked, find_text_mask

HELD_OUT_SETS = ("liver-us", "breast-us-outside", "brain-mri")
DEVELOPMENT_SETS = ("breast-us", "breast-us-doppler", "ovary-us")
MIN_CONTRAST = 40
# Lesion pixels within this many pixels of the name's box are counted as covered by the name.
NAME_MARGIN = 8


def load_scan(directory: Path, row: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """RGB pixels and lesion mask. Of a volume, the slice with the largest lesion."""
    if not row["image"].endswith(".nii.gz"):
        lesion = cv2.imread(directory / row["mask"]).any(axis=2)
        return cv2.imread(directory / row["image"], cv2.IMREAD_COLOR_RGB), lesion
    volume, mask = (sitk.GetArrayFromImage(sitk.ReadImage(directory / row[name])) for name in ("image", "mask"))
    index = mask.sum(axis=(1, 2)).argmax()
    grey = (255.0 * volume[index] / np.percentile(volume, 99.9)).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB), mask[index] > 0


def add_name(
    scan: np.ndarray, lesion: np.ndarray, fonts: list[list[str]], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, dict]:
    """The scan with a name that fits and has visible contrast, the mask of its glyphs, and its settings."""
    while True:
        text, font = generate_text(rng), str(rng.choice(fonts[rng.integers(len(fonts))]))
        height, is_vertical = round(np.exp(rng.uniform(np.log(8), np.log(40)))), rng.random() < 0.2
        opacity = np.rot90(render_text(text, font, height, rng.random() < 0.6, rng), int(is_vertical))
        limits = np.subtract(lesion.shape, opacity.shape)
        if limits.min() < 0 or len(text) < 5:
            continue
        position, colour = str(rng.choice(["anywhere", "anywhere", "corner", "lesion"])), str(rng.choice(list(COLOURS)))
        top, left = rng.integers(0, limits + 1)
        if position == "corner":
            top, left = np.abs(limits * rng.integers(0, 2, 2) - rng.integers(0, 6, 2)).clip(0, limits)
        elif position == "lesion" and lesion.any():
            top, left = (rng.choice(np.argwhere(lesion)) - np.array(opacity.shape) // 2).clip(0, limits)
        box = Box(int(left), int(top), *opacity.shape[::-1])
        if compute_contrast(scan[box.slices], COLOURS[colour]) >= MIN_CONTRAST:
            break
    named, glyphs = scan.copy(), np.zeros_like(lesion)
    blend_text(named[box.slices], opacity, COLOURS[colour])
    glyphs[box.slices] = opacity > 0.3
    if rng.random() < 0.5:
        named = compress_jpeg(named, int(rng.integers(60, 96)))
    settings = {"text": text, "height": height, "colour": colour, "position": position, "vertical": is_vertical}
    return named, glyphs, settings | {"box": box}


def crop_name(image: np.ndarray, settings: dict) -> np.ndarray:
    x, y, width, height = settings["box"]
    crop = image[Box(x - 10, y - 10, width + 20, height + 20).clip_to(*image.shape[:2]).slices]
    return np.ascontiguousarray(np.rot90(crop, -int(settings["vertical"])))


def is_legible(image: np.ndarray, settings: dict) -> bool:
    """Whether Tesseract, given the name's position and orientation, reads four consecutive characters of it."""
    scale = 32 / settings["height"]
    crop = cv2.resize(crop_name(image, settings), None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    distance = np.abs(crop - np.array(COLOURS[settings["colour"]], np.float32)).max(axis=2).astype(np.uint8)
    command = ["tesseract", "stdin", "stdout", "--psm", "7"]
    output = subprocess.run(command, input=cv2.imencode(".png", distance)[1].tobytes(), capture_output=True, check=True)
    matcher = difflib.SequenceMatcher(None, settings["text"].lower(), output.stdout.decode().lower())
    return matcher.find_longest_match().size >= 4


def find_ppocr_mask(network: cv2.dnn.Net, rgb: np.ndarray) -> np.ndarray:
    """PP-OCR's post-processing: threshold 0.3, box score 0.5, unclip ratio 1.6."""
    padded = np.pad(rgb, ((0, -rgb.shape[0] % 32), (0, -rgb.shape[1] % 32), (0, 0)))
    network.setInput(cv2.dnn.blobFromImage(padded, 1 / 127.5, mean=(127.5,) * 3, swapRB=True))
    scores, mask = network.forward()[0, 0], np.zeros(rgb.shape[:2], bool)
    _, labels, stats, _ = cv2.connectedComponentsWithStats((scores > 0.3).view(np.uint8))
    for label, (x, y, width, height, _) in enumerate(stats[1:], 1):
        if min(width, height) >= 3 and scores[labels == label].mean() > 0.5:
            pad = round(0.8 * width * height / (width + height))
            mask[Box(x - pad, y - pad, width + 2 * pad, height + 2 * pad).clip_to(*rgb.shape[:2]).slices] = True
    return mask


def measure_scan(
    scan: np.ndarray, lesion: np.ndarray, find_mask: Callable, fonts: list[list[str]], rng: np.random.Generator
) -> dict:
    named, glyphs, settings = add_name(scan, lesion, fonts, rng)
    start = time.process_time()
    mask = find_mask(named)
    cleaned = fill_masked(named, mask)
    milliseconds = 1000 * (time.process_time() - start)
    unnamed_mask, uncovered = find_mask(scan), lesion.copy()
    x, y, width, height = settings["box"]
    padded_box = Box(x - NAME_MARGIN, y - NAME_MARGIN, width + 2 * NAME_MARGIN, height + 2 * NAME_MARGIN)
    uncovered[padded_box.clip_to(*lesion.shape).slices] = False
    return settings | {
        "named": named,
        "cleaned": cleaned,
        "ms": milliseconds,
        "text_removed": mask[glyphs].mean(),
        "under_90": mask[glyphs].mean() < 0.9,
        "lesion_beside_name": mask[uncovered].mean() if uncovered.any() else np.nan,
        "lesion_no_name": unnamed_mask[lesion].mean() if lesion.any() else np.nan,
        "scan_no_name": unnamed_mask.mean(),
    }


def write_contact_sheet(results: pd.DataFrame, path: Path) -> None:
    """The 24 names of which least was removed, before and after."""
    tiles = [
        np.vstack([cv2.resize(crop_name(row[name], row), (300, 70)) for name in ("named", "cleaned")])
        for row in results.nsmallest(24, "text_removed").to_dict("records")
    ]
    cv2.imwrite(path, np.vstack([np.hstack(tiles[start : start + 4]) for start in range(0, 24, 4)])[..., ::-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--scans", type=int, default=100, help="per data set")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--tesseract", action="store_true")
    parser.add_argument("--contact-sheet", type=Path)
    parser.add_argument("--ppocr", type=Path)
    arguments = parser.parse_args()
    find_mask = partial(find_ppocr_mask, cv2.dnn.readNet(arguments.ppocr)) if arguments.ppocr else find_text_mask
    fonts, records = find_fonts(TRAINING_FONTS if arguments.development else HELD_OUT_FONTS), []
    for index, name in enumerate(DEVELOPMENT_SETS if arguments.development else HELD_OUT_SETS):
        directory, rng = arguments.data_directory / name, np.random.default_rng(3 * (arguments.seed - 1) + index)
        table = pd.read_csv(directory / "manifest.csv").sample(arguments.scans, random_state=arguments.seed)
        for _, row in table.iterrows():
            records.append({"data": name, **measure_scan(*load_scan(directory, row), find_mask, fonts, rng)})
    results = pd.DataFrame(records)
    columns = ["text_removed", "under_90", "lesion_beside_name", "lesion_no_name", "scan_no_name", "ms"]
    if arguments.tesseract:
        for column, image in {"legible_before": "named", "legible_after": "cleaned"}.items():
            results[column] = [is_legible(record[image], record) for record in records]
            columns.append(column)
    results["heights"] = pd.cut(results["height"], [7, 11, 20, 40])
    print(results[columns].mean().round(4).to_string())
    for factor in ("data", "colour", "heights", "position", "vertical"):
        print(results.groupby(factor)[columns].mean().round(4).to_string())
    if arguments.contact_sheet:
        write_contact_sheet(results, arguments.contact_sheet)


if __name__ == "__main__":
    main()
