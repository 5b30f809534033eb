"""The part interface: a recipe's choice, which is fitted on one fold and returns steps."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from keras_ovary.errors import Refusal
from keras_ovary.pipeline.registry import get_registration
from keras_ovary.pipeline.step import Step

if TYPE_CHECKING:
    from keras_ovary.study.job import Job
    from keras_ovary.training.model_cache import ModelCache
    from keras_ovary.training.plan import TrainingPlan

Steps = Step | Sequence[Step]
Cost = Literal["none", "low", "high"]


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What a part is asked to estimate its time for."""

    name: str
    model_cache: ModelCache
    class_count: int
    fit_count: int
    training_scan_count: int
    """In one fit."""
    scan_count: int
    transformed_scan_count: int
    """Over all fits."""
    frames_per_scan: float
    lesion_frames_per_scan: float


class Part(ABC):
    """One choice of a recipe: it prepares, locates, classifies or combines.

    Subclass it as a frozen dataclass whose fields are its settings, and implement `fit_fold` and `describe_method`.
    It then gets folds, resuming, clusters, calibration and a Methods paragraph. `check_part` tests it. The attributes
    may be overridden as class attributes or as properties.

    Attributes
    ----------
    inputs : tuple of str
        What its steps read beside ``frames``: the sample's "mask", "embedding" or "arrays", which an earlier part must
        declare among its `outputs`, or a case's "probabilities".
    outputs : tuple of str
        What its steps write: "frames" to prepare, "mask" to locate, "logits" to classify (the default), or
        "probabilities" to combine; and perhaps "embedding" or "arrays".
    required_columns : tuple of str
        The table's columns that every row must fill, in training and in prediction.
    clinical_columns : tuple of str
        Columns that the table must have, but whose cells may be empty. ``job.fit_encodings`` encodes them.
    cost : {"none", "low", "high"}
        "none" learns nothing. A "low" part is fitted several times in each fold, for out-of-fold scores. A "high" one
        is fitted again only where a stated error rate needs that.
    is_balanced : bool
        A classifier's logits assume equally frequent classes, which calibration then undoes.
    refits : bool
        The stored classifier learns from the inner validation rows too.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @ko.register("example.brightness")
    ... @dataclass(frozen=True)
    ... class BrightnessStep(ko.Step):
    ...     name: str
    ...     class_means: np.ndarray
    ...     def transform_sample(self, sample, runtime):
    ...         sample.logits[self.name] = -abs(sample.frames.mean() - self.class_means)[None]
    >>> @dataclass(frozen=True)
    ... class NearestBrightness(ko.Part):
    ...     def fit_fold(self, job):
    ...         means = np.array([sample.frames.mean() for _, sample in job.load_samples(job.train)])
    ...         labels = np.array([job.get_label(index) for index in job.train])
    ...         return BrightnessStep(job.part_name, np.bincount(labels, means) / np.bincount(labels))
    ...     def describe_method(self):
    ...         return "Each scan got the class of the nearest mean brightness."
    >>> ko.check_part(NearestBrightness())
    """

    majority: ClassVar[bool] = False
    needs_cross_fits: ClassVar[bool] = True
    """In `Study.combine`, it needs out-of-fold scores of every training case, even if networks are trained again."""
    learns_from_masks: ClassVar[bool] = False
    """It cannot be fitted unless some training and some validation rows have a mask."""

    @abstractmethod
    def fit_fold(self, job: Job) -> Steps:
        """Fit on ``job.train``, with ``job.validation`` for stopping, and return one step or several.

        The result must depend on the job and the settings alone: take seeds from ``job.derive_seed()``.
        """

    @abstractmethod
    def describe_method(self) -> str:
        """Sentences for the Methods paragraph."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return ()

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("logits",)

    @property
    def required_columns(self) -> tuple[str, ...]:
        return ()

    @property
    def clinical_columns(self) -> tuple[str, ...]:
        return ()

    @property
    def cost(self) -> Cost:
        return "low"

    @property
    def is_balanced(self) -> bool:
        return False

    @property
    def refits(self) -> bool:
        return False

    @property
    def title(self) -> str:
        """A locator's name in the report."""
        return type(self).__name__

    @property
    def default_name(self) -> str:
        """A lone classifier's name."""
        return type(self).__name__.lower()

    @property
    def members(self) -> Mapping[str, Part]:
        """Itself, as an ensemble of one."""
        return {self.default_name: self}

    def resolve_defaults(self, available_fields: frozenset[str]) -> Part:
        """This part, with the settings filled in that depend on what the earlier parts output."""
        return self

    def validate(self, class_count: int) -> None:
        """Raise `Refusal` for what would fail later, such as a step that cannot be stored. It runs before training."""
        step_class = inspect.signature(self.fit_fold).return_annotation
        step_class = self.fit_fold.__globals__.get(step_class) if isinstance(step_class, str) else step_class
        if step_class in Step.__subclasses__() and not get_registration(step_class):
            raise Refusal(f"{step_class.__name__} cannot be stored. Decorate it with @ko.register(NAME).")

    def fit_subsets(self, job: Job, subsets: Sequence[Sequence[int]]) -> Iterator[Steps]:
        """Its steps for each subset of rows; the first is ``job.train``. Override it to share work among them."""
        yield self.fit_fold(job)
        for number, rows in enumerate(subsets[1:], 1):
            yield self.fit_fold(job.create_inner_job(f"subset{number}", rows))

    def list_baselines(self, job: Job, steps: Sequence[Step]) -> Mapping[str, Sequence[Step]]:
        """For a locator and its fitted `steps`: other ways to outline, by title, that the report scores beside it."""
        return {}

    def list_plans(self, class_count: int) -> Sequence[TrainingPlan]:
        """The networks that it trains, so that their weights can be fetched and a cluster can train them apart."""
        return ()

    def estimate_seconds(self, workload: Workload) -> float:
        """For the estimate that a run prints first."""
        return 0.0
