"""The parts that change the pixels first. They learn nothing."""

from dataclasses import dataclass

from keras_ovary.pipeline.prepare import DopplerInpainting, ScanAreaCrop
from keras_ovary.study.job import Job
from keras_ovary.study.part import Part


@dataclass(frozen=True)
class CropToScan(Part):
    """Crop to the scan area, which is found automatically unless the table's ``roi`` or the DICOM file states it.

    Examples
    --------
    >>> study = ko.Study(prepare=[ko.CropToScan()], classify=ko.Transfer("resnet18"), split=ko.CrossValidation())
    """

    outputs = ("frames",)
    cost = "none"

    def fit_fold(self, job: Job) -> ScanAreaCrop:
        return ScanAreaCrop()

    def describe_method(self) -> str:
        return (
            "Scans were cropped to the region of interest where one was given, and otherwise to the scan area, "
            "which was found automatically."
        )


@dataclass(frozen=True)
class InpaintDoppler(Part):
    """Paint over Doppler colour with the surrounding tissue.

    Examples
    --------
    >>> study = ko.Study(prepare=[ko.InpaintDoppler()], classify=ko.Transfer("resnet18"), split=ko.CrossValidation())
    """

    outputs = ("frames",)
    cost = "none"

    def fit_fold(self, job: Job) -> DopplerInpainting:
        return DopplerInpainting()

    def describe_method(self) -> str:
        return "Doppler colour was detected and inpainted by Telea's method."
