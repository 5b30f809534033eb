"""The Results section."""

from collections.abc import Iterator

from keras_ovary.reporting.cells import (
    SIGNIFICANCE_LEVEL,
    format_count,
    format_exclusion_reason,
    format_list,
    format_p_clause,
    format_percent,
)
from keras_ovary.reporting.clinical.sections import describe_results
from keras_ovary.reporting.cohorts import get_validations
from keras_ovary.reporting.prose import findings
from keras_ovary.reporting.prose.passages import Paragraph, Passage, Sentence
from keras_ovary.reporting.score_tables import Metrics

FURTHER_ANALYSES = "Further analyses"


def build_results(metrics: Metrics) -> list[Passage]:
    passages: dict[str, list[Paragraph]] = {
        "Participants": [
            [*_describe_flow(metrics), findings.describe_evaluated_cases(metrics), *_describe_imbalance(metrics)]
        ],
        "Diagnostic performance": [
            [
                findings.describe_auc(metrics),
                *findings.describe_rates(metrics),
                *findings.describe_decisions(metrics),
                *_describe_predictive_values(metrics),
                *findings.describe_baseline(metrics),
            ],
            list(findings.describe_outlines(metrics)),
        ],
        "Comparisons": [list(findings.describe_comparator(metrics, key)) for key in metrics["comparators"]],
        "Added value": [findings.describe_added_value(metrics)],
        "Calibration and net benefit": [
            [*findings.describe_calibration(metrics), *findings.describe_net_benefit(metrics)]
        ],
        "External validation": [
            [
                findings.describe_validation(name, validation),
                *_omit_citations(findings.describe_calibration(validation)),
                *(
                    sentence
                    for key in validation["comparators"]
                    for sentence in _omit_citations(findings.describe_comparator(validation, key))
                ),
            ]
            for name, validation in get_validations(metrics).items()
        ],
    }
    used_texts = {item.text for paragraphs in passages.values() for paragraph in paragraphs for item in paragraph}
    passages[FURTHER_ANALYSES] = [[Sentence(text) for text in describe_results(metrics) if text not in used_texts]]
    return [Passage(title, list(filter(None, paragraphs))) for title, paragraphs in passages.items() if any(paragraphs)]


def _omit_citations(sentences: Iterator[Sentence]) -> list[Sentence]:
    """The cited tables and figures are those of the development cohort."""
    return [Sentence(sentence.text) for sentence in sentences]


def _describe_flow(metrics: Metrics) -> Iterator[Sentence]:
    flow = metrics["flow"]
    excluded_count = sum(flow["left_out"].values())
    total = format_count(flow["kept"] + excluded_count, flow["unit"])
    reasons = "; ".join(f"{format_exclusion_reason(reason)}: {count}" for reason, count in flow["left_out"].items())
    yield Sentence(
        f"Of {total}, {excluded_count} {'was' if excluded_count == 1 else 'were'} excluded ({reasons})."
        if excluded_count
        else f"All {total} were included.",
        figures=("flow",),
    )


def _describe_imbalance(metrics: Metrics) -> Iterator[Sentence]:
    columns = metrics["characteristics"].get("by_label", {}).get("columns", {})
    differences = [
        f"{name.replace('_', ' ')} ({format_p_clause(summary)})"
        for name, summary in columns.items()
        if summary["p"] is not None and summary["p"] < SIGNIFICANCE_LEVEL
    ]
    if differences:
        yield Sentence(f"The diagnostic groups differed in {format_list(differences)}.")


def _describe_predictive_values(metrics: Metrics) -> Iterator[Sentence]:
    sources = {"In this cohort": metrics} if metrics["positive"] else {}
    if adjusted := metrics.get("at_prevalence"):
        sources[f"At a prevalence of {100 * adjusted['prevalence']:g} %"] = adjusted
    for setting, scores in sources.items():
        if None not in (scores["ppv"]["value"], scores["npv"]["value"]):
            yield Sentence(
                f"{setting}, the positive predictive value was {format_percent(scores['ppv'])} and the negative "
                f"predictive value {format_percent(scores['npv'])}."
            )
