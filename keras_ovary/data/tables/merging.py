"""Labels that a recipe counts as another class, such as borderline as malignant."""

from collections.abc import Mapping
from dataclasses import replace

from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Cohort
from keras_ovary.data.tables.sheets import normalize_name


def resolve_merges(merge: Mapping[str, str], options: TableOptions) -> dict[str, str]:
    """The recipe's merges and the user's. The recipe merges no label that --label or --positive names."""
    user_merges = {normalize_name(label): normalize_name(name) for label, name in options.labels.items()}
    user_labels = {*user_merges, *user_merges.values(), normalize_name(options.positive or "")}
    return {label: other for label, other in merge.items() if label not in user_labels} | user_merges


def apply_merges(cohort: Cohort, merge: Mapping[str, str]) -> Cohort:
    """Apply the recipe's merges. Those of --label were applied when the table was read."""
    user_merges = resolve_merges({}, cohort.options)
    recipe_merges = {
        label: name for label, name in resolve_merges(merge, cohort.options).items() if label not in user_merges
    }
    return replace(
        cohort, rows=tuple(replace(row, label=recipe_merges.get(row.label or "", row.label)) for row in cohort.rows)
    )
