"""One job: fit a partition, predict its test rows, and store the result atomically."""

import hashlib
import json
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from keras_ovary.data.cache import DiskCache, load_arrays, pack_json, save_arrays, unpack_json
from keras_ovary.data.clinical.model_names import CLINICAL, IMAGE
from keras_ovary.data.sample import Arrays, Sample
from keras_ovary.files import format_json, remove_path, write_atomically, write_json
from keras_ovary.inference.loop import run_steps
from keras_ovary.inference.predictions import PredictionCollector, PredictionTables
from keras_ovary.pipeline.clinical import ClinicalFusion
from keras_ovary.pipeline.decide import Rule
from keras_ovary.pipeline.format.serialization import encode_value
from keras_ovary.pipeline.pipeline import ModelMetadata, Pipeline
from keras_ovary.pipeline.step import OPTIONAL_FIELDS, Runtime, apply_steps
from keras_ovary.pipeline.storage import NETWORKS, save_pipeline
from keras_ovary.reporting.scans.previews import PreviewStore
from keras_ovary.runs.design import Design
from keras_ovary.runs.directory import RunDirectory
from keras_ovary.study.fitting import FittedStudy, fit_study, list_fusions
from keras_ovary.study.job import Job, SampleSource
from keras_ovary.study.splits import FINAL, TEST, Partition
from keras_ovary.study.study import Study
from keras_ovary.training.model_cache import ModelCache

_TRAINING_SUFFIXES = (".history", ".checkpoint")


@dataclass(frozen=True, kw_only=True)
class JobRunner:
    design: Design
    metadata: ModelMetadata
    seed: int
    source: SampleSource
    model_cache: ModelCache
    directory: RunDirectory

    @classmethod
    def create(
        cls, design: Design, metadata: ModelMetadata, seed: int, directory: RunDirectory, cache_directory: Path
    ) -> "JobRunner":
        """For one process. No other process may use `cache_directory`."""
        model_cache = ModelCache(cache_directory)
        runtime = Runtime(model_cache.networks, DiskCache(directory.work / "cache"))
        source = SampleSource(
            design.rows, design.groups, directory.samples, runtime, design.options, design.clinical_columns
        )
        return cls(
            design=design, metadata=metadata, seed=seed, source=source, model_cache=model_cache, directory=directory
        )

    @property
    def previews(self) -> PreviewStore:
        return PreviewStore(self.directory.work / "previews")

    @property
    def model_directory(self) -> Path:
        """The last partition's pipeline: under `work` until it is published."""
        return self.directory.model if self.directory.model.exists() else self.directory.work / "model"

    def get_result_path(self, partition: Partition) -> Path:
        return self.directory.work / f"result-{partition.name}.safetensors"

    def read_result(self, partition: Partition) -> dict[str, Any]:
        return dict(unpack_json(load_arrays(self.get_result_path(partition))["json"]))

    def create_job(self, partition: Partition) -> Job:
        return Job(
            name=partition.name,
            seed=self.seed,
            classes=self.design.classes,
            train=partition.train,
            validation=partition.validation,
            source=self.source,
            model_cache=self.model_cache,
            directory=self.directory.work / f"job-{partition.name}",
        )

    def get_study(self, partition: Partition) -> Study:
        """Comparators are fitted only where the report shows their results."""
        study = self.design.study
        return study if partition.test and partition.repeat == 1 else replace(study, beside={})

    def format_title(self, partition: Partition) -> str:
        name = partition.name.partition("-repeat")[0]
        fold = f"Fold {name} of {len(self.design.partitions) - 1}"
        fold += f", without the centre {partition.centre!r}" * bool(partition.centre)
        repeat = f", repeat {partition.repeat} of {len(self.design.further_repeats) + 1}" * (partition.repeat > 1)
        return {FINAL: "Final model, on all patients", TEST: "Training"}.get(name, fold) + repeat

    def run_job(self, partition: Partition) -> None:
        started, job = time.monotonic(), self.create_job(partition)
        fitted = fit_study(self.get_study(partition), job, self.design.positive, self.metadata)
        seconds = {"fit": time.monotonic() - started}
        tables = self._predict_test_rows(fitted, partition) if partition.test else PredictionTables()
        tables.history, tables.tables = job.log.history, job.log.tables
        seconds["test"] = time.monotonic() - started - seconds["fit"]
        if partition is self.design.partitions[-1]:
            self._store(fitted.pipeline, job)
        result = {
            "summary": {"seconds": seconds, "fitted": self._compute_digest(fitted.pipeline)},
            "predictions": vars(tables),
            "methods": job.log.methods,
            "caveats": job.log.caveats,
        }
        save_arrays(self.get_result_path(partition), {"json": pack_json(json.loads(format_json(result)))})
        remove_path(job.directory)

    def _predict_test_rows(self, fitted: FittedStudy, partition: Partition) -> PredictionTables:
        """Only the first repeat leaves masks and previews."""
        pipeline, study, is_first = fitted.pipeline, self.get_study(partition), partition.repeat == 1
        runtime = replace(self.source.runtime, optional_fields=OPTIONAL_FIELDS if is_first else frozenset())
        collector = PredictionCollector(pipeline, partition.name, self.directory.path if is_first else None)
        previews = self.previews

        def add_preview(index: int, sample: Sample) -> None:
            if is_first:
                previews.add(index, sample, pipeline)

        steps = [pipeline, *fitted.comparators]
        for index, sample in run_steps(steps, runtime, partition.test, self.source.load, "Testing", add_preview):
            collector.add_sample(index, sample)
            collector.score_sample(sample)
            if is_first and sample.source_mask is not None and sample.source_mask.any():
                for title, route in fitted.baselines.items():
                    baseline = apply_steps(route, self.source.load(index), runtime)
                    collector.score_outline(title, baseline, baseline.pad_to_source(baseline.mask))
                if sample.source_second_mask is not None:
                    collector.score_outline("second reading", sample, sample.source_second_mask)
        tables = collector.build_tables()
        variants = {name: pipeline.select_member(name) for name in study.beside}
        if study.clinical:
            variants |= _separate_models(pipeline, study)
            if len(study.members) == 1 and not study.combine:  # That member is the image model.
                tables.members.clear()
        variants |= {" + ".join(fusion): pipeline.select_sequences(fusion) for fusion in list_fusions(fitted.sequences)}
        tables.members |= {name: collector.predict_cases(variant) for name, variant in variants.items()}
        rules = study.decide.list_variants(pipeline.rule)
        tables.rules = {name: collector.predict_cases(replace(pipeline, rule=rule)) for name, rule in rules.items()}
        return tables

    def _store(self, pipeline: Pipeline, job: Job) -> None:
        with write_atomically(self.directory.work / "model", replace_directory=True) as temporary_path:
            (temporary_path / NETWORKS).mkdir(parents=True)
            for path in (path for name in pipeline.networks for path in (job.directory / NETWORKS).glob(f"{name}.*")):
                if path.suffix not in _TRAINING_SUFFIXES:
                    shutil.copyfile(path, temporary_path / NETWORKS / path.name)
            pipeline = replace(pipeline, metadata=replace(pipeline.metadata, merge=self.design.shared_merges))
            save_pipeline(pipeline, temporary_path, "keras", self.design.training_record)
            if job.log.policies:
                write_json(temporary_path / "augmentation-policy.json", job.log.policies)

    def _compute_digest(self, pipeline: Pipeline) -> str:
        """Of everything that was fitted: equal digests mean equal pipelines."""
        arrays: Arrays = {}
        digest = hashlib.sha256(format_json(encode_value(pipeline, arrays)).encode())
        models = self.model_cache.networks.models
        for array in (
            *arrays.values(),
            *(weight for name in pipeline.networks for weight in models[name].get_weights()),
        ):
            digest.update(array.tobytes())
        return digest.hexdigest()


def _separate_models(pipeline: Pipeline, study: Study) -> dict[str, Pipeline]:
    """The image model and the clinical model of a combined one. Both score the same cases, at the threshold 0.5."""
    *earlier_steps, fusion = pipeline.case_steps
    assert isinstance(fusion, ClinicalFusion)
    rule = Rule(pipeline.rule.positive, critical_class=pipeline.rule.critical_class)
    image_rule = replace(rule, majority=study.classify.majority and not study.combine)
    return {
        IMAGE: replace(pipeline, case_steps=tuple(earlier_steps), rule=image_rule),
        CLINICAL: replace(pipeline, case_steps=(fusion.select_clinical_model(),), rule=Rule(rule.positive)),
    }
