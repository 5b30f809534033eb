"""The locator that takes the table's masks."""

from dataclasses import dataclass

from keras_ovary.pipeline.locate import ExpertOutline
from keras_ovary.study.job import Job
from keras_ovary.study.part import Part


@dataclass(frozen=True)
class GivenMask(Part):
    """The table's own masks, in training and at test time. The report's headline says so.

    Examples
    --------
    >>> ko.GivenMask().required_columns
    ('mask',)
    """

    title = "expert's mask"
    outputs = ("mask",)
    required_columns = ("mask",)
    cost = "none"

    def fit_fold(self, job: Job) -> ExpertOutline:
        return ExpertOutline()

    def describe_method(self) -> str:
        return "The lesion's outline was the expert's own mask."
