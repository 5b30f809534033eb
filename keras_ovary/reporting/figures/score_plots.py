"""The plots on classification. Each function reads the metrics, and returns None where its plot does not apply."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from keras_ovary.reporting.cells import format_method_name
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
)
from keras_ovary.reporting.score_tables import Metrics
from keras_ovary.stats.evaluation import MODEL

SQUARE_SIZE, HALF_HEIGHT_SIZE, FULL_WIDTH_SIZE = (HALF_WIDTH, 4.6), (HALF_WIDTH, 2.1), (FULL_WIDTH, 2.8)
COLOUR_MAP = LinearSegmentedColormap.from_list("shades", [BACKGROUND_COLOUR, COLOURS[0]])
MAX_HALF_WIDTH_CLASSES = 9
RELIABILITY_NOTE = (
    "Points are groups of cases of about equal size, with 95 % confidence intervals. The diagonal marks perfect "
    "calibration."
)


def plot_roc(metrics: Metrics, comparison_key: str) -> Plot | None:
    """The model beside its `members` or its `comparators`."""
    scores_by_method = {MODEL: metrics} | {
        format_method_name(name): scores for name, scores in metrics[comparison_key].items()
    }
    if metrics["positive"] is None or not any(scores["roc"] for scores in scores_by_method.values()):
        return None

    def draw(figure: Figure) -> None:
        axes = create_roc_axes(figure)
        for number, (name, scores) in enumerate(scores_by_method.items()):
            colour = COLOURS[number % len(COLOURS)]
            if scores["roc"]:
                draw_roc_curve(axes, name, scores["roc"], scores["auc"], linewidth=1.3 if number else 2.4, color=colour)
            if points := _get_operating_points(scores):
                label = None if scores["roc"] else truncate_names([name])[0]
                style: dict[str, Any] = {"markersize": 8, "markeredgecolor": "white", "color": colour, "zorder": 5}
                axes.plot(*zip(*points, strict=True), "o:", label=label, **style)
        axes.legend(loc="lower right")

    caption = (
        "Receiver operating characteristic curves. A point marks the sensitivity and specificity of the decisions, "
        "over all cases."
    )
    if any("worst_case" in scores for scores in scores_by_method.values()):
        caption += " Two joined points count inconclusive cases as negative and as positive."
    return render_plot("roc" if comparison_key == "comparators" else "roc_members", caption, SQUARE_SIZE, draw)


def plot_class_rocs(metrics: Metrics) -> Plot | None:
    curves = {name: curve for name, curve in metrics.get("class_rocs", {}).items() if curve}

    def draw(figure: Figure) -> None:
        axes = create_roc_axes(figure)
        for name, curve in curves.items():
            draw_roc_curve(axes, name, curve, metrics["per_class"]["classes"][name]["auc"])
        if len(curves) <= len(COLOURS):
            axes.legend(loc="lower right", fontsize=8)

    return (
        render_plot("roc", "ROC curve of each class against the rest, with its AUC.", SQUARE_SIZE, draw)
        if curves
        else None
    )


def plot_confusion(name: str, title: str, matrix: list[list[int]], classes: list[str], half_height: bool) -> Plot:
    counts = np.array(matrix)
    predicted_classes = [*classes, "inconclusive"] if counts[:, -1].any() else classes
    counts = counts[:, : len(predicted_classes)]
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    has_few_classes = len(classes) <= 3

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.pcolor(fractions, cmap=COLOUR_MAP, vmin=0, vmax=1, edgecolors="white", linewidths=2)
        for row, column in np.argwhere(counts >= (0 if has_few_classes else 1)):
            text = f"{counts[row, column]}" + (
                f"\n{100 * fractions[row, column]:.0f} %" if has_few_classes and counts[row].any() else ""
            )
            colour = "white" if fractions[row, column] > 0.55 else TEXT_COLOUR
            axes.text(
                column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, size=13 if has_few_classes else 9
            )
        tick_style: dict[str, Any] = (
            {} if has_few_classes else {"rotation": 40, "ha": "right", "rotation_mode": "anchor", "size": 9}
        )
        axes.set_xticks(
            np.arange(len(predicted_classes)) + 0.5,
            truncate_names(predicted_classes, 14 if has_few_classes else 22),
            color=TEXT_COLOUR,
            **tick_style,
        )
        axes.set_yticks(
            np.arange(len(classes)) + 0.5,
            truncate_names(classes, 22),
            color=TEXT_COLOUR,
            size=10 if has_few_classes else 9,
        )
        axes.set(xlabel="Called", ylabel="Truth", ylim=(len(classes), 0))
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        axes.grid(False)

    size = (
        (FULL_WIDTH, 8)
        if len(classes) > MAX_HALF_WIDTH_CLASSES
        else HALF_HEIGHT_SIZE
        if half_height and has_few_classes
        else SQUARE_SIZE
    )
    return render_plot(name, f"{title}. Shading is the fraction of the true class.", size, draw)


def plot_member_aucs(metrics: Metrics) -> Plot | None:
    aucs = {name: scores["auc"] for name, scores in {MODEL: metrics, **metrics["members"]}.items()}
    aucs = {name: auc for name, auc in aucs.items() if auc["value"] is not None}

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for row, auc in enumerate(aucs.values()):
            colour = COLOURS[row % len(COLOURS)]
            axes.plot([auc["low"], auc["high"]], [row, row], color=colour, linewidth=2)
            axes.plot(auc["value"], row, "o", color=colour, markersize=8)
        axes.set_yticks(range(len(aucs)), truncate_names(list(aucs)), color=TEXT_COLOUR)
        axes.set(xlabel="AUC", ylim=(len(aucs) - 0.5, -0.5), xlim=(min(0.5, axes.get_xlim()[0]), 1.005))

    size = SQUARE_SIZE if metrics["positive"] else (HALF_WIDTH, 0.9 + 0.4 * len(aucs))
    return render_plot("members", "Each member's AUC with its 95 % interval.", size, draw) if len(aucs) > 1 else None


def plot_reliability(metrics: Metrics) -> Plot | None:
    stages = {"After temperature scaling" if "calibration_before" in metrics else MODEL: metrics["calibration"]["bins"]}
    if "calibration_before" in metrics:
        stages["Before scaling"] = metrics["calibration_before"]["bins"]

    caption = f"Calibration plot. {RELIABILITY_NOTE}"
    draw = partial(draw_reliability, metrics["positive"], stages)
    return render_plot("reliability", caption, SQUARE_SIZE, draw) if metrics["calibration"]["bins"] else None


def draw_reliability(positive: str | None, bins_by_name: dict[str, list[dict[str, Any]]], figure: Figure) -> None:
    class_name = truncate_names([positive or "the likeliest class"])[0]
    axes = create_unit_axes(figure, f"Predicted probability of {class_name}", "Observed fraction")
    for index, (name, bins) in enumerate(bins_by_name.items()):
        colour, predicted = COLOURS[index % len(COLOURS)], [bin_scores["predicted"] for bin_scores in bins]
        value, low, high = ([bin_scores["observed"][key] for bin_scores in bins] for key in ("value", "low", "high"))
        axes.vlines(predicted, low, high, color=colour, alpha=0.35, linewidth=1.5)
        axes.plot(predicted, value, "o-", color=colour, label=name, markersize=5, zorder=3 if index else 4)
    axes.legend(loc="upper left")


def plot_decision_curve(metrics: Metrics) -> Plot | None:
    curve = metrics["decision_curve"]

    def draw(figure: Figure) -> None:
        axes, max_benefit = figure.subplots(), max(curve["all"][0], *curve["model"], 0.01)
        for number, (name, benefit) in enumerate({MODEL: curve["model"], **curve["comparators"]}.items()):
            label = truncate_names([format_method_name(name)])[0]
            axes.plot(curve["threshold"], benefit, label=label, linewidth=1.3 if number else 2.4)
        axes.plot(curve["threshold"], curve["all"], ":", color=MUTED_COLOUR, linewidth=1.3, label="Act on all")
        axes.axhline(0, color=TEXT_COLOUR, linewidth=1, label="Act on none")
        axes.set(
            xlabel="Threshold probability",
            ylabel="Net benefit",
            xlim=(0, 1),
            ylim=(-max_benefit / 8, max_benefit * 1.25),
        )
        axes.legend(loc="upper right", ncols=2)

    caption = (
        "Decision curves at this cohort's prevalence. The threshold probability is the risk at which one would act, "
        "and a higher net benefit is better. Cases with no result count as acted on."
    )
    return render_plot("decision_curve", caption, SQUARE_SIZE, draw) if curve else None


def plot_abstention(metrics: Metrics) -> Plot | None:
    curve = metrics["abstention_curve"]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.plot(curve["inconclusive"], curve["accuracy"], linewidth=2.4, label="Least confident cases set aside")
        if metrics["accuracy"]["value"] is not None:
            axes.plot(metrics["inconclusive"]["value"], metrics["accuracy"]["value"], "o", label="The model's own rule")
        axes.set(xlabel="Fraction left inconclusive", ylabel="Accuracy of the rest")
        axes.set_ylim(min(0.9, axes.get_ylim()[0] - 0.02), 1.005)
        axes.set_xlim(-0.01, max(0.6, axes.get_xlim()[1]))
        axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=" %", decimals=0))
        axes.yaxis.set_major_formatter(PercentFormatter(1, symbol=" %"))
        axes.legend(loc="lower right")

    caption = "Accuracy of the likeliest class against the fraction left inconclusive. Choose a band on other data."
    size = FULL_WIDTH_SIZE if metrics["decision_curve"] else SQUARE_SIZE
    return render_plot("inconclusive", caption, size, draw) if curve and curve["accuracy"] else None


def _get_operating_points(scores: Metrics) -> list[tuple[float, float]]:
    """(false positive rate, sensitivity), with inconclusive cases counted as negative and as positive."""
    worst_case, as_positive = (scores.get(key, scores) for key in ("worst_case", "inconclusive_as_positive"))
    if None in (worst_case["sensitivity"]["value"], worst_case["specificity"]["value"]):
        return []
    negative_count = worst_case["specificity"]["total"]
    false_positive_count = scores["specificity"]["total"] - scores["specificity"]["n"]
    return [
        (false_positive_count / negative_count, worst_case["sensitivity"]["value"]),
        (1 - as_positive["specificity"]["value"], as_positive["sensitivity"]["value"]),
    ]


def create_unit_axes(figure: Figure, x_label: str, y_label: str) -> Axes:
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color=MUTED_COLOUR, linewidth=0.8)
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return axes


def create_roc_axes(figure: Figure) -> Axes:
    return create_unit_axes(figure, "1 − specificity", "Sensitivity")


def draw_roc_curve(axes: Axes, name: str, curve: dict[str, Any], auc: dict[str, Any], **style: Any) -> None:
    label = f"{truncate_names([name])[0]} (AUC {auc['value']:.3f})"
    axes.plot(curve["false_positive_rate"], curve["sensitivity"], label=label, **style)
