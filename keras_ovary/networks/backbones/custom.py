"""A backbone from a keras.applications constructor, or from the user's own function."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_ovary.data.fingerprint import compute_fingerprint
from keras_ovary.errors import Refusal
from keras_ovary.files import write_atomically
from keras_ovary.networks.backbones.base import (
    CAFFE,
    IMAGENET,
    OWN_WEIGHTS,
    SYMMETRIC,
    Architecture,
    BaseBackbone,
    Graph,
    NetworkConfig,
    Scaling,
)
from keras_ovary.progress import log_message

if TYPE_CHECKING:
    from keras import Layer, Model

    from keras_ovary.networks.graphs import FlatGraph

IDENTITY = Scaling((0.0, 0.0, 0.0), (1.0, 1.0, 1.0))
_MODES = {"none": IDENTITY, "unit": Scaling((0.0,) * 3, (255.0,) * 3), "tf": SYMMETRIC, "torch": IMAGENET}
_MODES["caffe"] = CAFFE


class StoredBackbone(Architecture):
    """What a config's `graph` alone gives. It is always float32, because a custom layer may support nothing else."""

    title = "a custom backbone"

    def build_graph(self, config: NetworkConfig, dtype: str) -> Graph:
        from keras_ovary.networks.graphs import load_graph

        return load_graph(config["graph"])


@dataclass(frozen=True)
class Backbone(StoredBackbone, BaseBackbone):
    """A Keras model of your own as the backbone of a `Transfer`.

    `Transfer` also takes the bare function; this class adds the preprocessing and the name. The model is stored as
    Keras's JSON config and loaded in safe mode, so each custom layer must be registered with
    `keras.saving.register_keras_serializable`.

    Parameters
    ----------
    build : callable
        A `keras.applications` constructor, or a function that returns a `keras.Model` with the weights to start from.
        The function may take one argument, `input_shape`, which is (size, size, 3). The model maps RGB images to a
        feature map (N, height, width, channels), or to a vector (N, features) that it pools or flattens from one.
    preprocessing : {"none", "unit", "tf", "torch", "caffe"} or callable, optional
        The input that the model expects: 0 to 255, 0 to 1, -1 to 1, standardised by ImageNet's mean and deviation, or
        mean-centred BGR. A function, such as an application's `preprocess_input`, maps arrays in 0 to 255 and must be
        affine in each channel. A constructor's is known. Otherwise it is required if the model has trained weights and
        does not rescale its input itself.
    name : str, optional
        For the report and the files; by default the function's name.

    Examples
    --------
    >>> def build_network(input_shape):
    ...     import keras
    ...     return keras.Sequential([keras.Input(input_shape), keras.layers.Conv2D(8, 3, activation="relu")])
    >>> ko.Transfer(ko.Backbone(build_network, preprocessing="unit", name="shallow"), size=64).default_name
    'shallow'
    """

    has_batch_norm = None

    build: Callable[..., Model]
    preprocessing: str | Callable[[np.ndarray], Any] | None = None
    name: str = ""

    def __post_init__(self) -> None:
        if not callable(self.build) or hasattr(type(self.build), "layers"):
            raise Refusal(
                f"A backbone must be a name or a function that returns a keras.Model, not {self.build!r}. "
                "Build the model inside a function, and pass that function."
            )
        if isinstance(self.preprocessing, str) and self.preprocessing not in _MODES:
            raise Refusal(
                f"preprocessing must be a function or one of {', '.join(_MODES)}, not {self.preprocessing!r}."
            )
        name = self.name or getattr(self._function, "__name__", "")
        object.__setattr__(self, "name", name if self.name or name.isidentifier() else "network")

    @property
    def title(self) -> str:  # type: ignore[override]
        return self.name if self._is_application else f"The custom network {self.name}"

    @property
    def default_weights(self) -> str:  # type: ignore[override]
        return "keras" if self._is_application and "weights" not in self._keywords else OWN_WEIGHTS

    def make_config(self, size: int, weights: str) -> NetworkConfig:
        return {"variant": "keras", "graph": self._flatten(size, weights).json}

    def load_weights(self, layers: Sequence[Layer], config: NetworkConfig, weights: str, seed: int) -> None:
        """The function is called again, so its pretrained weights are restored and its random ones follow `seed`."""
        if weights != "none":
            values = self.construct(config["size"], weights, seed).get_weights()
            indices = self._flatten(config["size"], weights).weight_indices
            for layer in layers:
                layer.set_weights([values[index] for index in indices[layer.name]])
            return
        from keras_ovary.networks.graphs import load_model, seed_initializers

        with seed_initializers(seed):
            sources = {layer.name: layer for layer in load_model(config["graph"]).layers}
        for layer in layers:
            layer.set_weights(sources[layer.name].get_weights())

    def copy_weights(self, size: int, weights: str, directory: Path) -> Path:
        if (target := self._get_path(directory, size)).exists():
            log_message(f"{target} exists, and is kept. To fetch {self.name} again, remove it.")
            return target
        # With the graph, because some applications add layers only for pretrained weights.
        with write_atomically(target) as temporary_path:
            self.construct(size, weights).save(temporary_path)
        return target

    def validate(self, config: NetworkConfig, weights: str, standardise: str) -> None:
        if standardise != "pretrained" and self._flatten(config["size"], weights).scaling == IDENTITY:
            raise Refusal(f"{self.name} expects pixels in 0 to 255, so it cannot take standardise={standardise!r}.")
        from keras_ovary.networks.build import build, load_backbone_weights
        from keras_ovary.networks.conversion import check_conversion
        from keras_ovary.networks.graphs import check_equivalence

        model = build(config)
        load_backbone_weights(model, config, self, weights)
        if weights != "none":
            check_equivalence(self.construct(config["size"], weights), model, self.name)
        check_conversion(model, self.name)

    def construct(self, size: int, weights: str, seed: int = 0) -> Model:
        """The model as the function, or the directory `weights`, gives it."""
        import keras

        from keras_ovary.networks.graphs import seed_initializers

        alternatives = (
            f"Use weights={self.default_weights}, weights=none for a random start, or weights=DIRECTORY with a "
            "directory that `keras-ovary weights RECIPE --out DIRECTORY` filled on a machine with a network connection."
        )
        path = None if weights in (self.default_weights, "none") else self._get_path(Path(weights), size)
        if path and not path.is_file():
            raise Refusal(f"{self.name} has no weights={weights}: {path} does not exist. {alternatives}")
        shape, parameters = (size, size, 3), inspect.signature(self.build).parameters
        arguments: dict[str, Any] = {"input_shape": shape} if "input_shape" in parameters else {}
        if self._is_application:
            arguments["include_top"] = False
            # A partial's own `weights`, such as the path of a file, stands unless the start is random.
            if weights == "none":
                arguments["weights"] = None
        try:
            with seed_initializers(seed), redirect_stdout(sys.stderr):
                model = keras.saving.load_model(path, compile=False) if path else self.build(**arguments)
                if not isinstance(model, keras.Model):
                    raise TypeError(f"it returned {type(model).__name__}, not a keras.Model")
                model(keras.Input(shape))  # Builds a model that has no input yet, and checks the shape of any other.
        except Exception as error:  # Keras reports a failed download as a bare Exception.
            fix = alternatives if path or self._is_application else "It may take one argument, `input_shape`."
            raise Refusal(f"{path or self.name} gave no model for inputs of shape {shape}: {error}. {fix}") from error
        return model

    def get_scaling(self, model: Model) -> Scaling:
        from keras_ovary.networks.graphs import is_rescaling, is_trained, list_leading_operations

        preprocessing = self.preprocessing
        if isinstance(preprocessing, str):
            return _MODES[preprocessing]
        if preprocessing is None and self._is_application and self._keywords.get("include_preprocessing", True):
            preprocessing = sys.modules[self._function.__module__].preprocess_input
        if preprocessing is not None:
            return _measure_scaling(preprocessing)
        leading_operations = list_leading_operations(model)
        if any(map(is_rescaling, leading_operations)):
            return IDENTITY
        if is_trained(model):
            raise Refusal(
                f"{self.name} has trained weights and does not rescale its input, so its preprocessing is unknown. "
                f"Declare it: ko.Backbone(FUNCTION, preprocessing=...), with one of {', '.join(map(repr, _MODES))} or "
                "an application's preprocess_input."
            )
        # Custom code may rescale out of sight, and an untrained network can learn from any range.
        is_transparent = all(type(operation).__module__.startswith("keras.") for operation in leading_operations)
        return SYMMETRIC if is_transparent else IDENTITY

    @property
    def _function(self) -> Callable[..., Model]:
        return self.build.func if isinstance(self.build, functools.partial) else self.build

    @property
    def _keywords(self) -> dict[str, Any]:
        return self.build.keywords if isinstance(self.build, functools.partial) else {}

    @property
    def _is_application(self) -> bool:
        return str(getattr(self._function, "__module__", "")).startswith("keras.src.applications.")

    def _flatten(self, size: int, weights: str) -> FlatGraph:
        return _flatten_backbone(self, size, weights, compute_fingerprint(self))

    def _get_path(self, directory: Path, size: int) -> Path:
        return directory.expanduser() / f"{self.name}-{size}.keras"


@functools.lru_cache(maxsize=16)
def _flatten_backbone(backbone: Backbone, size: int, weights: str, fingerprint: str) -> FlatGraph:
    """`fingerprint` only keys the cache, for a function whose globals change between runs."""
    from keras_ovary.networks.graphs import flatten_model

    model = backbone.construct(size, weights)
    return flatten_model(model, size, backbone.get_scaling(model), backbone.name)


def _measure_scaling(preprocess: Callable[[np.ndarray], Any]) -> Scaling:
    """Fit a scaling to the function's values at black and white, and verify it on other colours."""
    colours = np.array([[[[0, 0, 0], [255, 255, 255], [30, 110, 220], [200, 10, 90]]]], np.float32)
    outputs = np.asarray(preprocess(colours.copy()), float)
    for bgr in (False, True) if outputs.shape == colours.shape else ():
        values = outputs[0, 0, :, :: -1 if bgr else 1]
        with np.errstate(all="ignore"):
            std = 255 / (values[1] - values[0])
            mean = 0.0 - values[0] * std
            if np.allclose(values * std + mean, colours[0, 0], atol=0.01):
                return Scaling(tuple(mean.round(4).tolist()), tuple(std.round(4).tolist()), bgr)
    raise Refusal(
        f"preprocessing={getattr(preprocess, '__name__', preprocess)} must be (pixel - mean) / std in each channel, "
        "in RGB or BGR order. Put any other preprocessing into the model, and declare preprocessing='none'."
    )
