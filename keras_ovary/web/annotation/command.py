"""The function behind `keras-ovary annotate`."""

from contextlib import ExitStack
from pathlib import Path

from starlette.types import ASGIApp

from keras_ovary.data.tables.options import TableOptions
from keras_ovary.errors import raise_if_errors
from keras_ovary.progress import log_message
from keras_ovary.web.annotation.app import create_app
from keras_ovary.web.annotation.proposals import Proposer
from keras_ovary.web.annotation.session import Session, open_session
from keras_ovary.web.annotation.table import TABLE_NAME
from keras_ovary.web.server import run_server


def annotate(
    data: str | Path,
    *,
    out: str | Path | None = None,
    model: str | Path = "breast_ultrasound",
    options: TableOptions | None = None,
    port: int = 8001,
    host: str = "127.0.0.1",
    token: str | None = None,
) -> Path:
    """Serve a page for reviewing a model's outlines until interrupted, and print its address.

    Every action is saved at once, and the same call resumes.

    Parameters
    ----------
    data : str or Path
        A CSV or Excel table with an ``image`` column, or a directory of scans. No file of it is changed.
    out : str or Path, optional
        A new or empty directory, or that of an earlier call. By default NAME-annotations in the working directory.
    model : str or Path
        What proposes the outlines: a run's ``model`` directory, an export, or the name of a packaged model.
    options : TableOptions, optional
        How to read the table.
    port, host, token
        As in `serve`.

    Returns
    -------
    Path
        The table for `run`, with the columns ``mask`` and ``mask_source``.

    Raises
    ------
    Refusal
        For an invalid table, a model that does not outline, an `out` that holds other files, or as `serve` does.

    Examples
    --------
    >>> table = ko.annotate("scans.csv", out="outlines")  # doctest: +SKIP
    http://127.0.0.1:8001/
    >>> ko.annotate("missing.csv", port=0)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    keras_ovary.errors.Refusal: missing.csv does not exist...
    """
    source, options = Path(data), options or TableOptions()
    raise_if_errors(options.find_inapplicable(["positive", "one_image_per_patient"], "`annotate` trains nothing"))
    directory = Path(out or f"{source.resolve().stem}-annotations")
    sessions: list[Session] = []
    with ExitStack() as stack:

        def load_app() -> ASGIApp:
            sessions.append(session := stack.enter_context(open_session(source, directory, Proposer(model), options)))
            session.start_proposing()
            log_message(_format_progress(session))
            return create_app(session)

        run_server(load_app, host=host, port=port, token=token)
    log_message(_format_progress(sessions[0]))
    return directory / TABLE_NAME


def _format_progress(session: Session) -> str:
    counts = ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in session.count_statuses().items())
    return f"Scans: {counts}. The table is {session.directory / TABLE_NAME}; the same command resumes."
