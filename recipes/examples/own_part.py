"""The class whose mean histogram of grey values is nearest to the lesion's."""

from dataclasses import dataclass

import numpy as np

import keras_ovary as ko


def compute_histogram(sample: ko.Sample, bin_count: int) -> np.ndarray:
    counts, _ = np.histogram(sample.frames[sample.mask], bin_count, (0, 256))
    return np.sqrt(counts / counts.sum())


@ko.register("examples.nearest_histogram")
@dataclass(frozen=True)
class NearestHistogramStep(ko.Step):
    name: str
    class_means: np.ndarray

    def transform_sample(self, sample: ko.Sample, runtime: ko.Runtime) -> None:
        histogram = compute_histogram(sample, self.class_means.shape[1])
        sample.logits[self.name] = -10 * np.sum((histogram - self.class_means) ** 2, axis=1)[None]


@dataclass(frozen=True)
class NearestHistogram(ko.Part):
    inputs = ("mask",)
    is_balanced = True

    bin_count: int = 16

    def fit_fold(self, job: ko.Job) -> NearestHistogramStep:
        histograms: list[list[np.ndarray]] = [[] for _ in job.classes]
        for index, sample in job.load_samples(job.train):
            if sample.status == "ok":
                histograms[job.get_label(index)].append(compute_histogram(sample, self.bin_count))
        return NearestHistogramStep(job.part_name, np.array([np.mean(one, axis=0) for one in histograms]))

    def describe_method(self) -> str:
        return f"Each lesion's histogram of {self.bin_count} bins was compared with the mean of each class."


def study(profile: ko.Profile, folds: int = 3) -> ko.Study:
    return ko.Study(locate=ko.GivenMask(), classify=NearestHistogram(), split=ko.CrossValidation(folds))
