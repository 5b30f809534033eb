"""What stands beside the headline: findings in the data, and limitations of the figures."""

import math
from collections.abc import Iterator

from keras_ovary.data.sample import OK
from keras_ovary.reporting.cells import format_decimal, format_list, format_p_clause, format_percent
from keras_ovary.reporting.score_tables import Metrics, get_all_case_rate, get_rate_names
from keras_ovary.stats.estimates import Estimate

MIN_CLASS_CASES = 10
MIN_RATE_DIFFERENCE, MIN_SCANS_PER_GROUP = 0.2, 5
MIN_SCORE_DIFFERENCE = 0.15
MAX_P, MIN_Z = 0.01, 2.576
SHORTCUT_PREFIX = "Shortcut"
MARK_NAMES = {"doppler": "Doppler", "calipers": "calipers"}
# Stored by releases whose headline omitted inconclusive cases, and false beside one that counts them.
_OUTDATED_CAVEAT = "the headline's rates leave them out"


def get_caveats(metrics: Metrics) -> list[str]:
    """The stored caveats that apply to today's headline."""
    return [caveat for caveat in metrics["caveats"] if _OUTDATED_CAVEAT not in caveat]


def list_tested_marks(metrics: Metrics) -> list[str]:
    """The keys of `bias` with a P, which needs scans with and without the mark."""
    return [
        mark
        for mark, tests in metrics["bias"].items()
        if any(test["p"] is not None for test in tests["classes"].values())
    ]


def describe_data_findings(metrics: Metrics) -> list[str]:
    """Shortcuts, and large differences between scans with and without calipers or Doppler."""
    findings = [note for note in metrics["notes"] if note.startswith(SHORTCUT_PREFIX)]
    for mark in MARK_NAMES:
        if differences := [*_describe_rate_differences(metrics, mark), *_describe_score_differences(metrics, mark)]:
            findings.append(f"Results differ with {MARK_NAMES[mark]}: {'; '.join(differences)}.")
    return findings


def describe_limitations(metrics: Metrics) -> list[str]:
    """How inconclusive and unscored cases are counted, and which classes are absent or small."""
    limitations, total, auc = [], metrics["cases"], metrics["auc"]
    if "worst_case" in metrics:
        limitations.append(
            f"{metrics['inconclusive']['n']} of {total} cases are inconclusive. The main rates count them as "
            "not correct."
        )
    if "auc_worst_case" in metrics:
        failures = [f"{status.replace('_', ' ')}: {n}" for status, n in metrics["statuses"].items() if status != OK]
        reasons = f" ({', '.join(failures)})" if failures else ""
        limitations.append(
            f"{total - auc['n']} of {total} cases have no score{reasons}. The AUC of all cases, "
            f"{format_decimal(metrics['auc_worst_case']).text}, ranks them wrongly; the AUC of scored cases omits them."
        )
    if absent_classes := [name for name, count in metrics["class_counts"].items() if not count]:
        means = ", and means cover the other classes" if auc["value"] is not None else ""
        limitations.append(f"No case is {' or '.join(absent_classes)}, so figures that need one are undefined{means}.")
    if small_classes := [f"{name} ({n})" for name, n in metrics["class_counts"].items() if 0 < n < MIN_CLASS_CASES]:
        limitations.append(f"With so few cases of {format_list(small_classes)}, their figures are imprecise.")
    return limitations


def _describe_rate_differences(metrics: Metrics, mark: str) -> Iterator[str]:
    subgroups = metrics["subgroups"].get(mark, {"levels": {}})
    if not {"yes", "no"} <= subgroups["levels"].keys():
        return
    for name in get_rate_names(metrics)[:2]:
        rates = [get_all_case_rate(subgroups["levels"][level], name) for level in ("yes", "no")]
        if _is_large_difference(*rates):
            marked, unmarked = (f"{cell.text} ({cell.counts})" for cell in map(format_percent, rates))
            yield f"{name} per {subgroups['unit']} is {marked} with and {unmarked} without"


def _is_large_difference(first: Estimate, second: Estimate) -> bool:
    """At least `MIN_RATE_DIFFERENCE`, and significant by the two-proportion z test."""
    if min(first.get("total", 0), second.get("total", 0)) < MIN_SCANS_PER_GROUP:
        return False
    pooled_rate = (first["n"] + second["n"]) / (first["total"] + second["total"])
    standard_error = math.sqrt(pooled_rate * (1 - pooled_rate) * (1 / first["total"] + 1 / second["total"]))
    return bool(abs(first["value"] - second["value"]) >= max(MIN_RATE_DIFFERENCE, MIN_Z * standard_error))


def _describe_score_differences(metrics: Metrics, mark: str) -> Iterator[str]:
    for name, test in metrics["bias"].get(mark, {"classes": {}})["classes"].items():
        marked, unmarked = test["with"]["median"], test["without"]["median"]
        if test["p"] is not None and test["p"] < MAX_P and abs(marked - unmarked) >= MIN_SCORE_DIFFERENCE:
            yield (
                f"the median score of {name} scans is {marked:.2f} with and {unmarked:.2f} without "
                f"({format_p_clause(test)})"
            )
