"""The content of the manuscript and of its checklists, in reading order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from keras_ovary.reporting.cells import Table, format_list, format_method_name
from keras_ovary.reporting.clinical.sections import build_sections
from keras_ovary.reporting.cohorts import get_validations, is_development, is_external
from keras_ovary.reporting.figures import cohort_plots, score_plots, study_plots
from keras_ovary.reporting.manuscript.blocks import Bibliography, Block, FigureBlock, Heading, Span, TableBlock, Text
from keras_ovary.reporting.manuscript.examples import Example, plot_examples
from keras_ovary.reporting.manuscript.numbering import Numbering, format_placeholder, merge_labels
from keras_ovary.reporting.manuscript.tables import build_main_tables, build_supplementary_tables
from keras_ovary.reporting.narrative import SYNTHETIC
from keras_ovary.reporting.prose import findings, methods
from keras_ovary.reporting.prose.passages import Paragraph, Passage, Placeholder, Sentence
from keras_ovary.reporting.prose.results import FURTHER_ANALYSES, build_results
from keras_ovary.reporting.prose.trust import list_other_caveats, list_own_caveats
from keras_ovary.reporting.score_tables import Metrics

_DECLARATIONS = {
    "Funding": "sources of funding, and the funders' role",
    "Competing interests": "each author's competing interests",
    "Protocol and registration": "where the protocol and any registration can be found",
    "Patient and public involvement": "any involvement, or that there was none",
    "Availability": "how the data, the code and the model can be obtained",
}
_REPORTING = Sentence("The CLAIM and TRIPOD+AI checklists accompany this article.", ("tejani2024", "collins2024"))


def build_manuscript(metrics: Metrics, examples: Sequence[Example]) -> list[Block]:
    sections = build_sections(metrics)
    further_tables = [table for section in sections for table in section.tables]
    further_plots = [plot for section in sections for plot in section.plots]
    numbering = Numbering(
        [*build_main_tables(metrics), *further_tables],
        [
            study_plots.plot_flow(metrics),
            score_plots.plot_roc(metrics, "comparators") or score_plots.plot_class_rocs(metrics),
            score_plots.plot_reliability(metrics),
            score_plots.plot_decision_curve(metrics),
            cohort_plots.plot_rocs(metrics),
            cohort_plots.plot_reliability(metrics),
            plot_examples(examples),
            *further_plots,
        ],
    )
    supplement = _build_supplement(metrics)

    def convert_passage(passage: Passage) -> list[Block]:
        return [Heading(passage.title, 2), *map(numbering.convert_paragraph, passage.paragraphs)]

    blocks = [*_build_front_matter(metrics), Heading("Methods", 1)]
    for passage in methods.build_methods(metrics):
        blocks += convert_passage(passage)
    blocks += [numbering.convert_paragraph([_REPORTING]), Heading("Results", 1)]
    for passage in (results := build_results(metrics)):
        blocks += convert_passage(passage)
    blocks += [Heading(FURTHER_ANALYSES, 2)] * (results[-1].title != FURTHER_ANALYSES)
    labels = numbering.cite_exhibits(
        [table.name for table in further_tables if table.name not in numbering.tables],
        [plot.name for plot in further_plots if plot.name not in numbering.figures],
    )
    labels = merge_labels(labels) + ["the supplementary material"] * bool(supplement)
    closing: list[Sentence | Placeholder] = [Sentence(f"Details are given in {format_list(labels)}.")] if labels else []
    if example_labels := numbering.cite_exhibits([], ["examples"]):
        closing += [
            Sentence(f"{example_labels[0]} shows examples."),
            Placeholder("confirm that these scans may be published, and that no panel shows identifying text"),
        ]
    else:
        closing.append(Placeholder("add a figure of example scans"))
    blocks.append(numbering.convert_paragraph(closing))
    return [
        *blocks,
        *_build_back_matter(metrics),
        Heading("References", 1),
        Bibliography(numbering.references),
        Heading("Tables", 1, starts_page=True),
        *numbering.tables.values(),
        Heading("Figures and legends", 1, starts_page=True),
        *numbering.figures.values(),
        *[Heading("Supplementary material", 1, starts_page=True)] * bool(supplement),
        *supplement,
    ]


def build_checklist_document(metrics: Metrics, manuscript: Sequence[Block]) -> list[Block]:
    """Each item with the section of `manuscript` that covers it."""
    paths, parent = {"Title": "Title"}, ""
    for heading in (block for block in manuscript if isinstance(block, Heading)):
        parent = heading.text if heading.level == 1 else parent
        paths[heading.text] = heading.text if heading.level < 2 else f"{parent}: {heading.text}"
    note = "Topics are paraphrased. Copy the sections into the journal's official form."
    blocks: list[Block] = [Heading("Reporting checklists", 0), Text([Span(note)])]
    for name, items in metrics["checklists"].items():
        rows = [
            [item["item"], item["topic"], paths[item["section"]], "Drafted" if item["answer"] else "For the author"]
            if item["section"] in paths
            else [item["item"], item["topic"], "", "Not done"]
            for item in items
        ]
        blocks.append(TableBlock(name, Table(name, "Checklist", ["Item", "Topic", "Section", "Status"], rows)))
    return blocks


def _convert_uncited(paragraph: Paragraph, label: str = "") -> Text:
    """A paragraph without citations, after a bold `label`."""
    spans = [Span(f"{label}. ", "bold")] if label else []
    for item in paragraph:
        spans += [format_placeholder(item) if isinstance(item, Placeholder) else Span(item.text), Span(" ")]
    return Text(spans[:-1])


def _format_title(metrics: Metrics) -> str:
    if is_development(metrics):
        design = f"Development and {'external' if get_validations(metrics) else 'internal'} validation"
    else:
        design = "External validation" if is_external(metrics) else "Diagnostic accuracy"
    classes = metrics["classes"]
    task = f"distinguish {metrics['positive']} from {classes[classes[0] == metrics['positive']]} cases"
    return f"{design} of a machine learning model to {task if metrics['positive'] else 'classify cases'} on imaging"


def _build_front_matter(metrics: Metrics) -> Iterator[Block]:
    comparators = format_list(map(format_method_name, metrics["comparators"]))
    differences = (findings.describe_auc_difference(metrics, key) for key in metrics["comparators"])
    abstract: dict[str, Paragraph] = {
        "Background": [Placeholder("the clinical problem, in one or two sentences")],
        "Objective": [
            Sentence(f"To assess the model's diagnostic performance{f' against {comparators}' * bool(comparators)}.")
        ],
        "Methods": [
            methods.describe_aim(metrics),
            Placeholder("design, setting, dates and reference standard"),
            *methods.describe_design(metrics),
            *methods.describe_external_design(metrics),
        ],
        "Results": [
            findings.describe_evaluated_cases(metrics),
            findings.describe_auc(metrics),
            *findings.describe_rates(metrics),
            *filter(None, differences),
            *(item for key in metrics["comparators"] for item in findings.describe_equal_sensitivity(metrics, key)),
            *findings.describe_added_value(metrics)[:1],
            *(findings.describe_validation(*item) for item in get_validations(metrics).items()),
            # Such as an expert's mask as input, without which the figures mislead.
            *(Sentence(caveat) for caveat in (metrics["run"] or {}).get("caveats", ())),
        ],
        "Conclusion": [Placeholder("what these results mean for practice")],
    }
    yield Heading(_format_title(metrics), 0)
    if metrics["synthetic"]:
        yield Text([Span(SYNTHETIC, "bold")])
    yield _convert_uncited(
        [Placeholder("name the organ and the modality in the title; authors, affiliations and keywords")]
    )
    yield Heading("Abstract", 1)
    yield from (_convert_uncited(paragraph, label) for label, paragraph in abstract.items())
    yield Heading("Introduction", 1, starts_page=True)
    yield _convert_uncited(
        [Placeholder("the clinical background, earlier models, the intended use and population, and the hypotheses")]
    )


def _build_back_matter(metrics: Metrics) -> Iterator[Block]:
    yield Heading("Discussion", 1)
    yield _convert_uncited(
        [Placeholder("the main findings, a comparison with earlier studies, consequences for practice, and next steps")]
    )
    yield Heading("Limitations", 2)
    validations = get_validations(metrics)
    limitations = [*list_other_caveats(metrics), *metrics["notes"]]
    limitations += [findings.NO_EXTERNAL_VALIDATION] * (is_development(metrics) and not validations)
    yield _convert_uncited([*map(Sentence, limitations), Placeholder("further limitations")])
    for name, validation in validations.items():
        if caveats := list_own_caveats(validation, metrics):
            yield _convert_uncited(list(map(Sentence, caveats)), name)
    yield Heading("Declarations", 1)
    yield from (_convert_uncited([Placeholder(text)], label) for label, text in _DECLARATIONS.items())


def _build_supplement(metrics: Metrics) -> list[Block]:
    tables = [table for table in build_supplementary_tables(metrics) if table.rows]
    plots = [
        replace(study_plots.plot_flow(validation), caption=f"Flow of cases in {name.lower()}.")
        for name, validation in get_validations(metrics).items()
    ]
    return [
        *(TableBlock(f"Table S{number}", table) for number, table in enumerate(tables, 1)),
        *(FigureBlock(f"Figure S{number}", plot) for number, plot in enumerate(plots, 1)),
    ]
