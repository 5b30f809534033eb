"""A document as a list of blocks, which each format's writer converts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from keras_ovary.reporting.cells import Cell, Table, capitalize_first
from keras_ovary.reporting.figures.canvas import Plot

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
LINE_CHARACTERS, MAX_COLUMN_CHARACTERS, PADDING_CHARACTERS = 105, 36, 4
MAX_UNBROKEN_ROWS = 18


@dataclass(frozen=True)
class Span:
    text: str
    style: Literal["plain", "bold", "superscript", "placeholder", "citation"] = "plain"
    references: tuple[str, ...] = ()
    """For a citation, the keys of the numbers in `text`."""


@dataclass(frozen=True)
class Heading:
    text: str
    level: int
    """0 for the title."""
    starts_page: bool = False


@dataclass(frozen=True)
class Text:
    spans: Sequence[Span]


@dataclass(frozen=True)
class Bibliography:
    keys: Sequence[str]


@dataclass(frozen=True)
class TableBlock:
    label: str
    """Such as "Table 1"."""
    table: Table

    @property
    def caption(self) -> list[Span]:
        return [Span(f"{self.label}. ", "bold"), Span(self.table.title)]

    @property
    def fits_page(self) -> bool:
        """Whether the table is short enough to keep on one page."""
        return len(self.table.rows) <= MAX_UNBROKEN_ROWS

    @property
    def rows(self) -> list[list[list[Span]]]:
        footnotes = self.table.footnotes
        return [
            [
                [Span(format_cell(cell)), Span(_format_footnote_mark(footnotes.index(cell.why)), "superscript")]
                if isinstance(cell, Cell) and cell.why
                else [Span(format_cell(cell))]
                for cell in row
            ]
            for row in self.table.rows
        ]

    @property
    def notes(self) -> list[Span]:
        spans = [Span(self.table.note)] if self.table.note else []
        for index, reason in enumerate(self.table.footnotes):
            spans += [Span(f" {_format_footnote_mark(index)}", "superscript"), Span(f" {capitalize_first(reason)}.")]
        return spans

    @property
    def column_fractions(self) -> list[float]:
        """Each column's fraction of the page width: its longest word, and of the rest a part for its longest cell."""
        word_lengths, extra_lengths = [], []
        for index, title in enumerate(self.table.columns):
            texts = [format_cell(row[index]) for row in self.table.rows]
            word_length = max(len(word) for text in [title, *texts] for word in text.split(" "))
            word_lengths.append(min(word_length, MAX_COLUMN_CHARACTERS) + PADDING_CHARACTERS)
            extra_lengths.append(max(0, min(max(map(len, texts)), MAX_COLUMN_CHARACTERS) - word_length))
        extra_fraction = min(1, max(0, LINE_CHARACTERS - sum(word_lengths)) / max(1, sum(extra_lengths)))
        lengths = [word + extra_fraction * extra for word, extra in zip(word_lengths, extra_lengths, strict=True)]
        return [length / sum(lengths) for length in lengths]


@dataclass(frozen=True)
class FigureBlock:
    label: str
    plot: Plot

    @property
    def caption(self) -> list[Span]:
        return [Span(f"{self.label}. ", "bold"), Span(self.plot.caption)]


Block = Heading | Text | Bibliography | TableBlock | FigureBlock


def format_cell(cell: Cell | str | int) -> str:
    """The cell on one line, with its interval and n/N in parentheses."""
    return f"{cell.text} {cell.details}".rstrip() if isinstance(cell, Cell) else str(cell)


def format_file_stem(label: str) -> str:
    return re.sub(r"\W+", "-", label.lower())


def normalize_text(text: str) -> str:
    """Spaces for control characters, which XML and TeX reject, and no line break inside "95 %" or "P < 0.001"."""
    text = re.sub(r"(?<=\d) %", "\xa0%", _CONTROL_CHARACTERS.sub(" ", text))
    return re.sub(r"\bP ([<=]) ", "P\xa0\\1\xa0", text)


def _format_footnote_mark(index: int) -> str:
    return chr(ord("a") + index % 26) * (index // 26 + 1)
