"""The user's drawing on one frame, from its JSON to a mask. Coordinates are pixels from the frame's top left corner."""

import base64
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from keras_ovary.data.masks.raster import fill_polygons
from keras_ovary.errors import Refusal
from keras_ovary.imaging.boxes import Box, find_bounding_box

MIN_BOX_SIZE, MAX_POINTS = 3, 20_000
MIN_BRUSH_RADIUS, MAX_BRUSH_RADIUS = 0.5, 200
_MAX_CONTOUR_GRID = 2048


def parse_points(action: Mapping[str, Any], shape: tuple[int, ...], min_count: int) -> np.ndarray:
    """The action's `points` as (count, 2), x before y."""
    try:
        points = np.array(action.get("points"), float)
    except (TypeError, ValueError, OverflowError):
        points = np.empty(0)
    if points.shape[1:] != (2,) or not min_count <= len(points) <= MAX_POINTS:
        raise Refusal(f"`points` of a {action['kind']} must be {min_count} to {MAX_POINTS:,} pairs of x and y.")
    if not ((points >= 0) & (points <= shape[::-1])).all():
        raise Refusal(f"`points` must lie inside the frame, which is {shape[1]} x {shape[0]} pixels.")
    return points


def parse_box(action: Mapping[str, Any], shape: tuple[int, ...]) -> Box:
    """From two opposite corners."""
    points = np.rint(parse_points(action, shape, 2)).astype(int)
    box = Box(*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist())
    if min(box.width, box.height) < MIN_BOX_SIZE:
        raise Refusal(f"A box must be at least {MIN_BOX_SIZE} pixels a side; got {box.width} x {box.height}.")
    return box


def paint_mask(mask: np.ndarray, action: Mapping[str, Any]) -> np.ndarray:
    """`mask` with a brush stroke or a polygon added, or removed if the action's `erase` is true."""
    if action["kind"] == "polygon":
        region = fill_polygons([parse_points(action, mask.shape, 3)], mask.shape)
    else:
        region = _draw_stroke(parse_points(action, mask.shape, 1), action.get("radius"), mask.shape)
    return np.asarray(mask & ~region if action.get("erase") else mask | region)


def encode_mask(mask: np.ndarray) -> str:
    """A base64 PNG, or "" for an empty mask."""
    if not mask.any():
        return ""
    content = cv2.imencode(".png", mask.astype(np.uint8) * 255, [cv2.IMWRITE_PNG_BILEVEL, 1])[1]
    return base64.b64encode(content.tobytes()).decode()


def decode_mask(text: str, shape: tuple[int, ...]) -> np.ndarray:
    if not text:
        return np.zeros(shape, bool)
    return np.asarray(cv2.imdecode(np.frombuffer(base64.b64decode(text), np.uint8), cv2.IMREAD_GRAYSCALE), bool)


def format_svg_path(mask: np.ndarray) -> str:
    """The mask's boundaries. Contours pass through pixel centres, so upsampling moves them to the pixels' edges."""
    if (box := find_bounding_box(mask)) is None:
        return ""
    scale = int(np.clip(_MAX_CONTOUR_GRID // max(mask.shape), 1, 8))
    upsampled = mask[box.slices].astype(np.uint8).repeat(scale, 0).repeat(scale, 1)
    contours = cv2.findContours(upsampled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    polygons = ((contour[:, 0] + 0.5) / scale + (box.x, box.y) for contour in contours)
    return "".join("M" + " ".join(f"{x:.2f},{y:.2f}" for x, y in polygon.tolist()) + "Z" for polygon in polygons)


def _draw_stroke(points: np.ndarray, radius: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie within `radius` of the line through `points`, to the nearest pixel."""
    if not isinstance(radius, int | float) or not MIN_BRUSH_RADIUS <= radius <= MAX_BRUSH_RADIUS:
        raise Refusal(f"`radius` must be from {MIN_BRUSH_RADIUS} to {MAX_BRUSH_RADIUS} pixels; got {radius!r}.")
    pixels = np.minimum(points.astype(np.int32), np.subtract(shape[::-1], 1)).astype(np.int32)
    background = np.ones(shape, np.uint8)
    cv2.polylines(background, [np.vstack([pixels[:1], pixels])], False, 0)
    return np.asarray(cv2.distanceTransform(background, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) <= radius)
