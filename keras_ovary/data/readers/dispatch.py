"""One entry point for every scan format."""

from pathlib import Path

from keras_ovary.data.readers.dicom import is_dicom
from keras_ovary.data.readers.dicom_scans import read_dicom, read_series
from keras_ovary.data.readers.images import read_image
from keras_ovary.data.readers.integrity import report_decoding_errors as report_decoding_errors
from keras_ovary.data.readers.scan import FrameSelector, Scan, sample_frame_indices
from keras_ovary.data.readers.volumes import is_volume_file, read_volume
from keras_ovary.errors import Refusal

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".wmv", ".mkv", ".webm", ".mpg", ".mpeg")


def read_scan(path: str | Path, *, series: str | None = None, max_frames: int | None = None) -> Scan:
    """Read an image, a DICOM file or series directory, or a NIfTI, NRRD or MHA volume.

    Parameters
    ----------
    path : str or pathlib.Path
        The file, or a directory with the slices of a DICOM series.
    series : str, optional
        The SeriesInstanceUID, if the directory holds several series.
    max_frames : int, optional
        Decode at most this many evenly spaced frames of a clip. A volume is always read whole.

    Returns
    -------
    Scan
        Unscaled display `pixels` of shape (frames, rows, columns) or (frames, rows, columns, 3), and the spacing in
        millimetres. DICOM slices are ordered by position; other files keep their stored order.

    Raises
    ------
    Refusal
        If the file is missing, truncated, damaged, not a scan, or past the size limits.

    Examples
    --------
    >>> from PIL import Image
    >>> Image.new("L", (128, 96)).save("scan.png")
    >>> ko.read_scan("scan.png").pixels.shape
    (1, 96, 128)
    """
    if max_frames is not None and max_frames < 1:
        raise Refusal(f"`max_frames` must be at least 1; got {max_frames}.")
    return decode_scan(Path(path), series, lambda frame_count, _: sample_frame_indices(frame_count, max_frames))


def decode_scan(path: Path, series: str | None, select_frames: FrameSelector) -> Scan:
    with report_decoding_errors(path):
        if path.is_dir():
            return read_series(path, series)
        if is_volume_file(path):
            return read_volume(path)
        if path.suffix.lower() in VIDEO_SUFFIXES:
            raise Refusal(
                f"{path} is a video, and video files are not read. "
                "Export the clip as multi-frame DICOM or multi-page TIFF, or its frames as PNG."
            )
        return read_dicom(path, select_frames) if is_dicom(path) else read_image(path, select_frames)
