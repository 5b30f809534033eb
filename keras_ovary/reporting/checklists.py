"""CLAIM, TRIPOD+AI and STARD, with an answer only where the run's record provides one."""

from importlib import resources
from typing import Any

from keras_ovary.reporting.cells import format_list
from keras_ovary.reporting.cohorts import get_validations, is_development, is_external
from keras_ovary.reporting.headline import build_figures, format_decision_counts
from keras_ovary.reporting.narrative import describe_statistical_methods, format_cohort_line
from keras_ovary.reporting.prose.findings import describe_validation
from keras_ovary.reporting.score_tables import Metrics


def build_checklists(metrics: Metrics) -> dict[str, list[dict[str, Any]]]:
    """Each checklist's items. `section` is a heading of the manuscript; `answer` is None where the run has none."""
    answers = _build_answers(metrics)
    checklists: dict[str, list[dict[str, Any]]] = {}
    topics = resources.files(__package__).joinpath("templates/checklists.txt").read_text(encoding="utf-8")
    for block in topics.strip().split("\n\n"):
        name, *lines = block.splitlines()
        items = [[part.strip() for part in line.split("|")] for line in lines]
        checklists[name] = [
            {"item": item, "topic": topic, "section": section, "answer": answers[key[0]] or None if key else None}
            for item, topic, section, *key in items
        ]
    return checklists


def _build_answers(metrics: Metrics) -> dict[str, Any]:
    run, flow, groups = metrics["run"], metrics["flow"], metrics["subgroups"]
    is_training_run = is_development(metrics)
    validations = " ".join(describe_validation(*item).text for item in get_validations(metrics).items())
    headline = build_figures(metrics)
    figures = "; ".join([*format_decision_counts(metrics), *(f"{name} {cell}" for name, cell in headline.items())])
    references = groups.get("reference", {}).get("levels", {})
    described_columns = list(metrics["characteristics"].get("by_label", {}).get("columns", {}))
    left_out = "; ".join(f"{reason}: {count}" for reason, count in flow["left_out"].items())
    inconclusive_text = f"{metrics['inconclusive']['n']} of {metrics['cases']} cases were inconclusive"
    return {
        "steps": run and metrics["steps"] and "The steps that ran are under Methods.",
        "training": is_training_run
        and f"Recipe {run['recipe']}, profile {run['profile']}, seed {run['seed']}; see Settings.",
        "software": run and format_list([f"{name} {version}" for name, version in run["versions"].items()]),
        "design": run and f"The design was {metrics['design']}.",
        "split": is_training_run
        and f"The design was {metrics['design']}. {' '.join(metrics['run']['caveats'])}".strip(),
        "internal": is_training_run and f"{metrics['design']}: {figures}.",
        "external": f"{figures}." if is_external(metrics) else validations,
        "members": metrics["members"] and f"Scored one by one: {format_list(metrics['members'])}.",
        "outcome": f"The classes are {format_list(metrics['classes'])}. How they were established is for the author.",
        "reference": references and "; ".join(f"{name}: {row['cases']}" for name, row in references.items()) + ".",
        "left_out": left_out and f"Left out: {left_out}.",
        "inconclusive": "confusion" in metrics
        and (
            f"{inconclusive_text}; see Diagnostic performance for each way to count them."
            if "worst_case" in metrics
            else f"{inconclusive_text}."
        ),
        "statistics": describe_statistical_methods(metrics),
        "metrics": f"{format_list(headline)}, and the further figures named under Methods.",
        "subgroups": groups and f"By {format_list(groups)}; see Subgroups.",
        "centres": "centre" in groups and "See Subgroups.",
        "flow": "See the flow diagram under Cohort.",
        "counts": f"{format_cohort_line(metrics)}.",
        "characteristics": described_columns and f"{format_list(described_columns)}; see Cohort.",
        "subtypes": "subtype" in groups and "Subtypes are counted under Subgroups.",
        "confusion": "confusion" in metrics and "See the confusion matrix.",
        "results": f"{figures}.",
        "checks": metrics["notes"] and "The data check's findings are in the summary.",
        "limits": metrics["caveats"] and " ".join(metrics["caveats"]) + " Other limits are for the author.",
    }
