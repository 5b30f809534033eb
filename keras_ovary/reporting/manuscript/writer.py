"""The files of the manuscript directory."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from keras_ovary import files
from keras_ovary.reporting.cells import Cell
from keras_ovary.reporting.manuscript.blocks import FigureBlock, TableBlock, format_cell, format_file_stem
from keras_ovary.reporting.manuscript.content import build_checklist_document, build_manuscript
from keras_ovary.reporting.manuscript.examples import Example
from keras_ovary.reporting.manuscript.latex import format_latex
from keras_ovary.reporting.manuscript.printing import write_figure
from keras_ovary.reporting.manuscript.word import write_word
from keras_ovary.reporting.score_tables import Metrics


def write_manuscript(metrics: Metrics, examples: Sequence[Example], directory: Path) -> None:
    """Write manuscript and checklists as .docx and .tex, tables/ and figures/ into the new `directory`."""
    manuscript = build_manuscript(metrics, examples)
    (directory / "figures").mkdir()
    images = {
        block.label: write_figure(block.plot, directory / "figures" / format_file_stem(block.label))
        for block in manuscript
        if isinstance(block, FigureBlock)
    }
    for name, blocks in {"manuscript": manuscript, "checklists": build_checklist_document(metrics, manuscript)}.items():
        write_word(blocks, images, directory / f"{name}.docx")
        files.write_text(directory / f"{name}.tex", format_latex(blocks))
        for block in blocks:
            if isinstance(block, TableBlock):
                rows = [list(map(_format_csv_cell, row)) for row in block.table.rows]
                path = directory / "tables" / f"{format_file_stem(block.label)}.csv"
                files.write_csv(path, pd.DataFrame(rows, columns=list(block.table.columns)))


def _format_csv_cell(cell: Cell | str | int) -> str:
    """The cell as printed, with its footnote in brackets."""
    return format_cell(cell) + (f" [{cell.why}]" if isinstance(cell, Cell) and cell.why else "")
