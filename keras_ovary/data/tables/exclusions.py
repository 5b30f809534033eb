"""The meaning of the column `excluded`. The page of thumbnails applies the same rule, from the same words."""

from keras_ovary.data.tables.columns import MISSING, NO, NOT_SELECTED, YES
from keras_ovary.data.tables.sheets import normalize_name

NOT_IN_SHEET, UNREADABLE, OTHER_REASON = "not in the sheet", "unreadable", "excluded"
STANDARD_REASONS = (
    "poor quality", "no lesion in view", "other organ", "split screen", "not a scan", "duplicate",
    "no reference standard", "no consent",
)  # fmt: skip
KEEP_WORDS = frozenset(word.rstrip(".") for word in NO | MISSING) | {
    "-", "--", "---", "\u2013", "\u2014", "/", "none", "nil", "ok", "keep", "kept", "include", "included",
    "not excluded", "no exclusion", "no reason", "not applicable", "nein", "kein", "keine", "keiner", "falsch", "non",
    "aucun", "aucune", "faux", "falso", "ninguno", "ninguna", "nessuno", "não", "nao", "nenhum", "nee", "geen",
    "onwaar", "nej", "nei", "ingen", "nie", "brak", "hayır", "нет", "否", "无", "いいえ", "なし",
}  # fmt: skip
EXCLUDE_WORDS = YES | {"ja", "oui", "si", "sí", "sì", "sim", "tak", "да", "是", "はい", "age", "dup", "bad", "out"}
MIN_REASON_LENGTH = 4
"""Shorter text that is not a listed word or a number may be "no" in another language, or a mark such as "?"."""


def normalize_reason(cell: str) -> str:
    return normalize_name(cell).rstrip(".!")


def parse_exclusion(cell: str) -> bool | None:
    """Whether a cell excludes its row; None if it is ambiguous."""
    reason = normalize_reason(cell)
    if reason in KEEP_WORDS:
        return False
    return reason in EXCLUDE_WORDS or reason.isdecimal() or len(reason) >= MIN_REASON_LENGTH or None


def get_shareable_reason(cell: str) -> str:
    """Reasons are counted in reports, so any text but the product's own phrases becomes "excluded"."""
    reason = normalize_reason(cell)
    return reason if reason in (*STANDARD_REASONS, NOT_IN_SHEET, NOT_SELECTED, UNREADABLE) else OTHER_REASON
