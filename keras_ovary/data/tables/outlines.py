"""Outlines that name their own scans: finding them in a directory, and checking them across a cohort's rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from keras_ovary.data.masks.annotations import has_annotation_suffix, open_annotations
from keras_ovary.data.masks.reading import read_labels
from keras_ovary.data.masks.references import Uids
from keras_ovary.data.masks.selection import find_label_errors
from keras_ovary.data.masks.shapes import get_path_key
from keras_ovary.data.masks.values import parse_mask_values
from keras_ovary.data.tables.columns import format_examples
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal


class OutlineIndex:
    """Annotation files by the image names that they list, and DICOM objects by the UIDs that they refer to."""

    def __init__(self, annotation_paths: Iterable[Path], references: dict[Path, Uids]) -> None:
        self._by_name: dict[tuple[Path, str], dict[Path, None]] = defaultdict(dict)
        self._by_uid: dict[str, list[Path]] = defaultdict(list)
        for path in annotation_paths:
            with suppress(Refusal):  # A damaged file matches no scan, and is reported as such.
                for image in open_annotations(path).images:
                    for stem in get_path_key(image.name)[-1:]:
                        for ancestor in path.parents:
                            self._by_name[ancestor, stem][path] = None
        for path, uids in references.items():
            # Only the most specific references count, since the images of an ultrasound series differ.
            for uid in next(filter(None, uids), ()):
                self._by_uid[uid].append(path)

    def find_outlines(self, scan_path: Path, uids: Uids) -> tuple[Path, ...]:
        """The objects that refer to the scan, else the files that list it and are nearest in the directory tree."""
        if paths := {path for kind in uids for uid in kind for path in self._by_uid.get(uid, ())}:
            return tuple(sorted(paths))
        for stem in get_path_key(scan_path.name):
            for ancestor in scan_path.parents:
                candidates = self._by_name.get((ancestor, stem), ())
                if matches := tuple(path for path in candidates if open_annotations(path).find_candidates(scan_path)):
                    return matches
        return ()


def find_outline_errors(rows: Sequence[Row], mask_values: Sequence[str] = ()) -> list[str]:
    """What no single row shows: one outline that matches two scans, and names that are missing from some files."""
    scans_by_path: dict[Path, dict[Path, None]] = defaultdict(dict)
    for row in rows:
        for path in filter(None, (row.mask, *row.extra_masks, row.second_mask)):
            scans_by_path[path][row.image] = None
    errors = [
        error
        for path, scans in scans_by_path.items()
        if len(scans) > 1 and has_annotation_suffix(path)
        for error in _find_ambiguous_matches(path, list(scans))
    ]
    labels_by_path = {}
    for path in scans_by_path if mask_values else ():
        with suppress(Refusal):  # A damaged file is reported with its row.
            if labels := read_labels(path):
                labels_by_path[path] = labels
    return errors + find_label_errors(labels_by_path, parse_mask_values(mask_values))


def _find_ambiguous_matches(path: Path, scans: Sequence[Path]) -> list[str]:
    try:
        annotations = open_annotations(path)
    except Refusal:
        return []
    scans_by_index: dict[int, dict[Path, Path]] = defaultdict(dict)
    for scan in scans:
        if len(indices := annotations.find_candidates(scan)) == 1:
            scans_by_index[indices[0]][scan.resolve()] = scan
    return [
        f"{path} has one image {annotations.images[index].name!r}, which matches several scans: "
        f"{format_examples(matches.values(), 3)}. Give the image its path from the annotation file's directory, "
        "or use one file for each directory."
        for index, matches in scans_by_index.items()
        if len(matches) > 1
    ]
