"""Which class counts as positive or malignant, and which labels are misspellings of another."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_ovary.data.tables.columns import NO
from keras_ovary.data.tables.identity import normalize_id
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal

MAX_COMPARED_LABELS = 200
MIN_TYPO_LENGTH = 6
"""Shorter words that differ in one letter, such as BCC and SCC, are distinct classes."""
_BINARY_LABELS = (("1", "0"), ("1.0", "0.0"), ("yes", "no"), ("true", "false"), ("positive", "negative"))
_DIAGNOSIS_STEMS = {"benign": "benign", "malignant": "malig", "borderline": "borderline"}
_DIAGNOSIS = re.compile(
    r"(?<![a-z])(?P<negation>(?:non|not|no)[ _-]?)?"
    r"(?:(?P<malignant>malign[a-z]*|cancer(?:ous)?|carcinoma)|benign[a-z]*|normal|healthy)(?![a-z])"
)


def resolve_positive_class(classes: Iterable[str], requested: str | None, recipe_default: str | None = None) -> str:
    """The user's choice, else the recipe's, else malignant, else the true value of a pair such as yes and no."""
    spellings = {normalize_name(name): name for name in classes}
    label_list = ", ".join(sorted(spellings))
    if requested is not None:
        if normalize_name(requested) not in spellings:
            raise Refusal(f"--positive is {requested!r}, but the labels are {label_list}. Name one of them.")
        return spellings[normalize_name(requested)]
    true_labels = [true for true, false in _BINARY_LABELS if spellings.keys() <= {true, false}]
    for name in (normalize_name(recipe_default or ""), "malignant", *true_labels):
        if name and name in spellings:
            return spellings[name]
    raise Refusal(f"The labels are {label_list}, which does not say which is positive. Name it with --positive LABEL.")


def find_malignant_class(classes: Sequence[str]) -> int | None:
    """The index of the more suspicious of two classes, if their names state it."""
    first, second = (get_polarity(normalize_name(name)) for name in classes)
    return None if first == second else int(second > first)


def is_positive_class_reversed(classes: Sequence[str], positive: int) -> bool:
    """Whether the positive class is the one that tests conventionally call negative, such as benign or 0."""
    malignant = find_malignant_class(classes)
    return normalize_name(classes[positive]) in NO if malignant is None else malignant != positive


def get_polarity(text: str) -> int:
    """1 if `text` names malignancy, -1 if it names its absence, and 0 for neither or both."""
    polarities = {
        1 if bool(match["malignant"]) != bool(match["negation"]) else -1 for match in _DIAGNOSIS.finditer(text)
    }
    return sum(polarities)


def find_similar_labels(classes: Sequence[str], options: TableOptions, source: str | Path) -> list[str]:
    """Error messages for classes that may be one class spelled twice, unless `--label` maps to both."""
    declared = set(map(normalize_name, options.labels.values()))
    words = {label: _split_words(label) for label in sorted(classes[:MAX_COMPARED_LABELS], key=len)}
    return [
        f"{source}: the labels {first!r} and {second!r} may be one class. Correct one, or merge them with "
        f"--label '{second}={first}'. To keep both, give --label '{first}={first}' --label '{second}={second}'."
        for first, second in itertools.combinations(words, 2)
        if not {first, second} <= declared and _are_similar(words[first], words[second])
    ]


def _split_words(label: str) -> list[str]:
    """Without accents and punctuation. Signs that carry meaning, as in HER2+ and HER2-, stay."""
    text = "".join(
        char for char in unicodedata.normalize("NFD", normalize_id(label)) if not unicodedata.combining(char)
    )
    return re.findall(r"\d+(?:[.,-]\d+)*|[^\W\d_]+|[+<>=\u2264\u2265]|^-|-(?!\w)", text)


def _are_similar(first: list[str], second: list[str]) -> bool:
    if "".join(first) == "".join(second):
        return True
    for words, other in ((first, second), (second, first)):
        if (
            len(words) == 1
            and other
            and words[0] in _DIAGNOSIS_STEMS
            and other[0].startswith(_DIAGNOSIS_STEMS[words[0]])
        ):
            return True
    differences = [pair for pair in itertools.zip_longest(first, second, fillvalue="") if pair[0] != pair[1]]
    return len(differences) == 1 and _is_typo(*differences[0])


def _is_typo(first: str, second: str) -> bool:
    """One inserted, replaced or transposed letter. The first two letters distinguish words such as micro and macro."""
    if max(len(first), len(second)) < MIN_TYPO_LENGTH or not (first + second).isalpha():
        return False
    start = next(index for index, pair in enumerate(itertools.zip_longest(first, second)) if pair[0] != pair[1])
    if start < 2 and len(first) == len(second) and sorted(first) != sorted(second):
        return False
    first, second = first[start:], second[start:]
    is_transposed = first[:2] == second[1::-1] and first[2:] == second[2:]
    # A letter before the word negates it: typical, atypical.
    return is_transposed or (start > 0 and (first[1:] in (second, second[1:]) or first == second[1:]))
