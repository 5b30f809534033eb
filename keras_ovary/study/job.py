"""What a part is given when it is fitted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from keras_ovary.data.cache import pack_json, unpack_json
from keras_ovary.data.clinical.columns import ClinicalColumn
from keras_ovary.data.clinical.encoding import ColumnEncoding, fit_encoding
from keras_ovary.data.fingerprint import compute_fingerprint
from keras_ovary.data.loading import load_sample
from keras_ovary.data.sample import Arrays, Sample
from keras_ovary.data.store import SampleStore
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import raise_if_errors
from keras_ovary.inference.loop import run_steps
from keras_ovary.networks.configs import NetworkConfig
from keras_ovary.pipeline.pipeline import Record
from keras_ovary.pipeline.step import Case, Runtime, Step, apply_steps
from keras_ovary.pipeline.storage import get_network_path
from keras_ovary.training.examples import Examples, derive_seed
from keras_ovary.training.plan import TrainingPlan

if TYPE_CHECKING:
    from keras_ovary.training.model_cache import ModelCache

T = TypeVar("T")


@dataclass(frozen=True)
class SampleSource:
    """The decoded cohort."""

    rows: Mapping[int, Row]
    groups: Sequence[int]
    store: SampleStore
    runtime: Runtime
    options: TableOptions | None = None
    clinical_columns: Mapping[str, ClinicalColumn] = field(default_factory=dict)

    def load(self, index: int) -> Sample:
        row, key = self.rows[index], str(index)
        sample = self.store.get(key, row) if key in self.store else load_sample(row, self.options)
        sample.cache_key = key
        return sample


@dataclass
class FitLog:
    """What fitting produces beside the steps."""

    configs: dict[str, NetworkConfig] = field(default_factory=dict)
    history: list[Record] = field(default_factory=list)
    tables: dict[str, list[Record]] = field(default_factory=dict)
    policies: dict[str, list[list[Record]]] = field(default_factory=dict)
    methods: list[str] = field(default_factory=list)
    """Sentences for Methods that depend on the data."""
    caveats: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Job:
    """One fold's training and inner validation rows. It holds no test row.

    Attributes
    ----------
    train, validation : tuple of int
        Row indices, for `load_samples`, `get_label` and `get_group`.
    classes : tuple of str
        In the order of the logits.
    part_name : str
        The key of ``sample.logits`` that a classifier's step must assign.
    out_of_fold_cases : sequence of Case
        For a part in ``Study.combine``: the cases of `train` and `validation`, each with probabilities from
        classifiers and a locator that were fitted without its patient.

    Examples
    --------
    >>> def compute_prevalence(job: ko.Job) -> np.ndarray:
    ...     return np.bincount([job.get_label(index) for index in job.train]) / len(job.train)
    """

    name: str
    seed: int
    classes: tuple[str, ...]
    train: tuple[int, ...]
    validation: tuple[int, ...]
    source: SampleSource
    model_cache: ModelCache
    directory: Path
    log: FitLog = field(default_factory=FitLog)
    part_name: str = ""
    sequence: str | None = None
    suffix: str = ""
    """Tells this sequence's networks from the others'."""
    prepare_steps: tuple[Step, ...] = ()
    locate_steps: tuple[Step, ...] = ()
    locator_job_name: str = ""
    out_of_fold_cases: Sequence[Case] = ()

    def load_samples(
        self, indices: Sequence[int], load: Callable[[int], Sample] | None = None, steps: Sequence[Step] = ()
    ) -> Iterator[tuple[int, Sample]]:
        """Each row with its sample as the earlier parts leave it, or as `load` gives it, and then `steps`.

        Check ``sample.status``: a locator may have found no lesion.
        """
        return run_steps(steps, self.source.runtime, indices, load or self.load_located, self._progress_title)

    def map_samples(self, indices: Sequence[int], function: Callable[[Sample], T]) -> dict[int, T]:
        """`function` of each row's sample, as the earlier parts leave it. It is called in several threads."""
        results = {}

        def store_result(index: int, sample: Sample) -> None:
            results[index] = function(sample)

        samples = run_steps((), self.source.runtime, indices, self.load_located, self._progress_title, store_result)
        return {index: results[index] for index, _ in samples}

    @property
    def _progress_title(self) -> str:
        return f"{self.part_name}{self.suffix}: reading scans"

    @property
    def is_volumetric(self) -> bool:
        return self.source.load(self.train[0]).is_volume

    def get_label(self, index: int) -> int:
        """The index of the row's class in `classes`."""
        return self.classes.index(str(self.source.rows[index].label))

    def get_case_label(self, case: Case) -> int:
        """The index of the case's class in `classes`."""
        return self.classes.index(str(case.results[0].row.label))

    def get_group(self, index: int) -> int:
        """Equal for rows that must stay on one side of any split: a patient's, and copies of one scan."""
        return self.source.groups[index]

    def fit_encodings(self, columns: Iterable[str], indices: Iterable[int]) -> dict[str, ColumnEncoding]:
        """Of the study's clinical `columns`, on the cases of those rows."""
        cases = {self.source.rows[index].case: self.source.rows[index].cells for index in indices}.values()
        return {
            name: fit_encoding(self.source.clinical_columns[name], [cells.get(name, "") for cells in cases])
            for name in columns
        }

    def derive_seed(self, *purpose: object) -> int:
        """A seed that depends on the run's seed, the fold, the part and `purpose` alone."""
        return derive_seed(self.seed, self.name, self.suffix, self.part_name, *purpose)

    def add_record(self, table: str, **record: Any) -> None:
        """Add a row to the report's table of that title. It is shared, so it must hold no id."""
        fold = {"fold": self.name} | ({} if self.sequence is None else {"sequence": self.sequence})
        self.log.tables.setdefault(table, []).append(fold | record)

    def load_prepared(self, index: int) -> Sample:
        return apply_steps(self.prepare_steps, self.source.load(index), self.source.runtime)

    def load_located(self, index: int) -> Sample:
        """The prepared sample with what the locator gives it in prediction, computed once per job."""
        sample = self.load_prepared(index)
        if not self.locate_steps:
            return sample

        def locate() -> Arrays:
            apply_steps(self.locate_steps, sample, self.source.runtime)
            mask = np.zeros(shape, bool) if sample.mask is None else sample.mask
            embedding = {} if sample.embedding is None else {"embedding": sample.embedding}
            others = {f"array {name}": values for name, values in sample.arrays.items()}
            return {"bits": np.packbits(mask), "status": pack_json(sample.status), **embedding, **others}

        shape = sample.frames.shape[:3]
        cached = self.source.runtime.cache(f"outline|{self.locator_job_name}|{sample.cache_key}", locate)
        sample.mask = np.unpackbits(cached["bits"], count=int(np.prod(shape))).reshape(shape).view(bool)
        sample.status, sample.embedding = unpack_json(cached["status"]), cached.get("embedding")
        sample.arrays = {name.removeprefix("array "): cached[name] for name in cached if name.startswith("array ")}
        return sample

    def select_masked_rows(self, indices: Iterable[int]) -> list[int]:
        return [index for index in indices if self.source.rows[index].mask]

    def require_every_class(self, outlined_indices: Iterable[int]) -> None:
        """A class without any outlined training row would silently never be predicted."""
        present = set(map(self.get_label, outlined_indices))
        raise_if_errors(
            f"In fold {self.name}, no training scan of the class {label!r} has an outline to measure. "
            f"Check its masks, or leave the class out with --where label!={label}."
            for number, label in enumerate(self.classes)
            if number not in present
        )

    def train_network(self, plan: TrainingPlan, training: Examples, validation: Examples) -> str:
        """Returns the name under which the runtime now runs it."""
        network = self.part_name + self.suffix
        if not self.model_cache.can_cache(plan, len(training) + len(validation)):
            replacement = "fresh variations in every epoch"
            self.add_record("Too many scans to cache their views", network=self.part_name, instead=replacement)
            plan = replace(plan, views=None)
        # A fitted preparing step gives each fold its own pixels.
        preparation, path = compute_fingerprint(self.prepare_steps), self.get_weights_path(network)
        training = replace(training, variation=f"{self.seed}|{training.variation}", preparation=preparation)
        epochs = self.model_cache.train(network, plan, training, validation, self.derive_seed(), path)
        self.log.configs[network] = plan.config
        title = self.part_name if self.sequence is None else f"{self.part_name} ({self.sequence})"
        self.log.history += [{"network": title, "fold": self.name, **epoch} for epoch in epochs]
        return network

    def reload_networks(self) -> None:
        """An inner job's networks have the same names, so that they share traces and caches."""
        for network, config in self.log.configs.items():
            self.model_cache.networks.load(network, config, self.get_weights_path(network))

    def get_weights_path(self, network: str) -> Path:
        return get_network_path(self.directory, network, "keras")

    def create_inner_job(self, name: str, train: Iterable[int]) -> Job:
        """For out-of-fold scores. Its log is discarded."""
        train = tuple(train)
        validation = tuple(sorted(set(self.validation) - set(train)))
        names: dict[str, Any] = {"name": f"{self.name} ({name})", "directory": self.directory / name}
        return replace(self, train=train, validation=validation, log=FitLog(), **names)

    def split_by_sequence(self) -> dict[str | None, Job]:
        """One job for each sequence, whose number is part of its networks' names and seeds."""
        sequences = sorted({str(self.source.rows[index].sequence) for index in self.train})
        return {name: self._select_sequence(name, number) for number, name in enumerate(sequences, 1)}

    def _select_sequence(self, sequence: str, number: int) -> Job:
        train, validation = (
            tuple(index for index in indices if self.source.rows[index].sequence == sequence)
            for indices in (self.train, self.validation)
        )
        letters = "".join(letter for letter in sequence if letter.isascii() and letter.isalnum())[:20]
        return replace(self, train=train, validation=validation, sequence=sequence, suffix=f"-{number}{letters}")
