"""One pass over a cohort that collects all its errors and warnings."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from keras_ovary.data.checks import leakage, shortcuts
from keras_ovary.data.checks.duplicates import SIGNATURE_BYTES, compute_signature, find_copies, get_pixel_digests
from keras_ovary.data.loading import CLIP_RULE, load_sample
from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.columns import format_examples
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.errors import Refusal
from keras_ovary.imaging.doppler import has_doppler
from keras_ovary.parallel import count_scan_threads, map_parallel
from keras_ovary.progress import track_progress

T = TypeVar("T")

MIN_FIELD_OF_VIEW_MM = 20
MIN_SCREEN_PIXELS = 500
"""A smaller image may be a crop round the lesion, with any field of view."""


@dataclass(kw_only=True)
class Findings:
    errors: list[str] = field(default_factory=list)
    """Errors, which prevent training."""
    warnings: list[str] = field(default_factory=list)
    """For the researcher: they may name files and patients."""
    notes: list[str] = field(default_factory=list)
    """The warnings as fixed phrases and counts, with no value from the table, so that a report may show them."""
    groups: list[int]
    """For each row, the unit that must stay in one fold: patients, joined where they share an image."""
    dropped: dict[int, str]
    """The rows that must not be used, with the reason."""
    copies: list[list[int]]
    """Each set of rows that show one image."""
    has_lesion: list[bool | None]
    """For each row, whether its mask marks anything; None without a mask."""
    leaking_columns: dict[str, str]
    """Those of roi, box and mask whose presence predicts the label, with counts. They must not be inputs."""
    signatures: np.ndarray
    """One row for each row of the cohort; zeros where the scan could not be read."""

    def warn(self, note: str, detail: str = "") -> None:
        self.notes.append(note)
        self.warnings.append(f"{note} {detail}".strip())


class _ScanSummary(NamedTuple):
    """What is kept of a sample once its pixels are released."""

    size: tuple[int, int] | None = None
    kind: str | None = None
    has_lesion: bool | None = None
    is_blank: bool = False
    doppler: bool | None = None
    field_of_view_mm: float = math.inf
    """By the table's `spacing_mm`, where that is used and the scan is a whole screen."""


def check_cohort(cohort: Cohort, *, keep: Callable[[int, Sample], None] | None = None) -> Findings:
    """Decode each scan once. `keep` gets each readable sample and its index, in order, in the caller's thread."""
    rows, summaries = cohort.rows, []
    errors = [*cohort.faults, *leakage.find_design_errors(cohort)]
    signatures = np.zeros((len(rows), SIGNATURE_BYTES), np.int8)
    for index, result in enumerate(track_progress(map_samples(cohort, _inspect_sample), "Checking scans", len(rows))):
        if isinstance(result, Refusal):
            errors += result.faults
            summaries.append(_ScanSummary())
            continue
        sample, signatures[index], summary = result
        summaries.append(summary)
        if keep:
            keep(index, sample)
    copies = leakage.group_copies(len(rows), find_copies(signatures))
    dropped = leakage.find_dropped_copies(rows, copies)
    findings = Findings(
        errors=list(dict.fromkeys(errors)),
        groups=leakage.assign_fold_groups(rows, copies, dropped),
        dropped=dropped,
        copies=copies,
        has_lesion=[summary.has_lesion for summary in summaries],
        leaking_columns=shortcuts.find_leaking_columns(rows),
        signatures=signatures,
    )
    _report_copies(findings, rows)
    _report_scans(findings, cohort, summaries)
    _report_shortcuts(findings, rows, summaries)
    return findings


def map_samples(cohort: Cohort, function: Callable[[Sample], T]) -> Iterator[T | Refusal]:
    """Apply `function` to each row's sample in threads, in order, with only a few samples in memory at a time."""

    def process_row(row: Row) -> T | Refusal:
        try:
            return function(load_sample(row, cohort.options))
        except Refusal as refusal:
            return Refusal(*refusal.faults)  # Without its traceback, which holds the pixels.

    thread_count = count_scan_threads()
    return map_parallel(process_row, cohort.rows, thread_count, ahead=2 * thread_count)


def detect_doppler(sample: Sample) -> bool | None:
    """Whether any frame has Doppler colour; None for a volume."""
    return None if sample.is_volume else any(map(has_doppler, sample.source_frames))


def _inspect_sample(sample: Sample) -> tuple[Sample, np.ndarray, _ScanSummary]:
    row, length = sample.row, max(sample.source_frames.shape[1:3])
    spacing = row.spacing_mm if sample.spacing_mm == (row.spacing_mm,) * 2 and length >= MIN_SCREEN_PIXELS else None
    summary = _ScanSummary(
        size=(sample.source_frames.shape[1], sample.source_frames.shape[2]),
        kind=sample.layout["kind"],
        has_lesion=None if sample.source_mask is None else bool(sample.source_mask.any()),
        is_blank=bool(sample.source_frames.min() == sample.source_frames.max()),
        doppler=detect_doppler(sample) if row.doppler is None else row.doppler,
        field_of_view_mm=length * (spacing or math.inf),
    )
    return sample, compute_signature(sample), summary


def _report_copies(findings: Findings, rows: Sequence[Row]) -> None:
    digests = get_pixel_digests(findings.signatures)
    across, within, conflicting = [], [], []
    for members in findings.copies:
        identical = defaultdict(list)
        for index in members:
            identical[digests[index]].append(index)
        findings.errors += [
            f"The same pixels have different labels: {leakage.format_rows(rows, same)}. "
            "Correct a label, or exclude a row."
            for same in identical.values()
            if _has_label_conflict([rows[index] for index in same])
        ]
        if len(identical) > 1 and _has_label_conflict([rows[index] for index in members]):
            conflicting.append(members)
        if len({rows[index].patient or rows[index].case for index in members}) > 1:
            across.append(members)
        elif min(len(identical), len({rows[index].sequence for index in members})) < len(members):
            within.append(members)  # One patient's sequences can be near copies.

    def format_groups(groups: Sequence[Sequence[int]]) -> str:
        return format_examples((" = ".join(rows[index].name for index in members[:6]) for members in groups), 10) + "."

    if across:
        note = (
            f"Images that appear under several patients or cases: {len(across)}. No copy is on both sides of a split."
        )
        findings.warn(note, format_groups(across))
    if within:
        findings.warn(f"Images that are repeated within a patient: {len(within)}.", format_groups(within))
    if conflicting:
        findings.warn(
            f"Images whose near copies have different labels: {len(conflicting)}.", format_groups(conflicting)
        )
    if findings.dropped:
        names = ", ".join(rows[index].name for index in findings.dropped)
        findings.warn(f"Scans left out because a copy of them is held out: {len(findings.dropped)}.", f"{names}.")


def _has_label_conflict(rows: Sequence[Row]) -> bool:
    """Two lesions that are marked separately on one patient's image may differ."""
    if len({row.label for row in rows} - {None}) < 2:
        return False
    annotations = {(row.mask, row.box, row.roi) for row in rows}
    return len({row.patient or row.image for row in rows}) > 1 or len(annotations) < len(rows)


def _report_scans(findings: Findings, cohort: Cohort, summaries: Sequence[_ScanSummary]) -> None:
    rows = cohort.rows
    selections = {
        "Scans of a single grey level": [summary.is_blank for summary in summaries],
        "Masks that mark nothing": [summary.has_lesion is False for summary in summaries],
        "Scans with several mask files, which are joined": [bool(row.extra_masks) for row in rows],
    }
    for description, selected in selections.items():
        if names := [row.name for row, is_selected in zip(rows, selected, strict=True) if is_selected]:
            findings.warn(f"{description}: {len(names)}.", f"{format_examples(names)}.")
    if cohort.options.mask_values and set(findings.has_lesion) - {None} == {False}:
        findings.errors.append(
            f"No mask holds --mask-value {format_examples(cohort.options.mask_values)}. Check the value."
        )
    if field_widths := [
        summary.field_of_view_mm for summary in summaries if summary.field_of_view_mm < MIN_FIELD_OF_VIEW_MM
    ]:
        findings.errors.append(
            f"{cohort.source}: spacing_mm gives {len(field_widths)} scans a field of view of as little as "
            f"{min(field_widths):.0f} mm. Convert the column to millimetres (centimetres times 10), or leave it empty."
        )
    kinds = [summary.kind for summary in summaries]
    if "clip" in kinds:
        findings.warn(f"Clips: {kinds.count('clip')}. {CLIP_RULE}")
    if "volume" in kinds and {"picture", "clip"} & set(kinds):
        findings.warn(f"The cohort mixes 2D images with volumes ({kinds.count('volume')}).")
    if not any(row.patient for row in rows) and any(row.split for row in rows):
        findings.warn("No patients are named, so one patient's views may lie on both sides of the given split.")


def _report_shortcuts(findings: Findings, rows: Sequence[Row], summaries: Sequence[_ScanSummary]) -> None:
    traits: dict[str, Sequence[Hashable]] = {
        "Doppler": [summary.doppler for summary in summaries],
        "the presence of calipers": [row.calipers for row in rows],
        "the centre": [row.cells.get("centre", "").lower() or None for row in rows],
        "the image size": shortcuts.bin_image_sizes([summary.size for summary in summaries]),
    }
    for note in shortcuts.describe_shortcuts(rows, findings.groups, traits):
        findings.warn(note)
    for column, counts in findings.leaking_columns.items():
        message = f"`{column}` is filled for {counts} scans, so its presence gives the label away."
        if column == "roi":  # Every recipe crops to it; a box or mask is an input of only some.
            findings.errors.append(f"The column {message} Fill it for every row or for none.")
        else:
            note = f"Shortcut: `{column}` is filled far more often for one class, so its presence gives the label away."
            findings.warn(note, f"It is filled for {counts} scans.")
