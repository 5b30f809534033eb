"""A classifier on the embedding that a joint network pools."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from keras_ovary.data.sample import OK
from keras_ovary.pipeline.joint import ProbeClassifier
from keras_ovary.study.job import Job
from keras_ovary.study.part import Part
from keras_ovary.training.probe import fit_probe, select_probe_settings


@dataclass(frozen=True)
class Probe(Part):
    """Ridge regression on the encoder's features under the predicted outline. It needs a `Joint` to locate.

    Parameters
    ----------
    refits : bool
        The stored probe learns from the inner validation patients too.

    Examples
    --------
    >>> ko.Probe().inputs
    ('embedding',)
    """

    inputs = ("embedding",)

    refits: bool = True

    def fit_fold(self, job: Job) -> ProbeClassifier:
        return next(self.fit_subsets(job, [job.train]))

    def fit_subsets(self, job: Job, subsets: Sequence[Sequence[int]]) -> Iterator[ProbeClassifier]:
        """All fits share one penalty: under another, the calibration would be that of another scale."""
        samples = job.load_samples(job.train + job.validation * self.refits)
        pooled = {index: np.asarray(sample.embedding).mean(axis=0) for index, sample in samples if sample.status == OK}
        job.require_every_class(set(pooled) & set(job.train))
        labels, groups = np.array([(job.get_label(index), job.get_group(index)) for index in pooled]).T
        features, class_count, seed = np.array(list(pooled.values()), float), len(job.classes), job.derive_seed()
        settings = select_probe_settings(features, labels, class_count, groups, seed)
        kernel = "Gaussian" if settings.gamma_factor else "linear"
        job.add_record("Probe chosen by cross-validation", kernel=kernel, penalty=settings.penalty)
        for selected in (np.isin(list(pooled), subset) for subset in subsets):
            fitted = fit_probe(features[selected], labels[selected], class_count, settings, seed)
            yield ProbeClassifier(job.part_name, *fitted)

    def describe_method(self) -> str:
        return (
            "A ridge regression read the encoder's features, pooled under the predicted outline and along its edge. "
            "Its kernel (linear or Gaussian) and penalty were chosen by inner cross-validation."
            + " It was finally fitted with the inner validation patients included."
            * self.refits
        )
