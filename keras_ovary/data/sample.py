"""The one type that carries a scan from the reader to the classifier, and its result without pixels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from keras_ovary.data.tables.rows import Row
from keras_ovary.imaging.boxes import Box, find_bounding_box

OK, NO_LESION, DECLINED, UNREADABLE = "ok", "no_lesion", "declined", "unreadable"
INCONCLUSIVE = "inconclusive"

Arrays = dict[str, np.ndarray]


class SampleResult(NamedTuple):
    """What is kept of a sample once its pixels are released."""

    row: Row
    status: str
    logits: Mapping[str, np.ndarray]
    """By classifier: (classified frames, classes)."""
    has_lesion: bool = False
    """It has an outline that is not empty, and was classified."""
    reason: str = ""


class Patch(NamedTuple):
    """A low-resolution map, (rows, columns, channels), that covers a box of one frame."""

    frame: int
    box: Box
    values: np.ndarray


@dataclass(kw_only=True)
class Sample:
    """One row's scan, from the reader to the classifier.

    The reader sets `row`, the ``source_*`` fields and the geometry. Steps read and assign the others.

    Attributes
    ----------
    frames : ndarray of shape (frames, rows, columns, 1 or 3)
        The pixels so far, valued 0 to 255. Assign a new array to change them, or call `crop`.
    mask : ndarray of shape (frames, rows, columns), bool, or None
        The study's outline. Assign it through `set_mask`.
    logits : dict of str to ndarray of shape (classified frames, classes)
        A classifier's step assigns the entry of its name.
    arrays : dict of str to ndarray
        Free for a user's steps.
    status : {"ok", "no_lesion", "declined", "unreadable"}
        Any but "ok" ends the scan's steps; `reason` then says why.

    Examples
    --------
    >>> from keras_ovary.data.tables.rows import Row
    >>> sample = ko.Sample(row=Row(name="a", image="a.png", case="a"), source_frames=np.zeros((1, 4, 6, 1), np.uint8))
    >>> sample.set_mask(sample.frames[..., 0] > 0)
    >>> sample.status
    'no_lesion'
    """

    row: Row
    source_frames: np.ndarray
    """(frames, rows, columns, 1 or 3), valued 0 to 255: float32 for volumes, else uint8. Grey has one channel."""
    source_mask: np.ndarray | None = None
    """The expert's outline: (frames, rows, columns), bool."""
    source_second_mask: np.ndarray | None = None
    is_volume: bool = False
    spacing_mm: tuple[float, float] | None = None
    """Between rows, and between columns."""
    slice_spacing_mm: float | None = None
    region: Box | None = None
    """The scan area, where an ultrasound DICOM states a valid one."""
    layout: Mapping[str, Any] = field(default_factory=dict)
    """Plain JSON from which an outline is written back at the input's own size and geometry."""

    cache_key: str = field(init=False)
    """Identifies the current `frames` in a run's cache. A step that changes them appends to it."""
    frames: np.ndarray = field(init=False)
    """`source_frames`, cropped to the table's `roi` or else to `region`, as the steps so far left them."""
    area: Box = field(init=False)
    """Where `frames` lie in `source_frames`. The fields below are relative to `frames`."""
    status: str = field(init=False, default=OK)
    reason: str = field(init=False, default="")
    """Why `status` is not "ok", as a sentence."""
    box: Box | None = field(init=False)
    mask: np.ndarray | None = field(init=False, default=None)
    parts: np.ndarray | None = field(init=False, default=None)
    features: dict[str, list[dict[str, float]]] = field(init=False, default_factory=dict)
    """By feature set, one entry for each frame that holds lesion."""
    embedding: np.ndarray | None = field(init=False, default=None)
    """(classified frames, features), pooled by a joint network."""
    feature_maps: list[Patch] = field(init=False, default_factory=list)
    """The maps from which `embedding` was pooled."""
    arrays: Arrays = field(init=False, default_factory=dict)
    """Whatever else a user's step passes to a later one."""
    logits: Arrays = field(init=False, default_factory=dict)
    heat: dict[str, list[Patch]] = field(init=False, default_factory=dict)
    attention: dict[str, list[Patch]] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        rows, columns = self.source_frames.shape[1:3]
        self.frames, self.area, self.box = self.source_frames.view(), Box(0, 0, columns, rows), self.row.box
        self.frames.flags.writeable = False  # Steps assign new frames, which is how their cache key follows them.
        self.cache_key = f"{self.row.location}|{self.row.name}|{self.row.series}"
        if stated_area := self.row.roi or self.region:
            self.crop(stated_area.clip_to(rows, columns))

    @property
    def result(self) -> SampleResult:
        has_lesion = self.status == OK and self.mask is not None and bool(self.mask.any())
        return SampleResult(self.row, self.status, self.logits, has_lesion, self.reason)

    @property
    def bounds(self) -> Box:
        """The box that covers all of `frames`."""
        return Box(0, 0, self.area.width, self.area.height)

    @property
    def expert_mask(self) -> np.ndarray | None:
        """`source_mask`, cropped like `frames`."""
        return None if self.source_mask is None else self.source_mask[:, *self.area.slices]

    @property
    def prompt(self) -> Box | None:
        """The user's box, else the bounding box of the expert's outline."""
        if self.box is not None:
            box = self.box.clip_to(self.area.height, self.area.width)
            return box if box.width and box.height else None
        return None if self.expert_mask is None else find_bounding_box(self.expert_mask.max(axis=0))

    def pad_to_source(self, stack: np.ndarray | None) -> np.ndarray:
        """Pad a stack of the size of `frames` to that of `source_frames`. None gives zeros."""
        padded = np.zeros(self.source_frames.shape[:3], bool if stack is None else stack.dtype)
        if stack is not None:
            padded[:, *self.area.slices] = stack
        return padded

    def crop(self, box: Box) -> None:
        self.frames = self.frames[:, *box.slices]
        self.area = box._replace(x=self.area.x + box.x, y=self.area.y + box.y)
        if self.box is not None:
            self.box = self.box._replace(x=self.box.x - box.x, y=self.box.y - box.y)
        self.cache_key += f"|{tuple(box)}"

    def set_mask(self, mask: np.ndarray) -> None:
        """An empty `mask` sets the status "no_lesion"."""
        self.mask = mask
        if not mask.any():
            self.status = NO_LESION

    def get_lesion_frames(self) -> list[tuple[int, np.ndarray]]:
        """The index and outline of each frame that holds lesion."""
        return [] if self.mask is None else [(index, mask) for index, mask in enumerate(self.mask) if mask.any()]
