"""The interface that every backbone implements, built in or the user's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from keras import KerasTensor, Layer

NetworkConfig = dict[str, Any]
# The value of `weights` that keeps whatever a backbone's function returns.
OWN_WEIGHTS = "own"


@dataclass(frozen=True)
class Scaling:
    """The input that a set of weights expects: (pixel - mean) / std for RGB in 0..255, then optionally BGR order."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False


IMAGENET = Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
SYMMETRIC = Scaling((127.5, 127.5, 127.5), (127.5, 127.5, 127.5))
CAFFE = Scaling((123.68, 116.779, 103.939), (1.0, 1.0, 1.0), bgr=True)


class Graph(NamedTuple):
    images: KerasTensor
    feature_maps: list[KerasTensor]
    """(N, height, width, channels), bottom to top. A classifier reads the last."""
    pooled: KerasTensor | None = None
    """(N, channels), from a backbone that reduces its last map itself."""


class Architecture(ABC):
    """The part of a backbone that a stored model needs.

    Its layers, and no others, are named "block.part". A block reads nothing but the previous block's last output.
    """

    title: str
    stage_count = 0
    """The number of resolutions, from stride 2 downwards, that a decoder or attention gates can read."""
    read_blocks: tuple[int, ...] = ()
    """The blocks, counted from 0, that a joint network reads by default; empty if it cannot be an encoder."""

    @abstractmethod
    def build_graph(self, config: NetworkConfig, dtype: str) -> Graph:
        """With random weights. It takes float32 RGB in 0..255, through a layer named "standardise"."""

    def find_config_errors(self, config: NetworkConfig) -> Iterator[str]:
        yield from ()


class BaseBackbone(Architecture):
    """An architecture with its initial weights."""

    name: str
    default_weights: str
    pool_blocks: tuple[int, ...] = ()
    """The blocks after which a joint network pools by default, if they are not `read_blocks`."""
    bfloat16_is_faster = False
    """For a gradient step on a CPU with bfloat16 instructions (benchmarks/precision.py)."""
    has_batch_norm: bool | None = True
    """None if only building it would tell."""

    @abstractmethod
    def make_config(self, size: int, weights: str) -> NetworkConfig:
        """The entries of a network config from which `build_graph` builds this backbone."""

    @abstractmethod
    def load_weights(self, layers: Sequence[Layer], config: NetworkConfig, weights: str, seed: int) -> None:
        """Set the initial weights of `layers`, which `build_graph` created and `seed` initialised."""

    @abstractmethod
    def copy_weights(self, size: int, weights: str, directory: Path) -> Path:
        """Write a file into `directory`, which then serves as `weights` without a network connection."""

    @abstractmethod
    def validate(self, config: NetworkConfig, weights: str, standardise: str) -> None:
        """Raise a Refusal for whatever would fail in training, storage or export."""

    def describe(self, weights: str | None = None) -> str:
        return f"{self.title} {describe_weights(weights)}".rstrip()


def describe_weights(weights: str | None) -> str:
    """For a Methods section, so without the directory's path. Empty for the backbone's own weights."""
    if weights in (None, OWN_WEIGHTS):
        return ""
    if weights == "none":
        return "from a random start"
    source = {"hub": "Hugging Face's", "keras": "keras.applications'"}.get(str(weights), "locally stored")
    return f"with {source} pretrained weights"
