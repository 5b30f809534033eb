"""How a recipe joins its classifiers."""

from typing import ClassVar

from keras_ovary.study.part import Part


class Average(dict[str, Part]):
    """Classifiers by name. The mean of their calibrated probabilities decides.

    Examples
    --------
    >>> list(ko.Average(small=ko.Transfer("resnet18"), large=ko.Transfer("resnet50")).members)
    ['small', 'large']
    """

    majority: ClassVar[bool] = False

    @property
    def members(self) -> dict[str, Part]:
        return dict(self)


class Vote(Average):
    """Classifiers by name. Their majority decides, and their mean calibrated probability draws the ROC curve.

    Examples
    --------
    >>> ko.Vote(a=ko.Transfer("resnet18"), b=ko.Transfer("resnet34"), c=ko.Transfer("vgg16")).majority
    True
    """

    majority: ClassVar[bool] = True
