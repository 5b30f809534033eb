"""The page on which a researcher reviews a new cohort and excludes scans."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.exclusions import KEEP_WORDS, MIN_REASON_LENGTH, STANDARD_REASONS
from keras_ovary.imaging.pixels import resize_image, to_rgb, to_uint8
from keras_ovary.reporting.page import encode_data_url, render_template

MAX_THUMBNAIL_SIZE, MIN_THUMBNAIL_SIZE = 256, 80
MAX_PAGE_PIXELS = 150_000_000


def encode_thumbnail(sample: Sample, scan_count: int) -> str:
    """The middle frame as a data URL. Its size decreases with the page's `scan_count`."""
    frame = to_uint8(sample.source_frames[len(sample.source_frames) // 2])
    size = min(max((MAX_PAGE_PIXELS / scan_count) ** 0.5, MIN_THUMBNAIL_SIZE), MAX_THUMBNAIL_SIZE)
    scale = min(size / max(frame.shape[:2]), 1)
    rows, columns = (max(round(length * scale), 1) for length in frame.shape[:2])
    return encode_data_url(to_rgb(resize_image(frame, rows, columns)))


def render_thumbnail_page(table: pd.DataFrame, thumbnails: Sequence[str | None], filename: str) -> str:
    """One thumbnail for each row, by patient. The page edits the column `excluded` of the table `filename`."""
    scans_by_patient = defaultdict(list)
    for row, thumbnail in zip(table.to_dict("records"), thumbnails, strict=True):
        details = [row["label"], row.get("sequence"), "Doppler" if row.get("doppler") == "yes" else ""]
        scans_by_patient[row["patient"]].append(
            {
                "image": row["image"],
                "name": "/".join(row["image"].split("/")[-2:]),
                "thumbnail": thumbnail,
                "excluded": row["excluded"],
                "details": ", ".join(filter(None, details)),
            }
        )
    return render_template(
        "thumbnails.html",
        scans_by_patient=scans_by_patient,
        filename=filename,
        reasons=STANDARD_REASONS,
        keep_words=sorted(KEEP_WORDS),
        min_reason_length=MIN_REASON_LENGTH,
    )
