"""What the user asked a run to do."""

from dataclasses import dataclass, replace
from typing import Any

from keras_ovary.data.fingerprint import compute_fingerprint
from keras_ovary.data.tables.merging import resolve_merges
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.errors import Refusal
from keras_ovary.networks.hardware import get_backend
from keras_ovary.reporting.record_builder import ReportOptions, get_versions
from keras_ovary.study.profile import Profile
from keras_ovary.study.recipe import Recipe
from keras_ovary.study.splits import LeaveOneCentreOut
from keras_ovary.study.study import Study
from keras_ovary.study.temporal import TemporalSplit


def get_software_versions() -> dict[str, str]:
    """What must be the same for all of a run's jobs."""
    return get_versions() | {"backend": get_backend()}


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    recipe: Recipe
    profile: Profile
    settings: dict[str, Any]
    seed: int
    options: TableOptions
    report_options: ReportOptions
    synthetic: bool
    organ: str
    split_by_centre: bool
    split_by_date: str | None = None
    """A column, perhaps with a cut-off: "date>=2024-03"."""
    repeats: int = 1

    @property
    def public_settings(self) -> dict[str, Any]:
        """The report hides what looks like a path, but a directory of weights may be a bare name."""
        is_directory = self.settings.get("weights") not in (None, "hub", "keras", "none")
        return self.settings | ({"weights": "a local folder"} if is_directory else {})

    def build_study(self) -> Study:
        study = self.recipe.study(self.profile, **self.settings)
        if not isinstance(study, Study):
            raise Refusal(f"The recipe {self.recipe.name} must return a ko.Study, but returned {type(study).__name__}.")
        study, test_only = (
            replace(study, clinical=(*study.clinical, *self.report_options.clinical)),
            study.split.test_only,
        )
        if self.split_by_date is None:
            return replace(study, split=LeaveOneCentreOut(test_only)) if self.split_by_centre else study
        if self.split_by_centre:
            raise Refusal("--split-by-date and --split-by-centre each replace the recipe's split. Remove one.")
        column, separator, cutoff = map(str.strip, self.split_by_date.partition(">="))
        return replace(study, split=TemporalSplit(column, cutoff=cutoff if separator else None, test_only=test_only))

    def build_paper_study(self) -> Study | None:
        try:
            return self.recipe.study(Profile("paper"))
        except (Refusal, TypeError):  # A user's recipe may have settings without defaults.
            return None

    def compute_fingerprint(self, study: Study, data_fingerprint: str) -> str:
        options = self.options
        table_choices = (options.positive or "").strip().lower(), options.keep, options.one_image_per_patient
        choices = self.recipe.name, self.profile, study, self.seed, self.report_options, self.synthetic, self.organ
        return compute_fingerprint(
            (choices, self.repeats, table_choices, sorted(resolve_merges({}, options).items()), data_fingerprint)
        )
