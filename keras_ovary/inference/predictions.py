"""Predictions as plain records, collected one sample at a time. A run's folds and `predict` share this."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from keras_ovary.data.masks.writing import write_outline
from keras_ovary.data.sample import UNREADABLE, Sample, SampleResult
from keras_ovary.imaging.overlap import overlap
from keras_ovary.pipeline.heat_maps import compute_heat_map
from keras_ovary.pipeline.pipeline import Pipeline, Record
from keras_ovary.pipeline.radiomics import average_features

Tables = dict[str, list[Record]]


@dataclass
class PredictionTables:
    cases: list[Record] = field(default_factory=list)
    images: list[Record] = field(default_factory=list)
    members: Tables = field(default_factory=dict)
    rules: Tables = field(default_factory=dict)
    uncalibrated: list[Record] = field(default_factory=list)
    outlines: Tables = field(default_factory=dict)
    features: list[Record] = field(default_factory=list)
    heat: list[Record] = field(default_factory=list)
    history: list[Record] = field(default_factory=list)
    tables: Tables = field(default_factory=dict)

    @classmethod
    def concatenate(cls, parts: Iterable["PredictionTables"]) -> "PredictionTables":
        """Images and cases end up in the order of the cohort."""
        total = cls()
        for part in parts:
            for name, content in vars(part).items():
                if isinstance(content, list):
                    getattr(total, name).extend(content)
                else:
                    for title, records in content.items():
                        getattr(total, name).setdefault(title, []).extend(records)
        total.images.sort(key=lambda image: image["row"])
        first_rows = {image["case"]: image["row"] for image in reversed(total.images)}
        for cases in (total.cases, total.uncalibrated, *total.members.values(), *total.rules.values()):
            cases.sort(key=lambda case: first_rows[case["case"]])
        return total

    def select(self, cases: Container[str]) -> "PredictionTables":
        def select_records(records: list[Record]) -> list[Record]:
            return [record for record in records if record["case"] in cases]

        selected: dict[str, Any] = {
            name: select_records(content)
            if isinstance(content, list)
            else {title: kept for title, records in content.items() if (kept := select_records(records))}
            for name, content in vars(self).items()
        }
        return PredictionTables(**selected)


class PredictionCollector:
    def __init__(
        self, pipeline: Pipeline, fold: str, output_directory: Path | None, mask_format: str = "image"
    ) -> None:
        """Outlines are written under `output_directory`."""
        self._pipeline, self._fold, self._output_directory = pipeline, fold, output_directory
        self._mask_format, self._tables = mask_format, PredictionTables()
        self._results: list[SampleResult] = []

    def add_sample(self, index: int, sample: Sample, **measurements: float) -> None:
        self._results.append(result := sample.result)
        record = {"row": index, "fold": self._fold, **self._pipeline.predict_image(result), "predicted_mask": ""}
        if self._output_directory and self._pipeline.metadata.outline and sample.status != UNREADABLE:
            stem = format_file_stem(index, sample.row.name)
            layers = {"predicted_mask": ("masks", sample.mask)}
            layers |= {} if sample.parts is None else {"predicted_parts": ("parts", sample.parts)}
            for column, (name, labels) in layers.items():
                path = write_outline(
                    sample.pad_to_source(labels), sample, self._output_directory / name / stem, self._mask_format
                )
                record[column] = path.relative_to(self._output_directory).as_posix()
        self._tables.images.append(record | measurements)

    def score_sample(self, sample: Sample) -> None:
        """Compare the sample that was just added with its row's label and mask."""
        ids, metadata = _get_ids(sample), self._pipeline.metadata
        if sample.features:
            self._tables.features.append(ids | {"label": sample.row.label} | average_features(sample))
        if sample.source_mask is None or not sample.source_mask.any():
            return
        if metadata.predicts_outline:
            outline = sample.pad_to_source(sample.mask)
            self._tables.images[-1]["dice"] = self.score_outline(metadata.outline, sample, outline)
        frame = select_key_frame(sample)
        for name in sample.heat:
            heat = compute_heat_map(sample, frame, int(sample.logits[name].mean(axis=0).argmax()), [name])
            lesion = sample.source_mask[frame]
            if heat is not None and heat.any() and lesion.any():
                window = next(patch.box for patch in sample.heat[name] if patch.frame == frame)
                fractions = {
                    "heat": heat[lesion].sum() / heat.sum(),
                    "area": lesion[sample.area.slices][window.slices].mean(),
                }
                self._tables.heat.append(
                    {**ids, "network": name, "peak": bool(lesion.flat[heat.argmax()]), **fractions}
                )

    def score_outline(self, method: str, sample: Sample, outline: np.ndarray) -> float:
        """Against the expert's, at the size of `source_frames`. Returns Dice."""
        ratio = sample.slice_spacing_mm / sample.spacing_mm[0] if sample.slice_spacing_mm and sample.spacing_mm else 1.0
        scores = overlap(outline, np.asarray(sample.source_mask), ratio)
        record = {**_get_ids(sample), "sequence": sample.row.sequence or "", **scores}
        self._tables.outlines.setdefault(method, []).append(record)
        return scores["dice"]

    def predict_cases(self, pipeline: Pipeline) -> list[Record]:
        """The cases so far, as the pipeline or a variant of it decides them."""
        return [{"fold": self._fold, **case} for case in pipeline.predict_cases(self._results)]

    def build_tables(self) -> PredictionTables:
        pipeline, tables = self._pipeline, self._tables
        tables.cases = self.predict_cases(pipeline)
        tables.uncalibrated = self.predict_cases(pipeline.remove_calibration())
        if len(members := pipeline.combiner.members) > 1 or pipeline.case_steps:
            tables.members = {name: self.predict_cases(pipeline.select_member(name)) for name in members}
        return tables


def format_file_stem(index: int, image: str) -> str:
    """The row's number keeps a/img.png and b/img.png apart."""
    return f"{index + 1:04d}-" + re.sub(r"[^\w-]", "_", PureWindowsPath(image).name.partition(".")[0])[:60]


def select_key_frame(sample: Sample) -> int:
    """The frame with the largest outline, else the expert's largest, else the middle one."""
    for mask in sample.mask, sample.source_mask:
        if mask is not None and mask.any():
            return int(np.count_nonzero(mask, axis=(1, 2)).argmax())
    return len(sample.frames) // 2


def _get_ids(sample: Sample) -> Record:
    return {"case": sample.row.case, "patient": sample.row.patient or sample.row.case}
