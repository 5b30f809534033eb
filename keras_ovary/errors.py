"""The exception for invalid user input, and helpers that report several errors at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MAX_LISTED_ERRORS = 200


class Refusal(ValueError):
    """Invalid input. It is a `ValueError`; on the command line, it gives exit status 1.

    Parameters
    ----------
    *faults : str
        One message for each error, which names the file, the value, the cause and the fix.

    Attributes
    ----------
    faults : tuple of str
        All the messages. ``str(error)`` lists the first 200.

    Examples
    --------
    >>> try:
    ...     ko.read_cohort("missing.csv")
    ... except ko.Refusal as error:
    ...     print(len(error.faults), "missing.csv" in error.faults[0])
    1 True
    """

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        if len(self.faults) == 1:
            return self.faults[0]
        lines = [f"{len(self.faults)} errors:", *(f"- {error}" for error in self.faults[:MAX_LISTED_ERRORS])]
        if len(self.faults) > MAX_LISTED_ERRORS:
            lines.append(f"... and {len(self.faults) - MAX_LISTED_ERRORS} more.")
        return "\n".join(lines)


def raise_if_errors(errors: Iterable[str]) -> None:
    """Raise one Refusal with the distinct messages in `errors`, if there are any."""
    if distinct_errors := dict.fromkeys(errors):
        raise Refusal(*distinct_errors)


@contextmanager
def collect_errors(errors: list[str]) -> Iterator[None]:
    """Catch a Refusal and append its messages to `errors`, so that all can be reported at once."""
    try:
        yield
    except Refusal as refusal:
        errors += refusal.faults
