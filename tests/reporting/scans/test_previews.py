import base64
import re
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from keras_ovary.data.sample import Patch, Sample
from keras_ovary.data.tables.rows import Row
from keras_ovary.imaging.boxes import Box
from keras_ovary.imaging.phantoms import draw_breast
from keras_ovary.imaging.pixels import resize_image
from keras_ovary.inference.predictions import PredictionTables
from keras_ovary.reporting.scans.blinded import write_heat_review, write_reading_sheets
from keras_ovary.reporting.scans.previews import PreviewStore

CLASSES = ("benign", "malignant")
SIZE = 512
SCAN = resize_image(draw_breast(0.5, np.random.default_rng(0))[0], SIZE, SIZE)
GLYPHS = cv2.putText(np.zeros((SIZE, SIZE), np.uint8), "DOE JANE", (150, 440), 0, 1, 255, 2) > 127
PIPELINE = SimpleNamespace(
    classes=CLASSES,
    positive="malignant",
    rule=SimpleNamespace(positive=1),
    metadata=SimpleNamespace(title="Trial", synthetic=False),
    combiner=SimpleNamespace(combine_frames=lambda _: np.array([0.8, 0.2]), members=["network"]),
)
RECORD = {"case": "1", "status": "ok", "p_benign": 0.8, "p_malignant": 0.2}
TABLES = PredictionTables(
    cases=[RECORD | {"decision": "benign", "label": "benign", "patient": "1"}],
    images=[RECORD | {"image": "scan.png", "row": 0}],
)


def make_sample(is_volume=False, roi=None):
    frames = np.where(GLYPHS[..., None], 255, SCAN)[None].astype(np.float32 if is_volume else np.uint8)
    row = Row(name="scan.png", image=Path("scan.png"), case="1", roi=roi)
    return Sample(row=row, source_frames=frames, is_volume=is_volume)


def store_preview(sample, directory):
    store = PreviewStore(directory / "previews")
    store.add(0, sample, PIPELINE)
    return store


@pytest.mark.parametrize("is_volume", [False, True])
def test_no_page_or_png_shows_burnt_in_text(tmp_path, is_volume):
    sample = make_sample(is_volume)
    sample.heat["network"] = [Patch(0, Box(0, 0, 64, 64), np.ones((2, 2, 2)))]
    store = store_preview(sample, tmp_path)
    store.write_explanations(TABLES, PIPELINE, tmp_path)
    options = {"classes": CLASSES, "seed": 0, "synthetic": False}
    write_reading_sheets(store.iter_previews(TABLES, CLASSES), tmp_path, positive="malignant", **options)
    write_heat_review(store.iter_previews(TABLES, CLASSES), tmp_path, **options)
    files = [path.read_bytes() for path in tmp_path.glob("heat/*.png")]
    for page in tmp_path.rglob("*.html"):
        files += map(base64.b64decode, re.findall(r"image/jpeg;base64,([\w+/=]+)", page.read_text()))
    images = [cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE) for content in files]
    scans = [image for image in images if image.shape == (SIZE, SIZE)]
    assert len(scans) == 6
    for scan in scans:
        assert abs(scan[GLYPHS].mean() - SCAN[GLYPHS].mean()) < 8
        assert np.abs(scan[100:380] - SCAN[100:380, :, 0].astype(int)).mean() < 2
    assert (sample.source_frames[0, GLYPHS] == 255).all()


def test_model_overlays_do_not_trace_burnt_in_text(tmp_path):
    sample = make_sample()
    sample.mask, sample.parts = GLYPHS[None], GLYPHS[None] * np.uint8(2)
    sample.attention["network"] = [Patch(0, sample.bounds, GLYPHS[..., None])]
    (preview,) = store_preview(sample, tmp_path).iter_previews(TABLES, CLASSES)
    assert not (preview.outline.any() or preview.parts.any() or preview.attention.any())


@pytest.mark.parametrize("is_volume", [False, True])
def test_preview_is_cropped_to_table_roi(tmp_path, is_volume):
    (preview,) = store_preview(make_sample(is_volume, Box(0, 100, 600, 200)), tmp_path).iter_previews(TABLES, CLASSES)
    assert np.abs(preview.pixels - SCAN[100:300].astype(int)).mean() < 2
