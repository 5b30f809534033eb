import struct

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

import keras_ovary as ko
from keras_ovary.data.masks.reading import read_mask_file
from keras_ovary.data.tables.rows import Row

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 12, 16), np.uint8)
IMAGE_FORMATS = [
    "png",
    "jpg",
    "bmp",
    "tif",
    "lzw.tif",
    "gif",
    "webp",
    "clip.tif",
    "clip.lzw.tif",
    "clip.gif",
    "clip.png",
]
VOLUME_FORMATS = ["nii", "nii.gz", "nrrd", "zip.nrrd", "mha", "zip.mha", "mhd", "zip.mhd", "jpeg.dcm"]
DICOM_FORMATS = ["dcm", "rle.dcm"]
# A format's end marker or padding: no pixel depends on it.
MAX_TRAILER_BYTES = 16


@pytest.fixture(scope="module")
def write_file(tmp_path_factory):
    """Returns the scan's path, and that of the file which holds its pixels."""
    directory = tmp_path_factory.mktemp("truncated")

    def write(suffix):
        path = directory / f"scan.{suffix}"
        if suffix in IMAGE_FORMATS:
            first, *others = map(Image.fromarray, FRAMES)
            pages = {"save_all": True, "append_images": others} if "clip" in suffix else {}
            first.save(path, **pages, **({"compression": "tiff_lzw"} if "lzw" in suffix else {}))
        elif suffix in VOLUME_FORMATS:
            is_compressed, compressor = "." in suffix, "JPEG" if "jpeg" in suffix else ""
            sitk.WriteImage(sitk.GetImageFromArray(FRAMES), path, is_compressed, compressor=compressor)
        else:
            dataset = pydicom.Dataset()
            dataset.SOPClassUID = uid.UltrasoundMultiFrameImageStorage
            dataset.set_pixel_data(FRAMES, "MONOCHROME2", 8)
            if "rle" in suffix:
                dataset.compress(uid.RLELossless)
            dataset.save_as(path, enforce_file_format=True)
        return path, path.with_suffix({"mhd": ".raw", "zip.mhd": ".zraw"}.get(suffix, path.suffix))

    return write


@pytest.mark.parametrize("suffix", IMAGE_FORMATS + VOLUME_FORMATS + DICOM_FORMATS)
@settings(max_examples=25)
@given(position=st.integers(0, 4000))
def test_truncated_file_is_rejected_as_scan_and_as_mask(write_file, suffix, position):
    path, data_path = write_file(suffix)
    expected, content = ko.read_scan(path).pixels, data_path.read_bytes()
    removed_count = 1 + position % len(content)
    data_path.write_bytes(content[:-removed_count])
    try:
        actual = ko.read_scan(path).pixels
    except ko.Refusal:
        for read in (
            lambda: ko.read_scan(path, max_frames=1),
            lambda: read_mask_file(path, Row(name="a", image=path, case="a")),
        ):
            with pytest.raises(ko.Refusal, match=path.name):
                read()
    else:
        assert removed_count <= MAX_TRAILER_BYTES
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("suffix", ["png", "nii.gz", "zip.nrrd", "zip.mha", "zip.mhd"])
def test_flipped_byte_is_rejected_in_formats_with_checksum(write_file, suffix):
    path, data_path = write_file(suffix)
    content = bytearray(data_path.read_bytes())
    content[-60] ^= 0x10
    data_path.write_bytes(content)
    with pytest.raises(ko.Refusal, match=path.name):
        ko.read_scan(path)


@pytest.mark.parametrize("suffix", [*DICOM_FORMATS, "jpeg.dcm"])
@pytest.mark.parametrize("fraction", [0.2, 0.8])
def test_truncated_dicom_error_states_truncation(write_file, suffix, fraction):
    path, _ = write_file(suffix)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ko.Refusal, match=r"cannot be read \(.*truncated"):
        ko.read_scan(path)


def test_lossless_jpeg_with_invalid_precision_is_rejected(write_file):
    path, _ = write_file("jpeg.dcm")
    path.write_bytes(path.read_bytes().replace(b"\xff\xc3\x00\x0b\x08", b"\xff\xc3\x00\x0b\x5d"))
    with pytest.raises(ko.Refusal, match="damaged"):
        ko.read_scan(path)


def test_series_with_truncated_last_slice_is_rejected(save_dicom, tmp_path):
    paths = [save_dicom(f"series/{z}.dcm", FRAMES[z], z) for z in range(3)]
    content = paths[-1].read_bytes()
    for size in range(0, len(content), 23):
        paths[-1].write_bytes(content[:size])
        with pytest.raises(ko.Refusal, match=r"2\.dcm"):
            ko.read_scan(tmp_path / "series")


def test_nifti_with_zero_voxel_offset_is_checked_to_its_end(write_file):
    path, _ = write_file("nii")
    content = bytearray(path.read_bytes())
    content[108:112] = struct.pack("<f", 0)
    path.write_bytes(content[:-20])
    with pytest.raises(ko.Refusal, match="truncated"):
        ko.read_scan(path)
