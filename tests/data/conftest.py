import cv2
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import Dataset, uid

from keras_ovary.data.loading import load_sample
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Row


@pytest.fixture(scope="session")
def tissue():
    """A grey image of 96 x 128 pixels that differs with the seed."""

    def draw(seed):
        coarse = np.random.default_rng(seed).integers(20, 230, (24, 32), np.uint8)
        return cv2.resize(coarse, (128, 96), interpolation=cv2.INTER_LINEAR)

    return draw


@pytest.fixture(scope="session")
def lesion():
    return cv2.ellipse(np.zeros((96, 128), np.uint8), (45, 35), (28, 17), 20, 0, 360, 1, -1) > 0


@pytest.fixture
def save(tmp_path):
    """Write text, an array or a Pillow image under the test's directory."""

    def write(name, content, **settings):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode(settings.get("encoding", "utf-8")))
        else:
            (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path, **settings)
        return path

    return write


@pytest.fixture(scope="session")
def load():
    return lambda image, mask=None, values=(), **fields: load_sample(
        Row(name=image.name, image=image, case="c", mask=mask, **fields), TableOptions(mask_values=values)
    )


@pytest.fixture
def save_dicom(tmp_path):
    """Write grey pixels as an ultrasound file, or, given a height `z`, as an axial MRI slice."""

    def write(name, pixels, z=None, **tags):
        dataset = Dataset()
        dataset.SOPClassUID, dataset.Modality = uid.UltrasoundImageStorage, "US"
        dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
        if z is not None:
            dataset.SOPClassUID, dataset.Modality, dataset.SeriesInstanceUID = uid.MRImageStorage, "MR", "1.2.3"
            dataset.ImagePositionPatient, dataset.ImageOrientationPatient = [5, -7, z], [1, 0, 0, 0, 1, 0]
            dataset.PixelSpacing = [0.5, 0.75]
        dataset.update(tags)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    return write


@pytest.fixture(scope="session")
def make_dataset():
    def make(**tags):
        dataset = Dataset()
        dataset.update(tags)
        return dataset

    return make


@pytest.fixture
def save_volume(tmp_path):
    """Write (slices, rows, columns) voxels with SimpleITK, whose geometry is in (x, y, z) order."""

    def write(name, voxels, origin=(0, 0, 0), spacing=(1, 1, 1), orientation="LPS"):
        image = sitk.GetImageFromArray(voxels.astype(np.uint8) if voxels.dtype == bool else voxels)
        image.SetOrigin(origin)
        image.SetSpacing(spacing)
        sitk.WriteImage(sitk.DICOMOrient(image, orientation), tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def save_clip(save):
    def write(name, frames, **settings):
        first, *others = map(Image.fromarray, frames)
        return save(name, first, save_all=True, append_images=others, **settings)

    return write
