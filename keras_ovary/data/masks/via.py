"""The VGG Image Annotator's exports and projects, versions 1 and 2, as JSON or CSV."""

import csv
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_ovary.data import limits
from keras_ovary.data.masks.raster import (
    Size,
    fill_ellipse,
    fill_polygons,
    get_box_corners,
    parse_points,
    require_inside,
)
from keras_ovary.data.masks.selection import UNNAMED, Label
from keras_ovary.data.masks.shapes import AnnotatedImage, AnnotationFile, Shape

_OPEN_SHAPES = ("point", "polyline")


def get_via_entries(content: dict[str, Any]) -> list[dict[str, Any]] | None:
    """One entry for each image; None if `content` is not VIA's."""
    entries = list(content.get("_via_img_metadata", content).values())
    is_via = entries and all(isinstance(entry, dict) and {"filename", "regions"} <= entry.keys() for entry in entries)
    return entries if is_via else None


def read_via_csv(path: Path) -> list[dict[str, Any]]:
    """The entries of `get_via_entries`, from a table with one row for each region."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ANNOTATION_BYTES))
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, strict=True)
        headings = [heading.lstrip("#") for heading in next(reader)]
        for cells in filter(None, reader):
            if len(cells) != len(headings):
                raise ValueError(f"line {reader.line_num} has {len(cells)} of {len(headings)} cells")
            row = dict(zip(headings, cells, strict=True))
            name, size = row["filename"], row["file_size"]
            entry = entries.setdefault((name, size), {"filename": name, "size": size, "regions": []})
            if geometry := json.loads(row["region_shape_attributes"]):
                attributes = json.loads(row["region_attributes"])
                entry["regions"].append({"shape_attributes": geometry, "region_attributes": attributes})
    if entries and len(entry["regions"]) < int(row["region_count"]):
        raise EOFError(f"it is truncated: it has {len(entry['regions'])} of the regions of {entry['filename']}")
    return list(entries.values())


def parse_via(path: Path, entries: list[dict[str, Any]]) -> AnnotationFile:
    images = []
    for entry in entries:
        regions = entry["regions"].values() if isinstance(entry["regions"], dict) else entry["regions"]
        shapes = [Shape(_get_label(region), partial(_draw_region, region["shape_attributes"])) for region in regions]
        images.append(AnnotatedImage(entry["filename"], shapes, byte_count=int(entry.get("size") or -1)))
    return AnnotationFile(path, images)


def _get_label(region: dict[str, Any]) -> Label:
    """Users choose the attributes' keys, so the value of any attribute is a name, as is each ticked checkbox."""
    names = []
    for value in (region.get("region_attributes") or {}).values():
        names += [key for key, is_ticked in value.items() if is_ticked] if isinstance(value, dict) else [str(value)]
    name, *aliases = [name for name in names if name.strip()] or [UNNAMED]
    return Label(name, aliases=tuple(aliases), has_area=region["shape_attributes"]["name"] not in _OPEN_SHAPES)


def _draw_region(geometry: dict[str, Any], size: Size) -> np.ndarray:
    if (kind := geometry["name"]) in ("circle", "ellipse"):
        radii = [geometry["r"]] * 2 if kind == "circle" else [geometry["rx"], geometry["ry"]]
        centre, radii = parse_points([[geometry["cx"], geometry["cy"]], radii]).tolist()
        require_inside(np.array([centre]), size)
        return fill_ellipse(centre, radii, size, float(geometry.get("theta") or 0))
    if kind == "rect":
        points = get_box_corners(*(float(geometry[key]) for key in ("x", "y", "width", "height")))
    elif kind == "polygon":
        points = parse_points(list(zip(geometry["all_points_x"], geometry["all_points_y"], strict=True)))
    else:
        raise ValueError(f"it has a region of the unknown shape {kind!r}")
    require_inside(points, size)
    return fill_polygons([points], size, even_odd=False)
