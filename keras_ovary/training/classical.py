"""Fitting a scikit-learn classifier, and converting it to arrays."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ParameterGrid, StratifiedGroupKFold
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

from keras_ovary.errors import Refusal
from keras_ovary.pipeline.classify import compute_logits
from keras_ovary.pipeline.estimators import PROBABILITY_SMOOTHING, Estimator, Linear, OnnxEstimator, RadialBasis, Scaler

TUNING_FOLDS = 4
ROUND_TRIP_ROWS, ROUND_TRIP_TOLERANCE = 16, 0.02
TRIAL_ROWS_PER_CLASS, TRIAL_FEATURES = 40, 64


def is_balanced(estimator: BaseEstimator) -> bool:
    weightings = [value for name, value in estimator.get_params().items() if name.endswith("class_weight")]
    return _is_stored_as_arrays(estimator) or any(str(value).startswith("balanced") for value in weightings)


def validate_estimator(estimator: BaseEstimator, choices: Mapping[str, Sequence[Any]], class_count: int) -> None:
    """Fit and convert it on random features, so that one that cannot be stored fails before any training."""
    if not isinstance(estimator, BaseEstimator) or not is_classifier(estimator):
        raise Refusal(f"Classical needs an instance of a scikit-learn classifier; got {estimator!r}.")
    labels = np.arange(TRIAL_ROWS_PER_CLASS * class_count) % class_count
    features = np.random.default_rng(0).normal(labels[:, None] / 4, 1, (len(labels), TRIAL_FEATURES))
    try:
        with warnings.catch_warnings(action="ignore"):
            fit_classical(clone(estimator).set_params(**ParameterGrid(dict(choices))[0]), features, labels, seed=0)
    except (ValueError, TypeError) as error:
        raise Refusal(f"{type(estimator).__name__} cannot be used: {error}") from error


def fit_classical(
    estimator: BaseEstimator, features: np.ndarray, labels: np.ndarray, seed: int
) -> tuple[Scaler, tuple[Estimator, ...]]:
    scaler = Scaler.fit(features)
    scaled, classes = scaler(features), np.unique(labels)
    estimator = _seed_estimator(estimator, seed)
    if not _is_stored_as_arrays(estimator):
        scaled = scaled.astype(np.float32)
        return scaler, (_convert_to_onnx(estimator.fit(scaled, labels), scaled),)
    estimator.set_params(class_weight=None)
    if type(estimator) is LogisticRegression:
        estimator.set_params(max_iter=max(estimator.max_iter, 1000))
        estimator.fit(scaled, labels, sample_weight=compute_sample_weight("balanced", labels))
        return scaler, (Linear(estimator.coef_.T, estimator.intercept_),)
    # With more than two classes, each has an SVM against the rest.
    return scaler, tuple(_fit_svm(estimator, scaled, labels == label) for label in classes[len(classes) == 2 :])


def tune_parameters(
    estimator: BaseEstimator,
    choices: Mapping[str, Sequence[Any]],
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    seed: int,
) -> dict[str, Any]:
    """The choice with the best AUC in a cross-validation by patient; the first one where patients are too few."""
    candidates, classes = list(ParameterGrid(dict(choices))), np.unique(labels)
    if len(candidates) == 1 or min(len(set(groups[labels == label])) for label in classes) < TUNING_FOLDS:
        return dict(candidates[0])
    splitter = StratifiedGroupKFold(TUNING_FOLDS, shuffle=True, random_state=seed)
    splits = [
        (train, test)
        for train, test in splitter.split(features, labels, groups)
        if len(set(labels[train])) == len(set(labels[test])) == len(classes)
    ]

    def compute_auc(parameters: dict[str, Any], train: np.ndarray, test: np.ndarray) -> float:
        candidate = clone(estimator).set_params(**parameters)
        scaler, estimators = fit_classical(candidate, features[train], labels[train], seed)
        return float(roc_auc_score(labels[test, None] == classes, compute_logits(estimators, scaler(features[test]))))

    return dict(max(candidates, key=lambda parameters: sum(compute_auc(parameters, *split) for split in splits)))


def _is_stored_as_arrays(estimator: BaseEstimator) -> bool:
    return type(estimator) is LogisticRegression or (type(estimator) is SVC and estimator.kernel in ("rbf", "linear"))


def _seed_estimator(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    return clone(estimator).set_params(
        **{name: seed for name in estimator.get_params() if name.endswith("random_state")}
    )


def _fit_svm(estimator: SVC, features: np.ndarray, is_member: np.ndarray) -> Linear | RadialBasis:
    gammas = {"scale": 1 / (features.shape[1] * (features.var() or 1.0)), "auto": 1 / features.shape[1]}
    svm = clone(estimator).set_params(gamma=gammas.get(estimator.gamma, estimator.gamma))
    svm.fit(features, is_member, sample_weight=compute_sample_weight("balanced", is_member))
    if svm.kernel == "linear":
        return Linear(np.array(svm.coef_.T), svm.intercept_)
    return RadialBasis(svm.support_vectors_, float(svm.gamma), Linear(svm.dual_coef_.T, svm.intercept_))


def _convert_to_onnx(estimator: BaseEstimator, features: np.ndarray) -> OnnxEstimator:
    """The result is verified against the estimator itself, at points between the training rows."""
    from skl2onnx import to_onnx

    fix = "Use LogisticRegression, SVC, a forest, boosting, or another classifier that skl2onnx converts."
    inputs = features[:ROUND_TRIP_ROWS] + np.random.default_rng(0).normal(0, 0.1, features[:ROUND_TRIP_ROWS].shape)
    inputs = inputs.astype(np.float32)
    if has_probabilities := hasattr(estimator, "predict_proba"):
        expected = np.log(estimator.predict_proba(inputs) + PROBABILITY_SMOOTHING)
    else:
        expected = estimator.decision_function(inputs).reshape(len(inputs), -1)
    try:
        try:
            model = to_onnx(estimator, inputs, options={"zipmap": False})
        except NameError:  # Converters of classifiers without probabilities lack that option.
            model = to_onnx(estimator, inputs)
        model.graph.name = "classifier"  # The default is random.
        graph = np.frombuffer(model.SerializeToString(), np.uint8)
        for candidate in (OnnxEstimator(graph, has_probabilities, gain) for gain in (1.0, -1.0, 0.5)):
            # The median, since float32 may put one row on the other side of a tree's threshold.
            if np.median(np.abs(candidate(inputs) - expected).max(axis=1)) <= ROUND_TRIP_TOLERANCE:
                return candidate
    except (RuntimeError, ValueError, TypeError, NameError) as error:
        raise Refusal(f"it cannot be stored without pickle ({str(error).splitlines()[0]:.200}). {fix}") from error
    raise Refusal(f"its stored form would give other scores than {type(estimator).__name__} itself. {fix}")
