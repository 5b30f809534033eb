"""A pipeline's linear models, written out so that a probability can be computed by hand."""

import csv
import io
from pathlib import Path

from keras_ovary.files import escape_cell, write_text
from keras_ovary.pipeline.contributions import calibrate_model, select_log_odds
from keras_ovary.pipeline.pipeline import Pipeline

TABLE_NAME, GUIDE_NAME = "coefficients.csv", "coefficients.md"
_GUIDE = """# Computing a probability by hand

`coefficients.csv` holds each linear model in its features' own units, with its calibration included.

1. Take the rows of one `model`. Compute each `term` as its `definition` says; `keras-ovary features` measures the rest.
2. Clip each value to `minimum` and `maximum`, where the row has them.
3. For each `class`, add `coefficient` times value over its rows to its `intercept`. That is the class's score.
4. With two classes only one is listed, and its probability is `1 / (1 + exp(-score))`. With more, a class's
   probability is `exp(score)` divided by the sum of `exp(score)` over all classes.

A classifier's probability is that of one frame. Frames, classifiers and a case's scans are then averaged, as the model
card says, which gives the image probability. Where there is a model `combined`, it turns that and the clinical columns
into the final probability; `clinical` is the model of those columns alone. A bound such as "<5" counts as 5.
"""


def write_coefficients(pipeline: Pipeline, directory: Path) -> None:
    """Nothing is written for a pipeline without a linear model."""
    models = [model for step in (*pipeline.steps, *pipeline.case_steps) for model in step.linear_models]
    if not models:
        return
    class_indices = range(len(pipeline.classes)) if pipeline.rule.positive is None else [pipeline.rule.positive]
    lines: list[tuple[object, ...]] = [("model", "class", "term", "coefficient", "minimum", "maximum", "definition")]
    for model in models:
        for index in class_indices:
            score, prefix = select_log_odds(calibrate_model(pipeline, model).linear, index), pipeline.classes[index]
            lines.append((model.name, prefix, "intercept", float(score.bias), "", "", ""))
            lines += [
                (model.name, prefix, term.name, weight, *(term.limits or ("", "")), term.definition)
                for term, weight in zip(model.terms, score.weights.tolist(), strict=True)
            ]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(escape_cell, line) for line in lines)
    write_text(directory / TABLE_NAME, text.getvalue())
    write_text(directory / GUIDE_NAME, _GUIDE)
