"""The fitted encoding of a clinical column: from cells as people type them to the terms of a regression."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_ovary.data.clinical.columns import (
    CATEGORICAL,
    MIN_CATEGORY_PATIENTS,
    ORDINAL,
    ClinicalColumn,
    infer_column,
    parse_grade,
)

MIN_CONTINUOUS_VALUES = 11
MIN_LOG_SKEWNESS = 1.0
MIN_SPLINE_ROWS = 100
MIN_INDICATED_MISSING = 5
CLIP_QUANTILES, KNOT_QUANTILES = (0.01, 0.99), (0.1, 0.5, 0.9)


@dataclass(frozen=True, kw_only=True)
class ColumnEncoding:
    """A number is clipped to `limits`, perhaps logged, and perhaps given a spline term. A grade becomes its rank."""

    column: ClinicalColumn
    limits: tuple[float, ...] = ()
    is_logarithmic: bool = False
    """To base 2, so that an odds ratio is per doubling."""
    knots: tuple[float, ...] = ()
    """Of a restricted cubic spline, in the column's own unit."""
    levels: tuple[str, ...] = ()
    """The categories that were frequent enough, the reference first. Any other gets `imputed_terms`."""
    imputed_terms: tuple[float, ...] = ()
    """The training means, which impute a missing value."""
    indicates_missing: bool = False

    @property
    def term_names(self) -> list[str]:
        name = self.column.name
        names = [f"log2({name})" if self.is_logarithmic else name, *[f"{name} (spline)"] * bool(self.knots)]
        if self.column.kind == CATEGORICAL:
            names = [f"{name} = {level}" for level in self.levels[1:]]
        return [*names, *[f"{name} missing"] * self.indicates_missing]

    def encode(self, cells: Sequence[str]) -> tuple[np.ndarray, list[str]]:
        """An array of shape (rows, terms), and the terms' names. Raises `Refusal` for a cell that cannot be read."""
        return self.encode_values([self.column.parse_cell(cell) for cell in cells]), self.term_names

    def encode_values(self, values: Sequence[float | str | None]) -> np.ndarray:
        """(rows, terms), from the values that `ClinicalColumn.parse_cell` gives."""
        terms = self._compute_terms(values)
        terms = np.where(np.isnan(terms), self.imputed_terms, terms)
        return np.column_stack([terms, [value is None for value in values]]) if self.indicates_missing else terms

    def describe_terms(self) -> list[str]:
        """For each term, how to compute it by hand."""
        column = self.column
        if column.kind == CATEGORICAL:
            texts = [f"1 for {level}, 0 for {self.levels[0]} and the other listed levels" for level in self.levels[1:]]
        elif column.kind == ORDINAL:
            texts = [", ".join(f"{level}: {rank}" for rank, level in enumerate(column.categories))]
        else:
            value = f"{column.name} clipped to {self.limits[0]:g} to {self.limits[1]:g} {column.unit}".strip()
            texts = [f"log2 of {value}" if self.is_logarithmic else value]
            if self.knots:
                knots = ", ".join(f"log2({knot:g})" if self.is_logarithmic else f"{knot:g}" for knot in self.knots)
                texts.append(
                    "(P(x-a) - P(x-b)*(c-a)/(c-b) + P(x-c)*(b-a)/(c-b)) / (c-a)^2, where P(u) = max(u, 0)^3, "
                    f"x = {self.term_names[0]} and a, b, c = {knots}"
                )
        texts = [f"{text}; if missing: {mean:g}" for text, mean in zip(texts, self.imputed_terms, strict=True)]
        return [*texts, *["1 if the value is missing, else 0"] * self.indicates_missing]

    def _compute_terms(self, values: Sequence[float | str | None]) -> np.ndarray:
        """NaN in the rows that need imputation."""
        if self.column.kind == CATEGORICAL:
            rows = [
                [value == level if value in self.levels else np.nan for level in self.levels[1:]] for value in values
            ]
            return np.array(rows, float).reshape(len(values), len(self.levels[1:]))
        numbers = np.array(values, float)
        if self.column.kind == ORDINAL:
            # A grade that the cohort lacked lies between its neighbours, or counts as the nearest end.
            grades = np.array([0, 1] if self.column.is_flag else list(map(parse_grade, self.column.categories)), float)
            return np.interp(numbers, grades, np.arange(len(grades)))[:, None]
        numbers, knots = numbers.clip(self.limits[0], self.limits[1]), np.array(self.knots)
        if self.is_logarithmic:
            numbers, knots = np.log2(numbers), np.log2(knots)
        return np.column_stack([numbers, _compute_spline_term(numbers, knots)]) if self.knots else numbers[:, None]


def fit_encoding(
    column: str | ClinicalColumn,
    cells: Sequence[str],
    patients: Sequence[Hashable] | None = None,
    *,
    splines: bool = True,
) -> ColumnEncoding:
    """Fit on one cell for each case. Folds share a `ClinicalColumn` from `infer_column`; a heading infers it here."""
    if isinstance(column, str):
        column = infer_column(column, cells, patients)
    values = [column.parse_cell(cell) for cell in cells]
    stated_values = [value for value in values if value is not None]
    encoding = ColumnEncoding(column=column)
    if column.kind == CATEGORICAL:
        counts = Counter(stated_values)
        levels = tuple(level for level in column.categories if counts[level] >= MIN_CATEGORY_PATIENTS)
        encoding = replace(encoding, levels=levels)
    elif column.kind != ORDINAL:
        encoding = _fit_numbers(column, np.array(stated_values or [0.0], float), splines)
    terms = encoding._compute_terms(stated_values)
    means = np.nansum(terms, axis=0) / np.maximum(np.isfinite(terms).sum(axis=0), 1)
    return replace(
        encoding,
        imputed_terms=_round_values(means, digits=4),
        indicates_missing=len(values) - len(stated_values) >= MIN_INDICATED_MISSING,
    )


def _fit_numbers(column: ClinicalColumn, numbers: np.ndarray, splines: bool) -> ColumnEncoding:
    if len(np.unique(numbers)) < MIN_CONTINUOUS_VALUES:
        return ColumnEncoding(column=column, limits=(float(numbers.min()), float(numbers.max())))
    low, high = np.quantile(numbers, CLIP_QUANTILES)
    deviations = numbers.clip(low, high) - numbers.clip(low, high).mean()
    is_logarithmic = low >= 0 and np.mean(deviations**3) > MIN_LOG_SKEWNESS * np.mean(deviations**2) ** 1.5
    if is_logarithmic and low == 0:
        low = numbers[numbers > 0].min() / 2
    # A narrow range far from 0, such as pH or years, needs more digits.
    digits = 3 + max(0, int(np.log10(max(abs(low), abs(high)) / (high - low)))) if high > low else 3
    knots = _round_values(np.quantile(numbers.clip(low, high), KNOT_QUANTILES), digits)
    return ColumnEncoding(
        column=column,
        limits=_round_values(np.array([low, high]), digits),
        is_logarithmic=bool(is_logarithmic),
        knots=knots if splines and len(numbers) >= MIN_SPLINE_ROWS and len(set(knots)) == len(knots) else (),
    )


def _compute_spline_term(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The nonlinear term of a restricted cubic spline with three knots, scaled to the unit of `values`."""
    first, middle, last = knots
    cubes = np.maximum(values[:, None] - knots, 0) ** 3
    weights = np.array([1, -(last - first) / (last - middle), (middle - first) / (last - middle)])
    return np.asarray(cubes @ weights / (last - first) ** 2)


def _round_values(values: np.ndarray, digits: int) -> tuple[float, ...]:
    """To significant digits, so that the constants can be printed in full."""
    return tuple(float(f"{value:.{digits}g}") for value in values)
