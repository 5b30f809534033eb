"""The clinical sections of the report and the manuscript, made from the metrics alone."""

from dataclasses import dataclass

from keras_ovary.reporting.cells import Table
from keras_ovary.reporting.clinical import plots, sentences, tables
from keras_ovary.reporting.figures.canvas import Plot
from keras_ovary.reporting.score_tables import Metrics


@dataclass(frozen=True)
class Section:
    title: str
    plots: list[Plot]
    tables: list[Table]
    lead: str = ""
    """The section's finding in plain sentences, shown under its title."""


def build_sections(metrics: Metrics) -> list[Section]:
    """The sections that apply to `metrics`. They belong before the section on performance."""
    sections = [
        _build_added_value_section(metrics),
        Section(
            "At equal sensitivity",
            [],
            [table for table in [tables.build_equal_sensitivity_table(metrics)] if table.rows],
            " ".join(sentences.describe_comparisons(metrics)),
        ),
        _build_sample_size_section(metrics),
    ]
    return [section for section in sections if section.lead]


def describe_results(metrics: Metrics) -> list[str]:
    """Finished sentences for a paper's Results."""
    return [
        *sentences.describe_added_value(metrics),
        *sentences.describe_comparisons(metrics),
        *sentences.describe_subgroups(metrics),
        *sentences.describe_sample_size(metrics),
    ]


def _build_sample_size_section(metrics: Metrics) -> Section:
    lead = sentences.describe_sample_size(metrics)
    if why := (metrics.get("sample_size") or {}).get("why"):
        return Section("Sample size", [], [], f"No sample size is given: {why}.")
    return Section("Sample size", [], [tables.build_sample_size_table(metrics)] if lead else [], " ".join(lead))


def _build_added_value_section(metrics: Metrics) -> Section:
    result, lead = metrics.get("added_value", {}), sentences.describe_added_value(metrics)
    if "models" not in result:
        return Section("Added value", [], [], " ".join(lead))
    if (why := result["regression"].get("why")) and metrics["positive"]:
        lead.append(f"There are no odds ratios or nomogram: {why}.")
    elif not why and not result["regression"]["nomogram"]:
        lead.append("There is no nomogram, because an odds ratio is undefined.")
    figures = (plots.plot_rocs, plots.plot_calibration, plots.plot_decision_curves, plots.plot_odds_ratios)
    builders = (tables.build_gain_table, tables.build_model_table, tables.build_odds_ratio_table)
    return Section(
        "Added value",
        [figure for plot in (*figures, plots.plot_nomogram) if (figure := plot(metrics))],
        [table for build in builders if (table := build(metrics)).rows],
        " ".join(lead),
    )
