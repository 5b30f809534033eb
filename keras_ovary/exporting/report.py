"""The result of `export`, as text, HTML and JSON."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_ovary.exporting.agreement import Agreement, Limits
from keras_ovary.exporting.quantizing import Form

if TYPE_CHECKING:
    from keras_ovary.exporting.single_file import SingleFile


@dataclass(frozen=True)
class NetworkReport:
    precision: str
    float_share: float
    """The fraction of its layers, from the input on, that stay float32."""
    bytes: int
    milliseconds: float
    """CPU time for one image."""


@dataclass(frozen=True, kw_only=True)
class Export:
    """What `export` returns. ``export.json`` holds the same values.

    Attributes
    ----------
    folder : Path
        The export's directory, which `predict` and `serve` accept.
    format, quantize : str
        As passed to `export`.
    bytes : int
        The size of the directory.
    networks : dict
        For each network, its ``precision``, ``bytes`` and CPU ``milliseconds`` for one image.
    agreement, limits
        The measured and the permitted ``largest_change`` and ``mean_change`` in a probability, ``outline_change``,
        ``dice_change`` and ``changed_decisions``, against the original model.
    single_file : object or None
        The ``path`` and check of the single TFLite file. Where there is none, `notes` says why.
    notes : tuple of str
        Decisions that the export made, such as keeping a network in float32.

    Examples
    --------
    >>> result = ko.export("run/model", "tflite", "exported")  # doctest: +SKIP
    >>> result.agreement.largest_change <= result.limits.largest_change  # doctest: +SKIP
    True
    """

    folder: Path
    format: str
    quantize: str
    bytes: int
    networks: dict[str, NetworkReport]
    milliseconds: float
    """The median time that a scan spends in the networks, on this machine."""
    checked_on: str
    """scans or phantoms."""
    chosen_on: int
    """The number of scans, of other patients, on which the forms were selected."""
    agreement: Agreement
    limits: Limits
    single_file: SingleFile | None
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """As export.json, which names no path outside the export."""
        fields = asdict(self)
        del fields["folder"]
        return fields | fields.pop("agreement")

    def __repr__(self) -> str:
        lines = []
        for heading, rows in self._list_sections():
            lines += [heading, *(f"  {name}: {value}" for name, value in rows)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        blocks = []
        for heading, rows in self._list_sections():
            cells = "".join(f"<tr><th>{escape(name)}</th><td>{escape(value)}</td></tr>" for name, value in rows)
            blocks.append(f"<p>{escape(heading)}</p>" + (f"<table>{cells}</table>" if rows else ""))
        return "\n".join(blocks)

    def _list_sections(self) -> list[tuple[str, list[tuple[str, str]]]]:
        """Each paragraph, with the names and values that follow it."""
        measured, limits = self.agreement, self.limits
        networks = [
            (
                name,
                f"{Form(network.precision, network.float_share)}, {network.bytes / 1e6:.1f} MB, "
                f"{network.milliseconds:.1f} ms of CPU an image",
            )
            for name, network in self.networks.items()
        ]
        decisions = f"{measured.changed_decisions} of {measured.cases} (limit {limits.get_max_count(measured.cases)})"
        changes = [
            ("largest change in a probability", _format_change(measured.largest_change, limits.largest_change)),
            ("mean change in a probability", _format_change(measured.mean_change, limits.mean_change)),
            ("changed decisions", decisions),
            ("change in the outlines, 1 - Dice", _format_change(measured.outline_change, limits.outline_change)),
            ("change in Dice against the expert", _format_change(measured.dice_change, limits.dice_change)),
        ]
        if jumps := measured.jumps:
            count = f"{len(jumps)} (limit {limits.get_max_count(measured.scans)})"
            effect = f"changing a probability by up to {max(jumps):.2g}"
            changes.append(("apart from those, outlines that moved to another region", f"{count}, {effect}"))
        paragraphs = list(self.notes)
        if single := self.single_file:
            paragraphs.insert(
                0,
                f"{single.path} ({single.bytes / 1e6:.1f} MB) holds the pipeline in one graph. On {single.scans} "
                f"{self.checked_on} its probabilities differ from the export's by {single.mean_change:.2g} on average "
                f"and {single.largest_change:.2g} at most, and {single.changed_decisions} decisions change.",
            )
        selection = f" of other patients than the {self.chosen_on} used for choosing" * bool(self.chosen_on)
        return [
            (f"Exported to {self.folder} ({self.bytes / 1e6:.1f} MB).", []),
            (f"A scan spends {self.milliseconds:.0f} ms in the networks.", networks),
            (f"Against the original, on {measured.scans} {self.checked_on}{selection}:", changes),
            *((paragraph, []) for paragraph in paragraphs),
        ]


def _format_change(value: float | None, limit: float) -> str:
    return "no outlines to compare" if value is None else f"{value:.2g} (limit {limit:g})"
