import cv2
import numpy as np
import pandas as pd
import pytest
import SimpleITK

import keras_ovary as ko
from keras_ovary import files
from keras_ovary.features.shape import compute_shape_features
from keras_ovary.features.texture import compute_texture_features
from keras_ovary.imaging.phantoms import draw_breast
from keras_ovary.imaging.pixels import to_grey

FRAME, MASK = draw_breast(0.2, np.random.default_rng(0))


@pytest.fixture
def table(tmp_path):
    for name, image in {"scan": FRAME, "mask": MASK * np.uint8(255), "empty": np.zeros_like(FRAME)}.items():
        for copy in "abc":
            cv2.imwrite(str(tmp_path / f"{name}-{copy}.png"), image)
    rows = ["scan-a.png,mask-a.png,007,=1+1", "scan-b.png,,08,x", "scan-c.png,empty-c.png,9,y"]
    (tmp_path / "cohort.csv").write_text("\n".join(["image,mask,patient,Status", *rows]))
    return tmp_path / "cohort.csv"


def test_each_row_states_its_outline_and_status(cli, table):
    out = table.with_name("features.csv")
    result = cli("features", table, "--out", out, "--keep", "status")
    written = pd.read_csv(out, dtype={"patient": str})
    assert "2 of 3" in result.stdout
    assert "automatic" in result.stderr
    assert written[["patient", "outline", "status", "input_status"]].to_numpy().tolist() == [
        ["007", "expert", "ok", "'=1+1"],
        ["08", "auto", "ok", "x"],
        ["9", "expert", "no_lesion", "y"],
    ]
    features = written.filter(regex="^(texture|shape)_")
    assert features.iloc[0].to_dict() == pytest.approx(
        compute_texture_features(to_grey(FRAME), MASK) | compute_shape_features(MASK)
    )
    assert features.notna().sum(axis=1).tolist() == [64, 64, 0]


def test_auto_ignores_the_masks(table):
    features = ko.extract_features(table, masks="auto")
    assert set(features["outline"]) == {"auto"}
    assert features["shape_roundness"].nunique(dropna=False) == 1


def test_all_errors_are_listed_and_nothing_is_written(cli, table):
    table.with_name("scan-c.png").unlink()
    result = cli("features", table, "--out", table.with_name("out.csv"), "--masks", "expert")
    assert result.exit_code == 1
    assert "no mask" in result.stderr
    assert "scan-c.png" in result.stderr
    assert not table.with_name("out.csv").exists()


@pytest.mark.parametrize(("name", "message"), [("cohort.csv", "never overwritten"), ("out.xlsx", "CSV")])
def test_invalid_output_path_is_rejected(table, name, message):
    with pytest.raises(ko.Refusal, match=message):
        ko.extract_features(table, table.with_name(name))


def test_slices_with_lesion_are_averaged(tmp_path):
    grey, mask = np.zeros((3, 20, 20), np.uint8), np.zeros((3, 20, 20), np.uint8)
    grey[1], grey[2], mask[1:, 5:10, 5:10] = 55, 255, 1
    for name, volume in {"scan": grey, "mask": mask}.items():
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(volume), tmp_path / f"{name}.nii.gz")
    (tmp_path / "cohort.csv").write_text("image,mask\nscan.nii.gz,mask.nii.gz")
    assert ko.extract_features(tmp_path / "cohort.csv").loc[0, ["frames", "texture_mean"]].tolist() == [2, 155]


@pytest.mark.parametrize("directory", ["", "benign"])
def test_class_directories_give_labels(tmp_path, directory):
    (tmp_path / directory).mkdir(exist_ok=True)
    cv2.imwrite(str(tmp_path / directory / "scan.png"), FRAME)
    assert ko.extract_features(tmp_path)["label"].fillna("").tolist() == [directory]


def test_unreadable_scan_gets_a_row_and_exit_status_1(cli, table):
    path, out = table.with_name("scan-b.png"), table.with_name("out.csv")
    path.write_bytes(path.read_bytes()[:500])
    result = cli("features", table, "--out", out)
    written = pd.read_csv(out)
    assert (result.exit_code, written["status"].tolist()) == (1, ["ok", "unreadable", "no_lesion"])
    assert all("scan-b.png" in text and "truncated" in text for text in (result.stderr, written["reason"][1]))
    assert ko.extract_features(table)["texture_mean"].notna().tolist() == [True, False, False]


def test_no_readable_scan_is_an_error_and_writes_nothing(tmp_path):
    (tmp_path / "scan.png").write_bytes(b"")
    with pytest.raises(ko.Refusal, match=r"scan\.png"):
        ko.extract_features(tmp_path, tmp_path / "out.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["scan.png"]


def test_concurrent_writer_is_rejected(table):
    out = table.with_name("out.csv")
    with files.reserve_output_file(out), pytest.raises(ko.Refusal, match="Another process"):
        ko.extract_features(table, out)


def test_dataframe_gives_same_features_as_its_file(table):
    cohort = pd.read_csv(table, dtype=str).head(1)
    actual = ko.extract_features(cohort, options=ko.TableOptions(image_folder=table.parent))
    pd.testing.assert_frame_equal(actual, ko.extract_features(table).head(1))


def test_own_feature_set_is_measured(phantom_table):
    class Area(ko.FeatureSet):
        def measure_lesion(self, lesion):
            return {"area": lesion.mask.sum()}

    table = ko.extract_features(phantom_table, feature_sets=[Area()])
    assert table["area"][0] == np.count_nonzero(ko.read_scan(phantom_table.parent / "masks/phantom001.png").pixels)
