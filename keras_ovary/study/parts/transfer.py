"""A recipe's pretrained networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from keras_ovary.data.checks.cohort import detect_doppler
from keras_ovary.data.sample import Sample
from keras_ovary.errors import Refusal
from keras_ovary.imaging.augment import Transform
from keras_ovary.networks.backbones import BackboneLike, get_backbone
from keras_ovary.pipeline.classify import NetworkClassifier
from keras_ovary.pipeline.locate import ExpertOutline
from keras_ovary.pipeline.step import apply_steps
from keras_ovary.pipeline.view import Orientations, View
from keras_ovary.study.job import Job
from keras_ovary.study.part import Part, Workload
from keras_ovary.study.parts.autoaugment import FastAutoAugment
from keras_ovary.study.parts.network import NetworkPart
from keras_ovary.study.phrases import describe_orientations
from keras_ovary.study.sampling import EXACT_CROP_FRACTION, collect_examples, compute_balancing_weights, loosen_box
from keras_ovary.training.examples import Examples, format_settings
from keras_ovary.training.losses import CrossEntropy, get_loss
from keras_ovary.training.plan import Standardise, TrainingPlan
from keras_ovary.training.schedule import Cosine, Head, Schedule, Unfreeze

HEAD_THEN_ALL = Schedule(Head(1e-3, 5), Unfreeze(1e-4, 10), decay=Cosine(), batch_norm="held")


@dataclass(frozen=True)
class Transfer(NetworkPart):
    """A classifier: a backbone, usually pretrained, under a new head.

    Parameters
    ----------
    backbone : str, callable or Backbone
        A built-in name such as "resnet18", a `keras.applications` constructor, or a function that returns a
        `keras.Model`; see `Backbone`.
    size : int
        The input's height and width, in pixels.
    weights : str, optional
        "hub", "keras", "none" for a random start, or a directory that `fetch_weights` filled. By default the
        backbone's pretrained weights, or those that its function returns.
    hidden : int
        The units of a dense layer in the head; 0 for a linear head.
    dropout : float
        The dropout rate before the last layer.
    attention : bool
        Use attention gates on a ResNet's second and third stage in place of the dense head.
    crop : {"scan", "lesion"}, optional
        By default the lesion where the study outlines one, else the scan.
    margin : float
        Added to each side of the lesion's box, as a fraction of its size.
    jitter : float
        In training, each side of the box moves outward by up to this fraction of its size.
    nearest : bool
        Resize with nearest-neighbour interpolation.
    standardise : {"pretrained", "training set", "slice"}
        Scale the input as the weights expect, by the training set's mean and deviation, or by each slice's.
    augment : Transform or FastAutoAugment, optional
        Applied to training images.
    views : int, optional
        Fix that many augmented variations of each image, so that frozen blocks are computed only once for each.
    orientations : int
        Average the outputs for that many of: upright, mirrored, upside down, transposed.
    loss : CrossEntropy, Focal, or a Keras loss
        A Keras loss gets logits or probabilities, and one-hot or integer labels, as it needs.
    balance : {"class", "class and modality"} or None
        The strata that sample weights make equally important.
    schedule : Schedule
        By default 5 epochs for the head, then 10 for the whole network.

    Examples
    --------
    >>> ko.Transfer("resnet18", size=128, schedule=ko.Schedule(ko.Head(1e-3, epochs=5))).default_name
    'resnet18'
    """

    backbone: BackboneLike
    size: int = 224
    weights: str | None = None
    hidden: int = 0
    dropout: float = 0.0
    attention: bool = False
    crop: Literal["scan", "lesion"] | None = None
    margin: float = 0.0
    jitter: float = 0.0
    nearest: bool = False
    standardise: Standardise = "pretrained"
    augment: Transform | FastAutoAugment | None = None
    views: int | None = None
    orientations: Orientations = 1
    loss: Any = CrossEntropy()  # noqa: RUF009
    balance: Literal["class", "class and modality"] | None = "class"
    schedule: Schedule = HEAD_THEN_ALL

    def __post_init__(self) -> None:
        if self.views is not None and (self.views < 1 or self.attention or isinstance(self.augment, FastAutoAugment)):
            raise Refusal(
                f"`views` must be at least 1, and excludes `attention` and FastAutoAugment; got {self.views}."
            )

    @property
    def is_balanced(self) -> bool:
        return self.balance is not None

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("mask",) if self.crop == "lesion" else ()

    @property
    def default_name(self) -> str:
        return "attention" if self.attention else get_backbone(self.backbone).name

    def resolve_defaults(self, available_fields: frozenset[str]) -> Part:
        return replace(self, crop=self.crop or ("lesion" if "mask" in available_fields else "scan"))

    def count_examples_per_scan(self, workload: Workload) -> float:
        return workload.lesion_frames_per_scan if self.crop == "lesion" else workload.frames_per_scan

    def estimate_seconds(self, workload: Workload) -> float:
        seconds = super().estimate_seconds(workload)
        if isinstance(self.augment, FastAutoAugment):
            example_count = round(workload.training_scan_count * self.count_examples_per_scan(workload))
            seconds += self.augment.estimate_seconds(workload, self.build_plan(workload.class_count), example_count)
        return seconds

    def build_plan(self, class_count: int) -> TrainingPlan:
        backbone = get_backbone(self.backbone)
        weights = str(self.weights or backbone.default_weights)
        config = {"backbone": backbone.name, **backbone.make_config(self.size, weights), "size": self.size}
        head = (
            {"kind": "attention"}
            if self.attention
            else {"kind": "classifier", "hidden": self.hidden, "dropout": self.dropout}
        )
        return TrainingPlan(
            config={**head, **config, "classes": class_count},
            backbone=backbone,
            weights=weights,
            schedule=self.schedule,
            loss=get_loss(self.loss),
            standardise=self.standardise,
            views=self.views,
        )

    def fit_fold(self, job: Job) -> NetworkClassifier:
        view = View(
            self.size, self.crop or "scan", self.margin, self.nearest, self.standardise == "slice", self.orientations
        )
        training, validation = (
            self._collect_examples(job, view, job.train),
            self._collect_examples(job, view, job.validation),
        )
        plan, augment = self.build_plan(len(job.classes)), self.augment
        if isinstance(augment, FastAutoAugment):
            augment = augment.search(job.part_name, job, plan, training)
        network = job.train_network(plan, training.augment(augment), validation)
        return NetworkClassifier(network, job.part_name, view)

    def _collect_examples(self, job: Job, view: View, rows: Sequence[int]) -> Examples:
        # The expert's outlines give crops that are on the lesion and the same in every fold. They are used only if
        # all rows have one, or the kind of crop could leak the label.
        all_rows = job.train + job.validation
        uses_expert = len(job.select_masked_rows(all_rows)) == len(all_rows)

        def load(index: int) -> Sample:
            if view.target == "lesion" and not uses_expert:
                return job.load_located(index)
            steps = [ExpertOutline()] if view.target == "lesion" else []
            return apply_steps(steps, job.load_prepared(index), job.source.runtime)

        vary_box = partial(loosen_box, self.jitter, EXACT_CROP_FRACTION) if view.target == "lesion" else None
        variation = format_settings(self.crop, self.margin, self.jitter, self.nearest, self.augment)
        examples = replace(collect_examples(job, rows, load, view, vary_box, with_masks=False), variation=variation)
        if self.balance is None:
            return examples
        modalities = [self.balance == "class and modality" and _is_doppler(job, key.row) for key in examples.keys]
        weights = compute_balancing_weights(list(zip(examples.labels, modalities, strict=True)))
        # A class that lacks one modality must still weigh as much as the others.
        totals = np.bincount(examples.labels, weights)
        return replace(examples, weights=weights * len(weights) / np.count_nonzero(totals) / totals[examples.labels])

    def describe_method(self) -> str:
        head = f"a dense layer of {self.hidden} units" if self.hidden else "a linear head"
        head = (
            "two attention gates" if self.attention else head + (f" and dropout {self.dropout:g}" * bool(self.dropout))
        )
        scaling = {
            "pretrained": "",
            "training set": ", standardised on the training set",
            "slice": ", z-scored by slice",
        }
        weighting = f" weighted by {self.balance}" if self.balance else ""
        backbone = get_backbone(self.backbone)
        sentences = [
            f"{backbone.describe(str(self.weights or backbone.default_weights))} and {head} read "
            f"{'the crop round the lesion' if self.crop == 'lesion' else 'each scan'} at {self.size} px"
            f"{scaling[self.standardise]}, with {get_loss(self.loss).describe()}{weighting}.",
            self.augment and f"Augmentation comprised {self.augment.describe()}.",
            self.views and f"Wherever frozen layers were cached, each image had {self.views} fixed variations.",
            self.schedule.describe(),
            self._describe_batch_norm(),
            describe_orientations(self.orientations),
        ]
        return " ".join(str(sentence) for sentence in sentences if sentence)

    def _describe_batch_norm(self) -> str:
        has_batch_norm = get_backbone(self.backbone).has_batch_norm
        subject = "BatchNorm statistics" if has_batch_norm else "Any BatchNorm statistics"
        is_estimated = self.weights == "none" or self.standardise != "pretrained"
        if self.schedule.batch_norm == "held":
            treatment = "measured on the training set and then held" if is_estimated else "held"
        elif self.views:
            treatment = f"{'set once to' if is_estimated else 'moved once towards'} the training set's in frozen layers"
        else:
            treatment = "kept updating in all layers"
        return "" if has_batch_norm is False else f"{subject} were {treatment}."


def _is_doppler(job: Job, index: int) -> bool:
    """From the table, else from the pixels."""
    if (is_doppler := job.source.rows[index].doppler) is not None:
        return is_doppler

    def detect() -> dict[str, np.ndarray]:
        return {"is_doppler": np.array([bool(detect_doppler(job.source.load(index)))])}

    return bool(job.source.runtime.cache(f"doppler|{index}", detect)["is_doppler"][0])
