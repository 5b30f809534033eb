"""Steps that give each frame its class logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_ovary.data.sample import NO_LESION, Patch, Sample
from keras_ovary.pipeline.estimators import MAX_STANDARD_DEVIATIONS, Estimator, Linear, LinearModel, Scaler, Term
from keras_ovary.pipeline.radiomics import FeatureSet, measure_features
from keras_ovary.pipeline.registry import register
from keras_ovary.pipeline.step import Case, NetworkStep, Runtime, Step
from keras_ovary.pipeline.view import View


@register("feature_classifier")
@dataclass(frozen=True)
class FeatureClassifier(Step):
    name: str
    features: tuple[FeatureSet, ...]
    scaler: Scaler
    estimators: tuple[Estimator, ...]
    """Together they give one score per class, or one for the second of two classes."""
    feature_names: tuple[str, ...] = ()

    @property
    def linear_models(self) -> tuple[LinearModel, ...]:
        estimators = [estimator for estimator in self.estimators if isinstance(estimator, Linear)]
        if not estimators or not self.feature_names:
            return ()
        mean, scale = self.scaler.mean, self.scaler.scale
        weights = expand_scores(np.hstack([estimator.weights for estimator in estimators])) / scale[:, None]
        bias = expand_scores(np.hstack([estimator.bias for estimator in estimators])[None])[0] - mean @ weights
        described = {name: term for feature_set in self.features for name, term in feature_set.describe_terms().items()}
        limits = mean[:, None] + MAX_STANDARD_DEVIATIONS * scale[:, None] * [-1, 1]
        terms = tuple(
            described.get(name, Term(name, name))._replace(limits=tuple(bounds))
            for name, bounds in zip(self.feature_names, limits.tolist(), strict=True)
        )
        return (LinearModel(self.name, terms, Linear(weights, bias), mean),)

    def compute_terms(self, source: Sample | Case) -> np.ndarray:
        """The mean over the frames."""
        assert isinstance(source, Sample)
        features = np.asarray(measure_features(self.features, source, Runtime(lambda name, images: {})))
        return np.asarray(self.scaler(features).mean(axis=0) * self.scaler.scale + self.scaler.mean)

    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        if (features := measure_features(self.features, sample, runtime)) is None:
            sample.status = NO_LESION
        else:
            sample.logits[self.name] = compute_logits(self.estimators, self.scaler(features))


def compute_logits(estimators: Sequence[Estimator], scaled_features: np.ndarray) -> np.ndarray:
    return expand_scores(np.hstack([estimator(scaled_features) for estimator in estimators]))


def expand_scores(scores: np.ndarray) -> np.ndarray:
    """A single column is the log odds of the second of two classes."""
    return np.hstack([-scores / 2, scores / 2]) if scores.shape[1] == 1 else scores


@register("network_classifier")
@dataclass(frozen=True)
class NetworkClassifier(NetworkStep):
    draws_heat_map = True

    name: str
    view: View

    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        windows = self.view.find_windows(sample)
        if not windows:
            sample.status = NO_LESION
            return
        map_names = ("heat", "attention") if "heat" in runtime.optional_fields else ()
        outputs = self.view.run_network(self.network, sample, windows, runtime, ("logits", *map_names))
        sample.logits[self.name] = np.array(outputs.pop("logits"), np.float64)
        for name, maps in outputs.items():
            getattr(sample, name)[self.name] = [
                Patch(*window, values) for window, values in zip(windows, maps, strict=True)
            ]
