"""The registry of built-in backbones. A module imports Keras only inside the methods that build or load a graph."""

from collections.abc import Callable
from typing import Any

from keras_ovary.errors import Refusal
from keras_ovary.networks.backbones import dinov2, inception_v3, mobilenet, mobilenet_v2, resnet, vgg16
from keras_ovary.networks.backbones.base import BaseBackbone
from keras_ovary.networks.backbones.built_in import BuiltInBackbone
from keras_ovary.networks.backbones.custom import Backbone

BackboneLike = str | BaseBackbone | Callable[..., Any]

BACKBONES: dict[str, BuiltInBackbone] = {
    backbone.name: backbone
    for module in (inception_v3, vgg16, resnet, mobilenet_v2, dinov2, mobilenet)
    for backbone in module.BACKBONES
}


def get_backbone(backbone: BackboneLike) -> BaseBackbone:
    """Resolve a registered name, or a function that returns a `keras.Model`."""
    if not isinstance(backbone, str):
        return backbone if isinstance(backbone, BaseBackbone) else Backbone(backbone)
    if backbone not in BACKBONES:
        raise Refusal(f"There is no backbone named {backbone!r}. Choose one of: {', '.join(BACKBONES)}.")
    return BACKBONES[backbone]
