"""A comparison of runs as plain text."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from keras_ovary.reporting.cells import (
    SIGNIFICANCE_LEVEL,
    Cell,
    Table,
    format_decimal,
    format_heading,
    format_list,
    format_p_value,
    format_percent,
)
from keras_ovary.reporting.headline import count_decisions
from keras_ovary.reporting.narrative import SYNTHETIC, format_cohort_line
from keras_ovary.reporting.text.terminal import NOTE_WIDTH, format_table
from keras_ovary.stats.pairwise import MEASURES

Comparison = dict[str, Any]
TITLES = {
    "auc": "AUC",
    "accuracy": "Accuracy where both decide",
    "accuracy_worst_case": "Accuracy, inconclusive as wrong",
    "dice": "Mean Dice",
}


def format_comparison(comparison: Comparison) -> str:
    runs = comparison["runs"]
    notes = [*_describe_ranking(comparison), *_describe_caveats(runs), *comparison["notes"]]
    tables = [_build_decision_table(comparison), _build_score_table(comparison), _build_pair_table(comparison)]
    parts = [
        *[SYNTHETIC] * any(run["synthetic"] for run in runs.values()),
        f"{len(runs)} runs on the same {format_cohort_line(comparison)}",
        *(format_table(table) for table in tables if table.rows),
        "\n".join(textwrap.fill(note, NOTE_WIDTH, initial_indent="- ", subsequent_indent="  ") for note in notes),
    ]
    return "\n\n".join(parts) + "\n"


def _build_decision_table(comparison: Comparison) -> Table:
    """The headline: each run's decisions on every case of each true class."""
    decisions = {name: count_decisions(comparison | run) for name, run in comparison["runs"].items()}
    rows = [
        [name, truth, *(f"{count.n}/{count.total} ({count.percentage})" for count in counts)]
        for name, by_truth in decisions.items()
        for truth, counts in by_truth.items()
    ]
    titles = dict.fromkeys(count.title for by_truth in decisions.values() for row in by_truth.values() for count in row)
    return Table("", "Decisions on every case", ["Run", "Truth", *map(format_heading, titles)], rows)


def _build_score_table(comparison: Comparison) -> Table:
    runs = comparison["runs"]
    auc = "Mean AUC" if comparison["positive"] is None else "AUC"
    has_unscored = any(run["unscored"] for run in runs.values())
    has_inconclusive = any(run["inconclusive"]["n"] for run in runs.values())
    titles = {
        "auc": auc,
        **({"auc_worst_case": f"{auc}, unscored ranked wrongly"} if has_unscored else {}),
        "accuracy_worst_case": TITLES["accuracy_worst_case"] if has_inconclusive else "Accuracy",
        **({"dice": TITLES["dice"]} if any("dice" in run for run in runs.values()) else {}),
    }
    rows = [
        [
            name,
            Cell(run["recipe"], run["profile"], format_list([f"given the {need}" for need in run["expert_inputs"]])),
            *(
                (format_percent if key.startswith("accuracy") else format_decimal)(run[key]) if key in run else ""
                for key in titles
            ),
        ]
        for name, run in runs.items()
    ]
    note = "Intervals are 95 %." + " The first AUC covers the cases that every run scores." * has_unscored
    return Table("", "Runs", ["Run", "Recipe", *titles.values()], rows, note)


def _build_pair_table(comparison: Comparison) -> Table:
    rows = [
        [
            TITLES[measure],
            pair["first"],
            pair["second"],
            _format_difference(test),
            format_p_value(test),
            format_p_value(test, "p_holm"),
        ]
        for measure in MEASURES
        for pair in comparison["pairs"]
        if (test := pair.get(measure))
    ]
    note = (
        "The difference is the first minus the second. Holm's P is corrected for the pairs tested on that measure; "
        "intervals are not. The tests allow for the sample of patients, not for a repeat of the training."
    )
    return Table("", "Paired tests", ["Measure", "First", "Second", "Difference", "P", "Holm's P"], rows, note)


def _format_difference(test: Mapping[str, Any]) -> Cell:
    if "only_first_right" not in test:
        return format_decimal(dict(test))
    points = "undefined" if test["value"] is None else f"{100 * test['value']:z.1f} points".replace("-", "−")
    return Cell(points, counts=f"on {test['cases']} cases")


def _describe_ranking(comparison: Comparison) -> Iterator[str]:
    runs = comparison["runs"]
    best = next(iter(runs))
    if runs[best]["auc"]["value"] is None:
        yield "These cases give no AUC, so the runs are not ranked."
        return
    tests = {pair["second"]: pair["auc"]["p_holm"] for pair in comparison["pairs"] if pair["first"] == best}
    inferior_runs = [name for name, p in tests.items() if p is not None and p < SIGNIFICANCE_LEVEL]
    undecided_runs = [name for name in tests if name not in inferior_runs]
    yield (
        f"No run has a higher AUC than {best}."
        + f" It is ahead of {format_list(inferior_runs)} (Holm's P below {SIGNIFICANCE_LEVEL})." * bool(inferior_runs)
        + f" These cases do not show that it is better than {format_list(undecided_runs)}." * bool(undecided_runs)
    )
    automatic = [name for name, run in runs.items() if not run["expert_inputs"]]
    if automatic and best not in automatic:
        yield (
            f"{best} was given the lesion's {format_list(runs[best]['expert_inputs'])}, so the inputs are unequal. "
            f"The first of the fully automatic runs is {automatic[0]}."
        )


def _describe_caveats(runs: Mapping[str, Any]) -> Iterator[str]:
    runs_by_caveat, designs = defaultdict(list), defaultdict(list)
    for name, run in runs.items():
        designs[run["design"]].append(name)
        for caveat in run["caveats"]:
            runs_by_caveat[caveat].append(name)
    if len(designs) > 1:
        descriptions = "; ".join(f"{format_list(names)} by {design}" for design, names in designs.items())
        yield f"The runs were validated differently, so they learned from different patients: {descriptions}."
    yield from (f"{format_list(names)}: {caveat}" for caveat, names in runs_by_caveat.items())
