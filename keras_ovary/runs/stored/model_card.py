"""The model card of a stored run, with its external validations."""

from pathlib import Path

from keras_ovary.pipeline.format.serialization import decode_value
from keras_ovary.pipeline.storage import read_index
from keras_ovary.reporting.card import format_card
from keras_ovary.reporting.cohorts import build_cohort_table, get_validations
from keras_ovary.reporting.narrative import format_summary
from keras_ovary.reporting.prose.trust import list_own_caveats
from keras_ovary.reporting.score_tables import Metrics
from keras_ovary.reporting.text.terminal import format_table


def rebuild_model_card(model_directory: Path, metrics: Metrics) -> str:
    """Only the model's metadata is decoded, so a user's own steps need not be imported."""
    metadata = decode_value(read_index(model_directory)["pipeline"]["metadata"], {})
    groups = metrics["characteristics"]["by_label"]["groups"]
    validations = get_validations(metrics)
    blocks = [format_table(build_cohort_table(metrics))] if validations else []
    blocks += [
        f"{name}: {caveat}" for name, scores in validations.items() for caveat in list_own_caveats(scores, metrics)
    ]
    return format_card(
        metadata,
        metrics["positive"],
        {label: group["cases"] for label, group in groups.items()},
        metrics["design"],
        format_summary(metrics),
        any(part.startswith("fold") for part in metrics["flow"]["parts"]),
        blocks,
    )
