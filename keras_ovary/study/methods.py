"""A study in words: its Methods, and where it departs from the paper."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from keras_ovary.networks.backbones.base import describe_weights
from keras_ovary.reporting.cells import format_list
from keras_ovary.study.parts.clinical import ENCODING_METHOD
from keras_ovary.study.parts.guard import AppearanceGuard
from keras_ovary.study.study import Study

MAX_SETTING_LENGTH = 40
_SETTING_TITLES = {
    "size": "input size",
    "schedule": "training schedule",
    "augment": "augmentation",
    "views": "number of fixed variations",
    "orientations": "number of orientations",
    "folds": "number of folds",
    "epochs": "number of epochs",
    **{name: name for name in ("backbone", "encoder", "loss", "margin", "width")},
}
_SAFEGUARDS = (
    "Unfamiliar images are declined, and a case whose scans disagree is inconclusive; the paper has neither rule."
)


def describe_methods(study: Study, class_count: int) -> list[str]:
    parts = AppearanceGuard(), *study.prepare, *study.locators, *study.members.values()
    sentences = [part.describe_method() for part in parts]
    sentences += [f"For comparison: {study.classifiers[name].describe_method()}" for name in study.beside]
    sentences.append("Each classifier was calibrated by temperature scaling, on patients that it was not fitted on.")
    is_ensemble = len(study.members) > 1
    units = ["the classifiers"] * is_ensemble + ["a case's images or slices"] + ["its sequences"] * study.per_sequence
    sentences.append(f"Probabilities were averaged over {format_list(units)}.")
    if study.per_sequence:
        sentences.append("Each sequence had its own models; the fusion with the lowest validation loss was used.")
    sentences += [part.describe_method() for part in study.parts.values() if "probabilities" in part.outputs]
    sentences += [ENCODING_METHOD] * bool(study.list_clinical_columns(include_comparators=True))
    sentences.append(study.decide.describe_rule(class_count))
    if is_ensemble and study.uses_majority:
        sentences.append("The decision was that of the majority of the classifiers.")
    return sentences


def describe_departures(study: Study, paper: Study | None) -> list[str]:
    """`paper` is the same recipe in the paper profile with its default settings, if that can be built."""
    departures = [*study.departures, *[_SAFEGUARDS] * bool(study.published)]
    if any(member.is_balanced for member in study.members.values()):
        departures.append(
            "Calibration undoes the class weights, so probabilities are risks in the training population."
        )
    if study.published and study.clinical:
        departures.append("Clinical variables were added to the paper's image model.")
    choices, paper_choices = _list_choices(study), _list_choices(paper or study)
    for name in choices | paper_choices:
        departures += _describe_changes(name, choices.get(name), paper_choices.get(name))
    return departures


def _list_choices(study: Study) -> dict[str, Any]:
    classifiers = {f"classifier “{name}”": part for name, part in study.classifiers.items()}
    return {"outline": study.locate, **classifiers, "decision rule": study.decide, "split": study.split}


def _describe_changes(subject: str, choice: Any, paper_choice: Any) -> Iterator[str]:
    title, paper_title = (getattr(part, "title", None) or _format_setting("", part) for part in (choice, paper_choice))
    if (choice is None) != (paper_choice is None):
        yield f"The {subject} was {'omitted from' if choice is None else 'added to'} the paper profile."
    elif type(choice) is not type(paper_choice):
        yield f"For the {subject}, this study used {title}, where the paper profile has {paper_title}."
    elif dataclasses.is_dataclass(choice):
        for name in (field.name for field in dataclasses.fields(choice)):
            value, paper_value = (_format_setting(name, getattr(part, name)) for part in (choice, paper_choice))
            if value == paper_value:
                continue
            setting = f"The {_SETTING_TITLES.get(name, f'setting “{name}”')} of the {subject}"
            if len(value) > MAX_SETTING_LENGTH:  # The Methods state it.
                yield f"{setting} differed from the paper profile, which has {paper_value}."
            else:
                yield f"{setting} was {value}, where the paper profile has {paper_value}."


def _format_setting(name: str, value: Any) -> str:
    if name == "weights":
        return describe_weights(value).removeprefix("with ") or "the backbone's own"
    if hasattr(value, "describe"):
        return str(value.describe()).removeprefix("Training used ").rstrip(".")
    if value is None or isinstance(value, bool):
        return {None: "none", True: "yes", False: "no"}[value]
    # The default repr holds a memory address.
    return getattr(value, "__name__", type(value).__name__) if " at 0x" in str(value) else str(value)
