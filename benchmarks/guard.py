"""How often a guard that was fitted on one public set declines each of the others, and images that are not scans.

    python benchmarks/guard.py ../shared/data

Patients alternate, in alphabetical order, between two halves, and so do the photographs. The features and margins were
chosen on the first half. Guards are fitted on it too, and score the second.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from keras_ovary.data.loading import load_sample
from keras_ovary.data.tables.rows import Row
from keras_ovary.imaging.appearance import Appearance, measure_appearance
from keras_ovary.imaging.pixels import resize_image, to_grey, to_rgb, to_uint8
from keras_ovary.pipeline.guard import Guard

TABLES = {
    "breast-us": "manifest.csv",
    "breast-us-doppler": "manifest.csv",
    "ovary-us": "by-patient.csv",
    "brain-mri": "manifest.csv",
}
TRANSFORMED_SCAN_COUNT = 60


def add_screen_surround(frame: np.ndarray) -> np.ndarray:
    rows, columns = frame.shape[:2]
    screen = np.pad(to_rgb(frame), ((rows // 4, rows // 8), (columns // 5, columns // 4), (0, 0)))
    screen[: rows // 8] = (40, 50, 80)
    for line, text in enumerate(("CLINIC  12.03.2024  10:41  MI 0.9", "Gn 54", "DR 60", "FR 28"), 1):
        cv2.putText(screen, text, (4, line * rows // 10), cv2.FONT_HERSHEY_SIMPLEX, columns / 900, (240, 240, 240))
    return screen


def compress_jpeg(frame: np.ndarray) -> np.ndarray:
    return cv2.imdecode(cv2.imencode(".jpg", frame, (cv2.IMWRITE_JPEG_QUALITY, 50))[1], cv2.IMREAD_COLOR)


TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "halved": lambda frame: resize_image(frame, len(frame) // 2, frame.shape[1] // 2),
    "doubled": lambda frame: resize_image(frame, len(frame) * 2, frame.shape[1] * 2),
    "made square": lambda frame: resize_image(frame, 224, 224),
    "JPEG 50": compress_jpeg,
    "brighter": lambda frame: to_uint8(frame * np.float32(1.4) + 15),
    "darker": lambda frame: to_uint8(160 * (frame / np.float32(255)) ** 1.3),
    "sepia": lambda frame: to_uint8(to_grey(frame)[..., None] * np.array((1.25, 0.95, 0.6), np.float32)),
    "blue": lambda frame: to_uint8(to_grey(frame)[..., None] * np.array((0.65, 0.9, 1.3), np.float32)),
    "mirrored": lambda frame: frame[:, ::-1],
    "upside down": lambda frame: frame[::-1],
    "on a screen": add_screen_surround,
    "cropped to 70 %": lambda frame: frame[
        len(frame) // 10 : -len(frame) // 5, frame.shape[1] * 3 // 20 : -frame.shape[1] * 3 // 20
    ],
    "stretched as 16 bits are": lambda frame: cv2.normalize(to_grey(frame), None, 0, 255, cv2.NORM_MINMAX)[..., None],
}


def load_frames(path: Path) -> np.ndarray:
    return load_sample(Row(name=path.name, image=path, case="")).source_frames


def load_photographs(half: int) -> list[np.ndarray]:
    directories = (
        files("skimage") / "data",
        files("sklearn") / "datasets/images",
        files("matplotlib") / "mpl-data/sample_data",
    )
    paths = [path for directory in directories for path in sorted(Path(str(directory)).iterdir())]
    image_paths = [path for path in paths if path.suffix in (".png", ".jpg")]
    return [cv2.imread(path, cv2.IMREAD_COLOR_RGB) for path in image_paths[half::2]]


def generate_synthetic_images(rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    for grey_level in range(0, 256, 17):
        shape = (*rng.integers(128, 700, 2), 1)
        yield "blank frames", to_uint8(rng.normal(grey_level, rng.uniform(0, 3), shape))
        noise = cv2.GaussianBlur(rng.normal(size=shape), (0, 0), rng.uniform(0.1, 3))[..., None]
        yield "noise", to_uint8(128 + 50 * noise / noise.std())
        page, size = np.full((800, 600, 1), 255 * (grey_level % 2), np.uint8), rng.uniform(0.35, 1)
        for y in range(40, 770, int(36 * size)):
            words = "".join(rng.choice(list("etaoinshrdlu  TW"), int(30 / size)))
            cv2.putText(page, words, (30, y), cv2.FONT_HERSHEY_SIMPLEX, size, 255 - int(page[0, 0, 0]), 1, cv2.LINE_AA)
        yield "text pages", page


def measure_sets(data: Path, half: int) -> tuple[dict[str, Guard], dict[str, list[Appearance]]]:
    guards, appearances, seconds = {}, dict[str, list[Appearance]](), []

    def add_scan(name: str, frames: np.ndarray) -> None:
        start = time.process_time()
        appearances.setdefault(name, []).append(measure_appearance(frames))
        seconds.append(time.process_time() - start)

    for name, table_name in TABLES.items():
        table = pd.read_csv(data / name / table_name, dtype=str)
        halves = [table[table["patient"].isin(sorted(set(table["patient"]))[part::2])] for part in (0, 1)]
        # MRI has a guard for each sequence.
        training = halves[0].query("sequence == 'flair' and centre == 'HT'") if "sequence" in table else halves[0]
        guards[name] = Guard.fit([measure_appearance(load_frames(data / name / image)) for image in training["image"]])
        for number, row in enumerate(halves[half].to_dict("records")):
            frames = load_frames(data / name / row["image"])
            middle = to_uint8(frames[len(frames) // 2])
            if len(frames) > 1:
                add_scan(
                    f"{name}, {row['sequence']}, {'centre HT' if row['centre'] == 'HT' else 'other centres'}", frames
                )
                add_scan(f"{name}, one slice", middle[None])
            else:
                add_scan(name, frames)
            if (
                row.get("sequence", "flair") == "flair"
                and number % max(len(halves[half]) // TRANSFORMED_SCAN_COUNT, 1) == 0
            ):
                for transform_name, transform in TRANSFORMS.items():
                    add_scan(f"{name}, {transform_name}", transform(middle)[None])
    for image in load_photographs(half):
        add_scan("photographs and drawings", image[None])
        add_scan("photographs and drawings, grey", to_grey(image)[None, ..., None])
    for name, image in generate_synthetic_images(np.random.default_rng(half)):
        add_scan(name, image[None])
    print(f"Median time: {1000 * np.median(seconds):.1f} ms a scan")
    return guards, appearances


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--first-half", action="store_true", help="Score the half that the guards are fitted on.")
    arguments = parser.parse_args()
    guards, appearances = measure_sets(arguments.data, 0 if arguments.first_half else 1)
    declined = {
        name: {"inputs": len(scans)}
        | {training_set: sum(bool(guard.find_reason(scan)) for scan in scans) for training_set, guard in guards.items()}
        for name, scans in sorted(appearances.items())
    }
    print("Inputs declined by the guard of each set:")
    print(pd.DataFrame(declined).T.to_string())


if __name__ == "__main__":
    cv2.setNumThreads(1)
    main()
