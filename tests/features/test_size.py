import math

import cv2
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import keras_ovary as ko
from keras_ovary.data.tables.rows import Row
from keras_ovary.features.size import AREA, DIAMETER, SIZE_COLUMNS, SOLID_DIAMETER, VOLUME, measure_size


def draw_ellipsoid(semi_axes_mm, spacing_mm, angle=0.0):
    axes = [np.arange(-30, 30, step) for step in spacing_mm]
    z, y, x = np.meshgrid(*axes, indexing="ij")
    y, x = y * math.cos(angle) - x * math.sin(angle), y * math.sin(angle) + x * math.cos(angle)
    return sum((values / semi_axis) ** 2 for values, semi_axis in zip((z, y, x), semi_axes_mm, strict=True)) <= 1


def measure(mask, spacing_mm, is_volume=True):
    sample = ko.Sample(
        row=Row(name="a", image="a.png", case="a"),
        source_frames=np.zeros((*mask.shape, 1), np.uint8),
        is_volume=is_volume,
        spacing_mm=spacing_mm[1:],
        slice_spacing_mm=spacing_mm[0],
    )
    sample.set_mask(mask)
    return measure_size(sample)


def extract_sizes(**columns):
    return ko.extract_features(pd.DataFrame([{"label": "a", **columns}])).loc[0, list(SIZE_COLUMNS)]


@pytest.mark.parametrize("seed", range(6))
def test_an_ellipsoid_on_non_square_voxels_has_its_known_size(seed):
    rng = np.random.default_rng(seed)
    semi_axes, spacing = rng.uniform(10, 25, 3), (rng.choice([1.0, 1.5]), *rng.uniform(0.2, 0.6, 2))
    sizes = measure(draw_ellipsoid(semi_axes, spacing, rng.uniform(0, math.pi)), spacing)
    assert sizes[DIAMETER] == pytest.approx(2 * semi_axes.max(), abs=max(spacing))
    assert sizes[AREA] == pytest.approx(math.pi * semi_axes[1] * semi_axes[2], rel=0.01)
    assert sizes[VOLUME] == pytest.approx(4 / 3 * math.pi * semi_axes.prod(), rel=0.01)


def test_the_ibsi_phantom_has_its_published_size(shared):
    scan = ko.read_scan(shared / "reference/ibsi/mask.nii.gz")
    sizes = measure(scan.pixels > 0, (scan.slice_spacing_mm, *scan.spacing_mm))
    assert (sizes[DIAMETER], sizes[VOLUME]) == pytest.approx((13.1, 592), abs=0.05)


def test_a_lesion_outlined_on_every_third_slice_keeps_its_volume():
    mask = draw_ellipsoid((20, 12, 15), (1, 0.5, 0.5))
    sparse = mask & (np.arange(len(mask)) % 3 == 0)[:, None, None]
    assert measure(sparse, (1, 0.5, 0.5))[VOLUME] == pytest.approx(measure(mask, (1, 0.5, 0.5))[VOLUME], rel=0.02)


def test_a_clip_is_measured_within_a_frame_and_has_no_volume():
    sizes = measure(draw_ellipsoid((28, 10, 6), (1, 0.2, 0.4)), (None, 0.2, 0.4), is_volume=False)
    assert (sizes[DIAMETER], sizes[VOLUME]) == pytest.approx((20, math.nan), abs=0.4, nan_ok=True)


def test_a_volume_without_slice_spacing_has_an_area_only():
    sizes = measure(draw_ellipsoid((20, 10, 10), (1, 0.5, 0.5)), (None, 0.5, 0.5))
    assert [name for name, value in sizes.items() if not math.isnan(value)] == [AREA]


def test_the_solid_component_of_a_cyst_has_its_known_diameter(tmp_path):
    rng = np.random.default_rng(0)
    mask = cv2.circle(np.zeros((300, 300), np.uint8), (150, 150), 100, 255, -1)
    nodule = cv2.circle(np.zeros_like(mask), (150, 205), 40, 255, -1)
    pixels = np.where((mask > 0) & (nodule == 0), rng.normal(12, 3, mask.shape), rng.normal(130, 25, mask.shape))
    cv2.imwrite(str(tmp_path / "scan.png"), pixels.clip(0, 255).astype(np.uint8))
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    files = {"image": tmp_path / "scan.png", "mask": tmp_path / "mask.png"}
    sizes = extract_sizes(**files, spacing_mm=0.25)
    assert (sizes[DIAMETER], sizes[SOLID_DIAMETER]) == pytest.approx((50, 20), abs=2)
    assert extract_sizes(**files).isna().all()


def test_the_wall_and_septum_of_a_cyst_are_not_solid(tmp_path):
    mask = cv2.circle(np.zeros((300, 300), np.uint8), (150, 150), 100, 255, -1)
    pixels = cv2.circle(np.random.default_rng(0).integers(90, 170, mask.shape, np.uint8), (150, 150), 94, 10, -1)
    cv2.imwrite(str(tmp_path / "scan.png"), cv2.line(pixels, (50, 150), (250, 150), 130, 4))
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    assert extract_sizes(image=tmp_path / "scan.png", mask=tmp_path / "mask.png", spacing_mm=0.25)[SOLID_DIAMETER] == 0


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
@pytest.mark.parametrize("origin", [0, -90])
def test_a_volume_saved_without_geometry_has_no_size(tmp_path, suffix, origin):
    mask = draw_ellipsoid((10, 10, 10), (1, 1, 1)).astype(np.uint8)
    for name, voxels in {"image": mask * 90 + np.arange(60, dtype=np.uint8), "mask": mask}.items():
        image = sitk.GetImageFromArray(voxels)
        image.SetOrigin([origin] * 3)
        sitk.WriteImage(image, tmp_path / f"{name}{suffix}")
    sizes = extract_sizes(image=tmp_path / f"image{suffix}", mask=tmp_path / f"mask{suffix}")
    assert sizes[VOLUME] == pytest.approx(4189 if origin else math.nan, rel=0.01, nan_ok=True)
