"""Progress and log messages, on standard error."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")
LOG_INTERVAL_SECONDS = 20

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def log_message(text: str) -> None:
    console.print(text)


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def show_progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each unit of work. A terminal gets a bar, a log an occasional line."""
    columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
    status_columns = progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(
        *columns, *status_columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task, completed_count = bar.add_task(title, total=total), 0
        start_time = last_log_time = time.monotonic()

        def advance() -> None:
            nonlocal completed_count, last_log_time
            completed_count += 1
            bar.advance(task)
            if not console.is_terminal and time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
                last_log_time = time.monotonic()
                remaining_seconds = (last_log_time - start_time) / completed_count * (total - completed_count)
                log_message(f"  {title}: {completed_count}/{total}, {format_duration(remaining_seconds)} left")

        yield advance


def track_progress(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    with show_progress(title, total) as advance:
        for item in items:
            yield item
            advance()
