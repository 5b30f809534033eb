"""A trained study: its steps, and how their results become a case's decision."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_ovary.data.clinical.columns import ClinicalColumn
from keras_ovary.data.loading import drop_annotated_frames
from keras_ovary.data.sample import DECLINED, INCONCLUSIVE, NO_LESION, OK, UNREADABLE, Sample, SampleResult
from keras_ovary.data.tables.rows import Row
from keras_ovary.pipeline.combine import Combiner
from keras_ovary.pipeline.decide import Rule
from keras_ovary.pipeline.registry import register
from keras_ovary.pipeline.step import Case, Runtime, Step, apply_steps

Record = dict[str, Any]
INTENDED_USE = "For research only. It is not a medical device, and must not decide a patient's care."


@register("metadata")
@dataclass(frozen=True, kw_only=True)
class ModelMetadata:
    """A model's description. No path or id belongs here."""

    recipe: str
    title: str
    profile: str
    synthetic: bool
    phantoms: str
    """The kind of phantom that resembles its input."""
    scaling: str
    """How scans of more than 8 bits are mapped to the range 0 to 255."""
    organ: str = ""
    outline: str = ""
    """The title of what outlines the lesion, if anything does."""
    needs: tuple[str, ...] = ()
    """The columns that a row must fill beside its image, such as mask, box or sequence."""
    clinical: tuple[ClinicalColumn, ...] = ()
    """The clinical columns that a table must have. An empty cell is a missing value."""
    merge: Mapping[str, str] = field(default_factory=dict)
    """Labels that count as another class."""
    methods: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()

    @property
    def needs_annotation(self) -> bool:
        return "mask" in self.needs or "box" in self.needs

    @property
    def predicts_outline(self) -> bool:
        """Whether the outline is the model's own, and so can be scored against the expert's."""
        return bool(self.outline) and "mask" not in self.needs


@register("pipeline")
@dataclass(frozen=True, kw_only=True)
class Pipeline(Step):
    metadata: ModelMetadata
    classes: tuple[str, ...]
    steps: tuple[Step, ...]
    combiner: Combiner
    rule: Rule
    networks: Mapping[str, Mapping[str, Any]]
    """Each network's config, by name."""
    case_steps: tuple[Step, ...] = ()

    @property
    def positive(self) -> str | None:
        return None if self.rule.positive is None else self.classes[self.rule.positive]

    @property
    def has_contributions(self) -> bool:
        return any(step.has_contributions for step in (*self.steps, *self.case_steps))

    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        sampled = sample if self.metadata.needs_annotation else drop_annotated_frames(sample)
        apply_steps(self.steps, sample, runtime)
        if sampled is not sample:
            # The annotated frames serve to score the outline. They must not lead the classifiers to the lesion.
            apply_steps(self.steps, sampled, replace(runtime, optional_fields=frozenset()))
            sample.logits, sample.status, sample.reason = sampled.logits, sampled.status, sampled.reason
        if sample.status == OK and self.combiner.combine_frames(sample.result) is None:
            sample.status = DECLINED

    def select_member(self, member: str) -> "Pipeline":
        """One classifier by itself, at the threshold 0.5."""
        combiner = replace(self.combiner, members=(member,))
        return replace(self, combiner=combiner, case_steps=(), rule=Rule(self.rule.positive))

    def select_sequences(self, sequences: tuple[str, ...]) -> "Pipeline":
        return replace(self, combiner=replace(self.combiner, sequences=sequences))

    def remove_calibration(self) -> "Pipeline":
        combiner = replace(self.combiner, calibrations={})
        return replace(self, combiner=combiner, case_steps=(), rule=Rule(self.rule.positive))

    def predict_probabilities(self, results: Sequence[SampleResult]) -> np.ndarray | None:
        """Of one case; None where no scan of it has any."""
        if (probabilities := self.combiner.combine_scans(results)) is None:
            return None
        case = Case(results, probabilities)
        for step in self.case_steps:
            step.transform_case(case)
        return case.probabilities

    def predict_cases(self, results: Iterable[SampleResult]) -> list[Record]:
        """One record per case, in order of first appearance."""
        return [self._predict_case(case_results) for case_results in group_by_case(results)]

    def predict_image(self, result: SampleResult) -> Record:
        """The record of a scan as if it were its case's only one."""
        pipeline = self.select_sequences((result.row.sequence or "",)) if self.combiner.sequences else self
        pipeline = replace(pipeline, rule=replace(self.rule, second_stage=None))
        return {"image": result.row.name, **pipeline._predict_case([result])}

    def _predict_case(self, results: Sequence[SampleResult]) -> Record:
        row, probabilities = results[0].row, self.predict_probabilities(results)
        if probabilities is None:
            statuses = {result.status for result in results}
            status = next((status for status in (UNREADABLE, NO_LESION) if status in statuses), DECLINED)
            reason = " ".join(dict.fromkeys(result.reason for result in results if result.reason))
            probabilities, decision = np.full(len(self.classes), np.nan), INCONCLUSIVE
        else:
            index = self._decide(results, probabilities)
            status, reason = OK, self._find_conflict(results) if index != self.rule.critical_class else ""
            decision = self._read_second_stage(results) if index is None or reason else self.classes[index]
        return {
            "case": row.case,
            "patient": row.patient or "",
            "label": row.label or "",
            **{f"p_{name}": float(value) for name, value in zip(self.classes, probabilities, strict=True)},
            "decision": decision,
            **self._describe_possible_classes(probabilities, status, reason),
            "status": status,
            "reason": reason,
        }

    def _describe_possible_classes(self, probabilities: np.ndarray, status: str, conflict: str) -> Record:
        """With two classes the decision already says which are possible."""
        if len(self.classes) <= 2:
            return {}
        indices = self.rule.list_possible_classes(probabilities, bool(conflict)) if status == OK else []
        return {"possible_classes": [self.classes[index] for index in indices]}

    def _decide(self, results: Sequence[SampleResult], probabilities: np.ndarray) -> int | None:
        voters = self.combiner.members if self.rule.majority else ()
        votes = [self.select_member(name).predict_probabilities(results) for name in voters]
        return self.rule.decide(probabilities, [vote for vote in votes if vote is not None])

    def _find_conflict(self, results: Sequence[SampleResult]) -> str:
        """Why the case cannot be cleared, if it cannot. Fused sequences show one lesion, like a vote's members."""
        if (critical := self.rule.critical_class) is None or len(results) == 1:
            return ""
        if unreadable_count := sum(result.status == UNREADABLE for result in results):
            return f"{unreadable_count} of {len(results)} scans could not be read."
        scans = [] if self.combiner.sequences else [([one], self.predict_probabilities([one])) for one in results]
        count = sum(self._decide(scan, values) == critical for scan, values in scans if values is not None)
        return f"The scans disagree: {count} of {len(results)} called {self.classes[critical]}." if count else ""

    def _read_second_stage(self, results: Sequence[SampleResult]) -> str:
        cells = {result.row.cells.get(self.rule.second_stage or "", "").lower() for result in results}
        labels = {self.metadata.merge.get(cell, cell) for cell in cells} & set(self.classes)
        return labels.pop() if len(labels) == 1 else INCONCLUSIVE


def group_by_case(results: Iterable[SampleResult]) -> list[list[SampleResult]]:
    groups = defaultdict(list)
    for result in results:
        groups[result.row.case].append(result)
    return list(groups.values())


def find_missing_inputs(columns: Iterable[str], rows: Iterable[Row]) -> list[str]:
    """An error for each row that lacks one of the `columns` that the steps read."""
    fixes = {
        "mask": "this study reads the expert's outline. Fill in the `mask` column",
        "box": "this study starts from a box round the lesion. Fill in `box` (x y width height) or `mask`",
        "sequence": "this study has one model per MRI sequence. Fill in the `sequence` column",
    }
    return [
        f"{row.location or row.name}: no {column}, but {fixes.get(column, 'this study reads that column. Fill it in')}"
        ", or leave the row out."
        for row in rows
        for column in columns
        if not {"mask": row.mask, "box": row.box or row.mask, "sequence": row.sequence}.get(
            column, row.cells.get(column)
        )
    ]
