"""The one-file form of an export, checked against its pipeline and described for an app's developer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from keras_ovary.data.loading import load_sample
from keras_ovary.data.sample import INCONCLUSIVE, Arrays, Sample
from keras_ovary.data.tables.rows import Cohort
from keras_ovary.exporting.agreement import FLOAT32_LIMITS
from keras_ovary.exporting.graph import (
    OMITTED_OUTPUTS,
    PREPROCESSING_STEPS,
    build_single_graph,
    find_obstacles,
    get_input_view,
    is_exact,
    requires_lesion,
)
from keras_ovary.exporting.scans import create_phantom_cohort
from keras_ovary.exporting.trial import TrialResult, remove_guards
from keras_ovary.files import remove_path, write_json, write_text
from keras_ovary.imaging.pixels import to_uint8
from keras_ovary.inference.litert import LiteExecutor, Runner, open_runner
from keras_ovary.inference.loop import run_steps
from keras_ovary.networks.executors import create_executor
from keras_ovary.parallel import count_usable_cores
from keras_ovary.pipeline.combine import FRAMES_PER_PEAK_FRAME, MAX_PEAK_FRAMES
from keras_ovary.pipeline.pipeline import INTENDED_USE, Pipeline
from keras_ovary.pipeline.step import Runtime
from keras_ovary.pipeline.storage import StoredModel
from keras_ovary.pipeline.view import View

DIRECTORY_NAME, MODEL_NAME = "single-file", "model.tflite"
# An exact graph needs few scans to show an error. Any other needs all of them to show how much it differs.
EXACT_SCAN_COUNT = 8
MAX_MEAN_CHANGE = 0.03
TEST_VECTOR_COUNT = 2


@dataclass(frozen=True)
class SingleFile:
    path: str
    """Within the export."""
    bytes: int
    scans: int
    largest_change: float
    """In any probability, against the exported pipeline."""
    mean_change: float
    changed_decisions: int


def write_single_file(
    exported: StoredModel, cohort: Cohort, results: Sequence[TrialResult], scratch_directory: Path, notes: list[str]
) -> SingleFile | None:
    """`results` are the exported pipeline's for the cohort.

    None, with the reason in `notes`, where the graph cannot represent the pipeline or fails its check.
    """
    pipeline, directory = exported.pipeline, exported.directory / DIRECTORY_NAME
    if obstacles := find_obstacles(pipeline):
        notes.append(f"The single file is left out: {'; '.join(obstacles)}.")
        return None
    directory.mkdir()
    view = get_input_view(pipeline)
    networks = {name: exported.get_network_path(name).read_bytes() for name in pipeline.networks}
    byte_count = (directory / MODEL_NAME).write_bytes(build_single_graph(pipeline, view, networks))
    runner, exact = open_runner(directory / MODEL_NAME, count_usable_cores()), is_exact(pipeline)
    pairs = list(_predict_key_frames(exported, view, runner, cohort, results[: EXACT_SCAN_COUNT if exact else None]))
    changes = np.array([np.abs(actual - expected).max() for expected, actual in pairs])
    if violation := _find_violation(changes, exact):
        notes.append(f"The single file is left out: {violation}.")
        remove_path(directory)
        return None
    _write_description(
        pipeline,
        view,
        runner,
        create_phantom_cohort(pipeline, scratch_directory / "test-vectors", TEST_VECTOR_COUNT),
        directory,
    )
    changed_count = sum(pipeline.rule.decide(expected) != pipeline.rule.decide(actual) for expected, actual in pairs)
    return SingleFile(
        f"{DIRECTORY_NAME}/{MODEL_NAME}",
        byte_count,
        len(pairs),
        float(changes.max()),
        float(changes.mean()),
        changed_count,
    )


def _find_violation(changes: np.ndarray, exact: bool) -> str:
    if not changes.size:
        return "no scan got a probability to check it by. Give --data with scans in which the model finds a lesion"
    change, limit = (changes.max(), FLOAT32_LIMITS.largest_change) if exact else (changes.mean(), MAX_MEAN_CHANGE)
    return "" if change <= limit else f"its probabilities differ from the export's by {change:.2g} (limit {limit:g})"


def _predict_key_frames(
    exported: StoredModel, view: View, runner: Runner, cohort: Cohort, results: Sequence[TrialResult]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The pipeline's and the graph's probabilities for one frame of each scan, because the graph pools no frames."""

    def load_key_frame(result: TrialResult) -> Sample:
        sample = load_sample(result.sample_result.row, cohort.options)
        frames = sample.source_frames[[result.key_frame]]
        return replace(sample, source_frames=frames, source_mask=None, source_second_mask=None)

    pipeline = remove_guards(exported.pipeline)
    for _, sample in run_steps([pipeline], Runtime(create_executor(exported)), results, load_key_frame):
        if (expected := pipeline.combiner.combine_frames(sample.result)) is not None:
            yield expected, runner(**_build_inputs(sample, view, runner))["probabilities"][0]


def _build_inputs(sample: Sample, view: View, runner: Runner) -> Arrays:
    """The graph's inputs for the sample's first frame, as an app would prepare them."""
    inputs = {
        "image": view.build_batch(sample, view.find_windows(sample)[:1]),
        "aspect": np.array([sample.area.width / sample.area.height], np.float32),
    }
    return {name: values for name, values in inputs.items() if name in runner.get_input_details()}


def _write_description(pipeline: Pipeline, view: View, runner: Runner, phantoms: Cohort, directory: Path) -> None:
    steps = [step for step in remove_guards(pipeline).steps if type(step) in PREPROCESSING_STEPS]
    load, vectors = partial(load_sample, options=phantoms.options), []
    for number, (_, sample) in enumerate(
        run_steps(steps, Runtime(LiteExecutor({})), phantoms.rows[:TEST_VECTOR_COUNT], load), 1
    ):
        inputs = _build_inputs(sample, view, runner)
        pixels, name = to_uint8(inputs["image"]), f"test-vector-{number}.rgb"
        (directory / name).write_bytes(pixels.tobytes())
        outputs = runner(**inputs | {"image": pixels.astype(np.float32)})
        vectors.append({**inputs, "image": name, **_describe_decision(pipeline, outputs["probabilities"][0])})
    metadata = pipeline.metadata
    description = {
        "title": metadata.title,
        "organ": metadata.organ,
        "synthetic": metadata.synthetic,
        "use": INTENDED_USE,
        "before": [metadata.scaling, *_describe_steps(pipeline, PREPROCESSING_STEPS)],
        "omitted": _describe_steps(pipeline, OMITTED_OUTPUTS),
        "resize": "nearest, by pixel centres" if view.nearest else "area when both sides shrink, else bilinear",
        "signature": "serving_default",
        "inputs": _describe_tensors(inputs),
        "outputs": _describe_tensors(outputs),
        "needs_a_lesion": requires_lesion(pipeline),
        "labels": pipeline.classes,
        "frames": _describe_pooling(pipeline),
        "rule": _describe_rule(pipeline),
        "critical_label": None
        if pipeline.rule.critical_class is None
        else pipeline.classes[pipeline.rule.critical_class],
        "test_vectors": vectors,
    }
    write_json(directory / "model.json", description)
    write_text(directory / "README.md", (resources.files(__package__) / "templates/README.md").read_text("utf-8"))


def _describe_steps(pipeline: Pipeline, descriptions: Mapping[Any, str]) -> list[str]:
    return [descriptions[type(step)] for step in pipeline.steps if type(step) in descriptions]


def _describe_pooling(pipeline: Pipeline) -> dict[str, Any]:
    if (peak_class := pipeline.combiner.peak_class) is None:
        return {"kind": "mean"}
    label = pipeline.classes[peak_class]
    return {"kind": "peak", "label": label, "frames_per_extra": FRAMES_PER_PEAK_FRAME, "max_length": MAX_PEAK_FRAMES}


def _describe_tensors(arrays: Arrays) -> dict[str, Any]:
    return {name: {"shape": values.shape, "type": str(values.dtype)} for name, values in arrays.items()}


def _describe_rule(pipeline: Pipeline) -> dict[str, Any]:
    rule = pipeline.rule
    if rule.floors:
        return {"kind": "floors", "least": rule.floors}
    if rule.positive is None:
        return {"kind": "most probable"}
    return {"kind": "threshold", "positive": pipeline.positive, "threshold": rule.threshold, "inconclusive": rule.band}


def _describe_decision(pipeline: Pipeline, probabilities: np.ndarray) -> dict[str, Any]:
    index = pipeline.rule.decide(probabilities)
    return {"probabilities": probabilities, "decision": INCONCLUSIVE if index is None else pipeline.classes[index]}
