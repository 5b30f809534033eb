"""Pairing the cases of several runs, and rejecting runs whose equal case ids name different scans."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_ovary.data.checks.leakage import label_connected_components
from keras_ovary.data.tables.columns import format_examples
from keras_ovary.data.tables.identity import find_ambiguous_ids
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.pipeline import storage
from keras_ovary.reporting.cells import format_count, format_list
from keras_ovary.runs.directory import RunDirectory
from keras_ovary.runs.results import Run
from keras_ovary.stats.predictions import Predictions, get_patient_codes, parse_predictions

EXPERT_INPUTS = ("mask", "box")


@dataclass(frozen=True, kw_only=True)
class RunResults:
    """What a comparison reads of one run."""

    directory: Path
    index: Mapping[str, Any]
    design: str
    caveats: Sequence[str]
    expert_inputs: Sequence[str]
    cases: pd.DataFrame
    """The held-out predictions, indexed by case."""
    scans: pd.DataFrame
    """Every image's case and name, its pixels' digest if the run kept one, and its Dice if it has one."""

    @classmethod
    def read(cls, directory: Path) -> "RunResults":
        run = Run(directory)
        try:
            metrics, scans, images = run.metrics, run.splits, run.images
            if "dice" in images and metrics["outlines"]:
                scans = scans.join(images.groupby(["case", "image"])["dice"].mean(), on=["case", "image"])
            # Not through `load_pipeline`: scores can be compared without the model's weights.
            metadata = storage.read_index(run.model)["pipeline"]["metadata"]
            entry = cls(
                directory=directory,
                index=RunDirectory(directory).read_index(),
                design=metrics["design"],
                caveats=metrics["run"]["caveats"],
                expert_inputs=[need for need in metadata["needs"] if need in EXPERT_INPUTS],
                cases=run.predictions.set_index("case", drop=False),
                scans=scans,
            )
            parse_predictions(entry.cases, entry.index["classes"], None)
            if not entry.cases.index.is_unique or not entry.cases.index.isin(scans["case"]).all():
                raise ValueError("its cases are not those of splits.csv")
        except Refusal:
            raise
        except (OSError, ValueError, KeyError) as error:
            raise Refusal(
                f"The run in {directory} is incomplete or was edited ({error}). Copy the whole directory again."
            ) from error
        return entry


@dataclass(frozen=True, kw_only=True)
class MatchedRuns:
    models: dict[str, Predictions]
    """On the cases that every run held out, in one order."""
    dice: dict[str, np.ndarray]
    """For the runs that outline, on the images that all of those were scored on."""
    dice_patients: np.ndarray
    notes: list[str]


def read_runs(directories: Sequence[Path]) -> dict[str, RunResults]:
    """Keyed by the directories' names, or by their paths where names repeat."""
    if len(directories) < 2:
        raise Refusal(f"A comparison needs at least two run directories, but got {len(directories)}.")
    entries: list[RunResults] = []
    errors: list[str] = []
    for directory in directories:
        try:
            entry = RunResults.read(directory)
        except Refusal as refusal:
            errors += refusal.faults
            continue
        errors += [
            f"{other.directory} and {directory} are the same run. Give each run once."
            for other in entries
            if other.index["fingerprint"] == entry.index["fingerprint"] and other.cases.equals(entry.cases)
        ]
        entries.append(entry)
    raise_if_errors(errors)
    names = [directory.resolve().name for directory in directories]
    return dict(zip(names if len(set(names)) == len(names) else map(str, directories), entries, strict=True))


def match_runs(entries: Mapping[str, RunResults]) -> MatchedRuns:
    (first_name, first), *_ = entries.items()
    classes, positive = first.index["classes"], first.index["positive"]
    raise_if_errors(
        f"{name} has the classes {format_examples(entry.index['classes'], 20)}, but {first_name} has "
        f"{format_examples(classes, 20)}. Run both with the same --label and --where."
        for name, entry in entries.items()
        if entry.index["classes"] != classes
    )
    raise_if_errors(_find_id_errors(entries))
    shared = sorted(set.intersection(*(set(entry.cases.index) for entry in entries.values())))
    if not shared:
        raise Refusal(
            "No case was held out by every one of these runs. Run them on one table, either with cross-validation or "
            "with a `split` column."
        )
    tables = {name: entry.cases.loc[shared] for name, entry in entries.items()}
    key = "pixels" if all("pixels" in entry.scans for entry in entries.values()) else "image"
    raise_if_errors(_find_pairing_errors(entries, shared, key))
    patients = _merge_patient_clusters(list(tables.values()))
    models = {
        name: replace(parse_predictions(table, classes, positive), patients=patients) for name, table in tables.items()
    }
    outlined = {
        name: entry.scans[entry.scans["case"].isin(shared)].groupby(["case", key])["dice"].mean().dropna()
        for name, entry in entries.items()
        if "dice" in entry.scans
    }
    dice = pd.DataFrame({name: values for name, values in outlined.items() if len(values)}).dropna()
    return MatchedRuns(
        models=models,
        dice={name: dice[name].to_numpy() for name in dice if len(dice)},
        dice_patients=patients[pd.Index(shared).get_indexer(dice.index.get_level_values(0))],
        notes=list(_describe_differences(entries, shared, key)),
    )


def _find_id_errors(entries: Mapping[str, RunResults]) -> Iterator[str]:
    """Cases are paired across runs by id, and clustered within each run by patient."""
    # A case without an id is named after its file, and file names are exact.
    case_ids = [case for entry in entries.values() for case in entry.cases.index.difference(entry.scans["image"])]
    yield from find_ambiguous_ids(case_ids, f"The cases of {format_list(entries)}")
    for entry in entries.values():
        yield from find_ambiguous_ids(entry.cases.get("patient", ()), entry.directory / "predictions.csv")


def _get_case_scans(entry: RunResults, cases: Sequence[str], key: str) -> list[set[str]]:
    scans = defaultdict(set)
    for case, scan in zip(entry.scans["case"], entry.scans[key], strict=True):
        scans[case].add(scan)
    return [scans[case] for case in cases]


def _find_pairing_errors(entries: Mapping[str, RunResults], shared: Sequence[str], key: str) -> Iterator[str]:
    """Many tables number their cases from 1, so a shared name proves nothing."""
    (first_name, first), *others = entries.items()
    first_scans, labels = _get_case_scans(first, shared, key), first.cases["label"][shared]
    for name, entry in others:
        run_names = f"{first_name} and {name}"
        scans = zip(shared, first_scans, _get_case_scans(entry, shared, key), strict=True)
        if mismatched := [
            repr(case)
            for case, first_case_scans, other_case_scans in scans
            if first_case_scans.isdisjoint(other_case_scans)
        ]:
            yield (
                f"{run_names} have different scans behind the same case names ({format_examples(mismatched)}), so they "
                "cannot be paired. Compare runs on the same scans."
            )
        elif len(relabelled := labels.index[labels != entry.cases["label"][shared]]):
            examples = format_examples(map(repr, relabelled))
            yield f"{run_names} give different labels to the same cases ({examples}). Use one table."


def _merge_patient_clusters(tables: Sequence[pd.DataFrame]) -> np.ndarray:
    """Cases that any run gives to one patient are one cluster."""
    links = [rows for table in tables for rows in table.groupby(get_patient_codes(table)).indices.values()]
    return np.array(label_connected_components(len(tables[0]), links))


def _describe_differences(entries: Mapping[str, RunResults], shared: Sequence[str], key: str) -> Iterator[str]:
    (first_name, first), *others = entries.items()
    if larger := [f"{name} {len(entry.cases)}" for name, entry in entries.items() if len(entry.cases) > len(shared)]:
        yield (
            f"The comparison rests on the {format_count(len(shared), 'case')} that every run held out, though some "
            f"held out more ({format_list(larger)}). So its figures differ from those of their reports."
        )
    if flipped := [name for name, entry in others if entry.index["positive"] != first.index["positive"]]:
        yield (
            f"The positive class is {first.index['positive']}, as in {first_name}. It was the other one in "
            f"{format_list(flipped)}, whose reports have sensitivity and specificity the other way round."
        )
    if different_data := [
        name for name, entry in others if entry.index["data_fingerprint"] != first.index["data_fingerprint"]
    ]:
        evidence = "their scans' pixels" if key == "pixels" else "their scans' names; the pixels could not be checked"
        yield (
            f"The data of {format_list(different_data)} differ from those of {first_name}, so a difference may come "
            "from the training rows or the masks, not from the recipe. Cases were matched by name, label and "
            f"{evidence}."
        )
    first_scans = _get_case_scans(first, shared, key)
    if different_scans := [name for name, entry in others if _get_case_scans(entry, shared, key) != first_scans]:
        yield f"Some cases have more or fewer scans in {format_list(different_scans)} than in {first_name}."
