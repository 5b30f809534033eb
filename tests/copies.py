"""Drawn scans, and the transforms under which a copy of a scan must be recognised."""

from pathlib import Path

import cv2
import numpy as np

from keras_ovary.data.checks.duplicates import compute_signature
from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.rows import Row


def draw_speckle(seed):
    """150 x 200 pixels of texture at several scales."""
    random = np.random.default_rng(seed)
    layers = [size * cv2.GaussianBlur(random.standard_normal((150, 200)), (0, 0), size) for size in (1, 2, 4)]
    return (110 + 45 * sum(layers)).clip(0, 255).astype(np.uint8)


def compute_signatures(images):
    row = Row(name="", image=Path(), case="")
    return np.array([compute_signature(Sample(row=row, source_frames=image[None, ..., None])) for image in images])


def resave_as_jpeg(image, quality):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_GRAYSCALE)


def resize(image, factor):
    return cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


def crop(image, left, top, right, bottom):
    """The margins are fractions of the width and height."""
    height, width = image.shape
    return image[int(top * height) : int((1 - bottom) * height), int(left * width) : int((1 - right) * width)]


TRANSFORMS = {
    "mirrored": np.fliplr,
    "rotated": np.rot90,
    "resaved": lambda image: resave_as_jpeg(image, 40),
    "halved": lambda image: resave_as_jpeg(resize(image, 0.5), 75),
    "squared": lambda image: resave_as_jpeg(cv2.resize(image, (224, 224), interpolation=cv2.INTER_AREA), 50),
    "cropped": lambda image: crop(image, 0.15, 0.05, 0.05, 0.15),
    "padded": lambda image: np.pad(image, ((40, 100), (150, 60))),
    "brightened": lambda image: (1.3 * image + 20).clip(0, 255).astype(np.uint8),
    "darkened": lambda image: (255 * (image / 255) ** 1.5).astype(np.uint8),
    "combined": lambda image: resave_as_jpeg(resize(np.fliplr(crop(image // 2 + 30, 0.05, 0.1, 0.15, 0.1)), 0.7), 75),
}
