"""Fitting the step that declines unfamiliar inputs. Every study starts with it."""

from dataclasses import dataclass
from functools import partial

from keras_ovary.pipeline.guard import Guard, get_appearance
from keras_ovary.study.job import Job
from keras_ovary.study.part import Part


@dataclass(frozen=True)
class AppearanceGuard(Part):
    outputs = ("frames",)

    def fit_fold(self, job: Job) -> Guard:
        appearances = job.map_samples(job.train + job.validation, partial(get_appearance, runtime=job.source.runtime))
        return Guard.fit(list(appearances.values()))

    def describe_method(self) -> str:
        return (
            "An image was declined, not classified, if it was blank or if its appearance (the direction of its "
            "speckle, its texture, the shape of its field and its colour) lay beyond a margin round the range of the "
            "training images."
        )
