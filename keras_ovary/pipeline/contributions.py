"""What each feature adds to one prediction of a linear model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from keras_ovary.data.sample import OK, Sample, SampleResult
from keras_ovary.pipeline.combine import Calibration
from keras_ovary.pipeline.estimators import Linear, LinearModel
from keras_ovary.pipeline.pipeline import Pipeline, Record
from keras_ovary.pipeline.step import Case, Step

BASELINE = "baseline"


def compute_scan_contributions(pipeline: Pipeline, sample: Sample) -> list[Record]:
    """For each linear model of a transformed sample, a `BASELINE` record and then its features, the largest first.

    A record has "model", "class", "feature", "value" (a number, or a clinical cell as text) and "contribution".
    A model's contributions sum to the calibrated log odds of "class": the positive class or, with more than two, the
    most probable one against the mean logit. The baseline is that of a case with the training mean in every feature.
    """
    if sample.status != OK or (class_index := _select_class(pipeline, [sample.result])) is None:
        return []
    return [
        record
        for step in pipeline.steps
        if step.has_contributions and (not step.sequence_names or sample.row.sequence in step.sequence_names)
        for record in _list_records(pipeline, step, step.compute_terms(sample), class_index, {})
    ]


def compute_case_contributions(pipeline: Pipeline, results: Sequence[SampleResult]) -> list[Record]:
    """As `compute_scan_contributions`, for the case steps of one case."""
    records: list[Record] = []
    probabilities, class_index = pipeline.combiner.combine_scans(results), _select_class(pipeline, results)
    if probabilities is None or class_index is None:
        return records
    case = Case(results, probabilities)
    cells = {name: cell for result in results for name, cell in result.row.cells.items() if cell}
    values: Record = {column.name: cells.get(column.name, "") for column in pipeline.metadata.clinical}
    for step in pipeline.case_steps:
        if step.has_contributions:
            values["image"] = float(case.probabilities[class_index])
            records += _list_records(pipeline, step, step.compute_terms(case), class_index, values)
        step.transform_case(case)
    return records


def _select_class(pipeline: Pipeline, results: Sequence[SampleResult]) -> int | None:
    if (probabilities := pipeline.predict_probabilities(results)) is None:
        return None
    return int(probabilities.argmax()) if pipeline.rule.positive is None else pipeline.rule.positive


def _list_records(
    pipeline: Pipeline, step: Step, terms: np.ndarray, class_index: int, values: Record
) -> Iterator[Record]:
    """`values` are shown in place of the terms' own."""
    model = calibrate_model(pipeline, step.linear_models[0])
    log_odds, contributions = select_log_odds(model.linear, class_index), defaultdict[str, float](float)
    values = {term.name: float(value) for term, value in zip(model.terms, terms, strict=True)} | values
    for term, amount in zip(model.terms, log_odds.weights * (terms - model.means), strict=True):
        contributions[term.feature] += float(amount)
    ranked = sorted(contributions.items(), key=lambda item: -abs(item[1]))
    for feature, amount in [(BASELINE, float(log_odds(model.means))), *ranked]:
        record = {"model": model.name, "class": pipeline.classes[class_index], "feature": feature}
        yield record | {"value": values.get(feature, ""), "contribution": amount}


def calibrate_model(pipeline: Pipeline, model: LinearModel) -> LinearModel:
    """With its temperature and offset folded in, so that the softmax of its logits is the calibrated probability."""
    calibration = pipeline.combiner.calibrations.get(model.name, Calibration())
    weights, bias = model.linear.weights / calibration.temperature, model.linear.bias / calibration.temperature
    return replace(model, linear=Linear(weights, bias + np.array(calibration.offset)))


def select_log_odds(linear: Linear, class_index: int) -> Linear:
    """One score: the log odds of that class or, with more than two classes, its logit less the mean logit."""
    class_count = len(linear.bias)
    contrast = (np.eye(class_count)[class_index] - 1 / class_count) * (2 if class_count == 2 else 1)
    return Linear(linear.weights @ contrast, np.asarray(linear.bias @ contrast))
