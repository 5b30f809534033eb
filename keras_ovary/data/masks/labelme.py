"""LabelMe JSON. Shapes are drawn as LabelMe draws them: with Pillow, and including their border."""

import base64
import io
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from keras_ovary.data import limits
from keras_ovary.data.masks.raster import Size, parse_points, require_inside
from keras_ovary.data.masks.selection import UNNAMED, Label
from keras_ovary.data.masks.shapes import AnnotatedImage, AnnotationFile, Shape

_OPEN_SHAPES = ("line", "linestrip", "point", "points")


def parse_labelme(path: Path, content: dict[str, Any]) -> AnnotationFile:
    shapes = [
        Shape(
            Label(str(shape["label"] or UNNAMED), has_area=shape.get("shape_type") not in _OPEN_SHAPES),
            partial(_draw_shape, path, shape),
        )
        for shape in content["shapes"]
    ]
    size = (int(content["imageHeight"]), int(content["imageWidth"])) if content.get("imageHeight") else None
    image = AnnotatedImage(content.get("imagePath") or "", shapes, size, embedded=content.get("imageData"))
    return AnnotationFile(path, [image])


def decode_embedded_image(path: Path, text: str) -> np.ndarray:
    """(rows, columns) brightness."""
    with Image.open(io.BytesIO(base64.b64decode(text)), formats=("PNG", "JPEG", "BMP", "TIFF")) as image:
        limits.require_scan_size(path, 1, image.height, image.width)
        return np.asarray(ImageOps.exif_transpose(image).convert("F"))


def draw_labelme_points(shape_type: str, points: np.ndarray, size: Size) -> np.ndarray:
    canvas = Image.new("1", (size[1], size[0]))
    draw = ImageDraw.Draw(canvas)
    if shape_type == "circle":
        (x, y), radius = points[0], math.dist(*points)
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), outline=1, fill=1)
    elif shape_type == "rectangle":
        draw.rectangle([*points.min(axis=0), *points.max(axis=0)], outline=1, fill=1)
    elif shape_type not in ("polygon", "oriented_rectangle", "rotation"):
        raise ValueError(f"it has a shape of the unknown type {shape_type!r}")
    elif len(points) > 2:
        draw.polygon(points.ravel().tolist(), outline=1, fill=1)
    return np.asarray(canvas.convert("L")) > 0


def _draw_shape(path: Path, shape: dict[str, Any], size: Size) -> np.ndarray:
    shape_type, points = shape.get("shape_type") or "polygon", parse_points(shape["points"])
    require_inside(points[:1] if shape_type == "circle" else points, size)
    if shape_type != "mask":
        return draw_labelme_points(shape_type, points, size)
    canvas, (left, top) = Image.new("1", (size[1], size[0])), points[0].astype(int).tolist()
    canvas.paste(Image.fromarray(decode_embedded_image(path, shape["mask"]) > 0), (left, top))
    return np.asarray(canvas.convert("L")) > 0
