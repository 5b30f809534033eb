"""The locators that learn the outline from the table's masks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, cast

import numpy as np

from keras_ovary.data.sample import Sample
from keras_ovary.errors import Refusal
from keras_ovary.imaging.augment import Transform
from keras_ovary.imaging.outlines import inscribed_ellipse
from keras_ovary.networks.backbones import get_backbone
from keras_ovary.networks.configs import MAX_DEPTH
from keras_ovary.pipeline.locate import NetworkOutline
from keras_ovary.pipeline.step import Runtime, Step
from keras_ovary.pipeline.view import Orientations, View
from keras_ovary.study.job import Job
from keras_ovary.study.parts.network import NetworkPart
from keras_ovary.study.phrases import describe_orientations
from keras_ovary.study.sampling import EXACT_PROMPT_FRACTION, collect_examples, loosen_box
from keras_ovary.training.losses import CrossEntropyAndDice, get_loss
from keras_ovary.training.plan import TrainingPlan
from keras_ovary.training.schedule import Schedule

BASELINE_BOX_MARGIN = 0.1


@dataclass(frozen=True, kw_only=True)
class UNet(NetworkPart):
    """A locator: a U-Net that learns the outline from the table's masks (Ronneberger et al. 2015).

    Parameters
    ----------
    size : int
        The input's height and width, in pixels; without an `encoder`, a multiple of 16.
    width : int
        The channels of the first stage.
    schedule : Schedule
        How it is trained.
    loss : CrossEntropyAndDice, Tversky, or a Keras loss for masks
        With several outputs, it is summed over them.
    encoder : str, optional
        A built-in ResNet under a light decoder, in place of the published network.
    weights : str
        The encoder's: "hub", "keras", "none" or a directory.
    from_box : bool
        Outline what lies in the row's `box`, not in the whole scan.
    margin, jitter : float
        Fractions of the box's size: added to each side, and the most by which a side moves outward in training.
    z_score : bool
        Standardise each slice by its own mean and deviation.
    augment : Transform, optional
        Applied to training images and their masks.
    finish : {"largest", "smooth", "none"}
        Keep the largest connected component, fill holes and smooth the outline, or keep the mask as it is.
    orientations : int
        Average the outputs for that many of: upright, mirrored, upside down, transposed.

    Examples
    --------
    >>> schedule = ko.Schedule(ko.Unfreeze(1e-3, epochs=20))
    >>> ko.UNet(size=128, width=16, schedule=schedule, from_box=True).required_columns
    ('box',)
    """

    title = "U-Net"
    outputs = ("mask",)
    learns_from_masks = True

    size: int
    width: int
    schedule: Schedule
    loss: Any = CrossEntropyAndDice()  # noqa: RUF009
    encoder: str | None = None
    weights: str = "hub"
    from_box: bool = False
    margin: float = 0.0
    jitter: float = 0.0
    z_score: bool = False
    augment: Transform | None = None
    finish: Literal["smooth", "largest", "none"] = "largest"
    orientations: Orientations = 1

    @property
    def required_columns(self) -> tuple[str, ...]:
        return ("box",) if self.from_box else ()

    def build_plan(self, class_count: int) -> TrainingPlan:
        backbone = get_backbone(self.encoder) if self.encoder else None
        config = {"kind": "unet", "size": self.size, "width": self.width, "encoder": backbone and backbone.name}
        return TrainingPlan(
            config=config | (backbone.make_config(self.size, self.weights) if backbone else {"variant": "hub"}),
            backbone=backbone,
            weights=self.weights,
            schedule=self.schedule,
            loss=get_loss(self.loss),
            standardise="slice" if self.z_score else "pretrained",
        )

    def fit_fold(self, job: Job) -> NetworkOutline:
        target: Literal["box", "scan"] = "box" if self.from_box else "scan"
        view = View(self.size, target, self.margin, z_score=self.z_score, orientations=self.orientations)
        vary_box = partial(loosen_box, self.jitter, EXACT_PROMPT_FRACTION)
        training, validation = (
            collect_examples(job, job.select_masked_rows(rows), job.load_prepared, view, vary_box, with_masks=True)
            for rows in (job.train, job.validation)
        )
        network = job.train_network(self.build_plan(len(job.classes)), training.augment(self.augment), validation)
        return NetworkOutline(network, view, self.finish, job.is_volumetric)

    def list_baselines(self, job: Job, steps: Sequence[Step]) -> Mapping[str, Sequence[Step]]:
        if not self.from_box:
            return {}
        return {
            "inscribed ellipse": [_InscribeEllipse()],
            f"{self.title}, box {BASELINE_BOX_MARGIN:.0%} looser on each side": [_WidenBox(), *steps],
            f"inscribed ellipse, box {BASELINE_BOX_MARGIN:.0%} looser on each side": [_WidenBox(), _InscribeEllipse()],
        }

    def describe_method(self) -> str:
        network = f"a {self.title} of width {self.width}"
        if self.encoder:
            network = f"a light {self.title} decoder on the encoder {get_backbone(self.encoder).describe(self.weights)}"
        source = (
            "the box round the lesion" if self.from_box else "the whole z-scored slice" if self.z_score else "the scan"
        )
        finish = {
            "smooth": " Holes were filled, and the outline was smoothed with a Gaussian window of 15 px.",
            "largest": " The largest connected part was kept.",
            "none": "",
        }
        return (
            f"Lesions were outlined by {network}, from {source} at {self.size} px, "
            + f"with {get_loss(self.loss).describe()}. "
            + (f"Training boxes were loosened by up to {self.jitter:.0%} a side. " if self.jitter else "")
            + (f"Augmentation comprised {self.augment.describe()}. " if self.augment else "")
            + self.schedule.describe()
            + f" {describe_orientations(self.orientations)}".rstrip()
            + finish[self.finish]
        )


@dataclass(frozen=True, kw_only=True)
class UNetPlusPlus(UNet):
    """A `UNet` with nested skip paths, and a loss on every output (Zhou et al. 2018).

    Parameters
    ----------
    level : int
        From 1 to 4. Below 4, the trained network is pruned for faster prediction.
    size, width, schedule, loss, encoder, weights, from_box, margin, jitter, z_score, augment, finish, orientations
        As for `UNet`.

    Examples
    --------
    >>> schedule = ko.Schedule(ko.Unfreeze(1e-3, epochs=20))
    >>> ko.UNetPlusPlus(size=128, width=16, schedule=schedule, level=2).title
    'U-Net++'
    """

    title = "U-Net++"

    level: int = MAX_DEPTH

    def build_plan(self, class_count: int) -> TrainingPlan:
        plan = super().build_plan(class_count)
        return replace(plan, config=plan.config | {"kind": "unet_plus_plus", "depth": MAX_DEPTH})

    def __post_init__(self) -> None:
        if not 1 <= self.level <= MAX_DEPTH:
            raise Refusal(f"U-Net++ is pruned to a level from 1 to {MAX_DEPTH}, but level is {self.level}.")

    def fit_fold(self, job: Job) -> NetworkOutline:
        step = super().fit_fold(job)
        for level in range(1, MAX_DEPTH):
            name, config = self._get_network_name(job, level), job.log.configs[step.network] | {"level": level}
            job.model_cache.prune(step.network, name, config, job.get_weights_path(name))
            job.log.configs[name] = config
        return replace(step, network=self._get_network_name(job, self.level))

    def list_baselines(self, job: Job, steps: Sequence[Step]) -> Mapping[str, Sequence[Step]]:
        names = {level: self._get_network_name(job, level) for level in range(1, MAX_DEPTH + 1) if level != self.level}
        step = cast(NetworkOutline, steps[0])
        pruned = {f"{self.title} at level {level}": [replace(step, network=name)] for level, name in names.items()}
        return {**pruned, **super().list_baselines(job, steps)}

    def describe_method(self) -> str:
        supervision = f"All outputs were supervised, and level {self.level} of {MAX_DEPTH} was used."
        return f"{super().describe_method()} {supervision}"

    @staticmethod
    def _get_network_name(job: Job, level: int) -> str:
        return job.part_name + job.suffix + f"-level{level}" * (level < MAX_DEPTH)


class _InscribeEllipse(Step):
    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        if box := sample.prompt:
            ellipse = inscribed_ellipse(box, sample.area.height, sample.area.width)
            sample.set_mask(np.repeat(ellipse[None], len(sample.frames), axis=0))


class _WidenBox(Step):
    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        sample.box = sample.prompt and sample.prompt.expand(BASELINE_BOX_MARGIN)
