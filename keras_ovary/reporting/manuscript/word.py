"""Blocks as a Word document."""

import io
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import docx
from docx.document import Document
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_COLOR_INDEX
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Mm, Pt, RGBColor
from docx.text.paragraph import Paragraph

from keras_ovary.reporting.manuscript.blocks import (
    Bibliography,
    Block,
    FigureBlock,
    Heading,
    Span,
    TableBlock,
    Text,
    normalize_text,
)
from keras_ovary.reporting.manuscript.printing import get_width_mm
from keras_ovary.reporting.manuscript.references import REFERENCES

FONT = "Times New Roman"
PAGE_MM, MARGIN_MM = (210, 297), 22
TEXT_WIDTH_MM = PAGE_MM[0] - 2 * MARGIN_MM
# Font size, space before and space after in points, and line spacing.
_STYLES = {
    "Normal": (11, 0, 6, 1.5),
    "Title": (17, 0, 12, 1),
    "Heading 1": (14, 16, 6, 1),
    "Heading 2": (11.5, 10, 4, 1),
    "Caption": (10, 16, 6, 1),
    "List Number": (10, 0, 4, 1.15),
    "Table Text": (9, 2, 2, 1),
    "Table Note": (8.5, 4, 8, 1),
}


def write_word(blocks: Sequence[Block], images: Mapping[str, bytes], path: Path) -> None:
    """`images` holds a PNG for the label of each figure."""
    document = _create_document()
    for block in blocks:
        match block:
            case Heading():
                heading = document.add_heading(normalize_text(block.text), block.level)
                heading.paragraph_format.page_break_before = block.starts_page
            case Text():
                _add_spans(document.add_paragraph(), block.spans)
            case Bibliography():
                for key in block.keys:
                    document.add_paragraph(REFERENCES[key], "List Number")
            case TableBlock():
                _add_table(document, block)
            case FigureBlock():
                _add_figure(document, block, images[block.label])
    document.save(str(path))


def _create_document() -> Document:
    document = docx.Document()
    properties = document.core_properties
    properties.author = properties.comments = properties.last_modified_by = ""
    properties.created = properties.modified = datetime.now(UTC)
    section = document.sections[0]
    section.page_width, section.page_height = map(Mm, PAGE_MM)
    section.left_margin = section.right_margin = section.top_margin = section.bottom_margin = Mm(MARGIN_MM)
    for name, (size, space_before, space_after, line_spacing) in _STYLES.items():
        styles = document.styles
        style: Any = styles[name] if name in styles else styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        # The template's theme fonts would override `font.name`.
        for element in style.element.xpath("./w:rPr/w:rFonts | ./w:pPr/w:pBdr"):
            element.getparent().remove(element)
        style.font.name, style.font.size, style.font.color.rgb = FONT, Pt(size), RGBColor(0, 0, 0)
        style.font.bold = name.startswith(("Title", "Heading"))
        layout = style.paragraph_format
        layout.space_before, layout.space_after, layout.line_spacing = Pt(space_before), Pt(space_after), line_spacing
    footer = section.footer.paragraphs[0]
    footer.alignment = WD_ALIGN_PARAGRAPH.CENTER
    footer._p.append(_create_element("w:fldSimple", instr="PAGE"))
    return document


def _create_element(tag: str, **attributes: str) -> Any:
    return OxmlElement(tag, {qn(f"w:{name}"): value for name, value in attributes.items()})


def _add_spans(paragraph: Paragraph, spans: Sequence[Span]) -> None:
    for span in spans:
        font = paragraph.add_run(normalize_text(span.text)).font
        if span.style == "bold":
            font.bold = True
        elif span.style == "superscript":
            font.superscript = True
        elif span.style == "placeholder":
            font.highlight_color = WD_COLOR_INDEX.YELLOW


def _add_table(document: Document, block: TableBlock) -> None:
    """With rules above and below the header and below the last row, as journals set tables."""
    caption = document.add_paragraph(style="Caption")
    _add_spans(caption, block.caption)
    caption.paragraph_format.keep_with_next = True
    rows = [[[Span(column, "bold")] for column in block.table.columns], *block.rows]
    table = document.add_table(0, len(block.table.columns))
    table.autofit = False
    for column, fraction in zip(table.columns, block.column_fractions, strict=True):
        column.width = Mm(TEXT_WIDTH_MM * fraction)
    # Looking a style up by name for each cell would take most of the time.
    style_id = document.styles["Table Text"].style_id
    for index, cells in enumerate(rows):
        row = table.add_row()
        row._tr.get_or_add_trPr().extend(map(_create_element, ["w:cantSplit", *["w:tblHeader"] * (index == 0)]))
        edges = ["w:top", "w:bottom"] if index == 0 else ["w:bottom"] * (index == len(rows) - 1)
        for cell, spans in zip(row.cells, cells, strict=True):
            paragraph = cell.paragraphs[0]
            paragraph._p.style = style_id
            if block.fits_page:
                paragraph.paragraph_format.keep_with_next = index < len(rows) - 1 or bool(block.notes)
            _add_spans(paragraph, spans)
            if edges:
                borders = _create_element("w:tcBorders")
                borders.extend(_create_element(edge, val="single", sz="6", color="000000") for edge in edges)
                cell._tc.get_or_add_tcPr().append(borders)
    _add_spans(document.add_paragraph(style="Table Note"), block.notes)


def _add_figure(document: Document, block: FigureBlock, image: bytes) -> None:
    paragraph = document.add_paragraph(style="Caption")
    paragraph.alignment, paragraph.paragraph_format.keep_with_next = WD_ALIGN_PARAGRAPH.CENTER, True
    inline_shape = paragraph.add_run().add_picture(io.BytesIO(image), Mm(min(get_width_mm(block.plot), TEXT_WIDTH_MM)))
    inline_shape._inline.docPr.set("descr", normalize_text(block.plot.caption))
    caption = document.add_paragraph(style="Caption")
    caption.paragraph_format.space_before, caption.paragraph_format.keep_together = Pt(0), True
    _add_spans(caption, block.caption)
