from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_ovary as ko
from keras_ovary.data.tables.rows import Row
from keras_ovary.study.splits import GivenSplit, Patients


def make_patients(labels, images=None, seed=0, **columns):
    rows, groups = [], []
    for number, label in enumerate(labels):
        cells = {name: values[number] for name, values in columns.items()}
        for _ in range(images[number] if images else 1):
            rows.append(
                Row(name="", image=Path(), case=str(number), label=label, cells=cells, split=cells.get("split"))
            )
            groups.append(number)
    return Patients(dict(enumerate(rows)), groups, seed)


@given(st.lists(st.integers(5, 30), min_size=2, max_size=4), st.integers(2, 5), st.integers(0, 99), st.data())
def test_folds_test_every_row_once_and_keep_patients_whole(sizes, folds, seed, data):
    labels = [str(label) for label, size in enumerate(sizes) for _ in range(size)]
    images = data.draw(st.lists(st.integers(1, 6), min_size=len(labels), max_size=len(labels)))
    patients = make_patients(labels, images, seed)
    *tested, final = ko.CrossValidation(folds).build_partitions(patients)
    assert sorted(index for fold in tested for index in fold.test) == list(patients.rows)
    assert not final.test
    for partition in [*tested, final]:
        parts = partition.train, partition.validation, partition.test
        assert sorted(sum(parts, ())) == list(patients.rows)
        assert sum(len({patients.groups[index] for index in part}) for part in parts) == len(labels)
        assert min(patients.count_by_class(partition.train).values()) >= 1
    assert all(min(patients.count_by_class(fold.test).values()) >= 1 for fold in tested)


def test_folds_are_stratified_as_in_ii3_paper():
    patients = make_patients(["malignant"] * 96 + ["benign"] * 53)
    counts = [patients.count_by_class(fold.test) for fold in ko.CrossValidation(5).build_partitions(patients)[:5]]
    assert sorted(count["benign"] for count in counts) == [10, 10, 11, 11, 11]
    assert sorted(count["malignant"] for count in counts) == [19, 19, 19, 19, 20]


def test_seed_decides_split():
    splits = [ko.CrossValidation(3).build_partitions(make_patients("ab" * 20, seed=seed)) for seed in (0, 0, 1)]
    assert splits[0] == splits[1] != splits[2]


def test_ovry_dx_split_has_papers_sizes_and_tests_histology_only():
    references = ["histology"] * 634 + ["follow-up"] * 124
    patients = make_patients(["malignant"] * 309 + ["benign"] * 449, reference=references)
    (split,) = ko.Holdout(508, 100, 150, test_only={"reference": "histology"}).build_partitions(patients)
    assert [len(split.train), len(split.validation), len(split.test)] == pytest.approx([508, 100, 150], abs=1)
    assert {references[index] for index in split.test} == {"histology"}


def test_holdout_balances_subtypes():
    subtypes = ["cyst"] * 40 + ["dermoid"] * 20 + ["serous"] * 20
    patients = make_patients(["benign"] * 60 + ["malignant"] * 20, subtype=subtypes)
    (split,) = ko.Holdout(52, 13, 35, stratify="subtype").build_partitions(patients)
    assert Counter(subtypes[index] for index in split.test) == {"cyst": 14, "dermoid": 7, "serous": 7}


def test_given_split_takes_validation_from_training_only():
    patients = make_patients("ab" * 15, split=["train"] * 20 + ["test"] * 10)
    (split,) = GivenSplit().build_partitions(patients)
    assert split.test == tuple(range(20, 30))
    assert len(split.validation) == 4
    assert sorted(split.train + split.validation) == list(range(20))


def test_class_with_fewer_patients_than_folds_names_most_that_work():
    with pytest.raises(ko.Refusal, match=r"'b' has 4 patients.*folds=4"):
        ko.CrossValidation(5).build_partitions(make_patients("a" * 20 + "b" * 4, images=[3] * 24))


def test_subtypes_typed_as_free_text_leave_classes_balanced():
    patients = make_patients(["benign"] * 60 + ["malignant"] * 40, subtype=[f"report {n}" for n in range(100)])
    (split,) = ko.Holdout(52, 13, 35, stratify="subtype").build_partitions(patients)
    assert patients.count_by_class(split.test) == {"benign": 21, "malignant": 14}


@given(st.lists(st.integers(2, 12), min_size=2, max_size=5), st.integers(0, 99))
def test_each_centre_is_tested_on_model_that_saw_none_of_it(sizes, seed):
    centres = [f"site {number}" for number, size in enumerate(sizes) for _ in range(2 * size)]
    patients = make_patients("ab" * sum(sizes), [2] * len(centres), seed, centre=centres)
    *folds, final = ko.LeaveOneCentreOut().build_partitions(patients)
    assert [fold.centre for fold in folds] == sorted(set(centres))
    for fold in folds:
        selected = [index for index, row in patients.rows.items() if row.cells["centre"] == fold.centre]
        assert list(fold.test) == selected
        assert sorted([*fold.train, *fold.validation, *selected]) == list(patients.rows)
    assert (sorted(final.train + final.validation), final.test) == (list(patients.rows), ())


def test_centre_is_one_in_any_letter_case():
    patients = make_patients("ab" * 6, centre=["Lund", "LUND", "Lund", "lund"] + ["Oslo"] * 8)
    assert [part.centre for part in ko.LeaveOneCentreOut().build_partitions(patients)] == ["Lund", "Oslo", ""]


def test_held_out_centres_untestable_patients_are_not_trained_on_either():
    references = ["histology"] * 4 + ["follow-up"] * 8
    patients = make_patients("ab" * 6, centre="x" * 6 + "y" * 6, reference=references)
    fold, _ = ko.LeaveOneCentreOut({"reference": "histology"}).build_partitions(patients)
    assert (fold.test, sorted(fold.train + fold.validation)) == ((0, 1, 2, 3), list(range(6, 12)))


@pytest.mark.parametrize(
    ("labels", "centres", "cause"),
    [
        ("abab", [""] * 4, "--column centre=HEADING"),
        ("abab", "xXxx", "holds 'x'. Add another"),
        ("ababab", ["x", "x", "", "y", "y", "n/a"], r"(?s)2 errors.*has no centre"),
        ("abaa", "xxyy", "Only the centre 'x' has the class 'b'"),
        ("ab" * 100, list(map(str, range(200))), "Join the smallest"),
    ],
)
def test_centres_that_cannot_be_held_out_are_rejected(labels, centres, cause):
    patients = make_patients(labels, centre=centres)
    patients = replace(
        patients, rows={index: replace(row, name=f"{index}.png") for index, row in patients.rows.items()}
    )
    with pytest.raises(ko.Refusal, match=cause):
        ko.LeaveOneCentreOut().build_partitions(patients)
