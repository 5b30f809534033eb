"""The model card."""

import textwrap
from collections.abc import Mapping, Sequence

from keras_ovary.pipeline.pipeline import INTENDED_USE, ModelMetadata, Pipeline

FILE_NAME = "model-card.md"
LINE_WIDTH = 110
SYNTHETIC = "SYNTHETIC: trained on drawn phantoms. It says nothing about real scans."


def format_model_card(pipeline: Pipeline, cases: Mapping[str, int], design: str, scores: str, refitted: bool) -> str:
    return format_card(pipeline.metadata, pipeline.positive, cases, design, scores, refitted)


def format_card(
    metadata: ModelMetadata,
    positive: str | None,
    cases: Mapping[str, int],
    design: str,
    scores: str,
    refitted: bool,
    validation_blocks: Sequence[str] = (),
) -> str:
    """`scores` and each of `validation_blocks` are preformatted text."""
    refit_note = (
        "These scores are estimates: they come from the folds' own models. This model was then fitted in the same way "
        "on all the data" + ("." if validation_blocks else ", and has not itself been tested.")
    )
    paragraphs = [
        f"# {metadata.title}",
        f"**{SYNTHETIC}**" * metadata.synthetic,
        INTENDED_USE,
        "## Data",
        metadata.organ and f"Organ:\n\n{format_code_block(metadata.organ)}",
        f"Recipe `{metadata.recipe}`, profile `{metadata.profile}`. Cases by class:",
        format_code_block(
            "\n".join(f"{label}: {count}" + " (positive)" * (label == positive) for label, count in cases.items())
        ),
        f"Input: a scan{''.join(f', its {input_name}' for input_name in metadata.needs)}. {metadata.scaling}",
        "Clinical columns, in which an empty cell is a missing value:" * bool(metadata.clinical),
        format_code_block(
            "\n".join(
                f"{column.name}: {column.kind}{f', in {column.unit}' * bool(column.unit)}"
                for column in metadata.clinical
            )
        ),
        f"## Scores, from {design}",
        refit_note * refitted,
        format_code_block(scores),
        "## External validation" * bool(validation_blocks),
        "This model was applied as stored, without refitting or recalibration." * bool(validation_blocks),
        *map(format_code_block, validation_blocks),
        "## Method",
        _format_paragraph(" ".join(metadata.methods)),
        "## Limits",
        *map(_format_paragraph, metadata.caveats),
        "Probabilities are risks in the training population. With another prevalence, scanner or hospital they may be "
        "wrong: validate the model there first, with `keras-ovary predict` on a labelled table.",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _format_paragraph(text: str) -> str:
    """As a code block too: sentences may quote a column's heading."""
    return format_code_block(textwrap.fill(text, LINE_WIDTH, break_long_words=False, break_on_hyphens=False))


def format_code_block(text: str) -> str:
    """Indented, so that users' labels stay text."""
    return "\n".join(f"    {line}" for line in text.splitlines())
