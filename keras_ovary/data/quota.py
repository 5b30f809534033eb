"""The disk quota of a cache. Past it, the cache stores nothing more, and results are recomputed when needed."""

from functools import cached_property
from pathlib import Path

MAX_CACHE_BYTES = 20 * 10**9


class DiskQuota:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    @cached_property
    def _remaining_bytes(self) -> int:
        """Existing entries count. Other processes' temporary files, which may vanish at any moment, are hidden."""
        return MAX_CACHE_BYTES - sum(file.stat().st_size for file in self._directory.glob("[!.]*"))

    def reserve_bytes(self, byte_count: int) -> bool:
        """Whether `byte_count` fits; if so, it is subtracted from the quota."""
        if byte_count > self._remaining_bytes:
            return False
        self._remaining_bytes -= byte_count
        return True
