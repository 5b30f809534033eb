"""Previews of predicted scans, kept on disk until every case is decided and the pages can be written."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from keras_ovary.data.cache import DiskCache
from keras_ovary.data.sample import Arrays, Sample
from keras_ovary.files import write_atomically
from keras_ovary.imaging.burnt_in_text import fill_masked, find_text_mask
from keras_ovary.imaging.pixels import resize_image, to_rgb, to_uint8
from keras_ovary.imaging.scan_area import find_scan_area, hide_surroundings
from keras_ovary.inference.predictions import PredictionTables, format_file_stem, select_key_frame
from keras_ovary.pipeline.decide import find_critical_class
from keras_ovary.pipeline.heat_maps import compute_attention_map, compute_heat_map
from keras_ovary.pipeline.pipeline import Pipeline, Record
from keras_ovary.reporting.scans.gallery import ScanPreview, write_gallery
from keras_ovary.reporting.scans.overlays import draw_heat_map

MAX_PREVIEW_SIZE = 512


class PreviewStore:
    def __init__(self, directory: Path) -> None:
        self._cache = DiskCache(directory)

    def add(self, index: int, sample: Sample, pipeline: Pipeline) -> None:
        self._cache.ensure_entry(str(index), lambda: _encode_layers(sample, pipeline))

    def iter_previews(self, tables: PredictionTables, classes: tuple[str, ...]) -> Iterator[ScanPreview]:
        def get_probabilities(record: Record) -> dict[str, float]:
            return {name: record[f"p_{name}"] for name in classes} if record["status"] == "ok" else {}

        cases = {case["case"]: case for case in tables.cases}
        for image in tables.images:
            case, stored = cases[image["case"]], self._cache(str(image["row"]), dict)
            layers = {name: cv2.imdecode(content, cv2.IMREAD_UNCHANGED) for name, content in stored.items()}
            yield ScanPreview(
                **{name: case[name] for name in ("case", "decision", "status")},
                image=image["image"],
                label=case["label"] or None,
                patient=case["patient"] or None,
                probabilities=get_probabilities(case),
                image_probabilities=get_probabilities(image),
                pixels=layers["pixels"],
                parts=layers.get("parts"),
                dice=image.get("dice"),
                **{name: layers[name] > 0 for name in ("outline", "expert") if name in layers},
                **{name: layers[name] / 255 for name in ("heat", "attention") if name in layers},
            )

    def write_explanations(self, tables: PredictionTables, pipeline: Pipeline, directory: Path) -> None:
        """Write the gallery, and each heat and attention map over its scan as a PNG."""
        metadata, classes = pipeline.metadata, pipeline.classes
        write_gallery(
            self.iter_previews(tables, classes),
            directory / "cases.html",
            title=metadata.title,
            classes=classes,
            synthetic=metadata.synthetic,
            positive=pipeline.positive,
        )
        critical_index = find_critical_class(classes, pipeline.rule.positive)
        critical_classes = () if critical_index is None else (classes[critical_index],)
        for image, preview in zip(tables.images, self.iter_previews(tables, classes), strict=True):
            for name, values in ("heat", preview.heat), ("attention", preview.attention):
                if values is not None:
                    path = directory / name / f"{format_file_stem(image['row'], preview.image)}.png"
                    is_critical = name == "heat" and preview.top_class in critical_classes
                    with write_atomically(path) as temporary_path:
                        Image.fromarray(draw_heat_map(preview.pixels, values, is_critical)).save(
                            temporary_path, compress_level=1
                        )


def _encode_layers(sample: Sample, pipeline: Pipeline) -> Arrays:
    """The key frame and its overlays, without burnt-in text, cropped to the scan area and compressed.

    Every scan on the gallery, the blinded pages and the PNGs of `explain` comes from here.
    """
    frame_index = select_key_frame(sample)
    image = to_uint8(sample.source_frames[frame_index])
    text_mask = find_text_mask(image)
    image = fill_masked(image, text_mask)
    area = sample.row.roi or sample.region
    if not sample.is_volume and not sample.row.roi:
        image, area = hide_surroundings(image), area or find_scan_area(image)
    layers = {"pixels": to_rgb(image)}
    if sample.source_mask is not None:
        layers["expert"] = sample.source_mask[frame_index].astype(np.uint8)
    # The model saw the text, so its outputs can trace the glyphs.
    for name, layer in _compute_model_layers(sample, pipeline, frame_index).items():
        layer = layer.astype(np.uint8)
        layers[name] = layer * ~text_mask if name == "parts" else fill_masked(layer, text_mask)
    encoded = {}
    for name, layer in layers.items():
        layer = layer[area.clip_to(*text_mask.shape).slices] if area else layer
        scale = min(MAX_PREVIEW_SIZE / max(layer.shape[:2]), 3 if sample.is_volume else 1)
        rows, columns = (max(1, round(length * scale)) for length in layer.shape[:2])
        resized = resize_image(layer, rows, columns, nearest=name in ("expert", "outline", "parts"))
        encoded[name] = cv2.imencode(".jpg" if name == "pixels" else ".png", resized)[1]
    return encoded


def _compute_model_layers(sample: Sample, pipeline: Pipeline, frame_index: int) -> Arrays:
    """Those of `outline`, `parts`, `heat` and `attention` that exist, at the source frame's size. Maps run to 255."""
    stacks = {"outline": sample.mask, "parts": sample.parts}
    layers = {name: sample.pad_to_source(stack)[frame_index] for name, stack in stacks.items() if stack is not None}
    if (probabilities := pipeline.combiner.combine_frames(sample.result)) is not None:
        heat = compute_heat_map(sample, frame_index, int(probabilities.argmax()), pipeline.combiner.members)
        maps = {"heat": heat, "attention": compute_attention_map(sample, frame_index)}
        layers |= {name: np.rint(values * 255) for name, values in maps.items() if values is not None}
    return layers
