"""What is stored about one scan: its initial outline and the user's actions. Everything else is derived from these."""

import secrets
from dataclasses import dataclass, field
from functools import cached_property
from typing import NotRequired, TypedDict

from keras_ovary.data.mask_sources import ACCEPTED, CORRECTED, DRAWN, GIVEN, MARKED_EMPTY

REVIEW_KINDS = ("accept", "no_lesion", "no_lesion_elsewhere")
DRAWING_KINDS = ("box", "brush", "polygon", "clear")


class Action(TypedDict):
    kind: str
    frames: list[int]
    mask: NotRequired[str]
    """The encoded mask of those frames after the action; absent if it is unchanged."""


def create_revision() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True, kw_only=True)
class ScanRecord:
    file_stats: list[int]
    """The sizes and modification times of the scan's files. While they hold, `checksum` need not be verified."""
    checksum: str
    """Of the decoded pixels and the given mask."""
    model: str
    """The checksum of the model that proposed the outline."""
    is_given: bool
    initial_masks: list[str]
    """The given or proposed mask of each frame, encoded."""
    certainty: float = 0.0
    reason: str = ""
    """Why there is no proposal."""
    initial_path: str = ""
    """The file of the proposal, or of a given mask's binary copy, if there is one."""
    mask_path: str = ""
    """Set once the reviewed mask is written. Both paths are relative to the output directory."""
    actions: list[Action] = field(default_factory=list)
    revision: str = field(default_factory=create_revision)
    """Changes with every action. A request must quote it, which proves that its sender has the current outline."""

    @cached_property
    def masks(self) -> list[str]:
        changes = {index: action["mask"] for action in self.actions if "mask" in action for index in action["frames"]}
        return [changes.get(index, mask) for index, mask in enumerate(self.initial_masks)]

    @cached_property
    def last_kinds(self) -> dict[int, str]:
        """The kind of the last action on each frame that has one."""
        return {index: action["kind"] for action in self.actions for index in action["frames"]}

    @cached_property
    def pending_frames(self) -> list[int]:
        return [
            index
            for index in range(len(self.initial_masks))
            if (self.last_kinds[index] not in REVIEW_KINDS if index in self.last_kinds else not self.is_given)
        ]

    @cached_property
    def source(self) -> str | None:
        """The mask's origin; None until every frame is reviewed."""
        if self.pending_frames:
            return None
        if self.is_given and self.masks == self.initial_masks:
            return GIVEN
        if not any(self.masks):
            return MARKED_EMPTY
        if self.masks == self.initial_masks:
            return ACCEPTED
        is_derived = [bool(mask) for mask in self.initial_masks]
        for action in self.actions:
            if action["kind"] == "box" or action.get("mask") == "":
                for index in action["frames"]:
                    is_derived[index] = action["kind"] == "box"
        return CORRECTED if any(is_derived) else DRAWN
