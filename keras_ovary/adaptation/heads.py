"""The classifiers whose last layer is linear and stored as arrays, so that a residual can be added to its weights."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from keras_ovary.data.sample import OK, Arrays, Sample
from keras_ovary.pipeline.classify import FeatureClassifier, expand_scores
from keras_ovary.pipeline.combine import qualify_name
from keras_ovary.pipeline.estimators import Linear, RadialBasis
from keras_ovary.pipeline.joint import ProbeClassifier
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.pipeline.radiomics import measure_features
from keras_ovary.pipeline.step import Runtime, SequenceStep, Step

Head = ProbeClassifier | FeatureClassifier


def compute_head_inputs(pipeline: Pipeline, sample: Sample, runtime: Runtime) -> Arrays:
    """By classifier name, the (classified frames, features) input of its last layer, for a transformed sample."""
    inputs = {}
    for _, sequence, head in _find_heads(pipeline) if sample.status == OK else ():
        if sequence not in (None, sample.row.sequence):
            continue
        if isinstance(head, FeatureClassifier):
            values = head.scaler(np.asarray(measure_features(head.features, sample, runtime)))
        else:
            values = head.scaler(np.asarray(sample.embedding))
            values = head.estimator.compute_kernels(values) if isinstance(head.estimator, RadialBasis) else values
        inputs[head.name] = values
    return inputs


def add_residuals(pipeline: Pipeline, residuals: Mapping[str, Linear]) -> Pipeline:
    """Add each residual, keyed by `qualify_name`, to its head's weights. No step changes its type or name."""
    steps = list(pipeline.steps)
    for index, sequence, head in _find_heads(pipeline):
        if residual := residuals.get(qualify_name(head.name, sequence)):
            step = _add_residual(head, residual)
            steps[index] = step if sequence is None else SequenceStep(sequence, step)
    return replace(pipeline, steps=tuple(steps))


def _find_heads(pipeline: Pipeline) -> Iterator[tuple[int, str | None, Head]]:
    """The index among the steps, the MRI sequence and the step of each head."""
    for index, outer in enumerate(pipeline.steps):
        sequence, step = (outer.sequence, outer.step) if isinstance(outer, SequenceStep) else (None, outer)
        if isinstance(step, ProbeClassifier) or (
            isinstance(step, FeatureClassifier) and all(isinstance(estimator, Linear) for estimator in step.estimators)
        ):
            yield index, sequence, step


def _add_residual(head: Head, residual: Linear) -> Step:
    def add(linear: Linear) -> Linear:
        return Linear(linear.weights + residual.weights, linear.bias + residual.bias)

    if isinstance(head, FeatureClassifier):
        estimators = [estimator for estimator in head.estimators if isinstance(estimator, Linear)]
        weights = expand_scores(np.hstack([estimator.weights for estimator in estimators]))
        bias = expand_scores(np.hstack([estimator.bias for estimator in estimators])[None])[0]
        return replace(head, estimators=(add(Linear(weights, bias)),))
    if isinstance(head.estimator, RadialBasis):
        return replace(head, estimator=replace(head.estimator, linear=add(head.estimator.linear)))
    return replace(head, estimator=add(head.estimator))
