"""Rebuilding a report from stored files, and writing a manuscript."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any

from keras_ovary import files
from keras_ovary.errors import Refusal
from keras_ovary.pipeline.storage import INDEX
from keras_ovary.reporting import card
from keras_ovary.reporting.cohorts import get_validations, is_development
from keras_ovary.reporting.document import write_document
from keras_ovary.reporting.narrative import format_summary
from keras_ovary.reporting.prose.findings import describe_validation
from keras_ovary.runs.directory import RunDirectory
from keras_ovary.runs.results import Run
from keras_ovary.runs.stored.metrics import load_metrics
from keras_ovary.runs.stored.model_card import rebuild_model_card


@dataclass(frozen=True)
class Report:
    """What `report` returns. Printing it gives the headline and the paths.

    Attributes
    ----------
    html : Path
        The new report.html.
    model_card, manuscript : Path or None
        The new model-card.md, for a run with its model; manuscript.docx, if it was requested.
    metrics : dict
        The content of the new metrics.json. `validations` lists the metrics of the external validations.

    Examples
    --------
    >>> from pathlib import Path
    >>> ko.Report(Path("report.html"), None, None, {}).html.name
    'report.html'
    >>> ko.report("runs/abus_ii3", manuscript="paper").manuscript  # doctest: +SKIP
    PosixPath('paper/manuscript.docx')
    """

    html: Path
    model_card: Path | None
    manuscript: Path | None
    metrics: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        validations = [describe_validation(*item).text for item in get_validations(self.metrics).items()]
        paths = {"Report:": self.html, "Model card:": self.model_card, "Manuscript:": self.manuscript}
        lines = [f"{title:<12}{path}" for title, path in paths.items() if path]
        return "\n".join([format_summary(self.metrics), *validations, "", *lines])


def report(
    run: str | Path | Run,
    *,
    out: str | Path | None = None,
    external: str | Path | Sequence[str | Path] = (),
    manuscript: str | Path | None = None,
) -> Report:
    """Rebuild a report from stored files, without training, and optionally write a manuscript. No file is replaced.

    Parameters
    ----------
    run : str, Path or Run
        A finished run of this or an earlier release, or the `out` of `evaluate` or of `predict` on a labelled table.
    out : str or Path, optional
        A new or empty directory for the report and the model card. By default ``report`` inside `manuscript` or,
        without one, inside `run`, where it is numbered if that exists.
    external : str, Path, or a sequence of those
        The `out` directories of `predict` with this run's model on labelled tables. They are numbered in this order.
    manuscript : str or Path, optional
        A new or empty directory for the manuscript in Word and LaTeX, with its tables, figures and checklists.

    Returns
    -------
    Report

    Raises
    ------
    Refusal
        For an unfinished run, a validation of another model, or an output directory that holds files.

    Examples
    --------
    >>> ko.report("results")
    Traceback (most recent call last):
    keras_ovary.errors.Refusal: results has no metrics.json. ...
    >>> ko.report("runs/abus_ii3", external=["other-hospital"], manuscript="paper")  # doctest: +SKIP
    """
    source = run.folder if isinstance(run, Run) else Path(run)
    metrics = load_metrics(source, [Path(external)] if isinstance(external, str | Path) else list(map(Path, external)))
    manuscript_directory = None if manuscript is None else Path(manuscript)
    output_directory = Path(out) if out is not None else _select_output_directory(source, manuscript_directory)
    model_directory = RunDirectory(source).model
    has_model = is_development(metrics) and (model_directory / INDEX).is_file()
    with ExitStack() as stack:
        report_staging, manuscript_staging = _stage_directories(stack, output_directory, manuscript_directory)
        if has_model:
            files.write_text(report_staging / card.FILE_NAME, rebuild_model_card(model_directory, metrics))
        write_document(metrics, report_staging)
        if manuscript_staging:
            from keras_ovary.reporting.manuscript.writer import write_manuscript
            from keras_ovary.runs.stored.examples import load_examples

            write_manuscript(metrics, load_examples(source, metrics), manuscript_staging)
    return Report(
        output_directory / "report.html",
        output_directory / card.FILE_NAME if has_model else None,
        manuscript_directory and manuscript_directory / "manuscript.docx",
        metrics,
    )


def _select_output_directory(source: Path, manuscript_directory: Path | None) -> Path:
    if manuscript_directory:
        return manuscript_directory / "report"
    names = chain(["report"], (f"report-{number}" for number in count(2)))
    return next(source / name for name in names if not (source / name).exists())


def _stage_directories(
    stack: ExitStack, output_directory: Path, manuscript_directory: Path | None
) -> tuple[Path, Path | None]:
    """The staging directories of the report and the manuscript. Both appear when `stack` closes without an error."""
    if manuscript_directory is None:
        return stack.enter_context(files.create_output_directory(output_directory)), None
    report_path, manuscript_path = output_directory.resolve(), manuscript_directory.resolve()
    if report_path in (manuscript_path, manuscript_path / "tables", manuscript_path / "figures"):
        raise Refusal(
            f"--out {output_directory} would mix the report's tables and figures with those of --manuscript "
            f"{manuscript_directory}. Remove --out, or give another directory."
        )
    if manuscript_path.is_relative_to(report_path):
        report_staging = stack.enter_context(files.create_output_directory(output_directory))
        (manuscript_staging := report_staging / manuscript_path.relative_to(report_path)).mkdir(parents=True)
        return report_staging, manuscript_staging
    manuscript_staging = stack.enter_context(files.create_output_directory(manuscript_directory))
    if report_path.is_relative_to(manuscript_path):
        return manuscript_staging / report_path.relative_to(manuscript_path), manuscript_staging
    return stack.enter_context(files.create_output_directory(output_directory)), manuscript_staging
