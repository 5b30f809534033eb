"""The development cohort beside its external validations. Each function returns None without a validation."""

from functools import partial

from matplotlib.figure import Figure

from keras_ovary.reporting.cohorts import get_cohorts
from keras_ovary.reporting.figures import score_plots
from keras_ovary.reporting.figures.canvas import Plot
from keras_ovary.reporting.score_tables import Metrics


def plot_rocs(metrics: Metrics) -> Plot | None:
    cohorts = {name: cohort for name, cohort in get_cohorts(metrics).items() if cohort["roc"]}

    def draw(figure: Figure) -> None:
        axes = score_plots.create_roc_axes(figure)
        for name, cohort in cohorts.items():
            score_plots.draw_roc_curve(axes, name, cohort["roc"], cohort["auc"], linewidth=1.8)
        axes.legend(loc="lower right")

    caption = "Receiver operating characteristic curves in development and external validation, of the scored cases."
    return Plot("roc_cohorts", caption, score_plots.SQUARE_SIZE, draw) if len(cohorts) > 1 else None


def plot_reliability(metrics: Metrics) -> Plot | None:
    bins = {name: cohort["calibration"]["bins"] for name, cohort in get_cohorts(metrics).items()}
    bins = {name: cohort_bins for name, cohort_bins in bins.items() if cohort_bins}
    caption = f"Calibration in development and external validation. {score_plots.RELIABILITY_NOTE}"
    draw = partial(score_plots.draw_reliability, metrics["positive"], bins)
    return Plot("reliability_cohorts", caption, score_plots.SQUARE_SIZE, draw) if len(bins) > 1 else None
