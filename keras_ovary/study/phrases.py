"""Phrases that several Methods sentences share."""

from keras_ovary.reporting.cells import format_list


def describe_orientations(orientations: int) -> str:
    others = ("mirrored", "upside down", "transposed")[: orientations - 1]
    return f"Outputs were averaged with those for the image {format_list(others)}." if others else ""
