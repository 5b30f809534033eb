"""cases.html: the held-out scans with the model's predictions, for the researcher alone."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from keras_ovary import files
from keras_ovary.pipeline.decide import find_critical_class
from keras_ovary.reporting.page import encode_data_url, render_template
from keras_ovary.reporting.scans import overlays
from keras_ovary.reporting.scans.page_budget import PageBudget, PageEntry, hash_values

OUTCOMES = ("error", "inconclusive", "correct", "unscored")
VIEWS = {
    "outlines": "Outlines",
    "parts": "Components",
    "heat": "Heat map",
    "attention": "Attention",
    "scan": "Scan alone",
}
JPEG_BLOCK = 16


@dataclass(frozen=True, eq=False)
class ScanPreview:
    """One held-out image. Every array has the rows and columns of `pixels`."""

    case: str
    image: str
    label: str | None
    decision: str
    status: str
    probabilities: Mapping[str, float]
    """The case's, by class; empty if it has none."""
    image_probabilities: Mapping[str, float]
    pixels: np.ndarray = field(repr=False)
    """uint8 RGB of the scan area without burnt-in text, at most 512 pixels a side."""
    outline: np.ndarray | None = field(default=None, repr=False)
    expert: np.ndarray | None = field(default=None, repr=False)
    parts: np.ndarray | None = field(default=None, repr=False)
    heat: np.ndarray | None = field(default=None, repr=False)
    attention: np.ndarray | None = field(default=None, repr=False)
    dice: float | None = None
    patient: str | None = None
    """Lets the analysis of a reader study keep one patient's cases together."""

    @property
    def top_class(self) -> str | None:
        """The image's most probable class, for which `heat` is the evidence."""
        return max(self.image_probabilities, key=self.image_probabilities.__getitem__, default=None)

    @property
    def outcome(self) -> str:
        if self.decision == "inconclusive":
            return "inconclusive"
        if self.label is None or not self.decision:
            return "unscored"
        return "correct" if self.decision == self.label else "error"


def write_gallery(
    previews: Iterable[ScanPreview],
    path: Path,
    *,
    title: str,
    classes: Sequence[str],
    synthetic: bool,
    positive: str | None = None,
) -> None:
    """Where not all images fit, errors and inconclusive cases go before the rest, each drawn at random."""
    critical_index = find_critical_class(classes, None if positive is None else classes.index(positive))
    critical_class = None if critical_index is None else classes[critical_index]
    budget = PageBudget()
    totals: Counter[str] = Counter()
    for preview in previews:
        totals[preview.outcome] += 1
        rank = (preview.outcome not in ("error", "inconclusive"), hash_values(preview.case), preview.image)
        if budget.accepts_rank(rank):
            budget.add(_build_entry(rank, preview, critical_class))
    entries = sorted(budget.entries, key=_get_sort_key)
    kept_counts = Counter(entry.metadata["outcome"] for entry in entries)
    page = render_template(
        "cases.html",
        title=title,
        classes=classes,
        synthetic=synthetic,
        entries=entries,
        total=totals.total(),
        outcomes=[(name, kept_counts[name], totals[name]) for name in OUTCOMES if totals[name]],
        views={name: caption for name, caption in VIEWS.items() if any(name in entry.images for entry in entries)},
        has_dice=any(entry.metadata["dice"] is not None for entry in entries),
        colours=overlays,
        critical_class=critical_class,
    )
    files.write_text(path, page)


def _render_views(preview: ScanPreview, critical_class: str | None) -> dict[str, np.ndarray]:
    views: dict[str, np.ndarray] = {}
    for mask, colour in ((preview.expert, overlays.EXPERT), (preview.outline, overlays.PREDICTED)):
        if mask is not None:
            views["outlines"] = overlays.draw_outline(views.get("outlines", preview.pixels), mask, colour)
    if preview.parts is not None:
        views["parts"] = overlays.draw_parts(preview.pixels, preview.parts)
    if preview.heat is not None:
        is_critical = critical_class is not None and preview.top_class == critical_class
        views["heat"] = overlays.draw_heat_map(preview.pixels, preview.heat, is_critical)
    if preview.attention is not None:
        views["attention"] = overlays.draw_heat_map(preview.pixels, preview.attention)
    return views


def _find_changed_box(view: np.ndarray, pixels: np.ndarray) -> tuple[int, int, int, int]:
    """x, y, width and height of what a view draws, in whole JPEG blocks so that it joins the scan without a seam."""
    rows, columns = pixels.shape[:2]
    x, y, width, height = cv2.boundingRect(cv2.absdiff(view, pixels).reshape(rows, -1))
    left, top = (start - start % JPEG_BLOCK for start in (x // 3, y))
    right, bottom = (end + JPEG_BLOCK - end % JPEG_BLOCK for end in ((x + width) // 3, y + height))
    return left, top, min(right, columns) - left, min(bottom, rows) - top


def _build_entry(rank: tuple[Any, ...], preview: ScanPreview, critical_class: str | None) -> PageEntry:
    """The scan is stored once, and each other view as a patch to lay over it."""
    images = {"scan": encode_data_url(preview.pixels)}
    boxes = {"scan": (0, 0, preview.pixels.shape[1], preview.pixels.shape[0])}
    for name, view in _render_views(preview, critical_class).items():
        x, y, width, height = boxes[name] = _find_changed_box(view, preview.pixels)
        images[name] = encode_data_url(view[y : y + height, x : x + width])
    names = ("case", "image", "label", "decision", "status", "probabilities", "image_probabilities", "dice", "outcome")
    metadata = {name: getattr(preview, name) for name in names}
    return PageEntry(rank, images, {"boxes": boxes, "top_class": preview.top_class, **metadata})


def _get_sort_key(entry: PageEntry) -> tuple[Any, ...]:
    """The most confident errors first, and of the correct predictions the least confident."""
    metadata = entry.metadata
    confidence = max(metadata["probabilities"].values(), default=0.0)
    priority = confidence if metadata["outcome"] == "error" else -confidence
    return OUTCOMES.index(metadata["outcome"]), -priority, metadata["case"], metadata["image"]
