"""The plain summary that opens the report: how far to trust the result."""

from keras_ovary.reporting.caveats import get_caveats
from keras_ovary.reporting.cohorts import get_validations, is_development, is_external
from keras_ovary.reporting.prose import findings
from keras_ovary.reporting.prose.passages import Passage, Sentence
from keras_ovary.reporting.score_tables import Metrics


def build_trust_summary(metrics: Metrics) -> list[Passage]:
    """One passage for each question that applies. Each caveat and each finding of the data check appears once."""
    passages = [
        Passage("Cases", [[findings.describe_evaluated_cases(metrics), *findings.describe_decisions(metrics)]]),
        Passage("Precision", [[findings.describe_auc(metrics), *findings.describe_precision(metrics)]]),
        Passage("Against guessing", [list(findings.describe_baseline(metrics))]),
        Passage(
            "Against comparators", [list(findings.describe_comparator(metrics, key)) for key in metrics["comparators"]]
        ),
        Passage("Added value", [findings.describe_added_value(metrics)]),
        Passage("On other data", [[sentence] for sentence in _describe_transfer(metrics)]),
        Passage("Data check", [[Sentence(note)] for note in metrics["notes"] or [_describe_empty_check(metrics)]]),
    ]
    return [passage for passage in passages if passage.texts]


def list_other_caveats(metrics: Metrics) -> list[str]:
    """The caveats that are not findings of the data check."""
    return [caveat for caveat in get_caveats(metrics) if caveat not in metrics["notes"]]


def _describe_transfer(metrics: Metrics) -> list[Sentence]:
    if validations := get_validations(metrics):
        return [
            Sentence(" ".join([findings.describe_validation(name, scores).text, *list_own_caveats(scores, metrics)]))
            for name, scores in validations.items()
        ]
    return [Sentence(findings.NO_EXTERNAL_VALIDATION)] if is_development(metrics) else []


def list_own_caveats(validation: Metrics, development: Metrics) -> list[str]:
    """The caveats of `validation`, without those about the model, which `development` states."""
    return [caveat for caveat in get_caveats(validation) if caveat not in development["run"]["caveats"]]


def _describe_empty_check(metrics: Metrics) -> str:
    if is_development(metrics):
        return "The data check had no findings."
    if is_external(metrics):
        return "No finding was recorded, but a validation omits the full check. Run `keras-ovary check` on its table."
    return "No scans were checked, because the predictions were read from a table."
