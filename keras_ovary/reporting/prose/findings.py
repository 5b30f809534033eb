"""One function for each finding. The summary, the abstract and Results are composed of these sentences."""

from collections.abc import Iterator
from itertools import groupby

from keras_ovary.reporting.cells import (
    SIGNIFICANCE_LEVEL,
    capitalize_first,
    format_count,
    format_decimal,
    format_list,
    format_method_name,
    format_p_clause,
    format_percent,
)
from keras_ovary.reporting.clinical import sentences as clinical_sentences
from keras_ovary.reporting.headline import count_decisions
from keras_ovary.reporting.prose.passages import Sentence
from keras_ovary.reporting.score_tables import Metrics, get_all_case_rate, get_rate_names
from keras_ovary.stats.outlines import SECOND_READING

CHANCE_AUC = 0.5
NO_EXTERNAL_VALIDATION = "No external validation is reported, so performance on other scanners and patients is unknown."


def format_case_counts(metrics: Metrics) -> str:
    """Such as "120 cases from 100 patients (70 benign and 50 malignant)"."""
    patients = f" from {format_count(metrics['patients'], 'patient')}" * (metrics["patients"] < metrics["cases"])
    classes = format_list(f"{count} {name}" for name, count in metrics["class_counts"].items())
    return f"{format_count(metrics['cases'], 'case')}{patients} ({classes})"


def describe_evaluated_cases(metrics: Metrics) -> Sentence:
    return Sentence(f"The model was evaluated on {format_case_counts(metrics)}.", tables=("characteristics",))


def describe_decisions(metrics: Metrics) -> Iterator[Sentence]:
    for name, counts in count_decisions(metrics).items():
        outcomes = [
            f"{count.n} {'was' if count.n == 1 else 'were'} {count.title}"
            for count in sorted(counts, key=lambda count: count.kind == "inconclusive")
            if count.n or count.kind == "correct"
        ]
        yield Sentence(f"Of {format_count(counts[0].total, f'{name} case')}, {format_list(outcomes)}.")
    if sets := metrics.get("possible_classes"):
        yield Sentence(
            f"The classes that were not ruled out, {format_decimal(sets['mean_size'], 1).text} of "
            f"{len(metrics['classes'])} on average, held the true class in {format_percent(sets['coverage'])} of cases."
        )


def describe_auc(metrics: Metrics) -> Sentence:
    auc, name = metrics["auc"], "AUC" if metrics["positive"] else "mean AUC over classes"
    if auc["value"] is None:
        return Sentence(f"The {name} is undefined: {auc['why']}.")
    text = f"The {name} was {format_decimal(auc)}"
    if "auc_worst_case" in metrics:
        text += f", and {format_decimal(metrics['auc_worst_case'])} with the cases that had no score ranked wrongly"
    return Sentence(f"{text}.", figures=("roc",))


def format_rates(scores: Metrics, names: tuple[str, ...]) -> str:
    """Such as "a sensitivity of ... and a specificity of ...", over all cases. Empty if none is defined."""
    return format_list(
        f"{'an' if name == 'accuracy' else 'a'} {name} of {format_percent(rate)}"
        for name in names
        if (rate := get_all_case_rate(scores, name))["value"] is not None
    )


def describe_rates(metrics: Metrics) -> Iterator[Sentence]:
    if rates := format_rates(metrics, get_rate_names(metrics)[:2]):
        subject = "With inconclusive cases counted as not correct, the" if "worst_case" in metrics else "The"
        yield Sentence(f"{subject} model had {rates}.", tables=("performance",))


def describe_precision(metrics: Metrics) -> Iterator[Sentence]:
    """What the interval of the AUC does and does not show."""
    auc = metrics["auc"]
    if auc["low"] is None:
        return
    if auc["low"] == auc["high"]:
        yield Sentence("The interval has no width because the cases do not vary, so it overstates the precision.")
    elif auc["low"] > CHANCE_AUC:
        yield Sentence(
            f"That is better than chance (0.5); in similar patients it could be as low as {auc['low']:.2f} or as high "
            f"as {auc['high']:.2f}."
        )
    elif auc["high"] < CHANCE_AUC:
        yield Sentence("That is worse than chance (0.5).")
    else:
        yield Sentence("The interval includes 0.5, so these cases do not show that the model is better than chance.")


def describe_baseline(metrics: Metrics) -> Iterator[Sentence]:
    """The accuracy against that of always predicting the most frequent class."""
    accuracy = get_all_case_rate(metrics, "accuracy")
    if accuracy["value"] is None:
        return
    name, count = max(metrics["class_counts"].items(), key=lambda item: item[1])
    baseline = count / metrics["cases"]
    yield Sentence(
        f"The model was correct in {format_percent(accuracy)} of cases, whereas calling every case {name} would be "
        f"correct in {100 * baseline:.1f} % ({count}/{metrics['cases']})."
    )
    if accuracy["value"] <= baseline:
        yield Sentence("The model was therefore no more accurate than this baseline.")
    elif accuracy["low"] is not None and accuracy["low"] > baseline:
        yield Sentence("The whole confidence interval lay above this baseline.")
    else:
        yield Sentence("These cases do not show that the model is more accurate than this baseline.")


def describe_comparator(metrics: Metrics, key: str) -> Iterator[Sentence]:
    scores, name = metrics["comparators"][key], format_method_name(key)
    figures = [f"an AUC of {format_decimal(scores['auc'])}"] if scores["auc"]["value"] is not None else []
    rates = format_rates(scores, get_rate_names(metrics)[:2])
    if figures or rates:
        cases = f"the {format_count(scores['cases'], 'case')} that it rated" if scores["missing"] else "the same cases"
        text = f"On {cases}, {name} had {', with '.join(filter(None, [*figures, rates]))}."
        yield Sentence(text, tables=("performance",))
    if verdict := describe_auc_difference(metrics, key):
        yield verdict
    yield from describe_equal_sensitivity(metrics, key)
    paired_tests, clauses = scores["against_model"].get("calls", {}), []
    for rate in get_rate_names(metrics)[:2]:
        if (test := paired_tests.get(rate)) and test["p"] is not None:
            direction = _format_direction(test["only_first_right"] - test["only_second_right"], test["p"])
            clauses.append(f"{rate} was {direction} ({format_p_clause(test)})")
    if clauses:
        subset = f", in the {paired_tests['cases']} cases that both classified" * (
            paired_tests["cases"] < metrics["cases"]
        )
        text = f"With both methods at their own thresholds{subset}, the model's {' and its '.join(clauses)}."
        yield Sentence(text, tables=("comparisons",))


def describe_equal_sensitivity(metrics: Metrics, key: str) -> list[Sentence]:
    texts = clinical_sentences.describe_equal_sensitivity(metrics, key)
    return [Sentence(text, tables=("equal_sensitivity",)) for text in texts]


def describe_added_value(metrics: Metrics) -> list[Sentence]:
    texts = clinical_sentences.describe_added_value(metrics)
    return [Sentence(text, tables=("added_value",), figures=("added_value_roc",)) for text in texts]


def describe_auc_difference(metrics: Metrics, key: str) -> Sentence | None:
    test = metrics["comparators"][key]["against_model"].get("auc")
    if not test or test["p"] is None:
        return None
    difference, direction = format_decimal(test), _format_direction(test["value"], test["p"])
    subset = f"; {test['cases']} of {metrics['cases']} cases" * (test["cases"] < metrics["cases"])
    return Sentence(
        f"The model's AUC was {direction} {'from' if direction.endswith('different') else 'than'} that of "
        f"{format_method_name(key)} (difference {difference.text}; 95 % CI {difference.interval}; "
        f"{format_p_clause(test)}{subset}).",
        tables=("comparisons",),
    )


def describe_calibration(metrics: Metrics) -> Iterator[Sentence]:
    measures = {"brier": ("Brier score", 3), "slope": ("calibration slope", 2), "intercept": ("intercept", 2)}
    clauses = [
        f"the {title} was {format_decimal(figure, digits)}"
        for key, (title, digits) in measures.items()
        if (figure := metrics["calibration"][key])["value"] is not None
    ]
    if clauses:
        yield Sentence(f"{capitalize_first(format_list(clauses))}.", figures=("reliability",))


def describe_net_benefit(metrics: Metrics) -> Iterator[Sentence]:
    """The longest range of thresholds in which the model beats both default strategies."""
    if not (curve := metrics["decision_curve"]):
        return
    points = zip(curve["threshold"], curve["model"], curve["all"], strict=True)
    ranges = [
        [point[0] for point in group]
        for is_higher, group in groupby(points, key=lambda point: point[1] > max(point[2], 0) + 1e-9)
        if is_higher
    ]
    longest = max(ranges, key=len, default=[])
    strategies = "acting on all cases and on none"
    yield Sentence(
        f"The model's net benefit exceeded that of {strategies} at risk thresholds from {100 * longest[0]:.0f} % to "
        f"{100 * longest[-1]:.0f} %."
        if len(longest) > 1
        else f"Over no range of risk thresholds did the model's net benefit exceed that of both {strategies}.",
        figures=("decision_curve",),
    )


def describe_outlines(metrics: Metrics) -> Iterator[Sentence]:
    methods = [method for method in metrics["outlines"] if method != SECOND_READING][:1]
    subjects = dict.fromkeys(methods, "The model's outlines") | {SECOND_READING: "The second reader's outlines"}
    for method, subject in subjects.items():
        if scores := metrics["outlines"].get(method):
            dice = format_decimal(scores["dice"]["median"])
            text = f"{subject} had a median Dice coefficient of {dice} against the reference outlines."
            yield Sentence(text, tables=("outlines",))


def describe_validation(name: str, validation: Metrics) -> Sentence:
    auc = validation.get("auc_worst_case") or validation["auc"]
    subset = " over all cases" * ("auc_worst_case" in validation)
    figures = [f"an AUC{subset} of {format_decimal(auc)}"] if auc["value"] is not None else []
    rates = format_rates(validation, get_rate_names(validation)[:2])
    return Sentence(
        f"In {name.lower()}, on {format_case_counts(validation)}, the model had "
        f"{', with '.join(filter(None, [*figures, rates]))}.",
        tables=("cohorts",),
        figures=("roc_cohorts", "reliability_cohorts"),
    )


def _format_direction(difference: float, p: float) -> str:
    if p >= SIGNIFICANCE_LEVEL:
        return "not significantly different"
    return "higher" if difference > 0 else "lower"
