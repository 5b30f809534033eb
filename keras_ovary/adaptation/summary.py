"""An adaptation's figures, and their wording for the terminal, the model card and the report."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from keras_ovary.adaptation.eligibility import format_left_out
from keras_ovary.adaptation.rules import list_controlled_classes
from keras_ovary.adaptation.selection import MIN_HEAD_GROUPS, Outputs, Selection, compute_log_losses
from keras_ovary.adaptation.site import SiteCase
from keras_ovary.pipeline.decide import Rule
from keras_ovary.pipeline.pipeline import INTENDED_USE, ModelMetadata, Pipeline
from keras_ovary.reporting import card
from keras_ovary.reporting.cells import Cell, Table, format_count, format_decimal, format_list, format_percent
from keras_ovary.reporting.headline import count_decisions
from keras_ovary.reporting.page import render_template
from keras_ovary.reporting.score_tables import Metrics
from keras_ovary.reporting.text.terminal import NOTE_WIDTH, format_table
from keras_ovary.stats import resampling
from keras_ovary.stats.calibration import assess_calibration
from keras_ovary.stats.predictions import Predictions
from keras_ovary.stats.scores import compute_scores
from keras_ovary.stats.thresholds import count_required_patients

TITLE_SUFFIX = " (adapted to a new site)"
NO_RECORD = (
    "The model that this one was adapted from has no record of its training data. Only the adaptation's patients are "
    "recognised, and other patients may be among those it was trained on."
)
_CHANGE_NAMES = {
    "calibration": "the calibration",
    "heads": "the classifiers' last layer",
    "thresholds": "the thresholds",
}
_UNMET_RATE, _NOT_REFITTED = "is never ruled out", "The thresholds were not refitted at the new site"


def compute_metrics(
    pipeline: Pipeline, cases: Sequence[SiteCase], selection: Selection, left_out: Mapping[str, int], has_record: bool
) -> Metrics:
    """The content of adaptation.json, which holds counts and fixed phrases only. docs/adapt.md lists the keys."""
    applied, labels = selection.applied, np.array([case.label for case in cases])
    is_applied = {
        "calibration": applied.level != "stored",
        "heads": applied.level == "heads",
        "thresholds": applied.rule_change == "refitted",
    }
    metrics = {
        "title": pipeline.metadata.title.removesuffix(TITLE_SUFFIX),
        "synthetic": pipeline.metadata.synthetic,
        "classes": list(pipeline.classes),
        "positive": pipeline.positive,
        "cases": len(cases),
        "scans": sum(len(case.scans) for case in cases),
        "patients": len({case.group for case in cases}),
        "class_counts": {name: int((labels == index).sum()) for index, name in enumerate(pipeline.classes)},
        "left_out": dict(left_out),
        "folds": selection.fold_count,
        "changes": [name for name, value in is_applied.items() if value],
        "error_rate": applied.rule.error_rate,
        "before": _score_outputs(pipeline, cases, selection.before) | _list_thresholds(pipeline, pipeline.rule),
        "after": _score_outputs(pipeline, cases, selection.after) | _list_thresholds(pipeline, applied.rule),
        "model_caveats": [*_describe_error_rate(pipeline, cases, selection), *[NO_RECORD] * (not has_record)],
    }
    return metrics | {"outcomes": _describe_outcomes(selection, metrics), "notes": list(_list_notes(cases, metrics))}


def update_metadata(metadata: ModelMetadata, metrics: Metrics) -> ModelMetadata:
    """The Methods and caveats then reach every validation report, page and export of the adapted model."""
    is_refitted = "thresholds" in metrics["changes"]
    outdated_phrases = [_NOT_REFITTED, *[_UNMET_RATE] * is_refitted]
    caveats = [caveat for caveat in metadata.caveats if not any(phrase in caveat for phrase in outdated_phrases)]
    metadata = replace(metadata, caveats=tuple(dict.fromkeys([*caveats, *metrics["model_caveats"]])))
    if not metrics["changes"]:
        return metadata
    method = f"The model was then adapted to a new site on {metrics['cases']} cases. {' '.join(metrics['outcomes'])}"
    return replace(metadata, title=metrics["title"] + TITLE_SUFFIX, methods=(*metadata.methods, method))


def format_summary(metrics: Metrics) -> str:
    paragraphs = [
        [*[card.SYNTHETIC] * metrics["synthetic"], _format_verdict(metrics), _format_cohort(metrics)],
        [f"- {outcome}" for outcome in metrics["outcomes"]],
        [f"Note: {note}" for note in (*metrics["model_caveats"], *metrics["notes"])],
    ]
    verdict, outcomes, notes = ("\n".join(textwrap.fill(line, NOTE_WIDTH) for line in lines) for lines in paragraphs)
    return "\n\n".join(filter(None, [verdict, outcomes, *map(format_table, _build_tables(metrics)), notes]))


def format_model_card(metrics: Metrics, source_card: str) -> str:
    """The source's card follows in full, because it holds the training data's credit and licence."""
    paragraphs = [
        f"# {metrics['title']}{TITLE_SUFFIX * bool(metrics['changes'])}",
        INTENDED_USE,
        "## Adaptation",
        card.format_code_block(format_summary(metrics)),
        "# The model before this adaptation" * bool(source_card),
        "The card below describes its training data, and the scores and rule that it had there." * bool(source_card),
        source_card.strip(),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def render_report(metrics: Metrics) -> str:
    return render_template(
        "adaptation.html",
        metrics=metrics,
        banner=card.SYNTHETIC,
        verdict=_format_verdict(metrics),
        cohort=_format_cohort(metrics),
        tables=_build_tables(metrics),
    )


def _score_outputs(pipeline: Pipeline, cases: Sequence[SiteCase], outputs: Outputs) -> Metrics:
    labels, groups = np.array([(case.label, case.group) for case in cases]).T
    predictions = Predictions(
        classes=pipeline.classes,
        positive=pipeline.rule.positive,
        truth=labels,
        patients=groups,
        predicted_labels=outputs.decisions,
        scores=outputs.probabilities,
    )
    losses = compute_log_losses(labels, outputs.probabilities)[predictions.is_scored]
    return compute_scores(predictions) | {
        "brier": assess_calibration(predictions)["brier"],
        "log_loss": resampling.bootstrap(resampling.make_mean_statistic(losses), groups[predictions.is_scored])[0],
    }


def _list_thresholds(pipeline: Pipeline, rule: Rule) -> Metrics:
    thresholds = {f"{name} ruled out below": floor for name, floor in zip(pipeline.classes, rule.floors, strict=False)}
    if not rule.floors and rule.positive is not None:
        thresholds[f"{pipeline.positive} from"] = rule.threshold
        thresholds |= dict(zip(("inconclusive from", "inconclusive up to"), rule.band, strict=False))
    return {"thresholds": thresholds}


def _describe_outcomes(selection: Selection, metrics: Metrics) -> list[str]:
    """One sentence each on the calibration, the heads and the thresholds."""
    applied, changes = selection.applied, metrics["changes"]
    no_gain = "was not changed: that did not help in cross-validation."
    heads = no_gain
    if "heads" in changes:
        heads = "was refitted, shrunk towards its stored weights."
    elif not selection.has_heads:
        heads = "was not changed: it lies inside a network or is not linear."
    elif metrics["patients"] <= MIN_HEAD_GROUPS:
        heads = f"was not changed: that takes more than {MIN_HEAD_GROUPS} patients."
    if applied.rule_change == "refitted":
        classes = "each class" if applied.rule.floors else f"{metrics['positive']} cases"
        rate = _format_rate(applied.rule)
        thresholds = f"were refitted on out-of-fold probabilities, for an error rate of {rate} in {classes}."
    elif applied.rule_change == "rescaled":
        thresholds = "were moved with the probabilities, to decide about as before: other values did not help."
    elif applied.rule.error_rate is None:
        thresholds = "were not changed: the model states no error rate to fit them for. --error sets one."
    else:
        thresholds = "were not changed: that did not help in cross-validation."
    return [
        f"The calibration {'was refitted, shrunk towards its stored values.' if 'calibration' in changes else no_gain}",
        f"The classifiers' last layer {heads}",
        f"The thresholds {thresholds}",
    ]


def _describe_error_rate(pipeline: Pipeline, cases: Sequence[SiteCase], selection: Selection) -> Iterator[str]:
    rule = selection.applied.rule
    if rule.error_rate is None:
        return
    required_count = count_required_patients(rule.error_rate)
    groups = {
        (case.label, case.group) for case, p in zip(cases, selection.before.probabilities, strict=True) if p[0] >= 0
    }
    counts = Counter(label for label, _ in groups)
    scarce = {pipeline.classes[i]: counts[i] for i in list_controlled_classes(rule) if counts[i] < required_count}
    if selection.applied.rule_change == "refitted":
        for name, count in scarce.items():
            yield (
                f"The class {name} {_UNMET_RATE}: an error rate of {_format_rate(rule)} needs {required_count} of its "
                f"patients at the new site, each with a score, and there were {count}."
            )
    else:
        listed = format_list(f"{count} {name}" for name, count in scarce.items())
        yield (
            f"{_NOT_REFITTED}, so their error rate of {_format_rate(rule)} is not "
            "assured there."
            + f" That takes {required_count} patients of each class; there were {listed}."
            * bool(scarce)
        )


def _list_notes(cases: Sequence[SiteCase], metrics: Metrics) -> Iterator[str]:
    if regressions := list(_list_regressions(metrics)) if metrics["changes"] else []:
        yield f"Worse after than before: {'; '.join(regressions)}."
    if left_out := format_left_out(metrics["left_out"]):
        yield left_out
    if unscored_count := len(cases) - metrics["before"]["auc"]["n"]:
        yield (
            f"{unscored_count} of {len(cases)} cases were declined or showed no lesion. They count as inconclusive, "
            "and adapting does not change that."
        )
    if absent_classes := [name for name, count in metrics["class_counts"].items() if not count]:
        effect = ", and the adapted model makes that less probable" * ("calibration" in metrics["changes"])
        yield f"No case is {format_list(absent_classes, 'or')}: the figures say nothing about that{effect}."
    if "calibration" in metrics["changes"]:
        yield (
            "Probabilities are now risks among cases like these. They are wrong at the site if these cases were "
            "selected by their diagnosis, so adapt on consecutive cases."
        )


def _list_regressions(metrics: Metrics) -> Iterator[str]:
    before, after = (count_decisions(metrics | metrics[name]) for name in ("before", "after"))
    for name in before:
        for old, new in zip(before[name], after[name], strict=True):
            if old.kind != "correct" and new.n > old.n:
                yield f"{name} cases {old.title}, from {old.n} to {new.n} of {old.total}"
    old_auc, new_auc = (round(metrics[name]["auc"]["value"], 3) for name in ("before", "after"))
    if new_auc < old_auc:
        yield f"the AUC, from {old_auc:.3f} to {new_auc:.3f} (pooling folds with different calibrations lowers it)"


def _format_rate(rule: Rule) -> str:
    return f"{100 * (rule.error_rate or 0):.3g} %"


def _format_verdict(metrics: Metrics) -> str:
    if not metrics["changes"]:
        return "Not adapted: no change helped in cross-validation, so the model predicts exactly as before."
    return f"Adapted: {format_list(_CHANGE_NAMES[name] for name in metrics['changes'])}."


def _format_cohort(metrics: Metrics) -> str:
    counts = ", ".join(f"{count} {name}" for name, count in metrics["class_counts"].items())
    patients, scans = format_count(metrics["patients"], "patient"), format_count(metrics["scans"], "scan")
    return f"{metrics['cases']} cases of {patients} ({scans}): {counts}."


def _build_tables(metrics: Metrics) -> list[Table]:
    stages = [metrics | metrics[name] for name in ("before", "after")]
    columns = ["Before", "After" if metrics["changes"] else "Tried, not applied"]
    before, after = map(count_decisions, stages)
    decisions = [
        [name, counts[0].title, *(f"{count.n}/{count.total} ({count.percentage})" for count in counts)]
        for name in before
        for counts in zip(before[name], after[name], strict=True)
    ]
    titles = {"auc": "AUC" if metrics["positive"] else "Mean AUC", "brier": "Brier score", "log_loss": "Log loss"}
    scores: list[list[Cell | str | int]] = [
        [title, *(format_decimal(stage[key]) for stage in stages)] for key, title in titles.items()
    ]
    scores.append(["Inconclusive", *(format_percent(stage["inconclusive"]) for stage in stages)])
    thresholds = [
        [name, *(f"{stage['thresholds'][name]:.3f}" if name in stage["thresholds"] else "" for stage in stages)]
        for name in stages[0]["thresholds"] | stages[1]["thresholds"]
    ]
    note = (
        f"{columns[1]}: {metrics['folds']}-fold cross-validation by patient. Each fold selected and fitted its own "
        "changes without the cases that it scores."
    )
    score_note = "With 95 % confidence intervals. A lower Brier score and log loss are better."
    tables = [
        Table("decisions", "Decisions", ["True diagnosis", "Decision", *columns], decisions, note),
        Table("scores", "Scores", ["Score", *columns], scores, score_note),
        Table("thresholds", "Thresholds on the probability", ["Threshold", "Before", "Stored now"], thresholds),
    ]
    return [table for table in tables if table.rows]
