import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.svm import SVC

import keras_ovary as ko
from keras_ovary.pipeline.classify import compute_logits
from keras_ovary.pipeline.combine import softmax
from keras_ovary.study.sampling import compute_balancing_weights
from keras_ovary.training.classical import fit_classical, tune_parameters


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("estimator", [SVC(), SVC(kernel="linear"), LogisticRegression()])
def test_stored_arrays_score_as_scikit_learn_does(estimator, classes):
    features, labels = make_classification(
        90, 6, n_informative=4, n_classes=classes, weights=[0.2] * (classes - 1), random_state=0
    )
    scaler, estimators = fit_classical(estimator, features, labels, seed=0)
    logits = compute_logits(estimators, scaler(features))
    reference = clone(estimator).set_params(class_weight="balanced")
    reference = OneVsRestClassifier(reference) if isinstance(reference, SVC) else reference
    expected = reference.fit(scaler(features), labels).decision_function(scaler(features))
    np.testing.assert_allclose(logits[:, 1] - logits[:, 0] if classes == 2 else logits, expected, atol=5e-3)


def test_tuning_prefers_setting_that_generalises():
    features, labels = make_classification(80, 6, random_state=0)
    assert tune_parameters(SVC(), {"gamma": (1000, 0.1)}, features, labels, np.arange(80), seed=0) == {"gamma": 0.1}


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(10),
        HistGradientBoostingClassifier(max_iter=5),
        KNeighborsClassifier(),
        LinearDiscriminantAnalysis(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_onnx_estimator_gives_scikit_learn_probabilities(estimator, class_count):
    features, labels = make_classification(120, 6, n_informative=4, n_classes=class_count, random_state=0)
    scaler, estimators = fit_classical(estimator, features[:90], labels[:90], seed=0)
    reference = clone(estimator).set_params(**{"random_state": 0} if "random_state" in estimator.get_params() else {})
    expected = reference.fit(scaler(features[:90]), labels[:90]).predict_proba(scaler(features[90:]))
    logits = compute_logits(estimators, scaler(features[90:]))
    assert np.isfinite(logits).all()
    np.testing.assert_allclose(softmax(logits), expected, atol=0.011)


@pytest.mark.parametrize("estimator", [NearestCentroid(), LinearRegression(), SVC])
def test_estimator_that_cannot_be_stored_is_rejected(estimator):
    with pytest.raises(ko.Refusal, match=r"cannot be stored|instance of a scikit-learn classifier"):
        ko.Classical(ko.Radiomics(ko.Shape()), estimator).validate(class_count=2)


def test_methods_state_estimator_settings():
    assert "l1_ratio=1" in ko.Classical(ko.Radiomics(ko.Shape()), LogisticRegression(l1_ratio=1)).describe_method()


def test_every_class_and_modality_weighs_same():
    strata = [(0, False)] * 6 + [(0, True)] * 2 + [(1, False)] * 3 + [(1, True)]
    np.testing.assert_allclose(compute_balancing_weights(strata), [0.5] * 6 + [1.5] * 2 + [1] * 3 + [3])
