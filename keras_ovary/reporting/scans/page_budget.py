"""Keeping a page of scans, and the memory spent on it, within a fixed size."""

import bisect
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

MAX_PAGE_BYTES = 50_000_000
# Counted for each entry beside its images, so that tiny images cannot make an endless page.
MARKUP_BYTES = 16_000


@dataclass(frozen=True)
class PageEntry:
    rank: tuple[Any, ...]
    images: Mapping[str, str]
    """Data URLs by the name of the view."""
    metadata: Mapping[str, Any]

    @property
    def size(self) -> int:
        return MARKUP_BYTES + sum(map(len, self.images.values()))


class PageBudget:
    """Holds the entries of lowest rank that fit on a page, whatever order they come in."""

    def __init__(self) -> None:
        self.entries: list[PageEntry] = []
        self.cutoff: tuple[Any, ...] | None = None
        """The lowest rank that did not fit."""
        self._size = 0

    def accepts_rank(self, rank: tuple[Any, ...]) -> bool:
        """Call before encoding images: in a large cohort most are never needed."""
        return self.cutoff is None or rank < self.cutoff

    def add(self, entry: PageEntry) -> None:
        bisect.insort(self.entries, entry, key=lambda item: item.rank)
        self._size += entry.size
        while self._size > MAX_PAGE_BYTES:
            dropped = self.entries.pop()
            self._size -= dropped.size
            self.cutoff = dropped.rank


def hash_values(*values: object) -> str:
    """The SHA-256 hex digest of `values`, used as a reproducible random sort key."""
    return hashlib.sha256(repr(values).encode()).hexdigest()
