"""The spread of the headline's figures over the repeats of a cross-validation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_ovary.data.clinical.model_names import CLINICAL, IMAGE
from keras_ovary.data.sample import INCONCLUSIVE
from keras_ovary.inference.predictions import PredictionTables
from keras_ovary.inference.tables import build_case_table
from keras_ovary.pipeline.pipeline import Record
from keras_ovary.runs.design import Design
from keras_ovary.stats.predictions import parse_predictions
from keras_ovary.stats.scores import compute_auc

SPREAD_TITLE, REPEATS_TITLE = "Spread over repeated splits", "Each repeated split"


def summarize_repeats(repeats: Sequence[PredictionTables], design: Design) -> tuple[dict[str, list[Record]], str]:
    """The report's further tables by title, and the sentence that stands beside the headline."""
    figures = pd.DataFrame([_compute_figures(tables, design) for tables in repeats], dtype=float)
    figures = figures.drop(columns=[] if figures["inconclusive"].any() else ["inconclusive"]).dropna(axis=1)
    spread = figures.agg(["mean", "std", "min", "max"]).T.set_axis(["mean", "SD", "lowest", "highest"], axis=1).round(3)
    sentence = f"The main results are those of the first of {len(repeats)} random splits."
    if "AUC" in figures:
        mean, deviation, lowest, highest = spread.loc["AUC"]
        sentence += f" Over all, the AUC ran from {lowest:.3f} to {highest:.3f} (mean {mean:.3f}, SD {deviation:.3f})."
    tables = {
        SPREAD_TITLE: spread.reset_index(names="figure").to_dict("records"),
        REPEATS_TITLE: [{"repeat": index + 1, **row} for index, row in figures.round(3).to_dict("index").items()],
    }
    return tables, sentence


def _compute_figures(tables: PredictionTables, design: Design) -> dict[str, float | None]:
    """As in the headline, every rate counts an inconclusive case as not correct."""

    def compute_case_auc(cases: Sequence[Record]) -> float | None:
        table = build_case_table(cases, design.classes, design.rows)
        auc: float | None = compute_auc(parse_predictions(table, design.classes, design.positive))["value"]
        return auc

    cases = pd.DataFrame(tables.cases)
    is_correct = cases["decision"] == cases["label"]
    recalls, figures = is_correct.groupby(cases["label"]).mean(), {"AUC": compute_case_auc(tables.cases)}
    if design.positive:
        figures |= {"sensitivity": recalls[design.positive], "specificity": recalls.drop(design.positive).mean()}
    else:
        figures["mean sensitivity"] = recalls.mean()
    figures |= {"accuracy": is_correct.mean(), "inconclusive": (cases["decision"] == INCONCLUSIVE).mean()}
    if len(tables.images) > len(tables.cases) and not design.study.per_sequence:
        figures["image accuracy"] = float(np.mean([image["decision"] == image["label"] for image in tables.images]))
    if dice := [image["dice"] for image in tables.images if "dice" in image]:
        figures["median Dice"] = float(np.median(dice))
    for name in (IMAGE, CLINICAL) if design.study.clinical else ():
        figures[f"AUC of the {name} model"] = compute_case_auc(tables.members[name])
    return figures
