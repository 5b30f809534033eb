"""The Methods section."""

import re
from collections.abc import Iterator

from keras_ovary.reporting.cells import capitalize_first, format_count, format_list, format_method_name
from keras_ovary.reporting.clinical.sentences import format_variable_name
from keras_ovary.reporting.cohorts import get_validations, is_development, is_external
from keras_ovary.reporting.narrative import list_statistical_methods
from keras_ovary.reporting.prose.findings import format_case_counts
from keras_ovary.reporting.prose.passages import Paragraph, Passage, Placeholder, Sentence
from keras_ovary.reporting.score_tables import Metrics

_SET_NAMES = {"train": "training"}


def build_methods(metrics: Metrics) -> list[Passage]:
    eligibility = Placeholder(
        "prospective or retrospective; centres and dates; inclusion and exclusion criteria; consecutive or other "
        "sampling; reasons for the sample size; missing data; ethical approval and consent"
    )
    reference = Placeholder(
        "how, by whom and how long after the scan the diagnosis was established, and whether blinded to the scans"
    )
    steps = [Sentence(step) for step in metrics["steps"]]
    departures = [Sentence(departure) for departure in metrics["departures"]]
    passages: dict[str, list[Paragraph]] = {
        "Study design and participants": [[describe_aim(metrics), describe_cohort(metrics), eligibility]],
        "Imaging": [[Placeholder("scanners, protocol, operators, who drew any outlines, and removal of identifiers")]],
        "Reference standard": [[*_describe_reference_standard(metrics), reference]],
        "Model": [steps, [] if metrics["published"] else departures],
        "Departures from the published protocol": [[item] for item in departures if metrics["published"]],
        "Training and validation": [list(_describe_training(metrics)), _describe_validations(metrics)],
        "Comparators": [
            [
                sentence,
                *_describe_cut_offs(metrics),
                Placeholder("who made each assessment, their experience, and what they knew"),
            ]
            for sentence in describe_comparators(metrics)
        ],
        "Statistical analysis": [list_statistical_methods(metrics)],
    }
    return [Passage(title, list(filter(None, paragraphs))) for title, paragraphs in passages.items() if any(paragraphs)]


def describe_aim(metrics: Metrics) -> Sentence:
    task = f"a model that classifies cases as {format_list(metrics['classes'], 'or')}"
    if metrics["run"]:
        variables = map(format_variable_name, metrics.get("added_value", {}).get("columns", ()))
        task += f" from {format_list(['their scans', *variables])}"
    if not is_development(metrics):
        return Sentence(f"We {'externally validated' if is_external(metrics) else 'evaluated'} {task}.")
    return Sentence(f"We developed and {'externally' if get_validations(metrics) else 'internally'} validated {task}.")


def describe_cohort(metrics: Metrics) -> Sentence:
    flow = metrics["flow"]
    if not metrics["run"]:
        return Sentence(f"The cohort comprised {format_case_counts(metrics)}.")
    patients = f" from {format_count(flow['patients'], 'patient')}" if flow["patients"] else ""
    return Sentence(
        f"The {'development ' * is_development(metrics)}cohort comprised {format_count(flow['cases'], 'case')}"
        f"{patients}, with {format_count(flow['kept'], flow['unit'])}."
    )


def describe_design(metrics: Metrics) -> Iterator[Sentence]:
    if is_external(metrics):
        yield Sentence("The model was applied as stored, without refitting or recalibration.")
    elif is_development(metrics):
        scheme = metrics["design"].replace("the table's own split", "a predefined split")
        scheme = re.sub(r",? by (patient|image)$", r", with the data divided by \1", scheme)
        yield Sentence(f"Performance was estimated by {scheme}.")


def describe_comparators(metrics: Metrics) -> Iterator[Sentence]:
    if names := format_list(map(format_method_name, metrics["comparators"])):
        yield Sentence(f"The model was compared with {names} on the same cases.")


def _describe_cut_offs(metrics: Metrics) -> Iterator[Sentence]:
    if any(scores["roc"] and "confusion" in scores for scores in metrics["comparators"].values()):
        yield Sentence("A comparator's cut-off defined its decisions, whereas its AUC used its whole scale.")


def _describe_reference_standard(metrics: Metrics) -> Iterator[Sentence]:
    if levels := metrics["subgroups"].get("reference", {}).get("levels"):
        counts = format_list(f"“{name}” in {format_count(row['cases'], 'case')}" for name, row in levels.items())
        yield Sentence(f"The reference standard of the evaluated cases was recorded as {counts}.")
    if metrics["positive"]:
        yield Sentence(f"The positive class was {metrics['positive']}.")


def _describe_training(metrics: Metrics) -> Iterator[Sentence | Placeholder]:
    yield from describe_design(metrics)
    if not is_development(metrics):
        yield Placeholder("on which data the model was trained, and whether any of these patients were among them")
        return
    parts = metrics["flow"]["parts"]
    if fold_sizes := sorted(size for name, size in parts.items() if name.startswith("fold")):
        sizes = f"{fold_sizes[0]} to " * (fold_sizes[0] < fold_sizes[-1]) + format_count(fold_sizes[-1], "case")
        yield Sentence(f"The {format_count(len(fold_sizes), 'fold')} held {sizes} each.")
        yield Sentence(
            "Each fold was predicted by a model that was fitted, tuned and calibrated without it, and the predictions "
            "of all folds were pooled."
        )
        yield Sentence("The final model was then fitted in the same way on the whole cohort.")
    else:
        sets = (f"the {_SET_NAMES.get(name, name)} set held {format_count(n, 'case')}" for name, n in parts.items())
        yield Sentence(f"{capitalize_first(format_list(sets))}.")
        yield Sentence("The test set took no part in fitting, tuning or calibration, and all results refer to it.")
    yield Sentence(f"The random seed was {metrics['run']['seed']}.")


def describe_external_design(metrics: Metrics) -> Iterator[Sentence]:
    if validations := get_validations(metrics):
        sizes = format_list(str(validation["cases"]) for validation in validations.values())
        cohorts = "an external cohort" if len(validations) == 1 else f"{len(validations)} external cohorts"
        yield Sentence(
            f"The final model was applied, without refitting or recalibration, to {cohorts} of {sizes} cases."
        )


def _describe_validations(metrics: Metrics) -> Paragraph:
    placeholders = (
        Placeholder(f"the source of the cohort of {name.lower()}, and how it differs from the development cohort")
        for name in get_validations(metrics)
    )
    return [*describe_external_design(metrics), *placeholders]
