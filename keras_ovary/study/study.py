"""A study: the choices that a recipe makes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from keras_ovary.data.clinical.model_names import CLINICAL, COMBINED, IMAGE
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import raise_if_errors
from keras_ovary.study.job import Job
from keras_ovary.study.part import Part
from keras_ovary.study.parts.clinical import FuseClinical
from keras_ovary.study.parts.decision import Decision
from keras_ovary.study.parts.ensembles import Average
from keras_ovary.study.splits import Split
from keras_ovary.study.temporal import TemporalSplit

OUTLINE = "outline"
_STAGE_OUTPUTS = {"prepare": "frames", "locate": "mask", "classify": "logits", "combine": "probabilities"}
_PROVIDERS = {"mask": "the study needs a `locate` part", "embedding": "`locate` must be a Joint"}


@dataclass(frozen=True, kw_only=True)
class Study:
    """What a recipe returns: the parts of each stage, and how the cohort is split.

    Parameters
    ----------
    classify : Part, Average or Vote
        One classifier, or several by name.
    split : CrossValidation, Holdout, LeaveOneCentreOut or TemporalSplit
        A table's own ``split`` column replaces a random split.
    prepare : sequence of Part
        They change the pixels, in order.
    locate : Part, optional
        It outlines the lesion.
    beside : mapping of str to Part
        Classifiers that are trained and reported like members, but are no part of the model.
    combine : sequence of Part
        They change a case's probabilities before the decision, and are fitted on out-of-fold scores.
    clinical : sequence of str
        Columns for a clinical model, which is fused with the image model after `combine`. ``--clinical`` adds to them.
    decide : Decision or Conformal
        By default the threshold 0.5, or the most probable of many classes.
    per_sequence : bool
        Fit everything once for each MRI sequence, and choose their fusion on validation data.
    per_image : bool
        Report per image and fold, besides per case.
    any_classes : bool
        Accept more than two classes.
    positive : str, optional
        The default positive class.
    merge : mapping of str to str
        Labels that count as another class, unless the user names them.
    phantoms : {"breast", "ovary", "skin", "mri"}
        What it runs on without data.
    published : str
        The paper's own figures, for the report.
    departures : sequence of str
        Where even the ``paper`` profile differs from the paper.

    Examples
    --------
    >>> study = ko.Study(classify=ko.Transfer("resnet18"), locate=ko.GivenMask(), split=ko.CrossValidation(5))
    >>> study.required_columns
    ('mask',)
    """

    classify: Part | Average
    split: Split | TemporalSplit
    prepare: Sequence[Part] = ()
    locate: Part | None = None
    beside: Mapping[str, Part] = field(default_factory=dict)
    combine: Sequence[Part] = ()
    clinical: Sequence[str] = ()
    decide: Decision = field(default_factory=Decision)
    per_sequence: bool = False
    per_image: bool = False
    any_classes: bool = False
    positive: str | None = None
    merge: Mapping[str, str] = field(default_factory=dict)
    phantoms: str = "breast"
    published: str = ""
    departures: Sequence[str] = ()

    def __post_init__(self) -> None:
        columns = [self.clinical] if isinstance(self.clinical, str) else self.clinical
        object.__setattr__(self, "clinical", tuple(dict.fromkeys(map(normalize_name, columns))))
        raise_if_errors(self._find_errors())

    @property
    def members(self) -> dict[str, Part]:
        return self._resolve_defaults(self.classify.members)

    @property
    def classifiers(self) -> dict[str, Part]:
        return self.members | self._resolve_defaults(self.beside)

    @property
    def locators(self) -> list[Part]:
        return [self.locate] if self.locate else []

    @property
    def parts(self) -> dict[str, Part]:
        """All of them in order, by the name under which each is fitted."""
        return {
            **{f"prepare{number}": part for number, part in enumerate(self.prepare, 1)},
            **({OUTLINE: self.locate} if self.locate else {}),
            **self.classifiers,
            **{f"combine{number}": part for number, part in enumerate(self.combine, 1)},
            **({COMBINED: FuseClinical(tuple(self.clinical))} if self.clinical else {}),
        }

    @property
    def uses_majority(self) -> bool:
        """A chosen threshold and a combining part work on the mean probability instead."""
        return self.classify.majority and not (self.combine or self.clinical) and self.decide.get_error_rate(2) is None

    @property
    def required_columns(self) -> tuple[str, ...]:
        """What every row must fill, in training and in prediction."""
        parts = (part for name, part in self.parts.items() if name not in self.beside)
        columns = [*(column for part in parts for column in part.required_columns), *["sequence"] * self.per_sequence]
        return tuple(dict.fromkeys(columns))

    def list_clinical_columns(self, include_comparators: bool) -> tuple[str, ...]:
        """What the table must have, though a cell may be empty."""
        parts = (part for name, part in self.parts.items() if include_comparators or name not in self.beside)
        return tuple(dict.fromkeys(column for part in parts for column in part.clinical_columns))

    def split_job(self, job: Job) -> dict[str | None, Job]:
        """A job for each sequence, if each has its own models; else the job itself, under None."""
        return job.split_by_sequence() if self.per_sequence else {None: job}

    def _resolve_defaults(self, classifiers: Mapping[str, Part]) -> dict[str, Part]:
        available_fields = frozenset(name for part in (*self.prepare, *self.locators) for name in part.outputs)
        return {name: part.resolve_defaults(available_fields) for name, part in classifiers.items()}

    def _find_errors(self) -> Iterator[str]:
        names = [*self.members, *self.beside]
        expected_count = len(self.prepare) + len(self.locators) + len(names) + len(self.combine) + bool(self.clinical)
        if self.clinical and (reserved_names := sorted({IMAGE, CLINICAL, COMBINED} & set(names))):
            yield f"With clinical columns, {reserved_names[0]!r} names a compared model. Rename that classifier."
        if (
            not self.members
            or OUTLINE in names
            or len(self.parts) < expected_count
            or not all(map(str.isidentifier, names))
        ):
            yield f"Classifiers need distinct names of letters and digits, other than {OUTLINE!r}; got {names}."
        stages = self.prepare, self.locators, self.classifiers.values(), self.combine
        available_fields = {"frames"}
        for (stage, output), parts in zip(_STAGE_OUTPUTS.items(), stages, strict=True):
            available_fields |= {"probabilities"} if stage == "combine" else set()
            for part in parts:
                if set(part.outputs) & set(_STAGE_OUTPUTS.values()) != {output}:
                    yield f"A part in `{stage}` must output {output!r}, but {type(part).__name__} has {part.outputs}."
                for name in set(part.inputs) - available_fields:
                    fix = _PROVIDERS.get(name, "an earlier part must declare it in `outputs`")
                    yield f"{type(part).__name__} reads {name!r}, so {fix}."
                available_fields |= set(part.outputs)
