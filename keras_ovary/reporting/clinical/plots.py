"""The plots of added value. Line styles and markers tell the models apart, so that they are legible in grey."""

import re
from collections.abc import Mapping
from itertools import chain, count
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from keras_ovary.data.clinical.model_names import CLINICAL, COMBINED, IMAGE
from keras_ovary.reporting.cells import capitalize_first
from keras_ovary.reporting.clinical.regression import MAX_POINTS
from keras_ovary.reporting.clinical.sentences import format_variable_name
from keras_ovary.reporting.clinical.tables import MODEL_NAMES
from keras_ovary.reporting.figures.canvas import (
    COLOURS,
    FULL_WIDTH,
    MUTED_COLOUR,
    TEXT_COLOUR,
    Plot,
    render_plot,
    truncate_names,
    wrap_text,
)
from keras_ovary.reporting.figures.score_plots import SQUARE_SIZE, create_roc_axes, create_unit_axes
from keras_ovary.reporting.score_tables import Metrics

LINE_STYLES: dict[str, dict[str, Any]] = {
    CLINICAL: {"color": COLOURS[2], "linestyle": ":", "linewidth": 1.8},
    IMAGE: {"color": COLOURS[1], "linestyle": "--", "linewidth": 1.5},
    COMBINED: {"color": COLOURS[0], "linestyle": "-", "linewidth": 2.2},
}
MARKERS = {CLINICAL: "^", IMAGE: "s", COMBINED: "o"}
CHARACTER_WIDTH = 1.15
"""Of a tick label, in nomogram points. It allows for the narrower figure of a journal."""
LINE_HEIGHT = 0.28
"""Of a line of labels, as a fraction of the distance between two scales."""


def plot_rocs(metrics: Metrics) -> Plot | None:
    models = {name: model for name, model in metrics["added_value"]["models"].items() if model["roc"]}

    def draw(figure: Figure) -> None:
        axes = create_roc_axes(figure)
        for name, model in models.items():
            label = f"{MODEL_NAMES[name]}: {model['auc']['value']:.3f}"
            axes.plot(
                model["roc"]["false_positive_rate"], model["roc"]["sensitivity"], label=label, **LINE_STYLES[name]
            )
        axes.legend(loc="lower right", handlelength=3)

    caption = "ROC curves of the clinical, image and combined models on the same cases, with their AUC."
    return render_plot("added_value_roc", caption, SQUARE_SIZE, draw) if models else None


def plot_calibration(metrics: Metrics) -> Plot:
    def draw(figure: Figure) -> None:
        class_name = truncate_names([metrics["positive"] or "the likeliest class"])[0]
        axes = create_unit_axes(figure, f"Predicted probability of {class_name}", "Observed fraction")
        for name, model in metrics["added_value"]["models"].items():
            if points := [(item["predicted"], item["observed"]["value"]) for item in model["calibration"]["bins"]]:
                style: dict[str, Any] = LINE_STYLES[name] | {"marker": MARKERS[name], "markersize": 5}
                axes.plot(*zip(*points, strict=True), label=MODEL_NAMES[name], **style)
        axes.legend(loc="upper left", handlelength=3)

    caption = "Calibration of the three models, in bins of equal size. True risks lie on the diagonal."
    return render_plot("added_value_calibration", caption, SQUARE_SIZE, draw)


def plot_decision_curves(metrics: Metrics) -> Plot | None:
    curve = metrics["added_value"]["decision_curve"]

    def draw(figure: Figure) -> None:
        axes, max_benefit = figure.subplots(), max(curve["all"][0], *curve["model"], 0.01)
        for name, benefit in {**curve["comparators"], COMBINED: curve["model"]}.items():
            axes.plot(curve["threshold"], benefit, label=MODEL_NAMES[name], **LINE_STYLES[name])
        axes.plot(curve["threshold"], curve["all"], "-.", color=MUTED_COLOUR, linewidth=0.9, label="Act on all")
        axes.axhline(0, color=TEXT_COLOUR, linewidth=0.9, label="Act on none")
        axes.set(xlabel="Risk at which one would act", ylabel="Net benefit", xlim=(0, 1))
        axes.set_ylim(-max_benefit / 8, max_benefit * 1.35)
        axes.legend(loc="upper right", ncols=2, handlelength=3)

    caption = "Decision curves of the three models at this cohort's prevalence; higher is better."
    return render_plot("added_value_decision_curve", caption, SQUARE_SIZE, draw) if curve else None


def plot_odds_ratios(metrics: Metrics) -> Plot | None:
    ratios = [ratio for ratio in metrics["added_value"]["regression"].get("odds_ratios", ()) if ratio["value"]]

    def draw(figure: Figure) -> None:
        axes, rows = figure.subplots(), range(len(ratios))
        values, lows, highs = ([ratio[key] for ratio in ratios] for key in ("value", "low", "high"))
        axes.axvline(1, color=MUTED_COLOUR, linewidth=0.9, linestyle="--")
        axes.hlines(rows, lows, highs, color=COLOURS[0], linewidth=1.8)
        axes.plot(values, rows, "s", color=COLOURS[0])
        labels = [
            wrap_text(truncate_names([f"{_format_label(ratio)}, {ratio['contrast']}"], 70)[0], 28) for ratio in ratios
        ]
        axes.set_yticks(rows, labels, color=TEXT_COLOUR, size="small")
        axes.set(xscale="log", xlabel="Odds ratio", ylim=(len(ratios) - 0.5, -0.5))
        axes.set_xlim(min(0.45, *lows) / 1.1, max(2.2, *highs) * 1.1)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(highs) < 100 * min(lows) else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())

    size = (SQUARE_SIZE[0], max(SQUARE_SIZE[1], 0.7 + 0.45 * len(ratios)))
    return render_plot("odds_ratios", "Adjusted odds ratios with 95 % intervals.", size, draw) if ratios else None


def plot_nomogram(metrics: Metrics) -> Plot | None:
    if not (nomogram := metrics["added_value"]["regression"].get("nomogram")):
        return None
    scale = MAX_POINTS / nomogram["max_total"]
    totals = np.asarray(MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(0, nomogram["max_total"]))
    scales = [
        ("Points", {str(points): float(points) for points in range(0, MAX_POINTS + 1, 10)}),
        *((_format_label(axis), axis["points"]) for axis in nomogram["axes"]),
        ("Total points", {f"{total:g}": scale * total for total in totals[totals <= nomogram["max_total"]]}),
        (f"Risk of {metrics['positive']}, %", {risk: scale * total for risk, total in nomogram["risks"].items()}),
    ]
    labels = [_assign_label_lines(ticks) for _, ticks in scales]
    heights = [1 + LINE_HEIGHT * (max([1, *(line for *_, line in items)]) - 1) for items in labels]
    *rows, height = np.cumsum([0, *heights]).tolist()

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for row, items in zip(rows, labels, strict=True):
            _draw_scale(axes, row, items)
        axes.set_yticks(rows, truncate_names([title for title, _ in scales]), color=TEXT_COLOUR)
        axes.set(xticks=[], xlim=(-6, MAX_POINTS + 6), ylim=(height - 0.4, -0.6))
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        axes.grid(False)

    caption = (
        "Nomogram. Read each variable's points on the top scale, add them, and read the risk below the total. It shows "
        "the regression of the odds ratios, which was fitted on these cases and has not itself been validated."
    )
    return render_plot("nomogram", caption, (FULL_WIDTH, 0.4 + 0.62 * height), draw)


def _format_label(entry: Mapping[str, Any]) -> str:
    return capitalize_first(format_variable_name(entry["variable"])) + (
        f", {entry['unit']}" if entry.get("unit") else ""
    )


def _assign_label_lines(ticks: Mapping[str, float]) -> list[tuple[str, float, int]]:
    """Each label's text, position and line: -1 is above the scale, and 1, 2, ... are below it.

    A number that fits on neither of the first two lines is omitted. A category is never omitted.
    """
    by_position = sorted(ticks, key=ticks.__getitem__)
    labels: list[tuple[str, float, int]] = []
    # The ends first, so that a short scale still shows its direction.
    for label in dict.fromkeys([*by_position[:1], *by_position[-1:], *ticks]):
        text, position = truncate_names([label], 20)[0], ticks[label]
        occupied_lines = {
            line
            for other, other_position, line in labels
            if 2 * abs(position - other_position) < CHARACTER_WIDTH * (len(text) + len(other) + 2)
        }
        line = next(line for line in chain([-1], count(1)) if line not in occupied_lines)
        if line < 2 or not re.fullmatch(r"[-+\d.e]+", label):
            labels.append((text, position, line))
    return labels


def _draw_scale(axes: Axes, row: float, labels: list[tuple[str, float, int]]) -> None:
    positions = [position for _, position, _ in labels]
    axes.hlines(row, min(positions, default=0), max(positions, default=0), color=TEXT_COLOUR, linewidth=1)
    for text, position, line in labels:
        end = row + 0.1 * np.sign(line) + LINE_HEIGHT * max(0, line - 1)
        axes.vlines(position, row, end, color=TEXT_COLOUR, linewidth=1 if line < 2 else 0.5)
        style: dict[str, Any] = {"va": "bottom" if line < 0 else "top", "bbox": {"color": "white", "pad": 0}}
        axes.text(position, end + 0.05 * np.sign(line), text, ha="center", size="small", **style)
