"""The headline of the terminal, the report and the model card. Each of its rates counts every case."""

from typing import NamedTuple

from keras_ovary.reporting.cells import (
    Cell,
    format_count,
    format_decimal,
    format_heading,
    format_p_value,
    format_percent,
)
from keras_ovary.reporting.score_tables import Metrics, get_all_case_rate, get_rate_names
from keras_ovary.stats.outlines import SECOND_READING


class DecisionCount(NamedTuple):
    """`n` of the `total` cases of one true class that got one decision."""

    title: str
    kind: str
    """One of correct, inconclusive and incorrect."""
    n: int
    total: int

    @property
    def percentage(self) -> str:
        return f"{100 * self.n / self.total:.1f} %"


def count_decisions(metrics: Metrics) -> dict[str, list[DecisionCount]]:
    """The decisions by true class, the positive class first. Empty for a score without a cut-off."""
    classes, positive = metrics["classes"], metrics["positive"]
    ordered_classes = sorted(classes, key=lambda name: name != positive)
    decisions = {}
    for name in ordered_classes if "confusion" in metrics else ():
        *called_counts, inconclusive_count = row = metrics["confusion"][classes.index(name)]
        total, counts = sum(row), dict(zip(classes, called_counts, strict=True))
        if not total:
            continue
        if positive is None:
            first = DecisionCount("called correctly", "correct", counts[name], total)
            last = DecisionCount("called another class", "incorrect", sum(called_counts) - counts[name], total)
        else:
            first, last = (
                DecisionCount(f"called {called}", "correct" if called == name else "incorrect", counts[called], total)
                for called in ordered_classes
            )
        decisions[name] = [first, DecisionCount("inconclusive", "inconclusive", inconclusive_count, total), last]
    return decisions


def format_decision_counts(metrics: Metrics) -> list[str]:
    """One line for each true class, such as "Of 15 malignant cases: called malignant 2/15, inconclusive 13/15, ..."."""
    return [
        f"Of {format_count(counts[0].total, f'{name} case')}: "
        + ", ".join(f"{count.title} {count.n}/{count.total}" for count in counts)
        for name, counts in count_decisions(metrics).items()
    ]


def build_figures(metrics: Metrics) -> dict[str, Cell]:
    """The model's main figures by title."""
    auc_title = "AUC" if metrics["positive"] else "Mean AUC"
    figures = {auc_title: format_decimal(metrics["auc"])}
    if "auc_worst_case" in metrics:
        figures = {
            f"{auc_title}, all cases": format_decimal(metrics["auc_worst_case"]),
            f"{auc_title}, scored cases": figures[auc_title],
        }
    figures |= {
        format_heading(name): format_percent(get_all_case_rate(metrics, name)) for name in get_rate_names(metrics)[:3]
    }
    if "per_class" in metrics:
        figures["Mean sensitivity"] = _build_mean_sensitivity(metrics)
    if metrics["inconclusive"]["n"]:
        figures["Inconclusive"] = format_percent(metrics["inconclusive"])
        if metrics["positive"] is None and metrics["rules"]:
            figures["Top-1 accuracy"] = format_percent(
                get_all_case_rate(next(iter(metrics["rules"].values())), "accuracy")
            )
    if sets := metrics.get("possible_classes"):
        figures["True class among the possible"] = format_percent(sets["coverage"])
        figures["Possible classes per case"] = format_decimal(sets["mean_size"], 1)
    if metrics.get("per_image"):
        figures["Image accuracy"] = format_percent(get_all_case_rate(metrics["per_image"], "accuracy"))
    if methods := [method for method in metrics["outlines"] if method != SECOND_READING]:
        figures["Median Dice"] = format_decimal(metrics["outlines"][methods[0]]["dice"]["median"])
    return figures


def build_comparison_figures(metrics: Metrics) -> dict[str, str]:
    """The AUC, or else the accuracy, of each member and comparator, with its test against the model."""
    figures = {}
    for name, scores in [*metrics["members"].items(), *metrics["comparators"].items()]:
        tests, accuracy = scores["against_model"], get_all_case_rate(scores, "accuracy")
        if scores["auc"]["value"] is not None or accuracy["value"] is None:
            title, text, test = "AUC", str(format_decimal(scores["auc"])), tests.get("auc")
        else:
            title, text, test = "accuracy", str(format_percent(accuracy)), tests.get("calls", {}).get("accuracy")
        if scores["missing"]:
            text += f", {format_count(scores['missing'], 'case')} not rated"
        if test and test["p"] is not None:
            text += f", against the model P {format_p_value(test).text}"
            if test["cases"] < metrics["cases"]:
                text += f" on {test['cases']} of {metrics['cases']} cases"
        figures[f"{name}: {title}"] = text
    return figures


def _build_mean_sensitivity(metrics: Metrics) -> Cell:
    """`per_class` omits inconclusive cases, so its mean and interval apply only if there are none."""
    if not metrics["inconclusive"]["n"]:
        return format_percent(metrics["per_class"]["mean"]["sensitivity"])
    sensitivities = [correct.n / correct.total for correct, *_ in count_decisions(metrics).values()]
    return format_percent({"value": sum(sensitivities) / len(sensitivities), "low": None, "high": None, "why": ""})
