"""COCO JSON: polygons and run-length encodings, drawn by pycocotools."""

import re
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_ovary.data.masks.raster import Size, parse_points
from keras_ovary.data.masks.selection import UNNAMED, Label
from keras_ovary.data.masks.shapes import AnnotatedImage, AnnotationFile, Shape
from keras_ovary.errors import Refusal

# Each count is up to seven characters, of which only the last has no continuation bit.
_COMPRESSED_COUNTS = re.compile(r"(?:[P-o]{0,6}[0-O])+")

# Its array wrapper predates the `copy` argument of NumPy 2.
warnings.filterwarnings("ignore", category=DeprecationWarning, module="pycocotools")


def parse_coco(path: Path, content: dict[str, Any]) -> AnnotationFile:
    names = {category["id"]: str(category["name"]) for category in content.get("categories") or ()}
    shapes = defaultdict(list)
    for annotation in content["annotations"]:
        if "segments_info" in annotation:
            raise Refusal(f"{path} is panoptic COCO, whose masks are in other files. Export COCO instances.")
        category = annotation.get("category_id")
        has_area = bool(annotation.get("segmentation")) or not annotation.get("keypoints")
        label = Label(names.get(category, UNNAMED if category is None else str(category)), category, has_area=has_area)
        shapes[str(annotation["image_id"])].append(Shape(label, partial(_draw_annotation, path, annotation)))
    image_ids = [str(image["id"]) for image in content["images"]]
    if len(set(image_ids)) < len(image_ids):
        raise ValueError("several images have the same id")
    if unknown_ids := shapes.keys() - set(image_ids):
        raise ValueError(f"an annotation has the image_id {min(unknown_ids)}, which no image has")
    images = [
        AnnotatedImage(
            image["file_name"],
            shapes[image_id],
            (int(image["height"]), int(image["width"])) if image.get("height") else None,
        )
        for image_id, image in zip(image_ids, content["images"], strict=True)
    ]
    return AnnotationFile(path, images, [Label(name, number, has_area=False) for number, name in names.items()])


def _draw_annotation(path: Path, annotation: dict[str, Any], size: Size) -> np.ndarray:
    from pycocotools import mask as coco_mask

    if not (segmentation := annotation.get("segmentation")):
        raise Refusal(
            f"{path}: annotation {annotation.get('id')} has a bounding box but no segmentation. "
            "Export the outlines, or put the boxes in the table's column `box`."
        )
    if isinstance(segmentation, dict):
        return _decode_runs(segmentation, size)
    parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
    # pycocotools would read two points as a box.
    polygons = [points.ravel().tolist() for points in map(parse_points, parts) if len(points) > 2]
    if not polygons:
        return np.zeros(size, bool)
    return np.asarray(coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, *size))), bool)


def _decode_runs(encoding: dict[str, Any], size: Size) -> np.ndarray:
    """pycocotools does not check that the runs cover the image."""
    from pycocotools import mask as coco_mask

    counts, error = encoding["counts"], ValueError(f"the runs of an RLE do not cover its {size[1]} x {size[0]} pixels")
    if tuple(encoding["size"]) != size:
        raise ValueError(f"an RLE has the size {encoding['size']}, but its image has {list(size)}")
    if not isinstance(counts, str):
        if min(counts) < 0 or sum(counts) != size[0] * size[1]:
            raise error
        return np.asarray(coco_mask.decode(coco_mask.frPyObjects(encoding, *size)), bool)
    if not _COMPRESSED_COUNTS.fullmatch(counts):
        raise error
    pixels = coco_mask.decode(encoding)
    if coco_mask.encode(pixels)["counts"].decode() != counts:
        raise error
    return np.asarray(pixels, bool)
