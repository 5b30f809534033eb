"""A reader study's ratings, and the Obuchowski-Rockette analysis of its AUC, sensitivity and specificity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keras_ovary.stats.estimates import make_untested
from keras_ovary.stats.readers import mrmc

NO_THRESHOLD = "the ratings have no known cut-off; give --threshold"


@dataclass(frozen=True, kw_only=True)
class Readings:
    """Every reader's rating of every case in every modality. Each class has two patients or more."""

    modalities: Sequence[str]
    readers: Sequence[str]
    groups: Sequence[str]
    """Each reader's; all empty where none is known."""
    ratings: np.ndarray
    """(modalities, readers, cases), higher for the positive class."""
    truth: np.ndarray
    patients: np.ndarray
    threshold: float | None
    """The lowest rating that counts as a positive call."""

    @property
    def is_correct(self) -> np.ndarray:
        return np.asarray((self.ratings >= self.threshold) == self.truth)

    def select_group(self, name: str) -> Self:
        indices = [index for index, group in enumerate(self.groups) if group == name]
        readers = [self.readers[index] for index in indices]
        return replace(self, readers=readers, groups=[name] * len(indices), ratings=self.ratings[:, indices])


def compare_modalities(study: Readings, aucs: np.ndarray, covariance: str) -> dict[str, Any]:
    """`aucs` is (modalities, readers). `covariance` is "jackknife" or "delong"; the rates always use the first."""
    if min(aucs.shape) < 2:
        return {"auc": make_untested("needs two readers and two modalities")}
    truth, patients, ratings = study.truth, study.patients, study.ratings.reshape(aucs.size, -1)
    if covariance == "delong":
        matrix = mrmc.compute_delong_covariance(truth, ratings, patients)
    else:
        matrix = mrmc.compute_jackknife_covariance(mrmc.compute_leave_one_out_aucs(truth, ratings, patients))
    result = {"auc": mrmc.fit_obuchowski_rockette(aucs, matrix)}
    for name, cases in {"sensitivity": truth, "specificity": ~truth}.items():
        if study.threshold is None:
            result[name] = make_untested(NO_THRESHOLD)
        else:
            is_correct = study.is_correct[..., cases]
            leave_one_out = mrmc.compute_leave_one_out_means(is_correct.reshape(aucs.size, -1), patients[cases])
            result[name] = mrmc.fit_obuchowski_rockette(
                is_correct.mean(axis=-1), mrmc.compute_jackknife_covariance(leave_one_out)
            )
    return result
