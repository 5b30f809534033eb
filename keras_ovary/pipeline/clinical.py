"""Steps and features that read a case's clinical columns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from keras_ovary.data.clinical.columns import ClinicalColumn
from keras_ovary.data.clinical.encoding import ColumnEncoding
from keras_ovary.data.clinical.model_names import CLINICAL, COMBINED, IMAGE
from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.columns import format_examples
from keras_ovary.data.tables.rows import Row
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, collect_errors, raise_if_errors
from keras_ovary.pipeline.combine import softmax
from keras_ovary.pipeline.estimators import Linear, LinearModel, Term
from keras_ovary.pipeline.radiomics import FeatureSet, Lesion
from keras_ovary.pipeline.registry import register
from keras_ovary.pipeline.step import Case, Step

MIN_IMAGE_PROBABILITY = 1e-6

register("clinical_column")(ClinicalColumn)
register("column_encoding")(ColumnEncoding)


@dataclass(frozen=True, init=False)
class Clinical(FeatureSet):
    """Columns of the table as features. Their encoding and imputation are fitted within each fold.

    A column may hold numbers (with units, decimal commas or bounds such as "<5"), grades (4a, IIIc, yes and no) or
    categories. An empty cell is a missing value. The stored model needs the same columns.

    Parameters
    ----------
    *columns : str
        The headings, in any letter case.

    Examples
    --------
    >>> ko.Radiomics(ko.Shape(), ko.Clinical("Age", "CA125")).describe()
    '13 shape features and the clinical variables age, ca125'
    """

    inputs: ClassVar[tuple[str, ...]] = ()
    columns: tuple[str, ...]

    def __init__(self, *columns: str) -> None:
        if not columns or not all(isinstance(column, str) for column in columns):
            raise Refusal(f"Clinical takes one or more headings, such as Clinical('age', 'ca125'); got {columns}.")
        object.__setattr__(self, "columns", tuple(dict.fromkeys(map(normalize_name, columns))))

    @property
    def clinical_columns(self) -> tuple[str, ...]:
        return self.columns

    def bind_encodings(self, encodings: Mapping[str, ColumnEncoding]) -> "ClinicalTerms":
        return ClinicalTerms(tuple(encodings[column] for column in self.columns))

    def measure_lesion(self, lesion: Lesion) -> Mapping[str, float]:
        raise Refusal("Clinical is fitted within a run's folds. To copy columns into a table of features, use `keep`.")

    def describe_method(self) -> str:
        return f"the clinical variable{'s' * (len(self.columns) > 1)} {', '.join(self.columns)}"


@register("clinical_terms")
@dataclass(frozen=True)
class ClinicalTerms(FeatureSet):
    """`Clinical`, once it is fitted."""

    inputs: ClassVar[tuple[str, ...]] = ()
    encodings: tuple[ColumnEncoding, ...]

    @property
    def clinical_columns(self) -> tuple[str, ...]:
        return tuple(encoding.column.name for encoding in self.encodings)

    def measure_lesion(self, lesion: Lesion) -> Mapping[str, float]:
        return dict(zip(self.describe_terms(), self.encode_cases([[lesion.cells]])[0].tolist(), strict=True))

    def encode_cases(self, cases: Sequence[Sequence[Mapping[str, str]]]) -> np.ndarray:
        """(cases, terms), from the cells of each case's rows."""
        return np.hstack([
            encoding.encode([select_case_cell(encoding.column, rows) for rows in cases])[0]
            for encoding in self.encodings
        ])  # fmt: skip

    def describe_terms(self) -> dict[str, Term]:
        return {
            name: Term(name, encoding.column.name, definition)
            for encoding in self.encodings
            for name, definition in zip(encoding.term_names, encoding.describe_terms(), strict=True)
        }


@register("clinical_fusion")
@dataclass(frozen=True, kw_only=True)
class ClinicalFusion(Step):
    """The logits are ``prior + image_weight * (image - prior) + clinical_weight * (clinical - prior)``."""

    classes: tuple[str, ...]
    terms: ClinicalTerms
    term_means: np.ndarray
    clinical_model: Linear
    prior_logits: np.ndarray
    image_weight: float
    clinical_weight: float

    def select_clinical_model(self) -> "ClinicalFusion":
        return replace(self, image_weight=0.0, clinical_weight=1.0)

    @property
    def linear_models(self) -> tuple[LinearModel, ...]:
        names = [f"ln(image probability of {name})" for name in self.classes]
        definition = f"the natural logarithm of the image model's probability, or of {MIN_IMAGE_PROBABILITY:g} if less"
        image_terms = tuple(Term(name, IMAGE, definition) for name in names)
        terms, clinical = tuple(self.terms.describe_terms().values()), self.clinical_model
        means = np.concatenate([self.prior_logits, self.term_means])
        return (
            LinearModel(COMBINED, image_terms + terms, self._combined_model, means),
            LinearModel(CLINICAL, terms, clinical, self.term_means),
        )

    def compute_terms(self, source: Sample | Case) -> np.ndarray:
        assert isinstance(source, Case)
        clinical_terms = self.terms.encode_cases([[result.row.cells for result in source.results]])[0]
        return np.concatenate([compute_image_logits(source), clinical_terms])

    def transform_case(self, case: Case) -> None:
        case.probabilities = softmax(self._combined_model(self.compute_terms(case)))

    @property
    def _combined_model(self) -> Linear:
        image_weight, clinical_weight, clinical = self.image_weight, self.clinical_weight, self.clinical_model
        return Linear(
            np.vstack([image_weight * np.eye(len(self.classes)), clinical_weight * clinical.weights]),
            (1 - image_weight - clinical_weight) * self.prior_logits + clinical_weight * clinical.bias,
        )


def compute_image_logits(case: Case) -> np.ndarray:
    return np.log(case.probabilities.clip(MIN_IMAGE_PROBABILITY))


def select_case_cell(column: ClinicalColumn, rows: Sequence[Mapping[str, str]]) -> str:
    """The one value that a case's rows state. A sheet often gives it on the first row only."""
    if all(column.name not in cells for cells in rows):
        raise Refusal(_format_missing_column(column))
    stated = {column.parse_cell(cell): cell for cell in (cells.get(column.name, "") for cells in rows)}
    stated.pop(None, None)
    if len(stated) > 1:
        raise Refusal(f"{column.name} must have one value per case; got {format_examples(map(repr, stated.values()))}.")
    return next(iter(stated.values()), "")


def resolve_clinical_cells(columns: Iterable[ClinicalColumn], rows: Sequence[Row]) -> tuple[Row, ...]:
    """`rows`, each with its case's value in every one of `columns`.

    Raises `Refusal` for each absent column, unreadable cell and case with two values. An empty cell is no error.
    """
    errors, cases, values = list[str](), defaultdict(list), defaultdict[str, dict[str, str]](dict)
    for row in rows:
        cases[row.case].append(row)
    for column in columns:
        cells, locations = [row.cells.get(column.name, "") for row in rows], [row.location or row.name for row in rows]
        if any(all(column.name not in row.cells for row in case_rows) for case_rows in cases.values()):
            errors.append(_format_missing_column(column))
        elif cell_errors := column.find_errors(cells, locations):
            errors += cell_errors
        else:
            for case, case_rows in cases.items():
                with collect_errors(conflicts := list[str]()):
                    if cell := select_case_cell(column, [row.cells for row in case_rows]):
                        values[case][column.name] = cell
                errors += [f"{case_rows[0].location or case}: {error} Correct a row." for error in conflicts]
    raise_if_errors(errors)
    return tuple(replace(row, cells={**row.cells, **values[row.case]}) for row in rows)


def _format_missing_column(column: ClinicalColumn) -> str:
    return (
        f"The model reads the clinical column {column.name!r}, and the input has none. Add it to the table, or name "
        f"yours with --column '{column.name}=HEADING'. For one case, `predict` takes --value '{column.name}=VALUE'. "
        "An empty cell is a missing value."
    )
