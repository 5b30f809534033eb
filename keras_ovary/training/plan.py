"""Everything about one network's training but its data and seed. Imports no Keras."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from keras_ovary.errors import Refusal
from keras_ovary.networks.backbones.base import BaseBackbone
from keras_ovary.networks.configs import NetworkConfig, validate_config
from keras_ovary.training.losses import Loss
from keras_ovary.training.schedule import Schedule

Standardise = Literal["pretrained", "training set", "slice"]
Epoch = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    config: NetworkConfig
    backbone: BaseBackbone | None
    weights: str
    schedule: Schedule
    loss: Loss
    standardise: Standardise = "pretrained"
    views: int | None = None
    """With a number, each example has that many fixed variations, and frozen layers see each of them once."""

    @property
    def class_count(self) -> int | None:
        """None for a network that predicts masks."""
        return self.config.get("classes")

    @property
    def output(self) -> str:
        """The output that the loss reads."""
        return {"unet": "mask", "joint": "mask", "unet_plus_plus": "levels"}.get(self.config["kind"], "logits")

    @property
    def score_name(self) -> str:
        return "val_accuracy" if self.class_count else "val_dice"

    def validate(self) -> None:
        """Raise a Refusal for whatever would fail in training, storage or export."""
        validate_config(self.config)
        if self.standardise not in get_args(Standardise):
            raise Refusal(f"`standardise` must be one of {get_args(Standardise)}; got {self.standardise!r}.")
        self.loss.validate(self.class_count)
        self.schedule.validate(self.score_name)
        if self.backbone:
            self.backbone.validate(self.config, self.weights, self.standardise)
