"""A scikit-learn classifier on measured features."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from keras_ovary.data.sample import Sample
from keras_ovary.pipeline.classify import FeatureClassifier
from keras_ovary.pipeline.format.serialization import encode_value
from keras_ovary.pipeline.radiomics import FeatureSet, list_feature_names, measure_features
from keras_ovary.pipeline.step import Step
from keras_ovary.reporting.cells import format_list
from keras_ovary.study.job import Job
from keras_ovary.study.part import Part, Steps
from keras_ovary.training import classical


class Radiomics(tuple[FeatureSet, ...]):
    """Feature sets, measured side by side.

    Parameters
    ----------
    *feature_sets : FeatureSet
        Built-in sets, or a user's own.

    Examples
    --------
    >>> ko.Radiomics(ko.Texture(distances=(1,)), ko.Shape()).describe()
    '19 texture features (32 grey levels, distances 1 px) and 13 shape features'
    """

    def __new__(cls, *feature_sets: FeatureSet) -> "Radiomics":
        return super().__new__(cls, feature_sets)

    def __getnewargs__(self) -> tuple[FeatureSet, ...]:
        """So that it reaches a cluster's workers unchanged."""
        return tuple(self)

    def describe(self) -> str:
        return format_list(feature_set.describe_method() for feature_set in self)


_ESTIMATOR_TITLES = {"SVC": "support vector machine", "MLPClassifier": "multilayer perceptron"}


@dataclass(frozen=True)
class Classical(Part):
    """A scikit-learn classifier on standardised features.

    Parameters
    ----------
    features : Radiomics
        What it reads.
    estimator : scikit-learn classifier
        ``LogisticRegression`` and an rbf or linear ``SVC`` weigh the classes equally, and are stored as arrays. Any
        other that skl2onnx converts is fitted with its own settings, and stored as ONNX.
    tune : mapping of str to sequence
        Values of the estimator's parameters to choose from, by cross-validation within the training patients.

    Examples
    --------
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> ko.Classical(ko.Radiomics(ko.Shape()), RandomForestClassifier(n_estimators=50)).describe_method()
    'A random forest classifier (scikit-learn, n_estimators=50) was fitted on 13 shape features, standardised.'
    """

    features: Radiomics
    estimator: BaseEstimator
    tune: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple({name for feature_set in self.features for name in feature_set.inputs})

    @property
    def required_columns(self) -> tuple[str, ...]:
        return tuple(column for feature_set in self.features for column in feature_set.required_columns)

    @property
    def clinical_columns(self) -> tuple[str, ...]:
        return tuple(column for feature_set in self.features for column in feature_set.clinical_columns)

    @property
    def is_balanced(self) -> bool:
        return classical.is_balanced(self.estimator)

    @property
    def default_name(self) -> str:
        name = type(self.estimator).__name__
        return {"SVC": "svm", "LogisticRegression": "logistic"}.get(name, name.removesuffix("Classifier").lower())

    def validate(self, class_count: int) -> None:
        encode_value([feature_set for feature_set in self.features if not feature_set.clinical_columns], {})
        classical.validate_estimator(self.estimator, self.tune, class_count)

    def fit_fold(self, job: Job) -> Steps:
        return next(self.fit_subsets(job, [job.train]))

    def fit_subsets(self, job: Job, subsets: Sequence[Sequence[int]]) -> Iterator[Steps]:
        encodings = job.fit_encodings(self.clinical_columns, job.train)
        feature_sets, names = tuple(one.bind_encodings(encodings) for one in self.features), list[str]()

        def measure_sample(sample: Sample) -> np.ndarray | None:
            frames = measure_features(feature_sets, sample, job.source.runtime)
            if frames is not None and not names:
                names[:] = list_feature_names(feature_sets, sample)
            return frames

        blocks = job.map_samples(job.train, measure_sample)
        measured = {index: frames for index, frames in blocks.items() if frames is not None}
        job.require_every_class(measured)
        rows = np.array([index for index, frames in measured.items() for _ in frames])
        labels, groups = np.array([(job.get_label(index), job.get_group(index)) for index in rows]).T
        features, seed = np.vstack(list(measured.values())), job.derive_seed()
        parameters = classical.tune_parameters(self.estimator, self.tune, features, labels, groups, seed)
        for name, value in parameters.items():
            title = "Settings chosen within the training patients"
            job.add_record(title, classifier=job.part_name, setting=name, value=value)
        estimator = clone(self.estimator).set_params(**parameters)
        feature_steps = [feature_set for feature_set in self.features if isinstance(feature_set, Step)]
        for selected in (np.isin(rows, subset) for subset in subsets):
            fitted = classical.fit_classical(estimator, features[selected], labels[selected], seed)
            yield [*feature_steps, FeatureClassifier(job.part_name, feature_sets, *fitted, tuple(names))]

    def describe_method(self) -> str:
        weighting = ", with equal class weights" * self.is_balanced
        tuning = f"; {format_list(self.tune)} chosen by inner cross-validation" if self.tune else ""
        class_name, _, settings = " ".join(self.estimator.__repr__(N_CHAR_MAX=10_000).split()).partition("(")
        title = (
            _ESTIMATOR_TITLES.get(class_name)
            or re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", class_name).lower()
        )
        source = ", ".join(filter(None, ["scikit-learn", settings.removesuffix(")")]))
        estimator = f"{'An' if title[0] in 'aeiou' else 'A'} {title} ({source})"
        return f"{estimator} was fitted on {self.features.describe()}, standardised{weighting}{tuning}."
