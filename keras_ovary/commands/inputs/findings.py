"""The findings that the IOTA models take, read from a table and checked for plausibility."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from keras_ovary.data.tables.columns import format_examples, parse_flags, parse_numbers, require_columns
from keras_ovary.errors import Refusal, collect_errors, raise_if_errors
from keras_ovary.progress import log_message
from keras_ovary.stats.clinical.iota import (
    BENIGN_FEATURES,
    LR2_WEIGHTS,
    MALIGNANT_FEATURES,
    MORE_THAN_THREE_PAPILLATIONS,
    RMI_FEATURES,
)

RULES, ADNEX, LR2, RMI = "Simple Rules", "ADNEX", "LR2", "RMI I"
REQUIRED_COLUMNS = {
    RULES: (*BENIGN_FEATURES, *MALIGNANT_FEATURES),
    ADNEX: (
        "age", "lesion_mm", "solid_mm", "more_than_10_locules", "papillations", "shadows", "ascites", "oncology_centre",
    ),
    LR2: tuple(LR2_WEIGHTS),
    RMI: (*RMI_FEATURES, "postmenopausal"),
}  # fmt: skip
FINDINGS = list(dict.fromkeys([*(name for names in REQUIRED_COLUMNS.values() for name in names), "ca125"]))
# These may be filled for other reasons, so they do not show that a model is requested.
NONSPECIFIC_COLUMNS = {
    "age",
    "oncology_centre",
    "shadows",
    "ascites",
    "b3",
    "m2",
    "lesion_mm",
    "solid_mm",
    "solid_areas",
    "postmenopausal",
}
# Tables for the other models often describe a mass by some of these, so they count only as a complete set.
DESCRIPTIVE_COLUMNS = {
    LR2: ("papillary_flow", "irregular_wall"),
    RMI: ("multilocular", "metastases", "bilateral", "postmenopausal"),
}
MENOPAUSAL_STATUS = {r"(?i)^post(-? ?menopaus(al|e))?$": "yes", r"(?i)^pre(-? ?menopaus(al|e))?$": "no"}
EQUIVALENT_COLUMNS = (("b3", "shadows"), ("m2", "ascites"))
RANGES = {
    "age": (8, 110, "years"),
    "ca125": (0.1, 200_000, "U/mL"),
    "lesion_mm": (5, 800, "mm"),
    "solid_mm": (0, 800, "mm"),
    "papillations": (0, 99, "projections"),
}
# A cohort whose typical mass is smaller was measured in centimetres.
MIN_MEDIAN_MM = 15
MIN_ROWS_FOR_MEDIAN = 3

# Conditions on one mass, as pandas expressions. A missing value meets none of them.
CONTRADICTIONS = {
    "solid_mm > lesion_mm": "the solid part is larger than the lesion",
    "papillations % 1 > 0": "papillations is not a whole number",
    "papillations > 0 and solid_mm == 0": "a papillary projection is a solid part, but solid_mm is 0",
    "b1 + b4 + m1 + m4 > 1": "B1, B4, M1 and M4 are four types of tumour, and more than one is marked",
    "b5 + m5 > 1": "B5 (no flow) and M5 (very strong flow) are both marked",
    "b1 + b4 > 0 and (b2 == 1 or m3 == 1 or solid_mm > 0)": "B1 and B4 are cysts without solid parts, but one is given",
    "b1 == 1 and more_than_10_locules == 1": "B1 has one locule, but more_than_10_locules is marked",
    "b2 == 1 and (solid_mm == 0 or solid_mm >= 7)": "B2 is a solid part under 7 mm, but solid_mm disagrees",
    "b4 == 1 and lesion_mm >= 100": "B4 is under 100 mm, but lesion_mm is not",
    "m4 == 1 and lesion_mm < 100": "M4 is 100 mm or more, but lesion_mm is not",
    "m1 + m4 > 0 and solid_mm == 0": "M1 and M4 have solid parts, but solid_mm is 0",
    "m3 == 1 and papillations < 4": "M3 is 4 or more projections, but papillations is lower",
    "m3 == 0 and papillations >= 4": "papillations is 4 or more, but M3 is not marked",
    "papillary_flow == 1 and (papillations == 0 or solid_mm == 0)": "papillary_flow is marked without a projection",
    "papillary_flow == 1 and b5 == 1": "B5 (no flow) and papillary_flow are both marked",
    "solid_areas == 0 and solid_mm > 0 or solid_areas == 1 and solid_mm == 0": "solid_areas and solid_mm disagree",
    "multilocular == 1 and b1 == 1": "B1 has one locule, but multilocular is marked",
    "multilocular == 0 and (more_than_10_locules == 1 or b4 + m4 > 0)": "multilocular is not marked, but locules are",
    **{
        f"{rule} + {name} == 1": f"{rule.upper()} and {name} are one finding, but differ"
        for rule, name in EQUIVALENT_COLUMNS
    },
}


def read_findings(table: pd.DataFrame, source: str | Path) -> dict[str, pd.DataFrame]:
    """For each model that the table has findings for, the rows that have them, as numbers."""
    table = _standardize_headings(table, source)
    for model, names in DESCRIPTIVE_COLUMNS.items():
        if absent_columns := [name for name in names if name not in table]:
            if any(name in table for name in names if name not in NONSPECIFIC_COLUMNS):
                log_message(f"{model} is left out: it needs the columns {', '.join(absent_columns)}.")
            table = table.drop(columns=list(names), errors="ignore")
    values, errors = _parse_findings(table, source)
    raise_if_errors(errors)
    headings = {*table, *(name for pair in EQUIVALENT_COLUMNS if set(pair) & set(table) for name in pair)}
    headings |= {"solid_areas"} if "solid_mm" in table else set()
    findings = {}
    for model, required in REQUIRED_COLUMNS.items():
        rows = values[values[[name for name in required if name not in NONSPECIFIC_COLUMNS]].notna().any(axis=1)]
        if rows.empty:
            continue
        require_columns(
            table, [name for name in [*required, *["ca125"] * (model == RMI)] if name not in headings], source
        )
        if len(rows) < len(values):
            lines = format_examples(values.index.difference(rows.index))
            log_message(f"{source} has no {model} findings on line {lines}: left empty.")
        columns = [*required, *(["oncology_centre"] if model == RULES and "oncology_centre" in table else [])]
        errors += [
            f"{source}, line {line}: {model} needs {format_examples(empty.index[empty], 12)}. "
            "Fill in every finding, with no or 0 for one that is absent, or exclude the row with --where."
            for line, empty in rows[columns].isna().iterrows()
            if empty.any()
        ]
        findings[model] = rows[[*columns, "ca125"]]
    if not findings:
        expected = "; ".join(f"for {model}, {', '.join(required)}" for model, required in REQUIRED_COLUMNS.items())
        raise Refusal(f"{source} holds no IOTA findings. Add these columns, or map yours with --column: {expected}.")
    raise_if_errors([*errors, *_find_implausible_values(values, source)])
    return findings


def _standardize_headings(table: pd.DataFrame, source: str | Path) -> pd.DataFrame:
    """Accept "CA-125", "Lesion (mm)" and "oncology center". Overlooking the first would change the model."""
    keys = {heading: _normalize_heading(heading) for heading in table}
    for name in (name for name in FINDINGS if name not in table):
        matches = [heading for heading, key in keys.items() if key == _normalize_heading(name)]
        if len(matches) > 1:
            raise Refusal(
                f"{source} has {name} in {format_examples(matches)}. Choose one with --column {name}=HEADING."
            )
        if matches:
            table = table.assign(**{name: table[matches[0]]})
    candidates = [heading for heading, key in keys.items() if "ca125" in key and not key.startswith("adnex")]
    if candidates and "ca125" not in table and ("papillations" in table or "metastases" in table):
        raise Refusal(
            f"{source} has no column ca125, but has {format_examples(map(repr, candidates))}. If that is CA-125 "
            "in U/mL, give --column ca125=HEADING. For the model without CA-125, remove that column."
        )
    return table


def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_](i?u[/_]ml|ku[/_]l|years)\b|[\W_]", "", heading).replace("center", "centre")


def _parse_findings(table: pd.DataFrame, source: str | Path) -> tuple[pd.DataFrame, list[str]]:
    """Every finding as floats, NaN where it is not given, and the cells that could not be read."""
    if "papillations" in table:
        is_above_three = table["papillations"].str.fullmatch(r"> ?3|(>=|≥) ?4|4 ?\+|more than (3|three)", case=False)
        table = table.assign(papillations=table["papillations"].mask(is_above_three, str(MORE_THAN_THREE_PAPILLATIONS)))
    if "postmenopausal" in table:
        table = table.assign(postmenopausal=table["postmenopausal"].replace(MENOPAUSAL_STATUS, regex=True))
    values = pd.DataFrame(np.nan, table.index, FINDINGS)
    errors: list[str] = []
    for name in values.columns.intersection(table.columns):
        with collect_errors(errors):
            values[name] = np.array((parse_numbers if name in RANGES else parse_flags)(table, name, source), float)
    for rule, name in EQUIVALENT_COLUMNS:
        values[rule], values[name] = values[rule].fillna(values[name]), values[name].fillna(values[rule])
    values["solid_areas"] = values["solid_areas"].fillna(np.sign(values["solid_mm"]))
    return values, errors


def _find_implausible_values(values: pd.DataFrame, source: str | Path) -> Iterator[str]:
    for name, (low, high, unit) in RANGES.items():
        for line, value in values[name][(values[name] < low) | (values[name] > high)].items():
            yield f"{source}, line {line}: {name} is {value:g}, outside {low} to {high} {unit}. Check value and unit."
    sizes = values["lesion_mm"].dropna()
    if len(sizes) >= MIN_ROWS_FOR_MEDIAN and sizes.median() < MIN_MEDIAN_MM:
        yield f"{source}: the median lesion_mm is {sizes.median():g}, which looks like cm. Give diameters in mm."
    for condition, message in CONTRADICTIONS.items():
        for line in values.query(condition).index:
            yield f"{source}, line {line}: {message}. Correct the findings."
