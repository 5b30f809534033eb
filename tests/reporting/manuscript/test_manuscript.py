import re
import zipfile
from dataclasses import replace

import docx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from PIL import Image

from keras_ovary.reporting.figures.score_plots import plot_roc
from keras_ovary.reporting.manuscript.blocks import Heading, Text
from keras_ovary.reporting.manuscript.content import build_checklist_document, build_manuscript
from keras_ovary.reporting.manuscript.examples import Example
from keras_ovary.reporting.manuscript.latex import escape_text, format_latex
from keras_ovary.reporting.manuscript.printing import adapt_for_print
from keras_ovary.reporting.manuscript.writer import write_manuscript
from keras_ovary.reporting.prose.methods import build_methods
from keras_ovary.reporting.prose.results import build_results
from keras_ovary.reporting.run_report import compute_run_metrics

MINIMAL = {"members": {}, "rules": {}, "outlines": {}, "features": None, "history": None, "uncalibrated": None}
CLASSES = ("=1+1 <w:t>&", r"\input{x}$_")


@pytest.fixture(scope="module")
def metrics(make_record):
    return compute_run_metrics(make_record(CLASSES, 60, notes=["A bell \x07 rang."], **MINIMAL))


@pytest.fixture(scope="module")
def directory(metrics, tmp_path_factory):
    directory = tmp_path_factory.mktemp("manuscript")
    write_manuscript(metrics, [Example(*CLASSES, CLASSES[1], 0.8, np.zeros((30, 40, 3), np.uint8))], directory)
    return directory


@pytest.fixture(scope="module")
def word_text(directory):
    paragraphs = docx.Document(directory / "manuscript.docx").paragraphs
    return "\n".join(paragraph.text for paragraph in paragraphs).replace("\xa0", " ")


def test_word_has_every_sentence_of_the_report(metrics, word_text):
    passages = [*build_methods(metrics), *build_results(metrics)]
    texts = [item.text for passage in passages for paragraph in passage.paragraphs for item in paragraph]
    assert len(texts) > 30 and [text for text in texts if text.rstrip(").") not in word_text] == []
    assert CLASSES[0] in word_text and "[Author: " in word_text


def test_word_table_and_csv_hold_the_metrics(metrics, directory):
    table = docx.Document(directory / "manuscript.docx").tables[1]
    rows = [[cell.text.replace("\xa0", " ") for cell in row.cells] for row in table.rows]
    rate = metrics["all_cases"]["sensitivity"]
    value, low, high = (f"{100 * rate[key]:.1f}" for key in ("value", "low", "high"))
    expected = f"{value} % ({low}–{high}; {rate['n']}/{rate['total']})"
    assert rows[0] == ["Measure", "Model", "expert", "BI-RADS ≥ 4b"]
    assert {row[0]: row[1] for row in rows}["Sensitivity"] == expected
    assert pd.read_csv(directory / "tables/table-2.csv", index_col=0)["Model"]["Sensitivity"] == expected
    assert ",'=1+1" in (directory / "tables/table-1.csv").read_text()


def test_tables_figures_and_references_are_numbered_in_citation_order(word_text):
    body, back_matter = word_text.split("\nReferences\n")
    for kind in "Table", "Figure":
        captions = re.findall(rf"^{kind} (\d+)\. ", back_matter, re.MULTILINE)
        citations = " ".join(re.findall(rf"{kind}s? (\d+(?:(?:, | and )\d+)*)", body))
        assert len(captions) >= 3 and list(dict.fromkeys(re.findall(r"\d+", citations))) == captions
    numbers = [int(number) for group in re.findall(r"\[([\d, ]+)\]", body) for number in group.split(",")]
    assert list(dict.fromkeys(numbers)) == list(range(1, back_matter.count("doi:") + 1))


def test_figures_have_journal_widths_at_300_dpi(directory):
    paths = sorted((directory / "figures").glob("*.tiff"))
    assert len(paths) >= 5
    for path in paths:
        with Image.open(path) as image:
            assert image.info["dpi"] == (300, 300) and round(image.width / 300 * 25.4) in (85, 174)
        assert f"figures/{path.stem}.pdf" in (directory / "manuscript.tex").read_text()
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_series_differ_without_colour(metrics):
    figure = Figure()
    plot_roc(metrics, "comparators").draw(figure)
    adapt_for_print(figure)
    styles = [(line.get_linestyle(), line.get_marker()) for line in figure.axes[0].get_legend().legend_handles]
    assert len(set(styles)) == len(styles) == 3


def test_files_hold_no_id_path_or_author(directory):
    contents = [path.read_bytes() for path in directory.rglob("*.*")]
    for path in directory.glob("*.docx"):
        with zipfile.ZipFile(path) as archive:
            contents += map(archive.read, archive.namelist())
        assert docx.Document(path).core_properties.author == ""
    assert not any(b"secret" in content.lower() or str(directory).encode() in content for content in contents)


@settings(deadline=None, derandomize=True)
@given(st.text(st.sampled_from("\\{}$&#^_%~[]*`\n\x00 input≥")))
def test_latex_text_has_no_active_character(text):
    allowed = r"\\text[a-z]+\{\}|\\[#$%&_{}]|\{[][*]\}|\\ensuremath\{\\geq\}"
    assert not re.search(r"[][\\{}$&#^_%*\n\x00]", re.sub(allowed, "", escape_text(text)))


def test_latex_escapes_class_names_and_declares_other_scripts(directory):
    source = (directory / "manuscript.tex").read_text()
    assert r"\input" not in source and r"\textbackslash{}input\{x\}\$\_" in source
    assert r"\fallback{良}{826F}" in format_latex([Heading("良性", 1)])


def test_checklists_point_at_headings_of_the_manuscript(metrics):
    def get_sections(metrics):
        _, _, claim, *_ = build_checklist_document(metrics, build_manuscript(metrics, []))
        return {item: section for item, _, section, _ in claim.table.rows}

    sections = get_sections(metrics)
    assert sections["29"] == "Methods: Statistical analysis"
    assert [item for item, section in sections.items() if not section] == ["33"]
    assert get_sections(metrics | {"validations": [metrics]})["33"] == "Results: External validation"


def test_manuscript_of_three_classes_or_of_no_scored_case(make_record):
    record = make_record(count=8, **MINIMAL)
    declined = {"p_benign": np.nan, "p_malignant": np.nan, "decision": "inconclusive", "status": "declined"}
    records = {
        "The mean AUC over classes was": make_record(("a", "b", "c"), 30, per_image=False, **MINIMAL),
        "The AUC is undefined": replace(record, cases=record.cases.assign(**declined)),
    }
    for expected, record in records.items():
        blocks = build_manuscript(compute_run_metrics(record), [])
        text = "".join(span.text for block in blocks if isinstance(block, Text) for span in block.spans)
        assert expected in text and "None" not in text and "add a figure of example scans" in text
