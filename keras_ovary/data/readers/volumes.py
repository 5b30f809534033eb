"""NIfTI, NRRD and MetaImage files, with their geometry."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_ovary.data import limits
from keras_ovary.data.readers import volume_headers
from keras_ovary.data.readers.scan import Scan
from keras_ovary.errors import Refusal

_NIFTI, _NRRD, _METAIMAGE = "NiftiImageIO", "NrrdImageIO", "MetaImageIO"
_IMAGE_IOS = {
    ".nii": _NIFTI, ".nii.gz": _NIFTI, ".nrrd": _NRRD, ".nhdr": _NRRD, ".mha": _METAIMAGE, ".mhd": _METAIMAGE,
}  # fmt: skip
VOLUME_SUFFIXES = tuple(_IMAGE_IOS)


def is_volume_file(path: Path) -> bool:
    return path.name.lower().endswith(VOLUME_SUFFIXES)


def read_volume(path: Path) -> Scan:
    """In stored order: (slice, row, column)."""
    return decode_volume(path, open_volume(path))


def open_volume(path: Path) -> Any:
    """A SimpleITK reader that has read the header only."""
    import SimpleITK as sitk

    reader: Any = sitk.ImageFileReader()
    reader.SetImageIO(next(name for suffix, name in _IMAGE_IOS.items() if path.name.lower().endswith(suffix)))
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        if "orthonormal" in str(error):
            raise Refusal(f"{path} has a sheared voxel grid. Resample it to perpendicular axes.") from error
        raise ValueError("its header is truncated or damaged") from error
    return reader


def decode_volume(path: Path, reader: Any, *, has_layers: bool = False) -> Scan:
    """With `has_layers`, `pixels` is (slices, rows, columns, layers), for any number of layers."""
    import SimpleITK as sitk

    sizes: list[int] = [*reader.GetSize(), 1]
    columns, rows, slices, *other_sizes = sizes
    component_count = reader.GetNumberOfComponents()
    limits.require_scan_size(path, slices, rows, columns, slices * component_count if has_layers else None)
    is_rgb = component_count in (3, 4) and reader.GetPixelID() == sitk.sitkVectorUInt8
    is_complex = reader.GetPixelID() in (sitk.sitkComplexFloat32, sitk.sitkComplexFloat64)
    if is_complex or math.prod(other_sizes) > 1 or not (component_count == 1 or is_rgb or has_layers):
        raise Refusal(f"{path} holds several volumes, such as time points. Save each as a 3D file with its own row.")
    _require_complete_file(path, reader)
    pixels = sitk.GetArrayFromImage(reader.Execute()).reshape(slices, rows, columns, component_count)
    affine = _get_affine(reader)
    if reader.GetImageIO() == _NRRD:
        affine[:3] *= volume_headers.read_nrrd_millimetres_per_unit(path)
    slice_spacing, row_spacing, column_spacing = np.linalg.norm(affine[:3, :3], axis=0).tolist()
    return Scan(
        pixels=pixels if has_layers else pixels[..., :3] if is_rgb else pixels[..., 0],
        frame_count=slices,
        is_volume=True,
        spacing_mm=(row_spacing, column_spacing),
        slice_spacing_mm=slice_spacing,
        # Libraries write voxels of 1 at the origin for an array that has no geometry.
        is_calibrated=(slice_spacing, row_spacing, column_spacing) != (1, 1, 1) or bool(affine[:3, 3].any()),
        affine=affine,
        alternative_affines=volume_headers.read_nifti_affines(path) if reader.GetImageIO() == _NIFTI else (),
    )


def write_volume(
    path: Path, voxels: np.ndarray, affine: np.ndarray | None, metadata: Mapping[str, str] | None = None
) -> None:
    import SimpleITK as sitk

    image: Any = sitk.GetImageFromArray(np.ascontiguousarray(voxels), isVector=False)
    if affine is not None:
        steps = affine[:3, 2::-1]
        spacing = np.linalg.norm(steps, axis=0)
        image.SetSpacing(spacing.tolist())
        image.SetDirection((steps / spacing).ravel().tolist())
        image.SetOrigin(affine[:3, 3].tolist())
    for key, value in (metadata or {}).items():
        image.SetMetaData(key, value)
    sitk.WriteImage(image, str(path), useCompression=True)


def _get_affine(reader: Any) -> np.ndarray:
    dimension = reader.GetDimension()
    axis_count = min(dimension, 3)
    steps = np.reshape(reader.GetDirection(), (dimension, dimension)) * reader.GetSpacing()
    affine = np.eye(4)
    affine[:axis_count, :axis_count] = steps[:axis_count, :axis_count]
    affine[:axis_count, 3] = reader.GetOrigin()[:axis_count]
    return affine[:, [2, 1, 0, 3]]


def _require_complete_file(path: Path, reader: Any) -> None:
    """ITK fills the missing end of a truncated file with zeros or uninitialised memory, and ignores checksums."""
    import SimpleITK as sitk

    voxel_count = math.prod(reader.GetSize())
    if reader.GetImageIO() == _NIFTI:
        volume_headers.require_complete_nifti(path, voxel_count)
        return
    component_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    data_bytes = voxel_count * reader.GetNumberOfComponents() * component_bytes
    if reader.GetImageIO() == _NRRD:
        volume_headers.require_complete_nrrd(path, data_bytes)
    else:
        volume_headers.require_complete_metaimage(path, data_bytes)
