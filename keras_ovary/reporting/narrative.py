"""The summary and the statistical methods, generated from the metrics."""

from typing import Any

from keras_ovary._version import __version__
from keras_ovary.reporting.caveats import MARK_NAMES, get_caveats, list_tested_marks
from keras_ovary.reporting.cells import format_count, format_list
from keras_ovary.reporting.clinical.sentences import list_methods as list_clinical_methods
from keras_ovary.reporting.headline import (
    build_comparison_figures,
    build_figures,
    count_decisions,
    format_decision_counts,
)
from keras_ovary.reporting.prose.passages import Sentence, join_sentences
from keras_ovary.reporting.score_tables import Metrics
from keras_ovary.stats.resampling import RESAMPLES

SYNTHETIC = "SYNTHETIC DATA: these figures come from drawn phantoms, and say nothing about real patients."


def format_cohort_line(metrics: Metrics) -> str:
    line = format_count(metrics["cases"], "case")
    line += f" of {format_count(metrics['patients'], 'patient')}" if metrics["patients"] < metrics["cases"] else ""
    if metrics["positive"] is None:
        return f"{line} in {len(metrics['classes'])} classes"
    counts = [
        f"{count} {name}" + " (positive)" * (name == metrics["positive"])
        for name, count in metrics["class_counts"].items()
    ]
    return f"{line}: {', '.join(counts)}"


def format_summary(metrics: Metrics) -> str:
    """The headline and its caveats as text, for the terminal and the model card."""
    figures = build_figures(metrics) | build_comparison_figures(metrics)
    width = max(map(len, figures))
    return "\n".join([
        *[SYNTHETIC] * metrics["synthetic"],
        f"{metrics['title']}, {metrics['design']}",
        format_cohort_line(metrics),
        *(f"  {line}" for line in format_decision_counts(metrics)),
        *(f"  {name:<{width}}  {figure}" for name, figure in figures.items()),
        *(f"Note: {caveat}" for caveat in get_caveats(metrics)),
    ])  # fmt: skip


def render_summary(template: str, metrics: Metrics, **context: Any) -> str:
    """Render `template`, which shows the headline and its caveats as HTML."""
    from keras_ovary.reporting.page import render_template

    return render_template(
        template,
        metrics=metrics,
        banner=SYNTHETIC,
        cohort=format_cohort_line(metrics),
        decisions=count_decisions(metrics),
        headline=build_figures(metrics),
        **{"caveats": get_caveats(metrics)} | context,
    )


def describe_statistical_methods(metrics: Metrics) -> str:
    return join_sentences(list_statistical_methods(metrics))


def list_statistical_methods(metrics: Metrics) -> list[Sentence]:
    """A sentence for each method that produced one of the figures in `metrics`."""
    is_binary, auc = metrics["positive"] is not None, metrics["auc"]
    comparison_tests = [
        scores["against_model"] for scores in [*metrics["members"].values(), *metrics["comparators"].values()]
    ]
    described_tables = [table for table in metrics["characteristics"].values() if table["columns"]]
    marks = format_list(MARK_NAMES[mark] for mark in list_tested_marks(metrics))
    bootstrap = f"{RESAMPLES} bootstrap resamples of patients"
    area = "area under the receiver operating characteristic curve (AUC)"
    versions = metrics["run"]["versions"] if metrics["run"] else {"keras-ovary": __version__}
    sentences: list[tuple[Any, ...]] = [
        ("confusion" in metrics, "Proportions are given with Jeffreys 95 % confidence intervals (CI).", "brown2001"),
        (is_binary and auc["low"] is not None,
         f"Discrimination was measured by the {area}, with intervals by DeLong's method and from {bootstrap}.",
         "delong1988"),
        (not is_binary and auc["value"] is not None,
         f"Discrimination was measured by the {area} of each class against the rest. "
         f"Means over classes have intervals from {bootstrap}."),
        (any("auc" in tests for tests in comparison_tests), "AUCs were compared by the paired DeLong test.",
         "delong1988"),
        (metrics["paired_tests"] or (comparison_tests and not is_binary),
         "Decisions were compared by the exact McNemar test.", "mcnemar1947"),
        ("worst_case" in metrics,
         "The main rates counted inconclusive cases as not correct; further analyses "
         f"{'counted them as positive or ' * is_binary}left them out. Their fraction has a bootstrap interval."),
        (metrics["calibration"]["bins"],
         "Calibration was assessed by the Brier score, a calibration plot, and the logistic slope and intercept.",
         "vancalster2019"),
        (metrics["decision_curve"], "Net benefit was assessed by decision curve analysis.", "vickers2006"),
        ("at_prevalence" in metrics, "Predictive values were adjusted to the stated prevalence by Bayes' rule."),
        ((metrics["per_image"] or {}).get("over_folds"),
         "Scores per image were averaged over folds, with t intervals."),
        (marks, f"Bias from {marks} was tested within each diagnosis by the Mann-Whitney test."),
        (metrics["outlines"], f"Outline scores have intervals from {bootstrap}; Dice 0 counted as a miss."),
        (described_tables, "Characteristics were compared by the chi-square or the Kruskal-Wallis test."),
        (metrics["patients"] < metrics["cases"] or metrics["images"] > metrics["cases"],
         "Where a patient had several cases or images, intervals and tests were clustered by patient (Obuchowski's "
         "variance for AUCs and ranks, effective sample sizes for proportions).", "obuchowski1997"),
        *((True, text, *references) for text, references in list_clinical_methods(metrics)),
        (True, "Tests were two-sided, and P < 0.05 was considered significant."),
        (versions, f"The software was {format_list(f'{name} {version}' for name, version in versions.items())}."),
    ]  # fmt: skip
    return [Sentence(text, tuple(references)) for applies, text, *references in sentences if applies]
