"""The types of generated text."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Sentence:
    """Finished text. The manuscript appends the numbers of whatever it cites."""

    text: str
    references: tuple[str, ...] = ()
    """Keys of `manuscript.references.REFERENCES`."""
    tables: tuple[str, ...] = ()
    figures: tuple[str, ...] = ()
    """With `tables`, the `name` of each `Table` and `Plot` that it cites."""


@dataclass(frozen=True)
class Placeholder:
    """An instruction for text that only the author can write. The HTML report omits it."""

    text: str


Paragraph = Sequence[Sentence | Placeholder]


@dataclass(frozen=True)
class Passage:
    title: str
    paragraphs: Sequence[Paragraph]

    @property
    def texts(self) -> list[str]:
        """Each paragraph that has sentences, as plain text."""
        return list(filter(None, map(join_sentences, self.paragraphs)))


def join_sentences(paragraph: Paragraph) -> str:
    return " ".join(item.text for item in paragraph if isinstance(item, Sentence))
