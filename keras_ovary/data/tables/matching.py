"""Which id of a sheet each scan in a directory has."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_ovary.data.tables.columns import format_examples
from keras_ovary.data.tables.directories import ScanFile, get_stem
from keras_ovary.data.tables.identity import find_ambiguous_ids, fold_id, is_placeholder_id, normalize_id
from keras_ovary.data.tables.parsing import SPLITS
from keras_ovary.errors import Refusal, raise_if_errors

_GROUPING_DIRECTORIES = {"benign", "malignant", "borderline", "normal", "image", "images", *SPLITS}


class IdSource(NamedTuple):
    """A path component or DICOM tag that may hold the scans' ids."""

    name: str
    """Its value for `--id-from`."""
    description: str
    values: list[str]
    """One for each scan; empty where it has none."""
    parents: list[str]
    """For each scan, the directory that holds the component."""
    identifies_patients: bool = True
    """False for file names: a sheet that lists files may list several for one patient."""


class Match(NamedTuple):
    source: IdSource
    ids: list[str | None]
    """For each scan, its id as the sheet spells it."""


def list_id_sources(scans: Sequence[ScanFile], directory: Path) -> list[IdSource]:
    """DICOM's id, then the path components from the outermost to the innermost."""
    components = [_get_directory(scan).relative_to(directory).parts for scan in scans]
    no_parents, parents = [""] * len(scans), ["/".join(names) for names in components]
    dicom_ids = ["" if is_placeholder_id(scan.patient) else scan.patient for scan in scans]
    sources = [IdSource("dicom", "DICOM's patient id", dicom_ids, no_parents)]
    for depth in range(max(map(len, components))):
        values = [names[depth] if depth < len(names) else "" for names in components]
        prefixes = ["/".join(names[:depth]) for names in components]
        sources.append(
            IdSource(f"directory-{depth + 1}", f"the directory names at depth {depth + 1}", values, prefixes)
        )
    if not any(components):
        values = [directory.resolve().name] * len(scans)
        sources.append(IdSource("directory-0", "the directory's own name", values, no_parents))
    stems = [scan.path.name[: len(get_stem(scan.path))] for scan in scans]
    first_parts, leading_parts = [stem.partition("_")[0] for stem in stems], [stem.rpartition("_")[0] for stem in stems]
    paths = [scan.path.relative_to(directory).as_posix() for scan in scans]
    sources += [
        IdSource("path", "the relative paths", paths if any(components) else no_parents, no_parents, False),
        IdSource("file", "the file names", [scan.path.name for scan in scans], parents, False),
        IdSource("stem", "the file names without their suffix", stems, parents, False),
        IdSource("first-underscore", "the file names up to their first underscore", first_parts, parents),
        IdSource("last-underscore", "the file names up to their last underscore", leading_parts, parents),
    ]
    return [source for source in sources if any(source.values)]


def get_default_patients(scans: Sequence[ScanFile]) -> IdSource:
    """DICOM's id, else the outermost directory name in which the scans differ and that is no class or split."""
    directories = [_get_directory(scan).absolute() for scan in scans]
    common = Path(os.path.commonpath(directories))
    names = [
        next((name for name in path.relative_to(common).parts if name.lower() not in _GROUPING_DIRECTORIES), "")
        for path in directories
    ]
    dicom_ids = ["" if is_placeholder_id(scan.patient) else scan.patient for scan in scans]
    values = [dicom_id or name for dicom_id, name in zip(dicom_ids, names, strict=True)]
    return IdSource("", "DICOM's patient id" if any(dicom_ids) else "the directory names", values, [""] * len(scans))


def select_id_source(sources: Sequence[IdSource], name: str) -> IdSource:
    if (source := next((source for source in sources if source.name == name), None)) is None:
        options = "; ".join(f"{source.name} ({next(filter(None, source.values))})" for source in sources)
        raise Refusal(f"--id-from is {name!r}, but these scans have: {options}.")
    return source


def match_ids(sources: Sequence[IdSource], sheet_ids: Collection[str], sheet: Path, id_from: str | None) -> Match:
    """Match all scans through one source. Where the sheet fits two that disagree, the user must name one."""
    ids_by_key = {normalize_id(text): text for text in sheet_ids}
    selected = [select_id_source(sources, id_from)] if id_from else sources
    matches = [Match(source, [ids_by_key.get(normalize_id(value)) for value in source.values]) for source in selected]
    if not any(any(match.ids) for match in matches):
        examples = "; ".join(f"{source.description}: {_format_values(source.values)}" for source in selected[:4])
        raise Refusal(
            f"No scan matches {sheet}. Its ids are {_format_values(sheet_ids)}; the scans have {examples}. "
            "Choose another --match, or use one spelling for the ids."
        )
    dicom_ids = sources[0].values if sources[0].name == "dicom" and not id_from else None
    is_unique = [bool(id_from) or _has_unique_ids(match, dicom_ids) for match in matches]
    best_index = max(
        range(len(matches)),
        key=lambda index: (is_unique[index] and any(matches[index].ids), sum(map(bool, matches[index].ids))),
    )
    best = matches[best_index]
    errors = _find_spelling_errors(best, sheet_ids, sheet)
    if not is_unique[best_index]:
        errors.append(
            f"{sheet} matches only {best.source.description} ({_format_values(best.ids)}), which recur under several "
            f"directories or DICOM patient ids. Correct the ids, or confirm them with --id-from {best.source.name}."
        )
    for index, other in enumerate(matches):
        # Series and file numbers that recur inside the patients' directories are no ids.
        if index == best_index or (
            index > best_index and not is_unique[index] and _count_ids(other) <= _count_ids(best)
        ):
            continue
        if index < best_index and not any(other.ids):
            other = _match_by_number(other.source, ids_by_key, best)
        if (scan_index := _find_conflict(best, other)) is not None:
            errors += _find_spelling_errors(other, sheet_ids, sheet) if any(matches[index].ids) else []
            errors.append(
                f"{sheet} matches both {best.source.description} and {other.source.description}, and they disagree: "
                f"one scan has {best.source.values[scan_index]!r} and {other.source.values[scan_index]!r}. "
                f"Choose with --id-from {best.source.name} or --id-from {other.source.name}."
            )
    raise_if_errors(errors)
    return best


def _get_directory(scan: ScanFile) -> Path:
    return scan.path if scan.path.is_dir() else scan.path.parent


def _count_ids(match: Match) -> int:
    return len(set(match.ids) - {None})


def _format_values(values: Collection[str | None]) -> str:
    return format_examples(dict.fromkeys(filter(None, values)), 3)


def _has_unique_ids(match: Match, dicom_ids: Sequence[str] | None) -> bool:
    """False if an id covers several DICOM patients, or recurs in several directories as a series number would."""
    parents, patients = defaultdict(set), defaultdict(set)
    for index, sheet_id in enumerate(match.ids):
        if sheet_id:
            parents[sheet_id].add(match.source.parents[index])
            patients[sheet_id].update([normalize_id(dicom_ids[index])] if dicom_ids and dicom_ids[index] else [])
    if any(len(ids) > 1 for ids in patients.values()):
        return False
    recurring = [sheet_id for sheet_id, names in parents.items() if len(names) > 1]
    # Many named patients under a few directories, such as t1/P01 and t2/P01, are the exception.
    return not recurring or (
        len(parents) > len(set().union(*parents.values())) and not any(map(str.isdigit, recurring))
    )


def _match_by_number(source: IdSource, ids_by_key: dict[str, str], best: Match) -> Match:
    """A sheet's 7 may mean the directory P007, not the file 7.png, if that explains half as many ids or more."""
    numbers = [re.fullmatch(r"\D*(\d+)\D*", value) for value in source.values]
    ids = [number and ids_by_key.get(normalize_id(number[1])) for number in numbers]
    is_plausible = 2 * len(set(filter(None, ids))) >= _count_ids(best)
    return Match(source, ids if is_plausible else [None] * len(ids))


def _find_conflict(best: Match, other: Match) -> int | None:
    """The index of a scan to which `other` gives another id. Once DICOM ids match, those that do not count too."""
    is_binding = other.source.name == "dicom" and any(other.ids)
    for index, (best_id, other_id) in enumerate(zip(best.ids, other.ids, strict=True)):
        if best_id != other_id and (other_id or (is_binding and other.source.values[index])):
            return index
    return None


def _find_spelling_errors(match: Match, sheet_ids: Collection[str], sheet: Path) -> list[str]:
    """Letter case may differ between the scans and the sheet. Leading zeros and punctuation may not."""
    pairs = dict(zip(match.source.values, match.ids, strict=True))
    errors = find_ambiguous_ids((value for value, sheet_id in pairs.items() if sheet_id), match.source.description)
    unused_ids = {_strip_punctuation(text): text for text in set(sheet_ids) - set(match.ids)}
    mismatches = {
        "leading zeros": [(value, text) for value, text in pairs.items() if text and fold_id(value) != fold_id(text)],
        "punctuation": [
            (value, unused_ids[key])
            for value, text in pairs.items()
            if not text and (key := _strip_punctuation(value)) in unused_ids
        ],
    }
    return errors + [
        f"{sheet}: {len(examples)} ids differ from {match.source.description} in their {cause}: the sheet has "
        f"{examples[0][1]!r} where a scan has {examples[0][0]!r}. "
        "Spell them as the scans do, in a column formatted as text."
        for cause, examples in mismatches.items()
        if examples
    ]


def _strip_punctuation(text: str) -> str:
    return " ".join(re.findall(r"\d+|[^\W\d_]+", normalize_id(text)))
