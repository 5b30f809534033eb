"""The odds ratios and the nomogram of one logistic regression on the image score and the clinical columns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from keras_ovary.data.clinical.columns import CATEGORICAL, NUMERIC, ClinicalColumn
from keras_ovary.data.clinical.encoding import ColumnEncoding, fit_encoding
from keras_ovary.reporting import privacy
from keras_ovary.stats.clinical.added_value import encode_image_score
from keras_ovary.stats.clinical.logistic import find_independent_columns, fit_with_stable_estimates
from keras_ovary.stats.estimates import Z_95, Estimate, make_estimate, make_undefined
from keras_ovary.stats.predictions import Predictions, to_strings

MAX_ODDS_RATIO = 1e4
"""Of an estimate, its inverse, and the ratio of its interval's limits. Beyond it, the penalty decides the value."""
RISK_TICKS = np.array([0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999])
MAX_POINTS, MAX_TICKS = 100, 9
IMAGE_SCORE, MISSING_LABEL = "image score", "missing"


@dataclass(frozen=True)
class Predictor:
    name: str
    terms: np.ndarray
    """(cases, terms)."""
    contrasts: list[tuple[str, float]]
    """For each term, the change that its odds ratio describes: in words, and in the term's unit."""
    ticks: dict[str, np.ndarray]
    """The terms of each labelled value on the nomogram's axis."""
    unit: str = ""


def summarize_regression(image: Predictions, cases: pd.DataFrame, columns: Sequence[ClinicalColumn]) -> dict[str, Any]:
    """`odds_ratios` and `nomogram`, or `why` there are none. The terms have no splines, so each has one odds ratio."""
    predictors = [_build_image_predictor(image), *(_build_predictor(column, cases) for column in columns)]
    design = np.column_stack([np.ones(len(image)), *(predictor.terms for predictor in predictors)])
    is_independent = find_independent_columns(design)
    fit = fit_with_stable_estimates(image.truth == image.positive, design[:, is_independent], image.patients)
    if isinstance(fit, str):
        return {"why": fit}
    coefficients, errors = np.zeros((2, design.shape[1]))
    coefficients[is_independent] = fit.coefficients
    # Near separation the residuals vanish, and the sandwich estimate with them.
    errors[is_independent] = np.sqrt(np.maximum(fit.covariance.diagonal(), fit.model_covariance.diagonal()))
    contrasts = [(predictor.name, *contrast) for predictor in predictors for contrast in predictor.contrasts]
    odds_ratios = [
        {"variable": name, "contrast": text, **_estimate_odds_ratio(step * coefficient, step * error)}
        for (name, text, step), coefficient, error in zip(contrasts, coefficients[1:], errors[1:], strict=True)
    ]
    is_stable = all(ratio["value"] is not None for ratio, error in zip(odds_ratios, errors[1:], strict=True) if error)
    return {
        "penalized": fit.is_penalized,
        "odds_ratios": odds_ratios,
        "nomogram": _build_nomogram(predictors, coefficients) if is_stable else None,
    }


def _estimate_odds_ratio(log_ratio: float, error: float) -> Estimate:
    if not error:
        return make_undefined("the term is constant, or follows from the others")
    if max(abs(log_ratio), 2 * Z_95 * error) > math.log(MAX_ODDS_RATIO):
        return make_undefined("the classes are separated, or too few cases inform this term")
    return make_estimate(*np.exp(log_ratio + Z_95 * error * np.array([0, -1, 1])))


def _build_nomogram(predictors: Sequence[Predictor], coefficients: np.ndarray) -> dict[str, Any] | None:
    """Each axis gives the points of its labelled values, and `risks` the total points of each risk."""
    weights = np.split(coefficients[1:], np.cumsum([len(predictor.contrasts) for predictor in predictors])[:-1])
    axes = [
        (predictor, np.array(list(predictor.ticks.values())) @ predictor_weights)
        for predictor, predictor_weights in zip(predictors, weights, strict=True)
        if predictor.ticks
    ]
    if not (max_range := max(np.ptp(log_odds) for _, log_odds in axes)):
        return None
    scale = MAX_POINTS / max_range
    max_total = scale * sum(np.ptp(log_odds) for _, log_odds in axes)
    totals = scale * (logit(RISK_TICKS) - coefficients[0] - sum(log_odds.min() for _, log_odds in axes))
    return {
        "axes": [
            {
                "variable": predictor.name,
                "unit": predictor.unit,
                "points": dict(zip(predictor.ticks, (scale * (log_odds - log_odds.min())).tolist(), strict=True)),
            }
            for predictor, log_odds in axes
        ],
        "max_total": float(max_total),
        "risks": {
            f"{100 * risk:g}": float(total)
            for risk, total in zip(RISK_TICKS, totals, strict=True)
            if 0 <= total <= max_total
        },
    }


def _build_image_predictor(image: Predictions) -> Predictor:
    terms = encode_image_score(image)
    if not image.is_probability:
        ticks = {f"{value:g}": np.array([value]) for value in _list_round_values(terms.min(), terms.max())}
        return Predictor(IMAGE_SCORE, terms, [("per standard deviation", 1)], ticks, "SD from the mean")
    # From the last tick below the scores to the first above them.
    first, last = np.searchsorted(logit(RISK_TICKS), [terms.min(), terms.max()])
    ticks = {f"{100 * risk:g}": logit([risk]) for risk in RISK_TICKS[max(0, first - 1) : last + 1]}
    return Predictor(IMAGE_SCORE, terms, [("per doubling of its odds", math.log(2))], ticks, "%")


def _build_predictor(column: ClinicalColumn, cases: pd.DataFrame) -> Predictor:
    cells = to_strings(cases[column.name])
    encoding, values = fit_encoding(column, cells, splines=False), [column.parse_cell(cell) for cell in cells]
    tick_values: dict[str, float | str | None]
    if column.kind == NUMERIC:
        low, high = encoding.limits
        numbers = np.array([value for value in values if value is not None], float)
        is_integer = not (numbers % 1).any()
        contrasts = [_describe_numeric_step(encoding, numbers.clip(low, high).std(), is_integer)]
        round_values = _list_round_values(low, high, encoding.is_logarithmic)
        tick_values = {f"{value:g}": value for value in round_values if not (is_integer and round(value, 9) % 1)}
    else:
        levels = encoding.levels if column.kind == CATEGORICAL else column.categories
        level_names = {column.parse_cell(level): level for level in levels}
        stated_levels = cases.assign(level=[level_names.get(value, "") for value in values])
        shared_levels = set(privacy.pool_rare_values(stated_levels, "level"))
        if column.kind == CATEGORICAL:
            names = [level if level in shared_levels else f"category {index}" for index, level in enumerate(levels, 1)]
            contrasts = [(f"{name} against {names[0]}", 1) for name in names[1:]]
            tick_values = dict(zip(names, levels, strict=True))
        else:
            contrasts = [("yes against no" if column.is_flag else "per category", 1)]
            tick_values = {level: value for value, level in level_names.items() if level in shared_levels}
    contrasts += [("missing against the mean", 1)] * encoding.indicates_missing
    if None in values:
        tick_values[MISSING_LABEL] = None
    ticks = {label: encoding.encode_values([value])[0] for label, value in tick_values.items()}
    return Predictor(column.name, encoding.encode_values(values), contrasts, ticks, column.unit)


def _describe_numeric_step(encoding: ColumnEncoding, deviation: float, is_integer: bool) -> tuple[str, float]:
    """A doubling, or the power of ten that is nearest to the standard deviation."""
    if encoding.is_logarithmic:
        return "per doubling", 1
    step = 10.0 ** round(math.log10(deviation or 1))
    step = max(1, step) if is_integer else step
    return f"per increase of {step:g} {encoding.column.unit}".strip(), step


def _list_round_values(low: float, high: float, is_logarithmic: bool = False) -> list[float]:
    """Round numbers from `low` to `high`, so that no tick is a patient's own value."""
    if low == high:
        return [low]

    def list_candidates() -> Iterator[np.ndarray]:
        if is_logarithmic and high > 10 * low:
            decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            yield from (np.outer(decades, digits).ravel() for digits in ([1, 2, 5], [1, 3], [1]))
        for step in 10.0 ** math.floor(math.log10(high - low)) * np.array([0.2, 0.5, 1, 2]):
            yield step * np.arange(math.floor(low / step), math.ceil(high / step) + 1)

    ticks = (values[(low <= values) & (values <= high)] for values in list_candidates())
    return next(values.tolist() for values in ticks if len(values) <= MAX_TICKS)
