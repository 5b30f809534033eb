"""A cohort, once its table has been read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from keras_ovary.data.readers.scan import Scan
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.imaging.boxes import Box


@dataclass(frozen=True, kw_only=True)
class Row:
    """One image, clip or volume."""

    name: str
    """The image as the table spells it."""
    image: Path
    case: str
    scan: Scan | None = field(default=None, repr=False, compare=False)
    """The pixels of a scan that was passed in memory. `image` is then no file."""
    location: str = ""
    """The prefix of error messages, such as "cohort.csv, line 7"."""
    label: str | None = None
    patient: str | None = None
    mask: Path | None = None
    extra_masks: tuple[Path, ...] = ()
    """Further parts of `mask`, such as NAME_mask_1.png in a directory."""
    second_mask: Path | None = None
    series: str | None = None
    """The SeriesInstanceUID, where `image` is a directory with several DICOM series."""
    box: Box | None = None
    roi: Box | None = None
    split: str | None = None
    sequence: str | None = None
    spacing_mm: float | None = None
    doppler: bool | None = None
    calipers: bool | None = None
    cells: Mapping[str, str] = field(default_factory=dict)
    """Every cell of the row as text, by lower-case heading; mapped columns also under their standard name."""


@dataclass(frozen=True, kw_only=True)
class Cohort:
    """The rows of a table or directory, before any pixels are read."""

    source: Path
    rows: tuple[Row, ...]
    options: TableOptions = field(default_factory=TableOptions)
    left_out: Mapping[str, int] = field(default_factory=dict)
    """Rows of the table that are not in `rows`, counted by reason. The reasons are fixed phrases, safe to share."""
    faults: tuple[str, ...] = ()
    """Error messages about single rows and values, deferred so that one `Refusal` also lists those of scans."""

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({row.label for row in self.rows if row.label is not None}))
