"""Diagnosing one case's files with a model that stays loaded."""

import base64
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from keras_ovary.commands.inputs.case_files import CaseFiles
from keras_ovary.data.loading import write_mask
from keras_ovary.data.sample import NO_LESION, OK, UNREADABLE, Sample, SampleResult
from keras_ovary.data.tables.columns import format_examples
from keras_ovary.data.tables.rows import Row
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.features.size import measure_size
from keras_ovary.imaging.boxes import Box
from keras_ovary.inference.loop import run_steps
from keras_ovary.inference.predictions import format_file_stem, select_key_frame
from keras_ovary.networks.executors import create_executor
from keras_ovary.pipeline.decide import Rule, find_critical_class
from keras_ovary.pipeline.guard import TOLERANCES
from keras_ovary.pipeline.pipeline import INTENDED_USE, Record, find_missing_inputs
from keras_ovary.pipeline.step import OPTIONAL_FIELDS, Runtime
from keras_ovary.pipeline.storage import load_pipeline

# Pixels a side. A region of interest is all that the model sees, so it needs more than a prompt does.
MIN_PROMPT_SIZE, MIN_ROI_SIZE = 8, 32
NORMAL_CLASSES = frozenset({"normal", "healthy", "no lesion"})

Renderer = Callable[[Sample], Record]
"""Further entries for a scan's record, made while its pixels are in memory."""

_UNFAMILIAR_REASONS = {reason for limit in TOLERANCES.values() for reason in (limit.too_low, limit.too_high) if reason}
_MISSING_INPUT_MESSAGES = {
    "box": "has no box, and this model starts from one. Draw a box round the lesion.",
    "mask": "has no outline, and this model reads the expert's. Add it, named as the scan with _mask at the end.",
    "sequence": "has no sequence that this model knows. Choose its sequence, or leave it out.",
}


@dataclass(frozen=True)
class ScanOptions:
    """The user's settings for one scan."""

    box: Box | None = None
    """The prompt of a model that starts from a box; for any other, the region of interest."""
    sequence: str | None = None
    leave_out: bool = False


class Diagnoser:
    def __init__(self, model: str | Path) -> None:
        stored = load_pipeline(Path(model))
        metadata = stored.pipeline.metadata
        supported = {*_MISSING_INPUT_MESSAGES, *(column.name for column in metadata.clinical)}
        if columns := [column for column in metadata.needs if column not in supported]:
            raise Refusal(
                f"{model} cannot be served: it reads table columns that an upload lacks: {', '.join(columns)}. "
                "Use `keras-ovary predict` with a table that has them."
            )
        self.pipeline, self._runtime = stored.pipeline, Runtime(create_executor(stored))

    @property
    def _min_box_size(self) -> int:
        return MIN_PROMPT_SIZE if "box" in self.pipeline.metadata.needs else MIN_ROI_SIZE

    @property
    def _sequences(self) -> list[str]:
        return sorted({name for step in self.pipeline.steps for name in step.sequence_names})

    def describe_model(self) -> Record:
        pipeline, metadata, rule = self.pipeline, self.pipeline.metadata, self.pipeline.rule
        peak_class, critical_class = pipeline.combiner.peak_class, find_critical_class(pipeline.classes, rule.positive)
        return {
            **{name: getattr(metadata, name) for name in ("title", "recipe", "organ", "synthetic", "caveats", "needs")},
            "use": INTENDED_USE,
            "normal_scan_warning": self._format_normal_scan_warning(),
            "min_box_size": self._min_box_size,
            "clinical": [
                {name: getattr(column, name) for name in ("name", "kind", "categories", "unit")}
                for column in metadata.clinical
            ],
            "classes": pipeline.classes,
            "positive": pipeline.positive,
            "critical_class": None if critical_class is None else pipeline.classes[critical_class],
            "threshold": None if rule.floors or rule.positive is None else rule.threshold,
            "inconclusive_band": rule.inconclusive_band,
            "floors": dict(zip(pipeline.classes, rule.floors, strict=False)),
            "peak_class": None if peak_class is None else pipeline.classes[peak_class],
            "voters": pipeline.combiner.members if rule.majority else (),
            "sequences": self._sequences,
            "fused_sequences": pipeline.combiner.sequences,
        }

    def preview_scans(self, directory: Path, render: Renderer) -> Record:
        """What scans the directory holds, without running the model."""
        case = CaseFiles(directory)
        samples = filter(None, map(case.load_sample, case.rows))
        scans = [_describe_scan(sample) | (render(sample) if _is_readable(sample) else {}) for sample in samples]
        case.require_readable_scan()
        return {"scans": scans, "duplicates": case.duplicates, "unused_files": case.unused_files}

    def diagnose_case(
        self,
        directory: Path,
        choices: Mapping[str, ScanOptions],
        clinical: Mapping[str, str] | None = None,
        render: Renderer | None = None,
    ) -> Record:
        """All of the directory's scans as one case.

        `choices` go by the scans' names, as `preview_scans` gives them. `clinical` has a cell for each clinical column
        of the model; an empty one is not known.
        """
        case, cells = CaseFiles(directory), self._validate_cells(clinical or {})
        left_out = _list_left_out(case.rows, choices)
        runtime = replace(self._runtime, optional_fields=OPTIONAL_FIELDS if render else frozenset({"parts"}))
        scans: list[Record] = []
        results, errors = [], []
        for source in filter(None, (case.load_sample(row) for row in case.rows if row.name not in left_out)):
            sample = source
            if _is_readable(source):
                row = self._apply_choice(replace(source.row, cells=cells), choices.get(source.row.name, ScanOptions()))
                errors += self._find_input_errors(row, source)
                if errors:  # The remaining scans are only checked.
                    continue
                [(_, sample)] = run_steps(
                    [self.pipeline], runtime, [row], partial(_replace_row, source), thread_count=1
                )
            results.append(sample.result)
            scan = self._format_scan(len(scans), sample)
            scans.append(scan | (render(sample) if render and _is_readable(sample) else {}))
        raise_if_errors(errors)
        case.require_readable_scan()
        fused, any_has_lesion = self.pipeline.combiner.sequences, any(result.has_lesion for result in results)
        for scan, result in zip(scans, results, strict=True):
            is_fused = not fused or result.row.sequence in fused
            scan["counted"] = scan["status"] == OK and is_fused and (result.has_lesion or not any_has_lesion)
        reasons = [scan["reason"] for scan in scans if scan["reason"]]
        if fused:
            reasons.append(f"A decision needs a lesion on one of these sequences: {', '.join(fused)}.")
        summary = self._format_result(self.pipeline.predict_cases(results)[0], " ".join(dict.fromkeys(reasons)))
        columns = self.pipeline.metadata.clinical
        return summary | {
            "votes": self._count_votes(results),
            "clinical": {
                column.name: None if column.parse_cell(cells[column.name]) is None else cells[column.name]
                for column in columns
            },
            "scans": scans,
            "left_out": left_out,
            "duplicates": case.duplicates,
            "unused_files": case.unused_files,
            "model": self.describe_model(),
        }

    def _format_normal_scan_warning(self) -> str:
        """Empty for a model that has a normal class, or that takes the lesion's location as an input."""
        metadata = self.pipeline.metadata
        classes = {name.replace("_", " ") for name in self.pipeline.classes}
        if classes & NORMAL_CLASSES or metadata.needs_annotation:
            return ""
        effect = "outlines something in most normal scans" if metadata.outline else "classifies normal scans too"
        return f"This model knows no normal class, and {effect}. The result holds only if you see a lesion yourself."

    def _validate_cells(self, clinical: Mapping[str, str]) -> dict[str, str]:
        columns = {column.name: column for column in self.pipeline.metadata.clinical}
        cells = {normalize_name(name): cell.strip() for name, cell in clinical.items()}
        errors = [
            f"The model takes no clinical value named {name}. It takes: {', '.join(columns) or 'none'}."
            for name in cells
            if name not in columns
        ]
        for name, column in columns.items():
            if name in cells:
                errors += column.find_errors([cells[name]])
            else:
                errors.append(f"`clinical` lacks {name}. Give its value, or an empty one if it is not known.")
        raise_if_errors(errors)
        return cells

    def _count_votes(self, results: Sequence[SampleResult]) -> dict[str, int]:
        """By class; empty unless a vote decides."""
        pipeline = self.pipeline
        member_rule = Rule(pipeline.rule.positive, pipeline.rule.threshold)
        voters = pipeline.combiner.members if pipeline.rule.majority else ()
        probabilities = (pipeline.select_member(name).predict_probabilities(results) for name in voters)
        indices = (member_rule.decide(values) for values in probabilities if values is not None)
        return dict(Counter(pipeline.classes[index] for index in indices if index is not None))

    def _format_scan(self, index: int, sample: Sample) -> Record:
        scan = _describe_scan(sample) | self._format_result(
            self.pipeline.predict_image(sample.result), self._get_reason(sample)
        )
        size = None if sample.mask is None else measure_size(sample)
        return scan | {
            "key_frame": self._select_frame(sample),
            "size": size,
            "masks": self._encode_masks(index, sample),
        }

    def _get_reason(self, sample: Sample) -> str:
        if sample.status == NO_LESION:
            return sample.reason or "The model found no lesion to outline. It can miss one."
        if sample.reason in _UNFAMILIAR_REASONS and (organ := self.pipeline.metadata.organ):
            return f"This may not be {'an' if organ[0] in 'aeiou' else 'a'} {organ} scan. {sample.reason}"
        return sample.reason or "The model found nothing to read. Check that any box or outline lies in the scan area."

    def _select_frame(self, sample: Sample) -> int:
        """The frame in which the model's `peak_class` is most probable, if it has one; else the usual key frame."""
        combiner, result = self.pipeline.combiner, sample.result
        if combiner.peak_class is None or combiner.combine_frames(result) is None:
            return select_key_frame(sample)
        # A classifier reads every frame, or those that hold lesion.
        for frames in range(len(sample.frames)), [index for index, _ in sample.get_lesion_frames()]:
            if all(len(result.logits[name]) == len(frames) for name in combiner.members):
                logits = ({name: result.logits[name][[row]] for name in combiner.members} for row in range(len(frames)))
                probabilities = np.array([combiner.combine_frames(result._replace(logits=one)) for one in logits])
                return frames[int(probabilities[:, combiner.peak_class].argmax())]
        return select_key_frame(sample)

    def _apply_choice(self, row: Row, choice: ScanOptions) -> Row:
        row = replace(row, box=choice.box) if "box" in self.pipeline.metadata.needs else replace(row, roi=choice.box)
        sequence = normalize_name(choice.sequence) if choice.sequence else row.sequence
        return replace(row, sequence=sequence if sequence in self._sequences else None)

    def _find_input_errors(self, row: Row, source: Sample) -> list[str]:
        needs = [need for need in self.pipeline.metadata.needs if need in _MISSING_INPUT_MESSAGES]
        errors = [f"{row.name} {_MISSING_INPUT_MESSAGES[need]}" for need in needs if find_missing_inputs([need], [row])]
        if box := row.box or row.roi:
            height, width = source.source_frames.shape[1:3]
            subject = f"The box {' '.join(map(str, box))} of {row.name}"
            if box != box.clip_to(height, width):
                errors.append(f"{subject} reaches outside the scan, which is {width} x {height} pixels. Move it.")
            elif min(box.width, box.height) < self._min_box_size:
                errors.append(f"{subject} is under {self._min_box_size} pixels a side. Draw a larger one.")
        return errors

    def _format_result(self, record: Record, reason: str) -> Record:
        is_ok = record["status"] == OK
        return {
            "decision": record["decision"],
            "possible_classes": record.get("possible_classes"),
            "status": record["status"],
            "reason": record["reason"] if is_ok else reason,
            "probabilities": {name: record[f"p_{name}"] for name in self.pipeline.classes} if is_ok else None,
        }

    def _encode_masks(self, index: int, sample: Sample) -> Record:
        """The files that `predict --out` writes."""
        stacks = {"outline": sample.mask, "parts": sample.parts}
        with tempfile.TemporaryDirectory(prefix="keras-ovary-") as temporary_directory:
            stem = Path(temporary_directory, format_file_stem(index, sample.row.name))
            paths = {
                kind: write_mask(sample.pad_to_source(stack), sample.layout, stem.with_name(f"{stem.name}-{kind}"))
                for kind, stack in stacks.items()
                if stack is not None
            }
            return {
                kind: {"name": path.name, "base64": base64.b64encode(path.read_bytes()).decode()}
                for kind, path in paths.items()
            }


def _is_readable(sample: Sample) -> bool:
    return sample.status != UNREADABLE


def _replace_row(sample: Sample, row: Row) -> Sample:
    return replace(sample, row=row)


def _list_left_out(rows: Sequence[Row], choices: Mapping[str, ScanOptions]) -> list[str]:
    names = [row.name for row in rows]
    errors = [
        f"No scan is named {name}. The scans are {format_examples(names)}." for name in choices if name not in names
    ]
    left_out = [name for name in names if name in choices and choices[name].leave_out]
    raise_if_errors([*errors, "Every scan is left out. Keep at least one."] if left_out == names else errors)
    return left_out


def _describe_scan(sample: Sample) -> Record:
    row = sample.row
    if not _is_readable(sample):
        return {"name": row.name, "status": UNREADABLE, "reason": sample.reason}
    frames, height, width = sample.source_frames.shape[:3]
    return {
        "name": row.name,
        "kind": sample.layout["kind"],
        "width": width,
        "height": height,
        "frames": frames,
        "key_frame": select_key_frame(sample),
        "sequence": row.sequence,
        "box": row.box or row.roi,
        "has_expert_outline": sample.source_mask is not None,
    }
