"""Plots at a journal's column widths, legible in greyscale."""

import io
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D
from matplotlib.text import Text
from PIL import Image

from keras_ovary.reporting.figures.canvas import COLOURS, STYLE, Plot

DPI = 300
SINGLE_COLUMN_MM, DOUBLE_COLUMN_MM = 85, 174
MM_PER_INCH = 25.4
SCALE = 0.72
"""Of heights, lines and text against the HTML page. Its 10 pt text becomes 7.2 pt."""
# Matplotlib takes each glyph from the first font that has it.
FONTS = ("Arial", "Liberation Sans", "DejaVu Sans", "Noto Sans CJK JP", "Microsoft YaHei", "Arial Unicode MS")
# One for each of COLOURS.
DASHES = ((), (4, 1.5), (1, 1), (5, 1.2, 1, 1.2), (9, 2), (2, 3), (5, 1, 1, 1, 1, 1), (1, 3), (9, 2, 3, 2))
MARKERS = "os^DvP<X>"


def get_width_mm(plot: Plot) -> int:
    return DOUBLE_COLUMN_MM if plot.wide else SINGLE_COLUMN_MM


def write_figure(plot: Plot, stem: Path) -> bytes:
    """Write `stem`.pdf and `stem`.tiff, and return a PNG to embed. None of them has a date or an author."""
    installed_fonts = {font.name for font in fontManager.ttflist}
    style: dict[Any, Any] = STYLE | {
        "font.family": [name for name in FONTS if name in installed_fonts],
        "pdf.fonttype": 42,
        "legend.labelspacing": 0.3,
        "legend.borderpad": 0.3,
    }
    png = io.BytesIO()
    with matplotlib.rc_context(style):
        figure = Figure((get_width_mm(plot) / MM_PER_INCH, plot.size[1] * SCALE), DPI, layout="constrained")
        plot.draw(figure)
        adapt_for_print(figure)
        figure.savefig(png, format="png", metadata={"Software": None}, pil_kwargs={"compress_level": 3})
        figure.set_layout_engine("none")
        figure.savefig(stem.with_suffix(".pdf"), metadata=dict.fromkeys(("Creator", "Producer", "CreationDate")))
    Image.open(png).convert("RGB").save(stem.with_suffix(".tiff"), dpi=(DPI, DPI), compression="tiff_lzw")
    return png.getvalue()


def adapt_for_print(figure: Figure) -> None:
    """Scale text and lines, and give each series colour its own dashes and marker, in the legend too."""
    for text in set(figure.findobj(Text)):
        text.set_fontsize(float(text.get_fontsize()) * SCALE)
    for line in set(figure.findobj(Line2D)):
        line.set(linewidth=line.get_linewidth() * SCALE, markersize=line.get_markersize() * SCALE)
        if (colour := to_hex(line.get_color())) in COLOURS[1:]:
            index = COLOURS.index(colour)
            if line.get_linestyle() == "-":
                line.set_dashes(DASHES[index])
            if line.get_marker() == "o":
                line.set_marker(MARKERS[index])
