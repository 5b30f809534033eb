"""What the built-in backbones share: choosing, verifying and reading a published weight file.

`weights` is "hub" (Hugging Face), "keras" (keras.applications' files), "none" (random) or a directory. A variant,
"hub" or "keras", is the graph and preprocessing that a file needs.
"""

from __future__ import annotations

import filecmp
import shutil
import string
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import safe_open

from keras_ovary.errors import Refusal
from keras_ovary.files import write_atomically
from keras_ovary.networks.backbones.base import BaseBackbone, Graph, NetworkConfig
from keras_ovary.networks.backbones.files import HubFile, KerasFile, verify_file

if TYPE_CHECKING:
    from keras import KerasTensor, Layer

_PYTORCH_NAMES = {"kernel": "weight", "gamma": "weight", "bias": "bias", "beta": "bias"}
_PYTORCH_NAMES |= {"moving_mean": "running_mean", "moving_variance": "running_var"}


@dataclass(frozen=True, kw_only=True)
class BuiltInBackbone(BaseBackbone):
    name: str
    title: str
    files: Mapping[str, HubFile | KerasFile]
    """By variant, the default first."""
    read_blocks: tuple[int, ...]
    pool_blocks: tuple[int, ...] = ()
    min_size: int = 32
    stage_count: int = 0
    bfloat16_is_faster: bool = True

    @property
    def default_weights(self) -> str:  # type: ignore[override]
        return next(iter(self.files))

    @abstractmethod
    def build_blocks(self, x: KerasTensor, config: NetworkConfig, dtype: str) -> list[KerasTensor]:
        """The feature map after each block, from the standardised image."""

    def make_config(self, size: int, weights: str) -> NetworkConfig:
        return {"variant": self.get_variant(weights)}

    def build_graph(self, config: NetworkConfig, dtype: str) -> Graph:
        from keras_ovary.networks.layers import create_input

        images, x = create_input(config["size"], self.files[config["variant"]].scaling)
        return Graph(images, self.build_blocks(x, config, dtype))

    def load_weights(self, layers: Sequence[Layer], config: NetworkConfig, weights: str, seed: int) -> None:
        if weights != "none":
            self.read_weights(layers, config["variant"], self.find_weights(weights))

    def read_weights(self, layers: Sequence[Layer], variant: str, path: Path) -> None:
        """From one of timm's files, unless a subclass overrides this for the variant."""
        with safe_open(path, framework="numpy") as file:
            for layer in layers:
                block, _, part = layer.name.partition(".")
                kind = part.rstrip(string.digits)
                module = self.get_timm_module(block, kind, int(part.removeprefix(kind)))
                for variable in layer.weights:
                    values: np.ndarray = file.get_tensor(f"{module}.{_PYTORCH_NAMES[variable.name]}")
                    if values.ndim == 4:
                        is_depthwise = hasattr(layer, "depth_multiplier")
                        values = values.transpose((2, 3, 0, 1) if is_depthwise else (2, 3, 1, 0))
                    variable.assign(values)

    def get_timm_module(self, block: str, kind: str, number: int) -> str:
        """timm's name for a block's "conv" or "bn" of that number."""
        raise NotImplementedError

    def copy_weights(self, size: int, weights: str, directory: Path) -> Path:
        source, target = self.find_weights(weights), directory / self.files[self.get_variant(weights)].name
        if target.exists() and not filecmp.cmp(source, target, shallow=False):
            raise Refusal(
                f"{target} exists and is not the published weights of {self.title}. It is never overwritten: "
                "remove it, or give another --out."
            )
        with write_atomically(target) as temporary_path:
            shutil.copyfile(source, temporary_path)
        return target

    def validate(self, config: NetworkConfig, weights: str, standardise: str) -> None:
        if weights != "none":
            self.find_weights(weights)

    def find_config_errors(self, config: NetworkConfig) -> Iterator[str]:
        if config.get("variant") not in self.files:
            yield f"{self.title} has the variant {' or '.join(self.files)}, not {config.get('variant')!r}."
        if config["size"] < self.min_size:
            yield f"{self.title} needs a size of at least {self.min_size} pixels, not {config['size']}."

    def get_variant(self, weights: str | Path) -> str:
        if weights == "none":
            return self.default_weights
        if isinstance(weights, str) and weights in self.files:
            return weights
        if weights in ("hub", "keras"):
            raise self._make_error(f"{self.title} has no weights={weights}")
        directory = Path(weights).expanduser()
        if not directory.is_dir():
            raise self._make_error(f"weights={directory} is not a directory")
        variants = [variant for variant, file in self.files.items() if (directory / file.name).is_file()]
        names = [file.name for file in self.files.values()]
        if not variants:
            raise self._make_error(f"{directory} holds no weights for {self.title}: it needs {' or '.join(names)}")
        if len(variants) > 1:
            raise Refusal(
                f"{directory} holds two different sets of weights for {self.title}, {' and '.join(names)}. "
                "Move one of them elsewhere."
            )
        return variants[0]

    def find_weights(self, weights: str | Path) -> Path:
        """The verified file, downloaded if it is not cached."""
        variant = self.get_variant(weights)
        file = self.files[variant]
        try:
            path = file.fetch() if weights == variant else Path(weights).expanduser() / file.name
        except Exception as error:  # Keras reports a failed download as a bare Exception.
            reason = str(error).partition("\n")[0].rstrip(".")
            cause = f"The weights of {self.title} could not be downloaded with weights={variant} ({reason})"
            raise self._make_error(cause, variant) from error
        verify_file(path, file.checksum, self.title)
        return path

    def _make_error(self, cause: str, failed_variant: str | None = None) -> Refusal:
        downloads = "".join(f"weights={variant}, " for variant in self.files if variant != failed_variant)
        return Refusal(
            f"{cause}. Use {downloads}weights=DIRECTORY with a directory that `keras-ovary weights RECIPE --out "
            "DIRECTORY` filled on a machine with a network connection, or weights=none for a random start."
        )
