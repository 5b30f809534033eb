"""Numbering tables, figures and references in the order of their first citation."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from keras_ovary.reporting.cells import Table, format_list
from keras_ovary.reporting.figures.canvas import Plot
from keras_ovary.reporting.manuscript.blocks import FigureBlock, Span, TableBlock, Text
from keras_ovary.reporting.prose.passages import Paragraph, Placeholder, Sentence


class Numbering:
    """Converts paragraphs to text with citations, and collects what they cite."""

    def __init__(self, tables: Sequence[Table], plots: Sequence[Plot | None]) -> None:
        self._uncited_tables = {table.name: table for table in tables if table.rows}
        self._uncited_plots = {plot.name: plot for plot in plots if plot}
        self.tables: dict[str, TableBlock] = {}
        self.figures: dict[str, FigureBlock] = {}
        self.references: list[str] = []

    def convert_paragraph(self, paragraph: Paragraph) -> Text:
        spans: list[Span] = []
        cited_labels: set[str] = set()
        for item in paragraph:
            spans += [Span(" ")] if spans else []
            if isinstance(item, Placeholder):
                spans.append(format_placeholder(item))
                continue
            labels = [label for label in self.cite_exhibits(item.tables, item.figures) if label not in cited_labels]
            cited_labels.update(labels)
            spans += self._convert_sentence(item, labels)
        return Text(spans)

    def cite_exhibits(self, tables: Sequence[str], figures: Sequence[str]) -> list[str]:
        """The labels of those of the named `tables` and `figures` that exist."""
        for name in tables:
            if table := self._uncited_tables.pop(name, None):
                self.tables[name] = TableBlock(f"Table {len(self.tables) + 1}", table)
        for name in figures:
            if plot := self._uncited_plots.pop(name, None):
                self.figures[name] = FigureBlock(f"Figure {len(self.figures) + 1}", plot)
        return [
            *(self.tables[name].label for name in tables if name in self.tables),
            *(self.figures[name].label for name in figures if name in self.figures),
        ]

    def _convert_sentence(self, sentence: Sentence, labels: Sequence[str]) -> list[Span]:
        if not (labels or sentence.references):
            return [Span(sentence.text)]
        text = sentence.text.removesuffix(".")
        if labels:
            text = f"{text[:-1]}; " if text.endswith(")") else f"{text} ("
            text += f"{', '.join(merge_labels(labels))})"
        if not sentence.references:
            return [Span(f"{text}.")]
        self.references += [key for key in sentence.references if key not in self.references]
        numbers = ", ".join(str(self.references.index(key) + 1) for key in sentence.references)
        return [Span(f"{text} "), Span(f"[{numbers}]", "citation", sentence.references), Span(".")]


def merge_labels(labels: Sequence[str]) -> list[str]:
    """Such as "Tables 4 and 5" for "Table 4" and "Table 5"."""
    phrases = []
    for kind, group in groupby(map(str.split, labels), key=itemgetter(0)):
        numbers = [number for _, number in group]
        phrases.append(f"{kind}{'s' * (len(numbers) > 1)} {format_list(numbers)}")
    return phrases


def format_placeholder(placeholder: Placeholder) -> Span:
    return Span(f"[Author: {placeholder.text}.]", "placeholder")
