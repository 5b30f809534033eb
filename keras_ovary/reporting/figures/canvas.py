"""Plots in one style, as SVG text."""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

TEXT_COLOUR, MUTED_COLOUR, BORDER_COLOUR, BACKGROUND_COLOUR = "#1c2733", "#586675", "#d9e0e7", "#f4f7fa"
# After Okabe and Ito, to stay distinct under colour blindness.
COLOURS = ("#0b5d8f", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c6d31", "#444444")
HALF_WIDTH, FULL_WIDTH = 5.2, 10.6
"""Widths in inches: two plots or one fill the page."""

STYLE: dict[Any, Any] = {
    "svg.fonttype": "none", "svg.hashsalt": "keras-ovary", "text.parse_math": False,
    "font.family": "sans-serif", "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"], "font.size": 10,
    "text.color": TEXT_COLOUR, "axes.labelcolor": TEXT_COLOUR,
    "axes.edgecolor": MUTED_COLOUR, "xtick.color": MUTED_COLOUR, "ytick.color": MUTED_COLOUR,
    "axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 10, "axes.axisbelow": True,
    "axes.grid": True, "grid.color": "#e9eef3", "axes.prop_cycle": cycler(color=COLOURS),
    "legend.fontsize": 9, "legend.edgecolor": BORDER_COLOUR, "legend.framealpha": 0.9, "lines.linewidth": 1.5,
}  # fmt: skip


@dataclass(frozen=True)
class Plot:
    """A plot that is drawn when one of its formats is requested."""

    name: str
    """The stem of its file."""
    caption: str
    size: tuple[float, float]
    """Width and height on the page, in inches."""
    draw: Callable[[Figure], None]

    @property
    def wide(self) -> bool:
        return self.size[0] > HALF_WIDTH

    @property
    def half_height(self) -> bool:
        """Two of these fit beside one square plot."""
        return self.size[1] < 2.5

    @cached_property
    def svg(self) -> str:
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            # The viewer's fonts render the SVG's text, so a glyph that Matplotlib's font lacks is harmless.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure, svg = Figure(self.size, layout="constrained"), io.StringIO()
            self.draw(figure)
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return svg.getvalue()

    @property
    def url(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg.encode()).decode()}"


def render_plot(name: str, caption: str, size: tuple[float, float], draw: Callable[[Figure], None]) -> Plot:
    return Plot(name, caption, size, draw)


def truncate_names(names: Sequence[str], width: int = 28) -> list[str]:
    """`names` truncated to `width` characters, with spaces for underscores."""
    return [name if len(name) <= width else name[: width - 1] + "…" for name in (n.replace("_", " ") for n in names)]


def wrap_text(text: str, width: int) -> str:
    return "\n".join(textwrap.fill(line, width) for line in text.splitlines())
