"""The metrics of a stored run and of its external validations."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from keras_ovary.errors import Refusal, collect_errors, raise_if_errors
from keras_ovary.files import read_json, unescape_cell
from keras_ovary.reporting.checklists import build_checklists
from keras_ovary.reporting.cohorts import is_development, is_external
from keras_ovary.reporting.narrative import describe_statistical_methods
from keras_ovary.reporting.score_tables import Metrics
from keras_ovary.runs.directory import INDEX_NAME, RunDirectory
from keras_ovary.runs.stored.legacy import is_legacy, upgrade_metrics

METRICS_NAME = "metrics.json"
_REQUIRED_KEYS = frozenset({"title", "design", "run", "classes", "cases", "auc", "flow", "subgroups", "calibration"})


def read_text_table(path: Path) -> pd.DataFrame:
    """A CSV file that keras-ovary wrote, with every cell as text."""
    return pd.read_csv(path, dtype=str, keep_default_na=False).map(unescape_cell)


def load_metrics(directory: Path, external_directories: Sequence[Path] = ()) -> Metrics:
    """The metrics in `directory`, with those of `external_directories` under `validations` and today's text."""
    metrics = _read_metrics(directory)
    if external_directories and not is_development(metrics):
        raise Refusal(f"--external needs the directory of a `keras-ovary run`, but {directory} has no training run.")
    errors: list[str] = []
    validations: list[Metrics] = []
    for external_directory in external_directories:
        with collect_errors(errors):
            validation = _read_metrics(external_directory)
            errors += list(_find_validation_errors(metrics, validation, external_directory))[:1]
            if validation in validations:
                errors.append(f"--external {external_directory} repeats an earlier validation. Remove it.")
            validations.append(validation)
    raise_if_errors(errors)
    metrics |= {"validations": validations} if validations else {}
    return metrics | {
        "statistical_methods": describe_statistical_methods(metrics),
        "checklists": build_checklists(metrics),
    }


def _read_metrics(directory: Path) -> Metrics:
    if (directory / INDEX_NAME).exists() and RunDirectory(directory).read_index()["status"] != "finished":
        raise Refusal(f"The run in {directory} is unfinished. Run its command again to resume it.")
    if not (path := directory / METRICS_NAME).is_file():
        raise Refusal(
            f"{directory} has no {METRICS_NAME}. Give the directory of a finished run, or the --out directory of "
            "`predict` on a table with a `label` column."
        )
    try:
        metrics = read_json(path)
    except ValueError as error:
        raise Refusal(f"{path} is not valid JSON ({error}). Copy it again from where it was made.") from error
    if not isinstance(metrics, dict) or not metrics.keys() >= _REQUIRED_KEYS:
        raise Refusal(f"{path} does not hold the metrics of `run`, `predict` or `evaluate`. Give one of their outputs.")
    if not is_legacy(metrics):
        return metrics
    paths = [directory / name for name in ("predictions.csv", "images.csv", "splits.csv")]
    return upgrade_metrics(metrics, [read_text_table(path) for path in paths if path.is_file()])


def _find_validation_errors(metrics: Metrics, validation: Metrics, directory: Path) -> Iterator[str]:
    fix = "Run `keras-ovary predict` again with this run's model"
    if not is_external(validation):
        yield f"--external {directory} is not an external validation. {fix}, a labelled table and --out."
        return
    expected, actual = _describe_model(metrics), _describe_model(validation)
    for name in expected:
        if actual[name] != expected[name] and None not in (actual[name], expected[name]):
            yield (
                f"--external {directory} was made by another model: its {name} is {actual[name]!r}, and the run's is "
                f"{expected[name]!r}. {fix}."
            )
    # Without fingerprints, the Methods decide: a run's are those of its model, followed by what each fold logged.
    has_fingerprints = expected["fingerprint"] and actual["fingerprint"]
    if not has_fingerprints and validation["steps"] != metrics["steps"][: len(validation["steps"])]:
        yield f"--external {directory} was made by another model: its Methods differ from the run's. {fix}."
    if validation["positive"] != metrics["positive"]:
        yield (
            f"--external {directory} has the positive class {validation['positive']!r}, but the run has "
            f"{metrics['positive']!r}, so their sensitivities would not be comparable. {fix}, without --positive."
        )


def _describe_model(metrics: Metrics) -> dict[str, object]:
    return {
        "recipe": metrics["run"]["recipe"],
        "profile": metrics["run"]["profile"],
        "title": metrics["title"],
        "list of classes": metrics["classes"],
        "use of synthetic data": metrics["synthetic"],
        "fingerprint": metrics["run"].get("model_fingerprint"),
    }
