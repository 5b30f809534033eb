"""The subgroups of `--by`: categories that several patients share, or bands of a number."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_ovary.errors import Refusal
from keras_ovary.reporting import privacy
from keras_ovary.reporting.cells import format_count
from keras_ovary.stats.clinical.bands import assign_bands
from keras_ovary.stats.clinical.characteristics import parse_measurements
from keras_ovary.stats.comparators import parse_spec
from keras_ovary.stats.predictions import Predictions, get_patient_codes, to_strings
from keras_ovary.stats.subgroups import CASE_GROUPS, MARKS, MAX_LEVELS, OTHER, score_subgroups


def find_subgroup_errors(text: str, cases: pd.DataFrame) -> Iterator[str]:
    """Why `--by text` cannot be reported for `cases`, which has its column."""
    spec = parse_spec(text)
    cells = to_strings(cases[spec.column])
    measurements = parse_measurements(cells)
    if spec.target:
        yield f"--by {text!r} takes no direction. Remove '-> {spec.target}'."
    elif not any(cells):
        yield f"The column {spec.column!r} is empty. Remove it from --by."
    elif spec.column in CASE_GROUPS and not spec.relation:
        return
    elif privacy.redact_column(cases, spec.column) is None and (measurements is not None or not spec.relation):
        yield f"The column {spec.column!r} could identify patients in the report. Remove it from --by."
    elif spec.relation:
        try:
            bands, names = assign_bands(spec, cells)
        except Refusal as refusal:
            yield from refusal.faults
            return
        for name, count in _count_band_patients(bands, names, cases).items():
            if count < privacy.MIN_CATEGORY_PATIENTS:
                yield (
                    f"--by {text!r} leaves {format_count(count, 'patient')} in the band {name}, but a subgroup needs "
                    f"{privacy.MIN_CATEGORY_PATIENTS}, so that none can be identified. Move the cut-off."
                )
    elif measurements is not None and (
        len(set(cells)) > MAX_LEVELS or set(privacy.pool_rare_values(cases, spec.column)) <= {"", OTHER}
    ):
        yield (
            f"The column {spec.column!r} holds measurements, whose single values could identify patients. Give --by "
            f"a cut-off, such as '{spec.column}>={np.nanmedian(measurements):g}'."
        )


def score_requested_subgroups(
    model: Predictions, cases: pd.DataFrame, by: Sequence[str], pseudonyms: Collection[str] = ()
) -> dict[str, Any]:
    """The entries of `metrics["subgroups"]` for `by`, except those that every report has."""
    subgroups = {}
    for spec in map(parse_spec, by):
        if not spec.relation and spec.column in (*CASE_GROUPS, *MARKS):
            continue
        if spec.relation:
            bands, names = assign_bands(spec, to_strings(cases[spec.column]))
            counts = _count_band_patients(bands, names, cases)
            # The held-out cases may be fewer than those that `find_subgroup_errors` saw.
            cells = [OTHER if band and counts[band] < privacy.MIN_CATEGORY_PATIENTS else band for band in bands]
        else:
            cells, names = privacy.pool_rare_values(cases, spec.column, pseudonyms), []
        levels = score_subgroups(model, cells)
        levels = {name: levels[name] for name in names if name in levels} | levels
        subgroups[spec.name] = {"unit": "case", "column": spec.column, "levels": levels}
    return subgroups


def _count_band_patients(bands: list[str], names: list[str], cases: pd.DataFrame) -> dict[str, int]:
    patients = get_patient_codes(cases)
    return {name: len(np.unique(patients[np.array(bands) == name])) for name in names}
