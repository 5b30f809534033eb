"""Pages for colleagues: reading sheets and the heat-map review.

They hold images under pseudonyms and nothing else. The keys are written beside their directories, never inside.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import Any

import pandas as pd

from keras_ovary import files
from keras_ovary.reporting.page import encode_data_url, render_template
from keras_ovary.reporting.scans.gallery import ScanPreview
from keras_ovary.reporting.scans.overlays import draw_heat_map
from keras_ovary.reporting.scans.page_budget import PageBudget, PageEntry, hash_values

READING_KEY = "reading-key.csv"
REVIEW_KEY = "review-key.csv"
# Every reader has to rate every case, twice.
MAX_READING_CASES = 300
CODE_DIGITS = 10


def write_reading_sheets(
    previews: Iterable[ScanPreview],
    output_directory: Path,
    *,
    classes: Sequence[str],
    positive: str | None,
    seed: int,
    synthetic: bool,
) -> None:
    """Write reading/unaided.html, reading/aided.html and the key.

    Readers rate the positive class against the rest, so nothing is written without one.
    Of a large cohort they get a random sample of whole cases.
    """
    if positive is None or not (cases := _sample_cases(previews, seed)):
        return
    other_classes = [name for name in classes if name != positive]
    negative = other_classes[0] if len(other_classes) == 1 else f"not {positive}"
    key: list[dict[str, Any]] = []
    for modality in ("unaided", "aided"):
        tasks: dict[str, Any] = {}
        for entries in cases:
            metadata = entries[0].metadata
            advice = _format_advice(metadata, positive) if modality == "aided" else ""
            images = [entry.images["scan"] for entry in entries]
            code = _create_pseudonym(modality[0], tasks, seed, images, advice)
            tasks[code] = {"images": images, "advice": advice}
            identity = {name: metadata[name] for name in ("case", "patient", "label")}
            key.append({"code": code, "modality": modality, **identity, "truth": int(metadata["label"] == positive)})
        context = {"modality": modality, "positive": positive, "negative": negative, "synthetic": synthetic}
        _write_page(output_directory / "reading" / f"{modality}.html", "reading.html", tasks, **context)
    files.write_csv(output_directory / READING_KEY, pd.DataFrame(key))


def write_heat_review(
    previews: Iterable[ScanPreview], output_directory: Path, *, classes: Sequence[str], seed: int, synthetic: bool
) -> None:
    """Write review/heat-maps.html and the key, for all images with a heat map or a random sample of them."""
    budget = PageBudget()
    for preview in previews:
        probabilities, predicted = preview.image_probabilities, preview.top_class
        rank = (hash_values(seed, preview.case, preview.image),)
        if preview.heat is not None and predicted is not None and budget.accepts_rank(rank):
            images = {
                "scan": encode_data_url(preview.pixels),
                # Always in the neutral colour, because red would reveal the prediction.
                "heat": encode_data_url(draw_heat_map(preview.pixels, preview.heat)),
            }
            metadata = {
                "image": preview.image,
                "case": preview.case,
                "patient": preview.patient or preview.case,
                "label": preview.label,
            }
            budget.add(
                PageEntry(rank, images, {**metadata, "predicted": predicted, "confidence": probabilities[predicted]})
            )
    entries_by_code: dict[str, PageEntry] = {}
    for entry in budget.entries:
        entries_by_code[_create_pseudonym("h", entries_by_code, seed, entry.images)] = entry
    if entries_by_code:
        tasks = {code: {"images": list(entry.images.values()), "advice": ""} for code, entry in entries_by_code.items()}
        _write_page(
            output_directory / "review" / "heat-maps.html",
            "heat-maps.html",
            tasks,
            classes=classes,
            synthetic=synthetic,
        )
        key = [{"code": code, **entry.metadata} for code, entry in entries_by_code.items()]
        files.write_csv(output_directory / REVIEW_KEY, pd.DataFrame(key))


def _sample_cases(previews: Iterable[ScanPreview], seed: int) -> list[list[PageEntry]]:
    budget = PageBudget()
    for preview in previews:
        rank = (hash_values(seed, preview.case), hash_values(seed, preview.image))
        if preview.label is not None and budget.accepts_rank(rank):
            metadata = {name: getattr(preview, name) for name in ("case", "label", "decision", "probabilities")}
            budget.add(
                PageEntry(
                    rank,
                    {"scan": encode_data_url(preview.pixels)},
                    {**metadata, "patient": preview.patient or preview.case},
                )
            )
    truncated_case = budget.cutoff[0] if budget.cutoff else None
    by_case = groupby(budget.entries, key=lambda entry: entry.rank[0])
    return [list(entries) for case, entries in by_case if case != truncated_case][:MAX_READING_CASES]


def _format_advice(metadata: Mapping[str, Any], positive: str) -> str:
    """A vote, or a threshold other than a half, can choose the less probable class. The probability is then omitted."""
    decision, probabilities = metadata["decision"], metadata["probabilities"]
    if positive not in probabilities:
        return "The model gives no result for this case."
    advice = f"The model says {decision}."
    if decision in probabilities and probabilities[decision] < max(probabilities.values()):
        return advice
    return f"{advice} Probability of {positive}: {probabilities[positive]:.0%}."


def _create_pseudonym(prefix: str, used_codes: Container[str], seed: int, *page_content: object) -> str:
    """A code, not in `used_codes`, hashed from content that the page shows anyway.

    Answers therefore never match the key of a run with other content. An id must not enter the hash: a reader could
    recover it by hashing candidate ids. `prefix` keeps a spreadsheet from parsing the code as a number.
    """
    codes = (f"{prefix}-{hash_values(prefix, seed, index, *page_content)[:CODE_DIGITS]}".upper() for index in count())
    return next(code for code in codes if code not in used_codes)


def _write_page(path: Path, template: str, tasks: Mapping[str, Any], **context: Any) -> None:
    """Sorting by pseudonym is the shuffle."""
    codes = sorted(tasks)
    sorted_tasks = [{"code": code, **tasks[code]} for code in codes]
    files.write_text(path, render_template(template, tasks=sorted_tasks, sheet=hash_values(codes), **context))
