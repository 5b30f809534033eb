"""The clinical tables. Each function reads the metrics and returns a table, empty where it does not apply."""

import math
from dataclasses import replace
from typing import Any

from keras_ovary.data.clinical.model_names import CLINICAL, COMBINED, IMAGE
from keras_ovary.reporting.cells import (
    Cell,
    Table,
    capitalize_first,
    format_decimal,
    format_method_name,
    format_p_value,
    format_percent,
)
from keras_ovary.reporting.clinical.sentences import (
    CRITERIA,
    format_points,
    format_variable_name,
    get_equal_sensitivity_results,
)
from keras_ovary.reporting.score_tables import Metrics
from keras_ovary.stats.clinical.sample_size import INTERVAL_WIDTHS, MAX_OPTIMISM, MAX_RISK_ERROR, MIN_SHRINKAGE

MODEL_NAMES = {CLINICAL: "Clinical", IMAGE: "Image", COMBINED: "Combined"}
DEVELOPMENT_CRITERIA = {
    "shrinkage": f"Shrinkage of at least {MIN_SHRINKAGE:g}",
    "optimism": f"Optimism in Nagelkerke's R² of at most {MAX_OPTIMISM:g}",
    "mean_risk": f"The mean risk to within ±{MAX_RISK_ERROR:g}",
}


def build_equal_sensitivity_table(metrics: Metrics) -> Table:
    results = {name: result for name, result in get_equal_sensitivity_results(metrics).items() if "model" in result}
    rows: list[list[Cell | str]] = []
    for name, result in results.items():
        threshold = "" if result["threshold"] is None else f" at a risk of {100 * result['threshold']:.3g} %"
        difference = format_points(result["difference"])
        comparator_rates, model_rates = (map(format_percent, result[key].values()) for key in ("comparator", "model"))
        rows += [
            [format_method_name(name), *comparator_rates, "", ""],
            [
                f"Model{threshold}",
                *model_rates,
                replace(difference, text=difference.text.replace("percentage ", "")),
                capitalize_first(result["conclusion"]),
            ],
        ]
    margin = max((result["margin"] for result in results.values()), default=0)
    note = (
        "Below each comparator is the model at the highest threshold that reaches its sensitivity, on the cases that "
        "it rated. The threshold was chosen on these cases, and the intervals of the model's specificity and of the "
        f"difference allow for that. The model is non-inferior if the difference's lower limit is above "
        f"−{100 * margin:g} points."
    )
    if any(result["unresolved"] for result in results.values()):
        note += " Cases that a comparator left inconclusive, or that the model did not score, count as called positive."
    columns = ["Method", "Sensitivity", "Specificity", "Difference in specificity", "Conclusion"]
    return Table("equal_sensitivity", "Specificity at the comparator's sensitivity", columns, rows, note)


def build_model_table(metrics: Metrics) -> Table:
    result = metrics.get("added_value", {})
    rows: list[list[Cell | str]] = [
        [
            MODEL_NAMES[name],
            format_decimal(model["auc"]),
            format_decimal(model["calibration"]["brier"]),
            *(format_decimal(model["calibration"][key], 2) for key in ("slope", "intercept")),
        ]
        for name, model in result.get("models", {}).items()
    ]
    columns = ["Model", "AUC" if metrics["positive"] else "Mean AUC", "Brier score", "Calibration slope", "Intercept"]
    note = f"Held-out predictions of the same {result.get('cases')} cases, with 95 % confidence intervals."
    if metrics["positive"] is None:
        note += " With more than two classes there are no decision curves, odds ratios or nomogram."
    return Table("added_value_models", "Clinical, image and combined models", columns, rows, note)


def build_gain_table(metrics: Metrics) -> Table:
    result = metrics.get("added_value", {})
    titles = {IMAGE: "Image to clinical data", CLINICAL: "Clinical data to image"}
    rows: list[list[Cell | str]] = [
        [titles[name], format_decimal(gain), _format_statistic(test), format_p_value(test)]
        for name, gain in result.get("auc_gains", {}).items()
        for test in [result["tests"][name]]
    ]
    note = (
        "The gain is the combined model's AUC minus that of the other model. The likelihood-ratio test detects smaller "
        "contributions than that interval does. Its χ² is divided as shown, for cross-validation and for several "
        "cases per patient."
    )
    columns = ["Added", "Gain in AUC", "Likelihood-ratio χ²", "P"]
    return Table("added_value", "Added value of the image and of the clinical data", columns, rows, note)


def build_odds_ratio_table(metrics: Metrics) -> Table:
    regression = metrics.get("added_value", {}).get("regression", {})
    rows: list[list[Cell | str]] = [
        [capitalize_first(format_variable_name(ratio["variable"])), ratio["contrast"], _format_odds_ratio(ratio)]
        for ratio in regression.get("odds_ratios", ())
    ]
    note = (
        f"Odds of {metrics['positive']}, each adjusted for the other rows, with 95 % confidence intervals. They come "
        "from one logistic regression on the evaluated cases and their held-out image scores"
        f"{', with the Firth penalty for small or separated samples' * regression.get('penalized', False)}."
    )
    return Table("odds_ratios", "Odds ratios", ["Variable", "Change", "Odds ratio"], rows, note)


def build_sample_size_table(metrics: Metrics) -> Table:
    result = metrics.get("sample_size") or {}
    rows: list[list[str | int]] = [
        ["Validation", f"{capitalize_first(CRITERIA[name])} to within ±{INTERVAL_WIDTHS[name] / 2:g}", size]
        for name, size in result.get("validation", {}).items()
    ]
    rows += [
        ["Fitting the combined regression", DEVELOPMENT_CRITERIA[name], size]
        for name, size in result.get("development", {}).items()
    ]
    note = (
        f"By the criteria of Riley et al., at the observed AUC of {result.get('auc', 0):.3f} and prevalence of "
        f"{100 * result.get('prevalence', 0):.1f} %, for one case per patient. A study needs the largest number of its "
        "purpose. The method does not cover the training of an image model."
    )
    return Table("sample_size", "Patients needed", ["Purpose", "Criterion", "Patients"], rows, note)


def _format_statistic(test: dict[str, Any]) -> Cell | str:
    if test["p"] is None:
        return ""
    details = [f"{test['df']} df", *[f"divided by {test['divisor']:.3g}"] * (test["divisor"] > 1)]
    numbers = {"value": test["chi_square"], "df": test["df"], "divisor": test["divisor"]}
    return Cell(f"{test['chi_square']:.1f}", counts=", ".join(details + ["Firth"] * test["penalized"]), numbers=numbers)


def _format_odds_ratio(ratio: dict[str, Any]) -> Cell:
    """With two decimals, or as many as the lower limit needs to differ from 0."""
    return format_decimal(ratio, max(2, -math.floor(math.log10(ratio["low"] or 1))))
