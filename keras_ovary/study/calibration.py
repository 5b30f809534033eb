"""Calibrating a classifier on cases that it was not fitted on."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from keras_ovary.data.sample import OK, SampleResult
from keras_ovary.pipeline.combine import Calibration
from keras_ovary.pipeline.pipeline import group_by_case
from keras_ovary.stats.calibration import fit_temperature
from keras_ovary.study.job import Job


def fit_calibration(name: str, is_balanced: bool, results: Sequence[SampleResult], job: Job) -> Calibration:
    """Every case weighs the same, however many images and slices it has."""
    offset = np.log(_compute_prevalence(job)) if is_balanced else np.zeros(len(job.classes))
    cases = group_by_case(result for result in results if result.status == OK and name in result.logits)
    logits = [np.vstack([result.logits[name] for result in case]) for case in cases]
    sizes = np.array([len(case) for case in logits], int)
    labels = np.array([job.classes.index(str(case[0].row.label)) for case in cases], int)
    weights = np.repeat(1 / sizes, sizes)
    temperature = fit_temperature(np.vstack(logits), np.repeat(labels, sizes), weights, offset) if cases else 1.0
    calibration = Calibration(temperature, tuple(offset.tolist()))
    scores = _score_cases(np.array([calibration(case).mean(axis=0) for case in logits]), labels)
    job.add_record("Inner validation", classifier=name, cases=len(cases), temperature=round(temperature, 3), **scores)
    return calibration


def _compute_prevalence(job: Job) -> np.ndarray:
    labels = {job.source.rows[index].case: job.get_label(index) for index in job.train + job.validation}
    return np.asarray(np.bincount(list(labels.values()), minlength=len(job.classes)) / len(labels))


def _score_cases(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float | None]:
    """What settings should be chosen by. The AUC is the mean over the classes that are present."""
    present = np.unique(labels)
    if len(present) < 2:
        return {"AUC": None, "accuracy": None}
    auc = roc_auc_score(labels[:, None] == present, probabilities[:, present])
    return {"AUC": round(float(auc), 3), "accuracy": round(float(np.mean(probabilities.argmax(axis=1) == labels)), 3)}
