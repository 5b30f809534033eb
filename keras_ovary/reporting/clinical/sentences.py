"""The clinical findings and methods as finished sentences. Metrics stored without an analysis give none for it."""

import re
from typing import Any

from keras_ovary.data.clinical.model_names import CLINICAL, COMBINED, IMAGE
from keras_ovary.reporting.cells import (
    SIGNIFICANCE_LEVEL,
    Cell,
    format_count,
    format_decimal,
    format_list,
    format_method_name,
    format_p_clause,
    format_percent,
)
from keras_ovary.reporting.score_tables import Metrics
from keras_ovary.stats.clinical.added_value import FOLD_COUNT
from keras_ovary.stats.clinical.sample_size import INTERVAL_WIDTHS
from keras_ovary.stats.estimates import Estimate

CRITERIA = {
    "auc": "the AUC",
    "observed_over_expected": "the ratio of observed to expected cases",
    "calibration_slope": "the calibration slope",
}


def format_variable_name(name: str) -> str:
    return format_method_name(re.sub(r"^ca[-_ ]?125\b", "CA-125", name)).replace("_", " ")


def format_points(difference: Estimate) -> Cell:
    """A difference of two fractions, in percentage points."""
    cell = format_percent(difference)
    return Cell(cell.text.replace("%", "percentage points"), cell.interval, why=cell.why, numbers=cell.numbers)


def describe_added_value(metrics: Metrics) -> list[str]:
    """Whether the image adds to the clinical variables, in the first sentence, and then the reverse."""
    if not (result := metrics.get("added_value")):
        return []
    variables = format_list(map(format_variable_name, result["columns"]))
    if "why" in result:
        return [f"Whether the image adds to {variables} could not be assessed: {result['why']}."]
    auc_name = "AUC" if metrics["positive"] else "mean AUC over classes"
    sentences = []
    for added, base, subject, target in (
        (IMAGE, CLINICAL, "The image", variables),
        (CLINICAL, IMAGE, "The clinical data", "the image"),
    ):
        gain, test = result["auc_gains"][added], result["tests"][added]
        without, combined = (format_decimal(result["models"][name]["auc"]).text for name in (base, COMBINED))
        difference = format_decimal(gain)
        evidence = [f"difference {difference.text}" + f", 95 % CI {difference.interval}" * bool(difference.interval)]
        evidence += [f"likelihood-ratio test, {format_p_clause(test)}"] if test["p"] is not None else []
        sentences.append(
            f"{subject} {_format_conclusion(gain, test, added).format(target)}: the {auc_name} was {combined} with "
            f"{'it' if added == IMAGE else 'them'} and {without} without ({'; '.join(evidence)})."
        )
    if result["cases"] < result["total"]:
        sentences.append(f"This covers the {result['cases']} of {result['total']} cases that all three models scored.")
    if result["tests"][IMAGE]["p"] is None:
        sentences.append(f"The image has no likelihood-ratio test: {result['tests'][IMAGE]['why']}.")
    return sentences


def describe_equal_sensitivity(metrics: Metrics, comparator: str) -> list[str]:
    """The model against one comparator at that comparator's sensitivity. It belongs first in any comparison."""
    if not (result := get_equal_sensitivity_results(metrics).get(comparator)):
        return []
    name, difference = format_method_name(comparator), format_points(result["difference"])
    if difference.why:
        return [f"The model was not compared with {name} at equal sensitivity: {difference.why}."]
    sensitivity = format_percent(result["comparator"]["sensitivity"])
    model, other = (format_percent(result[method]["specificity"]).text for method in ("model", "comparator"))
    margin = f"a margin of {100 * result['margin']:g} points"
    conclusions = {
        "superior": "the model was superior",
        "non-inferior": f"the model was non-inferior at {margin}",
        "inferior": f"the model was inferior by more than {margin}",
    }
    conclusion = conclusions.get(result["conclusion"], f"non-inferiority at {margin} was not shown")
    cases = f", on the {result['cases']} cases that it rated" * (result["cases"] < result["total"])
    return [
        f"At the sensitivity of {name} ({sensitivity.text}{cases}), the model's specificity was {model} against "
        f"{other} (difference {difference.text}, 95 % CI {difference.interval}), so {conclusion}."
    ]


def describe_comparisons(metrics: Metrics) -> list[str]:
    return [sentence for name in metrics["comparators"] for sentence in describe_equal_sensitivity(metrics, name)]


def describe_subgroups(metrics: Metrics) -> list[str]:
    """The AUC in each subgroup of `--by` that has one."""
    sentences = []
    for groups in metrics["subgroups"].values():
        aucs = [
            f"{format_decimal(row['auc'])} for {level} ({format_count(row['cases'], 'case')})"
            for level, row in groups["levels"].items()
            if row["auc"]["value"] is not None
        ]
        if aucs and "column" in groups:
            sentences.append(f"By {format_variable_name(groups['column'])}, the AUC was {format_list(aucs)}.")
    return sentences


def describe_sample_size(metrics: Metrics) -> list[str]:
    if "validation" not in (result := metrics.get("sample_size") or {}):
        return []
    sizes = (
        f"{size} for {CRITERIA[name]} to within ±{INTERVAL_WIDTHS[name] / 2:g}"
        for name, size in result["validation"].items()
    )
    sentences = [
        f"At this AUC and prevalence, the number of patients that a validation needs is {format_list(sizes)}; this "
        f"evaluation had {metrics['patients']}."
    ]
    if development := result.get("development"):
        sentences.append(
            f"Fitting the {format_count(metrics['added_value']['parameters'], 'parameter')} of the combined regression "
            f"needs {max(development.values())} patients."
        )
    return sentences


def list_methods(metrics: Metrics) -> list[tuple[str, tuple[str, ...]]]:
    """The sentences for Statistical analysis, each with the keys of its references."""
    added_value, sample_size = metrics.get("added_value", {}), metrics.get("sample_size") or {}
    tests = [test for test in added_value.get("tests", {}).values() if test["p"] is not None]
    regression = added_value.get("regression", {})
    margins = [result["margin"] for result in get_equal_sensitivity_results(metrics).values()]
    sentences: list[tuple[Any, ...]] = [
        (added_value.get("refitted"),
         f"The clinical and combined models were ridge logistic regressions, evaluated by {FOLD_COUNT}-fold "
         "cross-validation by patient, with encoding and imputation fitted within each fold."),
        (tests, "Added value was tested by the likelihood ratio of logistic regressions on the clinical variables and "
         "the held-out image score."),
        (tests and added_value["cross_validated"],
         "Because that score was cross-validated, each fold had its own intercept and the statistic for the image was "
         "halved, which allows for the dependence between folds."),
        (tests and metrics["patients"] < metrics["cases"],
         "The statistics had the Rao-Scott correction for clustering by patient.", "rao1984"),
        ("odds_ratios" in regression,
         "Odds ratios, with Wald intervals, came from one such regression without splines."),
        (regression.get("penalized") or any(test["penalized"] for test in tests),
         "Firth's penalty was used where a regression was separated or had fewer than 10 events per parameter.",
         "firth1993"),
        (margins,
         "Specificities were compared at each comparator's own sensitivity, with a non-inferiority margin of "
         f"{100 * max(margins, default=0):g} percentage points and an interval from a Bayesian bootstrap of patients "
         "that re-estimated the sensitivity and the threshold.", "rubin1981"),
        ("validation" in sample_size,
         "The sample size needed for validation was calculated afterwards, by the criteria of Riley et al.",
         "riley2021", *["riley2019"] * ("development" in sample_size)),
    ]  # fmt: skip
    return [(text, tuple(references)) for applies, text, *references in sentences if applies]


def get_equal_sensitivity_results(metrics: Metrics) -> dict[str, Any]:
    """By the name of each comparator that predicts labels."""
    tests = {name: scores["against_model"] for name, scores in metrics["comparators"].items()}
    return {name: test["equal_sensitivity"] for name, test in tests.items() if "equal_sensitivity" in test}


def _format_conclusion(gain: Estimate, test: dict[str, Any], added: str) -> str:
    """A predicate with {} for its object. The likelihood-ratio test decides; without one, the AUC's interval does."""
    raises_auc = gain["low"] is not None and gain["low"] > 0
    if test["p"] is None:
        is_informative = raises_auc
    else:
        # A held-out score that points away from the diagnosis adds nothing.
        is_informative = test["p"] < SIGNIFICANCE_LEVEL and (added == CLINICAL or test["coefficients"][0] > 0)
    if not is_informative:
        return f"{'was' if added == IMAGE else 'were'} not shown to add to {{}}"
    return "added to {}" if raises_auc else "added information to {}, but no clear gain in discrimination"
