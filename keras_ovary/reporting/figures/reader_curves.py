"""The macro-average ROC curves of a reader study."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from keras_ovary.reporting.figures.canvas import Plot, render_plot


def plot_reader_curves(result: Mapping[str, Any]) -> Plot:
    """One panel for each group and one for all readers."""
    groups = {**result["groups"], "all readers": result["all_readers"]}

    def draw_panels(figure: Figure) -> None:
        panels = figure.subplots(1, len(groups), squeeze=False)[0]
        for axes, (name, group) in zip(panels, groups.items(), strict=True):
            for modality, curve in group["roc"].items():
                label = f"{modality}, AUC {group['means'][modality]['auc']['mean']:.3f}"
                axes.plot(curve["false_positive_rate"], curve["sensitivity"], label=label)
            axes.plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
            axes.set(title=f"{name} (n = {len(group['readers'])})", xlabel="1 - specificity", ylabel="Sensitivity")
            axes.legend(loc="lower right")

    return render_plot("reader-curves", "Macro-average ROC curves", (3.6 * len(groups), 3.8), draw_panels)
