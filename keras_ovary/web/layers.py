"""A scan and its results as images that a browser can stack, one for each frame."""

import base64
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from keras_ovary.data.sample import Sample
from keras_ovary.imaging.components import ECHOGENICITY_GRADES, grade_echogenicity
from keras_ovary.imaging.pixels import resize_image, to_grey, to_uint8
from keras_ovary.pipeline.decide import find_critical_class
from keras_ovary.pipeline.heat_maps import compute_attention_map, compute_heat_map
from keras_ovary.pipeline.pipeline import Pipeline, Record
from keras_ovary.reporting.scans.overlays import GRADE_COLOURS, draw_grades, draw_heat_map, draw_outline

# Small scans are enlarged, so that an outline is a thin line on them.
MIN_DISPLAY_SIZE, MAX_DISPLAY_SIZE = 512, 1024

Overlay = Callable[[np.ndarray, np.ndarray], np.ndarray]


def render_scan(sample: Sample) -> Record:
    size = _compute_display_size(sample)
    frames = (resize_image(to_uint8(frame), *size) for frame in sample.source_frames)
    return {"pictures": {"scan": [_encode_data_url(frame[..., ::-1], "jpeg") for frame in frames]}}


def render_layers(pipeline: Pipeline, sample: Sample) -> Record:
    """Only the layers that show something; a frame on which one is empty has None."""
    size, frames = _compute_display_size(sample), range(len(sample.frames))
    grades = sample.pad_to_source(sample.parts).view(np.uint8)
    for index in np.flatnonzero(grades.any(axis=(1, 2))):
        grades[index] = grade_echogenicity(to_grey(sample.source_frames[index]), grades[index])
    outlines = sample.pad_to_source(sample.mask).view(np.uint8)
    layers = {
        "outline": [_render_layer(draw_outline, labels, size, True) for labels in outlines],
        "parts": [_render_layer(draw_grades, labels, size, True) for labels in grades],
    }
    heat_class, is_critical = None, False
    if (probabilities := pipeline.combiner.combine_frames(sample.result)) is not None:
        top_class, members = int(probabilities.argmax()), pipeline.combiner.members
        heat_class = pipeline.classes[top_class]
        is_critical = top_class == find_critical_class(pipeline.classes, pipeline.rule.positive)
        draw_evidence = partial(draw_heat_map, is_critical=is_critical)
        layers["heat"] = [
            _render_layer(draw_evidence, compute_heat_map(sample, frame, top_class, members), size) for frame in frames
        ]
        layers["attention"] = [
            _render_layer(draw_heat_map, compute_attention_map(sample, frame), size) for frame in frames
        ]
    return {
        "pictures": {name: urls for name, urls in layers.items() if any(urls)},
        "heat_class": heat_class,
        "heat_colour": "red" if is_critical else "blue",
        "part_colours": {
            name: GRADE_COLOURS[name] for label, name in enumerate(ECHOGENICITY_GRADES, 1) if (grades == label).any()
        },
    }


def _compute_display_size(sample: Sample) -> tuple[int, int]:
    """Rows and columns, in the anatomy's proportions where pixels are not square."""
    shape = sample.source_frames.shape[1:3]
    extent = np.multiply(shape, sample.spacing_mm or 1)
    rows, columns = np.rint(extent / extent.max() * np.clip(max(shape), MIN_DISPLAY_SIZE, MAX_DISPLAY_SIZE)).clip(1)
    return int(rows), int(columns)


def _render_layer(
    overlay: Overlay, values: np.ndarray | None, size: tuple[int, int], nearest: bool = False
) -> str | None:
    """A transparent PNG. How an overlay differs on black and on white gives its opacity."""
    if values is None or not values.any():
        return None
    values = resize_image(values, *size, nearest)
    on_black, on_white = (overlay(np.full((*size, 3), level, np.uint8), values) for level in (0, 255))
    opacity = 255 - (on_white[..., 0] - on_black[..., 0])
    return _encode_data_url(cv2.cvtColor(np.dstack([on_black[..., ::-1], opacity]), cv2.COLOR_mRGBA2RGBA), "png")


def _encode_data_url(bgr: np.ndarray, image_format: str) -> str:
    content = cv2.imencode(f".{image_format}", bgr)[1].tobytes()
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
