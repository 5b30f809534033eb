from pathlib import Path

import numpy as np
import pytest

from keras_ovary.adaptation.heads import compute_head_inputs
from keras_ovary.adaptation.site import SiteCase, SiteScan
from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.rows import Row
from keras_ovary.pipeline.combine import Calibration, Combiner
from keras_ovary.pipeline.decide import Rule
from keras_ovary.pipeline.estimators import Linear, Scaler
from keras_ovary.pipeline.joint import ProbeClassifier
from keras_ovary.pipeline.pipeline import ModelMetadata, Pipeline
from keras_ovary.pipeline.step import Runtime

FEATURE_COUNT = 6


class SimulatedSite:
    """Unit Gaussian embeddings. The stored probe reads feature 0, and is calibrated for the default `means`."""

    pipeline = Pipeline(
        metadata=ModelMetadata(recipe="", title="Probe", profile="", synthetic=True, phantoms="", scaling=""),
        classes=("benign", "malignant"),
        steps=(
            ProbeClassifier(
                "probe",
                Scaler(np.zeros(FEATURE_COUNT), np.full(FEATURE_COUNT, 2.0)),
                Linear(np.outer(np.eye(FEATURE_COUNT)[0], [-4, 4]), np.zeros(2)),
            ),
        ),
        combiner=Combiner(("probe",), {"probe": Calibration(2.0, (0.0, 0.0))}),
        rule=Rule(1, floors=(0.36, 0.36), critical_class=1, error_rate=0.1),
        networks={},
    )

    def draw_cases(self, count, seed, means=((-1,), (1,)), pipeline=pipeline, frame_count=1):
        """`means` has the leading features' means for each class. Classes alternate, with one patient per case."""
        random, cases = np.random.default_rng(seed), []
        for index in range(count):
            label = index % len(means)
            embedding = random.normal(size=(frame_count, FEATURE_COUNT))
            embedding[:, : len(means[label])] += means[label]
            cases.append(SiteCase((self.predict_scan(pipeline, embedding, str(index)),), label, index))
        return cases

    @staticmethod
    def predict_scan(pipeline, embedding, case, sequence=None):
        row, runtime = Row(name=case, image=Path(), case=case, sequence=sequence), Runtime(lambda name, images: {})
        sample = Sample(row=row, source_frames=np.zeros((1, 1, 1, 1), np.uint8))
        sample.embedding = embedding
        pipeline.transform_sample(sample, runtime)
        return SiteScan(sample.result, compute_head_inputs(pipeline, sample, runtime), np.zeros(0))

    def predict_new_cases(self, pipeline, means, count=600):
        """The labels, probabilities and decisions of cases that no fit has seen."""
        cases = self.draw_cases(count, 999, means, pipeline)
        records = pipeline.predict_cases(result for case in cases for result in case.results)
        probabilities = np.array([[record[f"p_{name}"] for name in pipeline.classes] for record in records])
        return np.array([case.label for case in cases]), probabilities, np.array([r["decision"] for r in records])


@pytest.fixture(scope="session")
def site():
    return SimulatedSite()
