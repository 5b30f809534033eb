from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import keras_ovary as ko
from keras_ovary.data.clinical.columns import infer_column
from keras_ovary.data.sample import SampleResult
from keras_ovary.data.tables.rows import Row
from keras_ovary.pipeline.clinical import resolve_clinical_cells
from keras_ovary.pipeline.combine import softmax
from keras_ovary.study.out_of_fold import count_cross_fits, fit_case_parts
from keras_ovary.study.parts.clinical import FuseClinical


def draw_cases(count, class_count, rng):
    labels = np.arange(count) % class_count
    probabilities = softmax(rng.normal(np.eye(class_count)[labels]))
    copies = np.where(rng.random(count) < 0.8, labels, rng.integers(class_count, size=count))
    cases = []
    for index, label in enumerate(labels):
        cells = {"noise": f"{rng.normal():.2f}", "copy": "" if rng.random() < 0.11 else f"type {copies[index]}"}
        row = Row(name=str(index), image=None, case=str(index), label=str(label), cells=cells)
        cases.append(ko.Case([SampleResult(row, "ok", {})], probabilities[index]))
    return cases


def create_job(cases, class_count, tmp_path):
    rows = {index: case.results[0].row for index, case in enumerate(cases)}
    columns = {name: infer_column(name, [row.cells[name] for row in rows.values()]) for name in ("noise", "copy")}
    return ko.Job(
        name="1", seed=0, classes=tuple(map(str, range(class_count))), train=tuple(range(42, len(rows))),
        validation=tuple(range(42)), out_of_fold_cases=cases[:42], model_cache=None, directory=tmp_path,
        source=SimpleNamespace(rows=rows, groups=list(rows), clinical_columns=columns),
    )  # fmt: skip


def compute_auc(cases):
    return roc_auc_score(
        [case.results[0].row.label == "1" for case in cases], [case.probabilities[1] for case in cases]
    )


@pytest.mark.parametrize(("class_count", "seed"), [(2, 0), (2, 1), (3, 2)])
@pytest.mark.parametrize(("column", "low", "high"), [("noise", -0.02, 0.02), ("copy", 0.08, 1)])
def test_fusion_uses_signal_and_ignores_noise(class_count, seed, column, low, high, tmp_path):
    rng = np.random.default_rng(seed)
    step = FuseClinical((column,)).fit_fold(create_job(draw_cases(204, class_count, rng), class_count, tmp_path))
    cases = draw_cases(600, class_count, rng)
    image_auc = compute_auc(cases)
    for case in cases:
        step.transform_case(case)
    assert low < compute_auc(cases) - image_auc < high


def test_threshold_scores_come_from_fits_without_their_patients(tmp_path):
    class RecordRows(FuseClinical):
        def fit_fold(self, job):
            subsets.append(
                (set(job.train + job.validation), {int(c.results[0].row.case) for c in job.out_of_fold_cases})
            )
            return super().fit_fold(job)

    subsets, cases = [], draw_cases(60, 2, np.random.default_rng(0))
    fit_case_parts({"combined": RecordRows(("copy",))}, create_job(cases, 2, tmp_path), cases, range(60))
    assert [len(rows) for rows, _ in subsets] == [60, *[50] * 6]
    assert all(rows == scored_rows for rows, scored_rows in subsets)


def test_clinical_columns_train_no_network_again():
    study = ko.Study(classify=ko.Transfer("resnet18"), clinical=["age"], split=ko.CrossValidation())
    assert count_cross_fits(study, SimpleNamespace(classes=("benign", "malignant"))) == 0


def test_resolve_clinical_cells_gives_each_case_one_value():
    def resolve_ages(*ages):
        rows = [Row(name="a.png", image=None, case="a", cells={"age": age}) for age in ages]
        return [row.cells["age"] for row in resolve_clinical_cells([infer_column("age", ["40", "50"])], rows)]

    assert resolve_ages("", "54", "n/a") == ["54"] * 3
    assert len(set(resolve_ages("54.0", "54"))) == 1
    with pytest.raises(ko.Refusal, match="one value per case; got '54', '45'"):
        resolve_ages("54", "45")
