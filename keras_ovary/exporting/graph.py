"""A pipeline of networks as one graph, from a resized image to calibrated probabilities."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_ovary.exporting import second_pass
from keras_ovary.exporting.linking import Linker, Tensor
from keras_ovary.pipeline.classify import NetworkClassifier
from keras_ovary.pipeline.combine import Calibration, Combiner
from keras_ovary.pipeline.estimators import MAX_STANDARD_DEVIATIONS, RadialBasis
from keras_ovary.pipeline.guard import Guard
from keras_ovary.pipeline.joint import ProbeClassifier, TwoPassOutline
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.pipeline.prepare import DopplerInpainting, ScanAreaCrop
from keras_ovary.pipeline.radiomics import Components
from keras_ovary.pipeline.registry import get_registration
from keras_ovary.pipeline.step import Step
from keras_ovary.pipeline.view import View

PREPROCESSING_STEPS = {
    ScanAreaCrop: "Crop to the scan area, leaving out the scanner's banner and margins.",
    DopplerInpainting: "Paint over Doppler colour (Telea's method), or give only scans without it.",
    Guard: "Make sure that it is a scan of the kind that the model learned from: the graph declines nothing.",
}
# These steps change neither a status nor a probability.
OMITTED_OUTPUTS = {Components: "The hypoechoic and hyperechoic components of the lesion."}
# The second pass crops from the input, which therefore has a higher resolution than the first pass reads.
JOINT_INPUT_SCALE = 2
# As in `View`, after upright. Each is its own inverse.
_ORIENTATIONS = (
    lambda image: {"image": tf.reverse(image, [2])},
    lambda image: {"image": tf.reverse(image, [1])},
    lambda image: {"image": tf.transpose(image, [0, 2, 1, 3])},
)


class Graph(Linker):
    """Step converters assign its named tensors, as steps assign a sample's fields."""

    def __init__(self, view: View, networks: Mapping[str, bytes]) -> None:
        super().__init__()
        self.input = self.add_input("image", (1, view.size, view.size, 3))
        self.networks = networks
        self.logits: dict[str, Tensor] = {}
        self.fields: dict[str, Tensor] = {}

    @cached_property
    def aspect(self) -> Tensor:
        """The image's width over its height before it was stretched. It is an input only if a step reads it."""
        return self.add_input("aspect", (1,))


class StepConverter(NamedTuple):
    """How one kind of step enters the graph."""

    add: Callable[[Graph, Any], None]
    get_view: Callable[[Any], View | None]
    """How the graph's image must be cropped for this step, if it reads it."""
    is_exact: bool = True
    """It computes the same values as the step."""
    requires_lesion: Callable[[Any], bool] = lambda step: False
    """Whether the step gives no probabilities where its outline is empty."""


def find_obstacles(pipeline: Pipeline) -> list[str]:
    """Each reason why one graph cannot represent the pipeline; empty if it can."""
    if columns := ", ".join(column.name for column in pipeline.metadata.clinical):
        return [
            f"the model reads clinical columns ({columns}), and the graph reads only an image. `predict` and `serve` "
            "take those columns with this export. For an app, export a run without them"
        ]
    obstacles, is_graph_started = [], False
    for step in pipeline.steps:
        if type(step) in STEP_CONVERTERS:
            is_graph_started = True
        elif type(step) not in PREPROCESSING_STEPS | OMITTED_OUTPUTS:
            obstacles.append(f"the step {_format_step(step)} has no TFLite operators")
        elif is_graph_started and type(step) in PREPROCESSING_STEPS and not step.is_guard:
            obstacles.append(f"the step {_format_step(step)} changes the pixels after a network has read them")
    obstacles += [
        f"the case step {_format_step(step)} reads a whole case, and the graph reads one image"
        for step in pipeline.case_steps
    ]
    views = _collect_views(pipeline)
    if len(views) > 1:
        obstacles.append(f"the networks read {len(views)} different sizes or crops of a scan, and the graph reads one")
    if any(view.target != "scan" or view.z_score for view in views):
        obstacles.append("a network reads a cropped lesion or a z-scored slice, and the graph reads the whole scan")
    if pipeline.rule.majority:
        obstacles.append("the classifiers vote, and the graph returns only their mean")
    return list(dict.fromkeys(obstacles))


def get_input_view(pipeline: Pipeline) -> View:
    """How the graph's input is cropped from a scan, for a pipeline without obstacles."""
    (view,) = _collect_views(pipeline)
    return view


def requires_lesion(pipeline: Pipeline) -> bool:
    return any(STEP_CONVERTERS[type(step)].requires_lesion(step) for step in _list_graph_steps(pipeline))


def is_exact(pipeline: Pipeline) -> bool:
    return all(STEP_CONVERTERS[type(step)].is_exact for step in _list_graph_steps(pipeline))


def build_single_graph(pipeline: Pipeline, view: View, networks: Mapping[str, bytes]) -> bytes:
    graph = Graph(view, networks)
    for step in _list_graph_steps(pipeline):
        STEP_CONVERTERS[type(step)].add(graph, step)
    outline = {"mask": graph.fields["mask"]} if "mask" in graph.fields else {}
    return graph.serialize({"probabilities": _add_combiner(graph, pipeline.combiner), **outline})


def _collect_views(pipeline: Pipeline) -> set[View]:
    return {
        replace(view, orientations=1)
        for step in _list_graph_steps(pipeline)
        if (view := STEP_CONVERTERS[type(step)].get_view(step))
    }


def _format_step(step: Step) -> str:
    registration = get_registration(type(step))
    return type(step).__name__ + (f" ({registration.name!r})" if registration and registration.module else "")


def _list_graph_steps(pipeline: Pipeline) -> list[Any]:
    return [step for step in pipeline.steps if type(step) in STEP_CONVERTERS]


def _add_classifier(graph: Graph, step: NetworkClassifier) -> None:
    passes = _add_orientations(graph, step.network, step.view, graph.input)
    graph.logits[step.name] = _add_mean(graph, [outputs["logits"] for outputs in passes])


def _add_two_pass_outline(graph: Graph, step: TwoPassOutline) -> None:
    image_size = graph.get_shape(graph.input)[1]

    def add_pass(view: View, image: Tensor) -> dict[str, Tensor]:
        passes = _add_orientations(graph, step.network, view, image)
        passes = [outputs | graph.add_function(_apply_sigmoid, mask=outputs["mask"]) for outputs in passes]
        return {name: _add_mean(graph, [outputs[name] for outputs in passes]) for name in ("features", "probabilities")}

    def downscale_image(image: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"image": tf.nn.avg_pool2d(image, JOINT_INPUT_SCALE, JOINT_INPUT_SCALE, "VALID")}

    def crop_lesion(image: tf.Tensor, aspect: tf.Tensor, probabilities: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = tf.image.resize(probabilities, (image_size, image_size))
        mask = second_pass.threshold_outline(probabilities)
        window = second_pass.find_window(mask, step.crop_view.margin, aspect[0])
        crop = second_pass.crop_image(image, window, step.crop_view.size)
        return {"crop": crop, "probabilities": probabilities, "window": window, "has_lesion": tf.reduce_max(mask)[None]}

    def merge_outlines(
        probabilities: tf.Tensor, crop_probabilities: tf.Tensor, window: tf.Tensor, has_lesion: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        blended = second_pass.blend_probabilities(probabilities, crop_probabilities, window)
        return {"mask": second_pass.threshold_outline(probabilities + has_lesion * (blended - probabilities))}

    def average_features(first: tf.Tensor, second: tf.Tensor, has_lesion: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"value": first + has_lesion * (second - first) / 2}

    first = add_pass(step.scan_view, graph.add_function(downscale_image, image=graph.input)["image"])
    crop_outputs = graph.add_function(
        crop_lesion, image=graph.input, aspect=graph.aspect, probabilities=first["probabilities"]
    )
    second = add_pass(step.crop_view, crop_outputs.pop("crop"))
    graph.fields |= graph.add_function(merge_outlines, **crop_outputs, crop_probabilities=second["probabilities"])
    pooled = graph.add_function(
        average_features, first=first["features"], second=second["features"], has_lesion=crop_outputs["has_lesion"]
    )
    graph.fields["embedding"] = pooled["value"]


def _add_probe(graph: Graph, step: ProbeClassifier) -> None:
    def compute_logits(features: tf.Tensor) -> dict[str, tf.Tensor]:
        values, estimator = (features - step.scaler.mean) / step.scaler.scale, step.estimator
        values = tf.clip_by_value(values, -MAX_STANDARD_DEVIATIONS, MAX_STANDARD_DEVIATIONS)
        if isinstance(estimator, RadialBasis):
            values = tf.exp(-estimator.gamma * tf.reduce_sum((values - estimator.support) ** 2, axis=1))[None]
            estimator = estimator.linear
        return {"logits": values @ estimator.weights.astype(np.float32) + estimator.bias}

    graph.logits[step.name] = graph.add_function(compute_logits, features=graph.fields["embedding"])["logits"]


def _apply_sigmoid(mask: tf.Tensor) -> dict[str, tf.Tensor]:
    return {"probabilities": tf.sigmoid(mask)}


def _add_orientations(graph: Graph, network: str, view: View, image: Tensor) -> list[dict[str, Tensor]]:
    """The network's outputs in each of the view's orientations, with any mask restored to upright."""
    passes = [graph.add_network(graph.networks[network], image=image)]
    for orient in _ORIENTATIONS[: view.orientations - 1]:
        passes.append(graph.add_network(graph.networks[network], **graph.add_function(orient, image=image)))
        if "mask" in passes[-1]:
            passes[-1]["mask"] = graph.add_function(orient, image=passes[-1]["mask"])["image"]
    return passes


def _add_combiner(graph: Graph, combiner: Combiner) -> Tensor:
    def add_calibration(name: str) -> Tensor:
        calibration = combiner.calibrations.get(name, Calibration())
        return graph.add_function(
            lambda logits: {"value": tf.nn.softmax(logits / calibration.temperature + list(calibration.offset))},
            logits=graph.logits[name],
        )["value"]

    return _add_mean(graph, [add_calibration(name) for name in combiner.members])


def _add_mean(graph: Linker, tensors: list[Tensor]) -> Tensor:
    if len(tensors) == 1:
        return tensors[0]
    return graph.add_function(_compute_mean, **{f"part{number}": tensor for number, tensor in enumerate(tensors)})[
        "mean"
    ]


def _compute_mean(**parts: tf.Tensor) -> dict[str, tf.Tensor]:
    first, *others = parts.values()
    return {"mean": sum(others, first) / len(parts)}


STEP_CONVERTERS: dict[type, StepConverter] = {
    NetworkClassifier: StepConverter(_add_classifier, lambda step: step.view),
    TwoPassOutline: StepConverter(
        _add_two_pass_outline,
        lambda step: replace(step.scan_view, size=JOINT_INPUT_SCALE * step.scan_view.size),
        is_exact=False,
        requires_lesion=lambda step: not step.has_normal_class,
    ),
    ProbeClassifier: StepConverter(_add_probe, lambda step: None),
}
