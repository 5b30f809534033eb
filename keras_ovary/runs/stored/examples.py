"""Example scans for a manuscript, from a run's blinded pages."""

import base64
import io
import re
from pathlib import Path

import numpy as np
from PIL import Image

from keras_ovary.imaging.burnt_in_text import remove_text
from keras_ovary.reporting.manuscript.examples import Example
from keras_ovary.reporting.scans.blinded import READING_KEY, REVIEW_KEY
from keras_ovary.reporting.score_tables import Metrics
from keras_ovary.runs.stored.metrics import read_text_table

MAX_EXAMPLES = 8
_PAGES = {READING_KEY: "reading/unaided.html", REVIEW_KEY: "review/heat-maps.html"}
_IMAGE_URL = re.compile(r"data:image/jpeg;base64,([A-Za-z0-9+/=]+)")


def load_examples(directory: Path, metrics: Metrics) -> list[Example]:
    """For each true class, the correct and the incorrect case with the median probability. Empty without a page."""
    for key_name, page_name in _PAGES.items():
        if all((directory / name).is_file() for name in (key_name, page_name, "predictions.csv")):
            return _select_examples(directory, key_name, (directory / page_name).read_text(encoding="utf-8"), metrics)
    return []


def _select_examples(directory: Path, key_name: str, page: str, metrics: Metrics) -> list[Example]:
    key = read_text_table(directory / key_name)
    page_codes = set(re.findall(r'"code": "([^"]+)"', page))
    codes = key[key["code"].isin(page_codes)].drop_duplicates("case").set_index("case")["code"]
    cases = read_text_table(directory / "predictions.csv")
    cases = cases[
        cases["case"].isin(codes.index) & cases["decision"].isin(metrics["classes"]) & (cases["status"] == "ok")
    ]
    examples: list[Example] = []
    for is_correct in True, False:
        for label in metrics["classes"]:
            group = cases[(cases["label"] == label) & ((cases["decision"] == label) == is_correct)]
            if len(examples) == MAX_EXAMPLES or group.empty:
                continue
            probability_class = metrics["positive"] or label
            probabilities = group[f"p_{probability_class}"].astype(float).sort_values(kind="stable")
            index = probabilities.index[len(group) // 2]
            pixels = _decode_scan(page, codes[group["case"][index]])
            examples.append(Example(label, group["decision"][index], probability_class, probabilities[index], pixels))
    return examples


def _decode_scan(page: str, code: str) -> np.ndarray:
    """The first image of the task `code`. The pages of earlier releases kept text inside the scan area."""
    match = _IMAGE_URL.search(page, page.index(f'"code": "{code}"'))
    assert match, f"The task {code} has no image."
    return remove_text(np.asarray(Image.open(io.BytesIO(base64.b64decode(match[1]))).convert("RGB")))
