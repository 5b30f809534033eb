import io
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_ovary as ko
from keras_ovary.files import format_csv
from keras_ovary.networks.executors import create_executor
from keras_ovary.pipeline.storage import load_pipeline, save_pipeline
from keras_ovary.study.phantoms import write_phantoms


@pytest.fixture(scope="module")
def external_table(tmp_path_factory):
    path = write_phantoms("breast", tmp_path_factory.mktemp("external_table"), patients=10, seed=11)
    table = pd.read_csv(path)
    table.assign(patient="external-" + table["patient"]).to_csv(path, index=False)
    return path


@pytest.fixture
def model(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.model, tmp_path / "model")


def list_imported_modules(*arguments):
    """The modules that the command loads in a new process, and what it prints."""
    script = (
        "import sys; from keras_ovary.cli import main; main(sys.argv[1:], standalone_mode=False);"
        "print(*sys.modules, file=sys.stderr)"
    )
    result = subprocess.run([sys.executable, "-c", script, "predict", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(result.stderr.splitlines()[-1].split()), pd.read_csv(io.StringIO(result.stdout))


def test_predicting_imports_nothing_heavy(tiny_run, external_table):
    modules, cases = list_imported_modules(tiny_run.model, external_table)
    assert not modules & {"keras", "tensorflow", "sklearn", "scipy.stats", "statsmodels", "matplotlib"}
    assert len(cases) == 10


def test_image_needs_neither_pandas_nor_scipy_unless_graph_is_cut(tmp_path):
    released = Path(__file__).parents[1] / "pipeline/released/format-1-unet"
    modules, cases = list_imported_modules(
        released, released / "images/phantom001.png", *["--box", "30", "30", "60", "50", "--out"], tmp_path
    )
    assert not modules & {"pandas", "scipy"}
    assert list(cases["status"]) == ["ok"]


def test_printed_table_is_data_frame_and_runs_no_formula(tiny_run, external_table, tmp_path, cli):
    pd.read_csv(external_table).assign(note='=1+1,"a"').to_csv(tmp_path / "t.csv", index=False)
    printed = cli(
        "predict", tiny_run.model, tmp_path / "t.csv", "--image-folder", external_table.parent, "--keep", "note"
    )
    options = ko.TableOptions(image_folder=external_table.parent, keep=["note"])
    assert printed.stdout == format_csv(ko.predict(tiny_run.model, tmp_path / "t.csv", options=options).cases)
    assert set(pd.read_csv(io.StringIO(printed.stdout))["note"]) == {'\'=1+1,"a"'}


def test_threads_that_share_networks_get_their_own_answers(tiny_run):
    networks = create_executor(load_pipeline(tiny_run.model), callers=2)
    batches = np.random.default_rng(0).uniform(0, 255, (40, 3, 32, 32, 3)).astype(np.float32)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda images: networks("resnet", images)["logits"], batches))
    np.testing.assert_array_equal(together, [networks("resnet", images)["logits"] for images in batches])


def test_every_prediction_names_organ(model, external_table, tmp_path, cli):
    pipeline = load_pipeline(model).pipeline
    save_pipeline(replace(pipeline, metadata=replace(pipeline.metadata, organ="breast")), model, "keras")
    result = cli("predict", model, external_table.parent / "images", "--out", tmp_path / "out")
    assert "organ: breast" in result.stderr
    for table in io.StringIO(result.stdout), tmp_path / "out/images.csv":
        assert set(pd.read_csv(table)["organ"]) == {"breast"}


@pytest.mark.parametrize("blanks", [8, 10])
def test_validation_on_mostly_declined_scans_says_so(tiny_run, external_table, tmp_path, cli, blanks):
    table = shutil.copytree(external_table.parent, tmp_path / "scans") / "cohort.csv"
    for name in pd.read_csv(table)["image"][:blanks]:
        Image.new("L", Image.open(table.parent / name).size).save(table.parent / name)
    result = cli("predict", tiny_run.model, table, "--out", tmp_path / "out", "--explain")
    assert result.exit_code == 0
    assert f"declined {blanks} of 10" in result.stderr
    assert "Declined images/phantom001.png: The image is blank" in result.stderr
    assert pd.read_csv(tmp_path / "out/images.csv")["reason"].count() == blanks
    pages = [page.read_text() for page in tmp_path.glob("out/report.html")]
    assert ["declined 8 of 10" in page for page in pages] == [True] * (blanks < 10)


def test_one_image_in_any_format_gets_one_prediction(tiny_run, external_table, tmp_path):
    grey = Image.open(next(external_table.parent.glob("images/*"))).convert("L")
    forms = {"a.png": "L", "b.png": "RGB", "c.png": "RGBA", "d.png": "P", "e.bmp": "RGB", "f.tiff": "L"}
    for name, mode in forms.items():
        grey.convert(mode).save(tmp_path / name)
    cases = ko.predict(tiny_run.model, tmp_path).cases
    assert (len(cases), cases["p_malignant"].nunique()) == (6, 1)


def test_blank_frame_gets_no_diagnosis_and_empty_mask(tiny_run, tmp_path):
    Image.new("L", (90, 70)).save(tmp_path / "blank.png")
    prediction = ko.predict(tiny_run.model, tmp_path / "blank.png", out=tmp_path / "out")
    assert prediction.cases[["status", "decision"]].values.tolist() == [["declined", "inconclusive"]]
    mask = np.array(Image.open(tmp_path / "out" / prediction.images["predicted_mask"][0]))
    assert (mask.shape, mask.any()) == ((70, 90), False)


def test_equal_file_names_get_mask_each(tiny_run, external_table, tmp_path):
    for directory, scan in zip("ab", sorted(external_table.parent.glob("images/*")), strict=False):
        (tmp_path / "scans" / directory).mkdir(parents=True)
        shutil.copy(scan, tmp_path / "scans" / directory / "img.png")
    ko.predict(tiny_run.model, tmp_path / "scans", out=tmp_path / "out")
    assert len({path.read_bytes() for path in (tmp_path / "out/masks").iterdir()}) == 2


def test_labelled_table_is_validated_without_scans_that_were_trained_on(
    tiny_run, external_table, phantom_table, tmp_path
):
    table = shutil.copytree(external_table.parent, tmp_path / "scans") / "cohort.csv"
    copied, original = pd.read_csv(table)["image"][0], pd.read_csv(phantom_table)["image"][5]
    Image.open(phantom_table.parent / original).save(table.parent / copied, "JPEG", quality=92)
    prediction = ko.predict(tiny_run.model, table, out=tmp_path / "out", explain=True)
    assert list(prediction.trained_on) == [copied]
    assert (len(prediction.cases), prediction.metrics["cases"]) == (10, 9)
    assert "external validation" in (tmp_path / "out/report.html").read_text()
    assert len(list((tmp_path / "out/heat").iterdir())) == 10


def test_table_that_lacks_class_has_no_auc_and_says_why(tiny_run, external_table, tmp_path):
    options = ko.TableOptions(where=["label=malignant"])
    metrics = ko.predict(tiny_run.model, external_table, out=tmp_path / "out", options=options).metrics
    assert metrics["auc"]["value"] is None
    assert metrics["auc"]["why"]


def test_unreadable_scan_keeps_its_row_and_exits_1(tiny_run, external_table, tmp_path, cli):
    scans = shutil.copytree(external_table.parent / "images", tmp_path / "scans")
    (scans / "phantom003.png").write_bytes((scans / "phantom003.png").read_bytes()[:900])
    result = cli("predict", tiny_run.model, scans, "--out", tmp_path / "out", "--explain")
    assert (result.exit_code, "phantom003.png" in result.stderr) == (1, True)
    cases = pd.read_csv(tmp_path / "out/predictions.csv")
    assert cases["status"].tolist() == ["ok"] * 2 + ["unreadable"] + ["ok"] * 7
    assert (cases["decision"][2], cases["p_malignant"].count()) == ("inconclusive", 9)
    with pytest.raises(ko.Refusal, match="phantom003"):
        ko.predict(tiny_run.model, scans / "phantom003.png")


def test_arrays_scans_and_data_frames_predict_as_files_do(tiny_run, external_table):
    path = external_table.parent / "images/phantom001.png"
    inputs = [path, np.array(Image.open(path)), ko.read_scan(path), pd.DataFrame({"image": [str(path)], "case": ["x"]})]
    prediction = ko.predict(tiny_run.model, inputs)
    assert (len(prediction.cases), prediction.cases["p_malignant"].nunique(dropna=False)) == (4, 1)
    assert "<table" in prediction._repr_html_()


def test_copied_model_recognises_other_views_of_its_patients(model, external_table, phantom_table, tmp_path):
    table = pd.read_csv(external_table)
    table.loc[:3, "patient"] = pd.read_csv(phantom_table)["patient"][:4].str.upper()
    options = ko.TableOptions(image_folder=external_table.parent)
    prediction = ko.predict(model, table, out=tmp_path / "out", options=options)
    assert (list(prediction.trained_on), prediction.metrics["cases"]) == (list(table["image"][:4]), 6)


def test_stated_positive_class_reaches_validation_and_table(tiny_run, external_table, tmp_path):
    prediction = ko.predict(
        tiny_run.model, external_table, out=tmp_path / "out", options=ko.TableOptions(positive="benign")
    )
    assert ko.evaluate(prediction.cases)["positive"] == prediction.metrics["positive"] == "benign"


def test_explain_is_rejected_for_model_without_heat_maps(tmp_path):
    released = Path(__file__).parents[1] / "pipeline/released/format-1-graph-cut"
    with pytest.raises(ko.Refusal, match="--explain"):
        ko.predict(released, released / "scans.csv", out=tmp_path / "out", explain=True)


def test_model_without_tflite_files_derives_them_on_first_use(tiny_run, model, external_table):
    (model / "networks/resnet.tflite").unlink()
    derived, original = (
        ko.predict(directory, external_table).cases["p_malignant"] for directory in (model, tiny_run.model)
    )
    np.testing.assert_allclose(derived, original, atol=1e-6)
    assert (model / "networks/resnet.tflite").exists()


def test_case_has_one_label_which_its_first_row_may_give(tiny_run, external_table, tmp_path):
    def predict(labels, name):
        pd.read_csv(external_table).assign(patient=list("aabbccddee"), label=labels).to_csv(
            tmp_path / "t.csv", index=False
        )
        options = ko.TableOptions(image_folder=external_table.parent)
        return ko.predict(tiny_run.model, tmp_path / "t.csv", out=tmp_path / name, options=options)

    assert predict(["benign", "", "malignant", "", "normal", "", "benign", "", "", ""], "sparse").metrics["cases"] == 3
    with pytest.raises(ko.Refusal, match="has the labels"):
        predict(["benign", "malignant"] * 5, "conflict")


def test_roi_confines_every_recipe(tiny_run, external_table, tmp_path):
    scan = np.array(Image.open(next(external_table.parent.glob("images/*"))))
    Image.fromarray(np.hstack([scan, scan])).save(tmp_path / "panes.png")
    rows, columns = scan.shape[:2]
    (tmp_path / "t.csv").write_text(f"image,roi\npanes.png,{columns} 0 {columns} {rows}\n")
    images = ko.predict(tiny_run.model, tmp_path / "t.csv", out=tmp_path / "out").images
    left, right = np.hsplit(np.array(Image.open(tmp_path / "out" / images["predicted_mask"][0])), 2)
    assert (left.any(), right.any()) == (False, True)


def test_sizes_are_those_of_the_predicted_outline_and_need_a_spacing(tiny_run, external_table, tmp_path):
    table = pd.read_csv(external_table).head(3).assign(patient=["a", "a", "b"], spacing_mm=[0.2, 0.5, None])
    table["image"] = [external_table.parent / name for name in table["image"]]
    prediction = ko.predict(tiny_run.model, table[["image", "patient", "spacing_mm"]], out=tmp_path / "out")
    pixel_counts = [np.count_nonzero(Image.open(tmp_path / "out" / name)) for name in prediction.images.predicted_mask]
    areas = np.multiply(pixel_counts, table["spacing_mm"] ** 2)
    assert list(prediction.images["size_area_mm2"]) == pytest.approx(list(areas), abs=0.01, nan_ok=True)
    assert list(prediction.cases["size_area_mm2"]) == pytest.approx([areas[:2].max(), np.nan], abs=0.01, nan_ok=True)
