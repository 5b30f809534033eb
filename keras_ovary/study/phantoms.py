"""Synthetic cohorts on disk, for running a recipe without data."""

from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from keras_ovary.errors import Refusal
from keras_ovary.files import write_csv
from keras_ovary.imaging import phantoms

Cells = dict[str, object]
_SUBTYPES = (("simple_cyst", "cystadenoma"), ("borderline", "carcinoma"))


def write_phantoms(kind: str, folder: Path, *, patients: int, seed: int) -> Path:
    """Write scans, masks and cohort.csv, and return the table's path.

    `kind` is breast, ovary, skin or mri. Classes take turns, so they are balanced at any size.
    The table is written last: where it exists, the cohort is whole.
    """
    if kind not in _WRITERS:
        raise Refusal(f"There are no phantoms of the kind {kind!r}. Choose from {', '.join(_WRITERS)}.")
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(patients):
        patient = f"phantom{number + 1:03}"
        records = _WRITERS[kind](folder, patient, number, np.random.default_rng([seed, number]))
        rows += [{**cells, "patient": patient} for cells in records]
    write_csv(folder / "cohort.csv", pd.DataFrame(rows))
    return folder / "cohort.csv"


def _write_breast(directory: Path, patient: str, number: int, rng: np.random.Generator) -> Iterator[Cells]:
    malignant = number % 2
    files = _write_image(directory, patient, *phantoms.draw_breast(_draw_severity(malignant, rng), rng))
    yield {**files, **_draw_diagnosis(malignant, rng)}


def _write_ovary(directory: Path, patient: str, number: int, rng: np.random.Generator) -> Iterator[Cells]:
    malignant = number % 2
    severity, size = _draw_severity(malignant, rng), rng.uniform(22, 31)
    findings = {
        **_draw_diagnosis(malignant, rng),
        "subtype": _SUBTYPES[malignant][number // 2 % 2],
        "reference": "follow-up" if number % 10 == 8 else "histology",
        "age": int(np.clip(rng.normal(46 + 10 * malignant, 13), 18, 90)),
    }
    for view in range(rng.integers(2, 4)):
        frame, mask = phantoms.draw_ovary(severity, size, rng)
        doppler, calipers = rng.random(2) < (0.3, 0.25)
        frame = phantoms.draw_doppler(frame, mask, rng) if doppler else frame
        frame = phantoms.draw_calipers(frame, mask) if calipers else frame
        files = _write_image(directory, f"{patient}_{view + 1}", frame, mask)
        yield {**files, **findings, "doppler": _format_flag(doppler), "calipers": _format_flag(calipers)}


def _write_skin(directory: Path, patient: str, number: int, rng: np.random.Generator) -> Iterator[Cells]:
    tumour = phantoms.SKIN_TUMOURS[number % 3]
    frame, mask = phantoms.draw_skin(tumour, rng)
    doppler = rng.random() < 0.3
    files = _write_image(directory, patient, phantoms.draw_doppler(frame, mask, rng) if doppler else frame, mask)
    yield {**files, "label": tumour, "doppler": _format_flag(doppler)}


def _write_mri(directory: Path, patient: str, number: int, rng: np.random.Generator) -> Iterator[Cells]:
    import SimpleITK as sitk

    malignant = number % 2
    volumes, mask, second_mask = phantoms.draw_mri(_draw_severity(malignant, rng), rng)
    tilt, origin = rng.uniform(-0.2, 0.2), rng.uniform(-90, -30, 3)

    def write(name: str, voxels: np.ndarray) -> str:
        image = sitk.GetImageFromArray(voxels)
        image.SetSpacing((2.5, 2.5, 6.0))
        image.SetOrigin(origin.tolist())
        image.SetDirection((1, 0, 0, 0, np.cos(tilt), -np.sin(tilt), 0, np.sin(tilt), np.cos(tilt)))
        sitk.WriteImage(image, directory / name)
        return name

    shared = {
        "mask": write(f"masks/{patient}.nii", mask.view(np.uint8)),
        "second_mask": write(f"masks/{patient}_second.nii", second_mask.view(np.uint8)),
        "label": ("borderline", "malignant")[malignant],
    }
    if number % 7 == 6:
        del volumes["t1c"]
    for sequence, voxels in volumes.items():
        yield {"image": write(f"images/{patient}_{sequence}.nii", voxels), **shared, "sequence": sequence}


_WRITERS: dict[str, Callable[[Path, str, int, np.random.Generator], Iterator[Cells]]] = {
    "breast": _write_breast,
    "ovary": _write_ovary,
    "skin": _write_skin,
    "mri": _write_mri,
}


def _draw_severity(malignant: int, rng: np.random.Generator) -> float:
    """The two classes overlap, so that no model is perfect."""
    return float(np.clip(rng.normal(0.26 + 0.48 * malignant, 0.19), 0, 1))


def _draw_diagnosis(malignant: int, rng: np.random.Generator) -> Cells:
    """The truth, and a simulated reader who is wrong about one time in seven."""
    labels = ("benign", "malignant")
    return {"label": labels[malignant], "expert": labels[malignant ^ (rng.random() < 0.15)]}


def _format_flag(flag: bool) -> str:
    return "yes" if flag else "no"


def _write_image(directory: Path, name: str, frame: np.ndarray, mask: np.ndarray) -> Cells:
    files = {"image": f"images/{name}.png", "mask": f"masks/{name}.png"}
    for file, pixels in zip(files.values(), (frame[..., ::-1], mask * np.uint8(255)), strict=True):
        (directory / file).write_bytes(cv2.imencode(".png", pixels)[1])
    return {**files}
