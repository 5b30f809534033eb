"""The plots on outlines, features, training and the flow of cases."""

import math
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from keras_ovary.reporting.cells import capitalize_first, format_count, format_exclusion_reason
from keras_ovary.reporting.figures.canvas import (
    BACKGROUND_COLOUR,
    COLOURS,
    FULL_WIDTH,
    HALF_WIDTH,
    MUTED_COLOUR,
    TEXT_COLOUR,
    Plot,
    render_plot,
    truncate_names,
    wrap_text,
)
from keras_ovary.reporting.score_tables import Metrics
from keras_ovary.reporting.study_tables import format_outline_method

MAX_PLOTTED_FEATURES = 8
LEARNING_LINES = {"loss": "Training loss", "validation_loss": "Validation loss", "validation_score": "Validation score"}
LINE_INCHES, ARROW_INCHES = 0.19, 0.4


def plot_dice(metrics: Metrics) -> Plot | None:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for number, (method, scores) in enumerate(metrics["outlines"].items()):
            curve, label = scores["curve"], truncate_names([format_outline_method(method)], 50)[0]
            axes.plot(curve["dice"], curve["share"], label=label, linewidth=1.3 if number else 2.4)
        axes.set(xlabel="Dice", ylabel="Outlines at least this good", xlim=(0, 1), ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1, symbol=" %"))
        axes.legend(loc="lower left")

    caption = "The fraction of outlines that reach each Dice. The drop at 0 is the outlines that miss the lesion."
    return render_plot("dice", caption, (FULL_WIDTH, 3.2), draw) if metrics["outlines"] else None


def plot_features(metrics: Metrics) -> Plot | None:
    strongest = [item for item in metrics["features"].items() if "quantiles" in item[1]][:MAX_PLOTTED_FEATURES]
    classes = metrics["classes"]
    rows = math.ceil(len(strongest) / 4)

    def draw(figure: Figure) -> None:
        for position, (name, feature) in enumerate(strongest):
            axes = figure.add_subplot(rows, 4, position + 1)
            for label, (lowest, low, median, high, highest) in feature["quantiles"].items():
                row = classes.index(label)
                colour = COLOURS[row % len(COLOURS)]
                axes.plot([lowest, highest], [row, row], color=colour, linewidth=1)
                axes.plot([low, high], [row, row], color=colour, linewidth=10, solid_capstyle="butt")
                axes.plot(median, row, "|", color="white", markersize=10, markeredgewidth=1.5)
            axes.set_yticks(
                *((range(len(classes)), truncate_names(classes, 20)) if position % 4 == 0 else ([], [])),
                color=TEXT_COLOUR,
            )
            axes.set(
                title=f"{truncate_names([name], 32)[0]}\nAUC {feature['auc']['value']:.2f}",
                ylim=(len(classes) - 0.4, -0.6),
            )
            axes.xaxis.set_major_locator(MaxNLocator(3))
            axes.grid(False, axis="y")

    caption = "The strongest features by diagnosis: median, quartiles, and the 5th and 95th percentiles."
    return (
        render_plot("features", caption, (FULL_WIDTH, rows * (1.1 + 0.22 * len(classes))), draw) if strongest else None
    )


def plot_learning_curves(metrics: Metrics) -> list[Plot]:
    def draw(network: str, folds: dict[str, Any], figure: Figure) -> None:
        axes = figure.subplots()
        for number, fold in enumerate(folds.values()):
            epochs = range(1, len(fold["stage"]) + 1)
            starts = [
                index for index in range(len(epochs)) if index == 0 or fold["stage"][index] != fold["stage"][index - 1]
            ]
            for (key, label), colour in zip(LEARNING_LINES.items(), COLOURS, strict=False):
                style: dict[str, Any] = {"color": colour, "alpha": 0.75, "markevery": starts, "markersize": 4}
                axes.plot(epochs, fold[key], "o-", linewidth=1.2, label=None if number else label, **style)
        axes.set(title=truncate_names([network], 60)[0], xlabel="Epoch", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(loc="upper right")

    caption = "Learning curves of {}, a line for each fit. A dot starts a stage."
    return [
        render_plot(f"learning_{number}", caption.format(network), (HALF_WIDTH, 3.0), partial(draw, network, folds))
        for number, (network, folds) in enumerate(metrics["history"].items(), 1)
    ]


def plot_flow(metrics: Metrics) -> Plot:
    levels = [[wrap_text(text, 100 // len(level)) for text in level] for level in _build_flow_levels(metrics)]
    left_out = "\n".join(
        f"{format_exclusion_reason(reason)}: {count}" for reason, count in metrics["flow"]["left_out"].items()
    )
    exclusion_text = wrap_text(f"Excluded\n{left_out}", 42) if left_out else ""
    heights = [max(map(_compute_box_height, level)) for level in levels]
    gaps = [
        ARROW_INCHES + (_compute_box_height(exclusion_text) if exclusion_text and index == 0 else 0)
        for index in range(len(levels) - 1)
    ]
    total = sum(heights) + sum(gaps) + 0.1

    def draw(figure: Figure) -> None:
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(total, 0))
        axes.set_axis_off()
        top = 0.05
        for index, level in enumerate(levels):
            for position, text in enumerate(level):
                x = 0.5 + (position - (len(level) - 1) / 2) * 0.96 / max(3, len(level))
                _draw_box(axes, text, x, top + _compute_box_height(text) / 2, BACKGROUND_COLOUR)
                if index:
                    axes.plot(
                        [0.5, 0.5, x],
                        [top - gaps[index - 1], top - 0.22, top - 0.22],
                        color=MUTED_COLOUR,
                        linewidth=1,
                    )
                    _draw_arrow(axes, (x, top - 0.22), (x, top))
            if index == 0 and exclusion_text:
                middle = top + heights[0] + gaps[0] / 2 - 0.1
                _draw_arrow(axes, (0.5, middle), (0.63, middle))
                _draw_box(axes, exclusion_text, 0.64, middle, "#fff6e8", align="left")
            top += heights[index] + (gaps[index] if index < len(gaps) else 0)

    return render_plot("flow", "Flow of cases through the study.", (FULL_WIDTH, total), draw)


def _build_flow_levels(metrics: Metrics) -> list[list[str]]:
    counts, classes = metrics["flow"], metrics["classes"]
    unit, kept_count = counts["unit"], counts["kept"]
    levels = [[f"{format_count(kept_count + sum(counts['left_out'].values()), unit)} available"]]
    if counts["parts"]:
        parts = ", ".join(f"{name}: {size}" for name, size in counts["parts"].items())
        totals = {unit: kept_count, "case": counts["cases"], "patient": counts["patients"]}
        sizes = ", ".join(format_count(count, noun) for noun, count in totals.items() if count)
        levels.append([f"{sizes}\nCases in {parts}" if len(counts["parts"]) > 1 else sizes])
    by_class = ", ".join(f"{count} {name}" for name, count in metrics["class_counts"].items())
    levels.append([f"{format_count(metrics['cases'], 'case')} evaluated\n{by_class}"])
    if "confusion" not in metrics:
        return levels
    matrix = metrics["confusion"]
    if metrics["positive"] is None:
        correct_count, inconclusive_count = metrics["accuracy"]["n"], metrics["inconclusive"]["n"]
        outcomes = {
            "Called correctly": correct_count,
            "Called another class": metrics["cases"] - correct_count - inconclusive_count,
            "Inconclusive": inconclusive_count,
        }
        return [*levels, [f"{outcome}: {count}" for outcome, count in outcomes.items()]]
    outcomes_by_class = [
        f"{capitalize_first(outcome)}: {sum(column)}\n"
        + "\n".join(f"{n} {name}" for n, name in zip(column, classes, strict=True))
        for outcome, *column in zip([*(f"called {name}" for name in classes), "inconclusive"], *matrix, strict=True)
    ]
    return [*levels, outcomes_by_class if metrics["inconclusive"]["n"] else outcomes_by_class[:-1]]


def _compute_box_height(text: str) -> float:
    return LINE_INCHES * (text.count("\n") + 1) + 0.16


def _draw_box(axes: Axes, text: str, x: float, y: float, fill: str, align: str = "center") -> None:
    box_style = {"boxstyle": "round,pad=0.6", "facecolor": fill, "edgecolor": MUTED_COLOUR, "linewidth": 0.8}
    axes.text(x, y, text, ha=align, va="center", bbox=box_style, linespacing=1.35, zorder=5)


def _draw_arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": MUTED_COLOUR, "shrinkA": 0, "shrinkB": 0})
