"""Blocks as a LaTeX document for pdfLaTeX, XeLaTeX or LuaLaTeX."""

import unicodedata
from collections.abc import Sequence

from keras_ovary.reporting.manuscript.blocks import (
    Bibliography,
    Block,
    FigureBlock,
    Heading,
    Span,
    TableBlock,
    Text,
    format_file_stem,
    normalize_text,
)
from keras_ovary.reporting.manuscript.printing import get_width_mm
from keras_ovary.reporting.manuscript.references import REFERENCES

TEXT_WIDTH_MM = 166
_PREAMBLE = r"""\documentclass[11pt,a4paper]{article}
\usepackage[margin=22mm]{geometry}
\usepackage{iftex,array,booktabs,graphicx,longtable,xcolor}
\ifPDFTeX
\usepackage[T1]{fontenc}
\usepackage{lmodern}
\newcommand{\fallback}[3]{\ifcsname u8:\detokenize{#1}\endcsname\else\DeclareUnicodeCharacter{#2}{#3}\fi}
\else
\usepackage{fontspec}
\newcommand{\fallback}[3]{}
\fi
\newcommand{\placeholder}[1]{\textcolor{red!70!black}{\textbf{#1}}}
\newcolumntype{L}[1]{>{\raggedright\arraybackslash\hspace{0pt}}p{\dimexpr#1\linewidth-2\tabcolsep}}
\setcounter{secnumdepth}{0}
\setlength{\parindent}{0pt}
\setlength{\parskip}{6pt}
\setlength{\tabcolsep}{4pt}
\setlength{\emergencystretch}{3em}
\renewcommand{\arraystretch}{1.2}"""
_GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψω"
_MATH_SYMBOLS = {"≥": r"\geq", "≤": r"\leq", "−": "-", "≈": r"\approx", "≠": r"\neq", "Δ": r"\Delta"} | {
    letter: "\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda") for letter in _GREEK_LETTERS
}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # After a line break or \item, TeX would read a bracket or a star as an argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {character: rf"\ensuremath{{{symbol}}}" for character, symbol in _MATH_SYMBOLS.items()}
    | {
        "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "`": r"\textasciigrave{}",
        "<": r"\textless{}", ">": r"\textgreater{}", '"': r"\textquotedbl{}", "\xa0": "~",
    }
)  # fmt: skip
_SPAN_COMMANDS = {"bold": r"\textbf", "superscript": r"\textsuperscript", "placeholder": r"\placeholder"}


def format_latex(blocks: Sequence[Block]) -> str:
    """The document's source. It includes its figures from `figures/`."""
    body = "\n\n".join(map(_format_block, blocks))
    # pdfLaTeX stops at a character that it has no glyph for, so such a one prints its code point instead.
    fallbacks = [
        rf"\fallback{{{character}}}{{{ord(character):04X}}}{{\placeholder{{[U+{ord(character):04X}]}}}}"
        for character in sorted(set(body))
        if not character.isascii()
    ]
    return "\n".join([_PREAMBLE, *fallbacks, r"\begin{document}", "", body, "", r"\end{document}", ""])


def escape_text(text: str) -> str:
    """`text` such that LaTeX prints it and executes none of it."""
    return unicodedata.normalize("NFC", normalize_text(text)).translate(_ESCAPES).replace("--", "-{}-{}")


def _format_block(block: Block) -> str:
    match block:
        case Heading(level=0):
            return rf"{{\raggedright\LARGE\bfseries {escape_text(block.text)}\par}}"
        case Heading():
            command = r"\section" if block.level == 1 else r"\subsection"
            return "\\clearpage\n" * block.starts_page + f"{command}{{{escape_text(block.text)}}}"
        case Text():
            return _format_spans(block.spans)
        case Bibliography():
            items = "\n".join(rf"\bibitem{{{key}}} {escape_text(REFERENCES[key])}" for key in block.keys)
            # The environment would repeat the heading.
            opening = r"{\renewcommand{\section}[2]{}\begin{thebibliography}{99}"
            return "\n".join([opening, items, r"\end{thebibliography}}"])
        case TableBlock():
            return _format_table(block)
        case FigureBlock():
            width = min(get_width_mm(block.plot), TEXT_WIDTH_MM)
            return _keep_together(
                rf"\centerline{{\includegraphics[width={width}mm]{{figures/{format_file_stem(block.label)}.pdf}}}}",
                rf"\smallskip{{\small {_format_spans(block.caption)}\par}}",
            )


def _format_spans(spans: Sequence[Span]) -> str:
    def format_span(span: Span) -> str:
        if span.style == "citation":
            return rf"\cite{{{','.join(span.references)}}}"
        text = escape_text(span.text)
        return text if span.style == "plain" else f"{_SPAN_COMMANDS[span.style]}{{{text}}}"

    return "".join(map(format_span, spans))


def _format_table(block: TableBlock) -> str:
    def format_row(cells: Sequence[Sequence[Span]]) -> str:
        return " & ".join(map(_format_spans, cells)) + r" \\"

    columns = "".join(f"L{{{fraction - 0.0005:.3f}}}" for fraction in block.column_fractions)
    caption = rf"\small {_format_spans(block.caption)}"
    header = [r"\toprule", format_row([[Span(column, "bold")] for column in block.table.columns]), r"\midrule"]
    body, notes = [*map(format_row, block.rows), r"\bottomrule"], rf"\par\smallskip {_format_spans(block.notes)}\par}}"
    if block.fits_page:
        opening = rf"{{{caption}\par}}\smallskip{{\footnotesize\begin{{tabular}}{{{columns}}}"
        return _keep_together(opening, *header, *body, r"\end{tabular}", notes)
    # As a row, the caption stays with the table's first page.
    caption_row = rf"\multicolumn{{{len(block.table.columns)}}}{{@{{}}L{{0.99}}}}{{{caption}}} \\"
    opening = rf"{{\footnotesize\begin{{longtable}}{{{columns}}}"
    heads = [caption_row, *header, r"\endfirsthead", *header, r"\endhead"]
    return "\n".join([opening, *heads, *body, r"\end{longtable}", notes])


def _keep_together(*lines: str) -> str:
    return "\n".join([r"\begin{minipage}{\linewidth}", *lines, r"\end{minipage}\bigskip"])
