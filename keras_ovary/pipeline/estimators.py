"""Fitted estimators as arrays, so that predicting needs neither scikit-learn nor pickle."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from keras_ovary.pipeline.combine import softmax
from keras_ovary.pipeline.registry import register

# A feature that another scanner pushes far outside the training range must not outvote all the others.
MAX_STANDARD_DEVIATIONS = 4.0
# A forest's probabilities of exactly 0 and 1 would give infinite logits.
PROBABILITY_SMOOTHING = 0.005


@register("scaler")
@dataclass(frozen=True)
class Scaler:
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray) -> "Scaler":
        """A constant feature gets the scale 1, so that it stays near 0 on new scans."""
        mean, deviation = features.mean(axis=0), features.std(axis=0)
        return cls(mean, np.where(deviation > 1e-9 * np.abs(mean), deviation, 1.0))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.clip((features - self.mean) / self.scale, -MAX_STANDARD_DEVIATIONS, MAX_STANDARD_DEVIATIONS)


@register("linear")
@dataclass(frozen=True)
class Linear:
    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self.weights + self.bias)

    def compute_gradient(self, features: np.ndarray) -> np.ndarray:
        """(features, scores), at one point."""
        return self.weights


class Term(NamedTuple):
    name: str
    feature: str
    """What its contribution is listed under. A clinical column may have several terms."""
    definition: str = ""
    limits: tuple[float, ...] = ()
    """The range that its value is clipped to, if any."""


@dataclass(frozen=True)
class LinearModel:
    """One logit for each class, from terms in their own units."""

    name: str
    terms: tuple[Term, ...]
    linear: Linear
    means: np.ndarray
    """Of the terms in training."""


@register("radial_basis")
@dataclass(frozen=True)
class RadialBasis:
    """A linear model on Gaussian kernels."""

    support: np.ndarray
    gamma: float
    linear: Linear

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self.linear(self.compute_kernels(features))

    def compute_kernels(self, features: np.ndarray) -> np.ndarray:
        squares = (features**2).sum(axis=1)[:, None] - 2 * features @ self.support.T + (self.support**2).sum(axis=1)
        return np.asarray(np.exp(-self.gamma * squares))

    def compute_gradient(self, features: np.ndarray) -> np.ndarray:
        differences = self.support - features
        kernels = np.exp(-self.gamma * (differences**2).sum(axis=1, keepdims=True))
        return np.asarray(2 * self.gamma * differences.T @ (kernels * self.linear.weights))


@register("onnx_estimator")
@dataclass(frozen=True)
class OnnxEstimator:
    """Any other scikit-learn classifier. ONNX's own evaluator runs it, because ONNX Runtime sends telemetry."""

    graph: np.ndarray
    """The serialised model, as uint8."""
    outputs_probabilities: bool
    """False where its second output holds decision scores."""
    gain: float = 1.0
    """Undoes the sign or factor by which some two-class converters depart from scikit-learn."""

    @cached_property
    def _evaluator(self) -> Any:
        from onnx.reference import ReferenceEvaluator

        return ReferenceEvaluator(self.graph.tobytes())

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scores = np.asarray(self._evaluator.run(None, {"X": features.astype(np.float32)})[1], float)
        if self.outputs_probabilities:
            return np.log(softmax(self.gain * np.log(scores.clip(1e-30))) + PROBABILITY_SMOOTHING)
        return self.gain * (scores[:, -1:] if scores.shape[1] <= 2 else scores)


Estimator = Linear | RadialBasis | OnnxEstimator
