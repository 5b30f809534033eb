import cv2
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from sklearn.metrics import roc_auc_score

from keras_ovary.imaging.doppler import has_doppler
from keras_ovary.study.phantoms import write_phantoms


def read_phantoms(kind, directory, patients):
    return pd.read_csv(write_phantoms(kind, directory, patients=patients, seed=0))


@pytest.mark.parametrize(("kind", "classes"), [("breast", 2), ("ovary", 2), ("skin", 3), ("mri", 2)])
def test_seed_fixes_every_byte_and_classes_are_balanced(kind, classes, tmp_path):
    def read_files(name, seed):
        directory = write_phantoms(kind, tmp_path / name, patients=6, seed=seed).parent
        return [path.read_bytes() for path in sorted(directory.rglob("*.*"))]

    assert read_files("a", 0) == read_files("b", 0) != read_files("c", 1)
    table = pd.read_csv(tmp_path / "a/cohort.csv")
    assert table.groupby("label")["patient"].nunique().tolist() == [6 // classes] * classes


@pytest.mark.parametrize("kind", ["ovary", "skin"])
def test_doppler_column_matches_pixels(kind, tmp_path):
    table = read_phantoms(kind, tmp_path, 30)
    actual = [has_doppler(cv2.imread(tmp_path / name, cv2.IMREAD_COLOR_RGB)) for name in table["image"]]
    assert actual == (table["doppler"] == "yes").tolist() and any(actual)


def test_breast_lesions_can_be_told_apart_but_not_perfectly(tmp_path):
    table = read_phantoms("breast", tmp_path, 100)
    roughness = []
    for name in table["mask"]:
        mask = cv2.imread(tmp_path / name, cv2.IMREAD_GRAYSCALE)
        outline = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0]
        roughness.append(cv2.arcLength(outline, True) ** 2 / cv2.contourArea(outline))
    assert 0.8 < roc_auc_score(table["label"] == "malignant", roughness) < 0.99
    assert 0.7 < (table["expert"] == table["label"]).mean() < 1


def test_volumes_share_oblique_geometry_with_both_masks(tmp_path):
    table = read_phantoms("mri", tmp_path, 8)
    assert table["sequence"].value_counts().to_dict() == {"t2": 8, "t1c": 7}
    image, mask, second = (sitk.ReadImage(tmp_path / table[column][0]) for column in ("image", "mask", "second_mask"))
    assert not np.allclose(image.GetDirection(), np.eye(3).ravel())
    assert image.IsSameImageGeometryAs(mask) and image.IsSameImageGeometryAs(second)
    first, second = sitk.GetArrayFromImage(mask), sitk.GetArrayFromImage(second)
    assert 0.7 < (first & second).sum() / (first | second).sum() < 1
