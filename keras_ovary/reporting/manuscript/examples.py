"""The figure of example scans."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase

import numpy as np
from matplotlib.figure import Figure

from keras_ovary.reporting.figures.canvas import FULL_WIDTH, Plot

MAX_PANELS_PER_ROW = 4


@dataclass(frozen=True, eq=False)
class Example:
    """A held-out scan without any id."""

    label: str
    decision: str
    probability_class: str
    probability: float
    """The case's probability of `probability_class`."""
    pixels: np.ndarray = field(repr=False)
    """uint8 RGB of the scan area, without burnt-in text."""


def plot_examples(examples: Sequence[Example]) -> Plot | None:
    if not examples:
        return None
    row_count = math.ceil(len(examples) / MAX_PANELS_PER_ROW)
    column_count = max(2, math.ceil(len(examples) / row_count))
    aspect_ratio = min(1.2, max(example.pixels.shape[0] / example.pixels.shape[1] for example in examples))

    def draw(figure: Figure) -> None:
        for index, example in enumerate(examples):
            axes = figure.add_subplot(row_count, column_count, index + 1, anchor="N")
            axes.imshow(example.pixels)
            axes.set_title(ascii_uppercase[index], loc="left", weight="bold", size=13)
            axes.set_axis_off()

    panels = " ".join(
        f"({letter}) Diagnosis {example.label}, called {example.decision} (probability of "
        f"{example.probability_class} {example.probability:.2f})."
        for letter, example in zip(ascii_uppercase, examples, strict=False)
    )
    caption = f"Held-out examples. Each is the case with the median probability among those with its outcome. {panels}"
    return Plot("examples", caption, (FULL_WIDTH, row_count * (FULL_WIDTH / column_count * aspect_ratio + 0.3)), draw)
