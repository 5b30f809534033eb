"""Which patients train, validate and test."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.study.centres import find_centre_errors, group_by_centre
from keras_ovary.training.examples import derive_seed

FINAL, TEST = "final", "test"
INNER_VALIDATION = 0.2


@dataclass(frozen=True)
class Partition:
    """The rows of one job, by index."""

    name: str
    train: tuple[int, ...]
    validation: tuple[int, ...]
    test: tuple[int, ...] = ()
    centre: str = ""
    """The centre that it holds out, if it does. That is users' text, whereas `name` goes into file names."""
    cutoff_month: str = ""
    """Of a split by date, such as "2024-03"."""
    repeat: int = 1


@dataclass(frozen=True)
class Patients:
    """The usable rows by index, and for each row the group that must stay together."""

    rows: Mapping[int, Row]
    groups: Sequence[int]
    seed: int

    def split_rows(
        self, indices: Sequence[int], fractions: Sequence[float], by: str | None = None
    ) -> list[tuple[int, ...]]:
        """Subsets of about those `fractions`, stratified by class and within it by the column `by`."""
        rows = [self.rows[index] for index in indices]
        strata = [(row.label, row.cells.get(by or "", "").lower()) for row in rows]
        # A level with too few patients to reach every part would always land in the largest.
        patients = Counter(stratum for stratum, _ in set(zip(strata, (self.groups[i] for i in indices), strict=True)))
        strata = [stratum if patients[stratum] * min(fractions) >= 1 else (stratum[0], "") for stratum in strata]
        parts = assign_groups(
            [self.groups[index] for index in indices], strata, fractions, derive_seed(self.seed, tuple(fractions))
        )
        return [tuple(i for i, part in zip(indices, parts, strict=True) if part == n) for n in range(len(fractions))]

    def build_partition(self, name: str, pool: Sequence[int], test: Sequence[int], fraction: float) -> Partition:
        train, validation = self.split_rows(sorted(pool), (1 - fraction, fraction))
        return Partition(name, train, validation, tuple(test))

    def build_final_partition(self) -> Partition:
        return self.build_partition(FINAL, list(self.rows), (), INNER_VALIDATION)

    def split_testable(self, only: Mapping[str, str]) -> tuple[list[int], list[int]]:
        """Rows that may be tested, and the rest. One row with another value keeps its patient from testing."""
        train_only = {
            self.groups[index]
            for index, row in self.rows.items()
            if any(row.cells.get(column, "").lower() not in ("", value) for column, value in only.items())
        }
        return [i for i in self.rows if self.groups[i] not in train_only], [
            i for i in self.rows if self.groups[i] in train_only
        ]

    def count_by_class(self, indices: Sequence[int]) -> Counter[str]:
        """Patients in each class, absent classes too."""
        counts = Counter(dict.fromkeys(sorted({str(row.label) for row in self.rows.values()}), 0))
        counts.update(label for label, _ in {(str(self.rows[index].label), self.groups[index]) for index in indices})
        return counts


@dataclass(frozen=True)
class CrossValidation:
    """Folds by patient, balanced by class. The stored model is one more fit, on all patients.

    Parameters
    ----------
    folds : int
        At least 2.
    test_only : mapping of str to str
        Patients with another value in these columns are only ever trained on.

    Examples
    --------
    >>> ko.CrossValidation(5).describe()
    '5-fold cross-validation'
    """

    is_stratified: ClassVar = True
    folds: int = 5
    test_only: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.folds < 2:
            raise Refusal(f"Cross-validation needs at least 2 folds, but folds is {self.folds}.")

    def build_partitions(self, patients: Patients) -> list[Partition]:
        testable, _ = patients.split_testable(self.test_only)
        raise_if_errors(
            f"The class {label!r} has {count} patients to test on, too few for {self.folds} folds. "
            + (f"Use --set folds={count} at most, or add patients." if count >= 3 else "Any run needs 3. Add patients.")
            for label, count in patients.count_by_class(testable).items()
            if count < self.folds
        )
        folds = [
            patients.build_partition(str(number), list(set(patients.rows) - set(test)), test, INNER_VALIDATION)
            for number, test in enumerate(patients.split_rows(testable, [1 / self.folds] * self.folds), 1)
        ]
        return [*folds, patients.build_final_partition()]

    def describe(self) -> str:
        return f"{self.folds}-fold cross-validation"


@dataclass(frozen=True)
class Holdout:
    """One split by patient, balanced by class. The stored model is the one that was tested.

    Parameters
    ----------
    train, validation, test : float
        The proportions, in any unit.
    stratify : str, optional
        A column to balance within each class, where the table has it.
    test_only : mapping of str to str
        Patients with another value in these columns are only ever trained on.

    Examples
    --------
    >>> ko.Holdout(60, 15, 25).describe()
    'a split of 60 : 15 : 25 into training, validation and test'
    """

    is_stratified: ClassVar = True
    train: float
    validation: float
    test: float
    stratify: str | None = None
    test_only: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if min(self.train, self.validation, self.test) <= 0:
            raise Refusal(f"Each part of a split must be above 0, but they are {self.describe()}.")

    def build_partitions(self, patients: Patients) -> list[Partition]:
        testable, train_only = patients.split_testable(self.test_only)
        raise_if_errors(
            f"The class {label!r} has {count} patients to test on, and a split in three needs 3. Add patients."
            for label, count in patients.count_by_class(testable).items()
            if count < 3
        )
        fraction = self.test / (self.train + self.validation + self.test)
        # Train-only patients raise the fraction of the others that is tested, but never past a half.
        fraction = max(fraction, min(0.5, fraction * len(patients.rows) / len(testable)))
        rest, test = patients.split_rows(testable, (1 - fraction, fraction), self.stratify)
        inner = self.validation / (self.train + self.validation)
        return [patients.build_partition(TEST, [*rest, *train_only], test, inner)]

    def describe(self) -> str:
        return f"a split of {self.train:g} : {self.validation:g} : {self.test:g} into training, validation and test"


@dataclass(frozen=True)
class LeaveOneCentreOut:
    """Each centre of the `centre` column is tested on a model that was fitted on the other centres alone.

    Parameters
    ----------
    test_only : mapping of str to str
        Patients with another value in these columns are only ever trained on, and never in their own centre's fold.

    Examples
    --------
    >>> ko.LeaveOneCentreOut().describe()
    'leave-one-centre-out validation'
    """

    is_stratified: ClassVar = False
    test_only: Mapping[str, str] = field(default_factory=dict)

    def build_partitions(self, patients: Patients) -> list[Partition]:
        centres = group_by_centre(patients.rows)
        raise_if_errors(find_centre_errors(centres, patients.rows, patients.groups))
        testable = set(patients.split_testable(self.test_only)[0])
        folds: list[Partition] = []
        for centre, centre_rows in centres.items():
            if test := [index for index in centre_rows if index in testable]:
                others = list(set(patients.rows) - set(centre_rows))
                fold = patients.build_partition(str(len(folds) + 1), others, test, INNER_VALIDATION)
                folds.append(replace(fold, centre=centre))
        if not folds:
            conditions = " and ".join(f"`{column}` is {value}" for column, value in self.test_only.items())
            raise Refusal(f"This study tests only patients whose {conditions}, and there are none. Check the table.")
        return [*folds, patients.build_final_partition()]

    def describe(self) -> str:
        return "leave-one-centre-out validation"


@dataclass(frozen=True)
class GivenSplit:
    """The table's own `split` column."""

    is_stratified: ClassVar = False
    test_only: ClassVar[Mapping[str, str]] = {}

    def build_partitions(self, patients: Patients) -> list[Partition]:
        train, validation, test = (
            tuple(index for index, row in patients.rows.items() if row.split == part)
            for part in ("train", "validation", "test")
        )
        if not train or not test:
            raise Refusal("The `split` column needs rows for both train and test. Add them, or remove the column.")
        if validation:
            return [Partition(TEST, train, validation, test)]
        return [patients.build_partition(TEST, train, test, INNER_VALIDATION)]

    def describe(self) -> str:
        return "the table's own split"


Split = CrossValidation | Holdout | LeaveOneCentreOut | GivenSplit


def assign_groups(
    groups: Sequence[int], strata: Sequence[Hashable], fractions: Sequence[float], seed: int
) -> list[int]:
    """Each row's part. Whole groups go, rarest stratum first, to the part that most lacks that stratum."""
    members: dict[int, Counter[Hashable]] = defaultdict(Counter)
    for group, stratum in zip(groups, strata, strict=True):
        members[group][stratum] += 1
    shuffled = np.random.default_rng(seed).permutation(list(members)).tolist()
    groups_by_stratum: dict[Hashable, list[int]] = defaultdict(list)
    for group in shuffled:
        for stratum in members[group]:
            groups_by_stratum[stratum].append(group)
    totals: list[Counter[Hashable]] = [Counter() for _ in fractions]
    assignments: dict[int, int] = {}
    for stratum in sorted(groups_by_stratum, key=lambda stratum: len(groups_by_stratum[stratum])):
        for group in groups_by_stratum[stratum]:
            if group not in assignments:
                half = members[group][stratum] / 2
                # Empty parts come first, so that a rare class reaches as many parts as it can.
                deficits = [
                    (total[stratum] > 0, (total[stratum] + half) / fraction, total.total() / fraction)
                    for total, fraction in zip(totals, fractions, strict=True)
                ]
                assignments[group] = deficits.index(min(deficits))
                totals[assignments[group]].update(members[group])
    return [assignments[group] for group in groups]
