import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

import keras_ovary as ko
from keras_ovary.data.tables.directories import find_scans
from keras_ovary.features.lesion import get_relative_spacing

RAMP = np.arange(80, dtype=np.uint8).reshape(8, 10) * 3
AXIAL, SAGITTAL = [1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, -1]


@pytest.fixture
def make_groups(make_dataset):
    """The functional groups of an enhanced file whose frames lie at `positions`."""

    def make(positions, orientation=AXIAL, system="Patient"):
        infix = system.replace("Patient", "")

        def make_group(kind, value):
            return make_dataset(**{f"Plane{kind}{infix}Sequence": [make_dataset(**{f"Image{kind}{system}": value})]})

        shared = make_group("Orientation", orientation)
        shared.PixelMeasuresSequence = [make_dataset(PixelSpacing=[0.5, 0.5])]
        frames = [make_group("Position", position) for position in positions]
        return {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}

    return make


@pytest.mark.parametrize("kind", ["class only", "volume coordinates", "sagittal", "freehand", "slice spacing"])
def test_3d_ultrasound_is_read_whole_as_acquired(save_dicom, make_groups, load, kind):
    frames = RAMP + np.arange(15, dtype=np.uint8)[:, None, None]
    tags = {
        "class only": {"SOPClassUID": uid.EnhancedUSVolumeStorage},
        "volume coordinates": make_groups([[0.0, 0.0, z / 2] for z in range(15)], system="Volume"),
        "sagittal": make_groups([[-x / 2, 0, 0] for x in range(15)], SAGITTAL),
        "freehand": make_groups([[0, 0, z * z] for z in range(15)]),
        "slice spacing": {"SpacingBetweenSlices": 0.5},
    }[kind]
    sample = load(save_dicom("a.dcm", frames, **tags))
    assert sample.is_volume
    np.testing.assert_array_equal(sample.source_frames[..., 0], frames)


def test_enhanced_mr_with_one_frame_per_file_is_one_volume(save_dicom, make_groups, tmp_path):
    for name, z in enumerate([4, 0, 2]):
        tags = {"Modality": "MR", "SOPClassUID": uid.EnhancedMRImageStorage, "SeriesInstanceUID": "1.2.3"}
        save_dicom(f"series/{name}.dcm", RAMP + z, **tags, **make_groups([[0, 0, z]]))
    (scan_file,), _ = find_scans(tmp_path)
    scan = ko.read_scan(scan_file.path)
    assert (scan.pixels[:, 0, 0].tolist(), scan.slice_spacing_mm) == ([0, 2, 4], 2)


def test_tiff_mask_follows_file_order_of_enhanced_frames(save_dicom, save_clip, make_groups, load):
    frames = np.stack([RAMP, RAMP * 0, RAMP * 0])
    scan = save_dicom(
        "a.dcm",
        frames,
        Modality="MR",
        SOPClassUID=uid.EnhancedMRImageStorage,
        **make_groups([[0, 0, z] for z in (6, 3, 0)]),
    )
    mask = np.zeros(frames.shape, bool)
    mask[0, 3:6, 3:6] = True
    sample = load(scan, save_clip("mask.tif", mask))
    assert sample.source_frames[sample.source_mask].min() > 0


@pytest.mark.parametrize("sop_class", [uid.SegmentationStorage, uid.RTDoseStorage, uid.BasicTextSRStorage])
def test_non_image_objects_are_not_scans(save_dicom, tmp_path, sop_class):
    for z in range(2):
        save_dicom(f"series/{z}.dcm", RAMP, z)
    other = save_dicom("series/other.dcm", RAMP, 0, SOPClassUID=sop_class, SeriesInstanceUID="1.2.4")
    assert [(scan.path.name, scan.series) for scan in find_scans(tmp_path)[0]] == [("series", None)]
    assert ko.read_scan(other.parent).frame_count == 2
    with pytest.raises(ko.Refusal, match="not a scan"):
        ko.read_scan(other)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_palette_with_16_bit_entries_is_applied(tmp_path, dtype, is_compressed):
    path = tmp_path / "a.dcm"
    sitk.WriteImage(sitk.GetImageFromArray(RAMP.astype(dtype)), path, is_compressed, compressor="JPEG")
    dataset = pydicom.dcmread(path)
    assert (dataset.file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1) == is_compressed
    dataset.PhotometricInterpretation = "PALETTE COLOR"
    palette = np.stack([np.arange(256), 255 - np.arange(256), np.arange(256) // 2], axis=1)
    for colour, entries in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", (entries * 257).astype("<u2").tobytes())
    dataset.save_as(path)
    np.testing.assert_array_equal(ko.read_scan(path).pixels[0], palette[RAMP])


def test_unused_high_bits_are_ignored_and_sign_is_extended(save_dicom):
    values = RAMP.astype(np.int16) - 100
    path = save_dicom("a.dcm", values & 0x0FFF | 0x5000, BitsStored=12, HighBit=11)
    np.testing.assert_array_equal(ko.read_scan(path).pixels[0], values)


def test_8_bits_stored_in_16_keep_their_values(save_dicom, load):
    path = save_dicom("a.dcm", RAMP.astype(np.uint16), BitsStored=8, HighBit=7)
    np.testing.assert_array_equal(load(path).source_frames[0, ..., 0], RAMP)


def test_planar_rgb_is_interleaved(save_dicom):
    planes = np.stack([RAMP, RAMP // 2, RAMP // 3])
    tags = {"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB", "PlanarConfiguration": 1}
    path = save_dicom("a.dcm", RAMP, PixelData=planes.tobytes(), **tags)
    np.testing.assert_array_equal(ko.read_scan(path).pixels[0], planes.transpose(1, 2, 0))


def test_modality_lut_is_applied(save_dicom, make_dataset):
    table, lut = np.arange(256, dtype="<u2") ** 2, make_dataset()
    lut.add_new("LUTDescriptor", "US", [256, 0, 16])
    lut.add_new("LUTData", "OW", table.tobytes())
    path = save_dicom("a.dcm", RAMP, ModalityLUTSequence=[lut])
    np.testing.assert_array_equal(ko.read_scan(path).pixels[0], table[RAMP])


def test_monochrome1_is_inverted_after_each_slices_rescale(save_dicom, tmp_path):
    for z, slope in enumerate([1, 3]):
        tags = {"PhotometricInterpretation": "MONOCHROME1", "RescaleSlope": slope, "RescaleIntercept": 0}
        save_dicom(f"series/{z}.dcm", RAMP // slope, z, **tags)
    pixels = ko.read_scan(tmp_path / "series").pixels.astype(float)
    np.testing.assert_array_equal(pixels - pixels.max(), -np.stack([RAMP, RAMP]).astype(float))


def test_padding_range_becomes_background(save_dicom):
    pixels = RAMP.astype(np.uint16)
    pixels[0, :2] = 65000, 65535
    path = save_dicom("a.dcm", pixels, PixelPaddingValue=65535, PixelPaddingRangeLimit=65000)
    assert ko.read_scan(path).pixels[0, 0, :3].tolist() == [0, 0, 6]


def test_pixel_aspect_ratio_reaches_features(save_dicom, load):
    path = save_dicom("a.dcm", RAMP, PixelAspectRatio=[2, 1])
    assert (load(path).spacing_mm, get_relative_spacing(load(path))) == (None, (2, 1))
    assert load(path, spacing_mm=0.1).spacing_mm == (0.2, 0.1)


@pytest.mark.parametrize(("deltas", "expected"), [((0.02, 0.02), (0.2, 0.2)), ((0.02, 0.05), None)])
def test_spacing_is_stated_only_if_ultrasound_regions_agree(save_dicom, make_dataset, deltas, expected):
    units = {"RegionSpatialFormat": 1, "PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3}
    regions = [make_dataset(PhysicalDeltaX=delta, PhysicalDeltaY=delta, **units) for delta in deltas]
    assert ko.read_scan(save_dicom("a.dcm", RAMP, SequenceOfUltrasoundRegions=regions)).spacing_mm == expected


@pytest.mark.parametrize(
    ("tags", "message"),
    [({"PixelSpacing": [1, 1]}, "different sizes or spacings"), ({"ImageType": ["ORIGINAL", "MOSAIC"]}, "MOSAIC")],
)
def test_series_without_one_grid_is_rejected(save_dicom, tmp_path, tags, message):
    save_dicom("series/0.dcm", RAMP, 0, **tags)
    save_dicom("series/1.dcm", RAMP, 1)
    with pytest.raises(ko.Refusal, match=message):
        ko.read_scan(tmp_path / "series")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("OBXXXX1A_rle", (0.262288, 0.262288)), ("examples_ybr_color", None), ("SC_ybr_full_422_uncompressed", None)],
)
def test_the_spacing_of_a_resized_or_converted_image_is_not_used(shared, load, name, expected):
    assert load(shared / f"reference/readers/dicom/{name}.dcm").spacing_mm == pytest.approx(expected, abs=1e-6)
