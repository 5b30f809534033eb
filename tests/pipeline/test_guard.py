from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st

from keras_ovary.data.loading import load_sample
from keras_ovary.data.sample import DECLINED, OK, Sample
from keras_ovary.data.tables.rows import Row
from keras_ovary.imaging import phantoms
from keras_ovary.imaging.appearance import compute_frame_features, measure_appearance
from keras_ovary.imaging.boxes import Box
from keras_ovary.imaging.pixels import resize_image, to_grey, to_uint8
from keras_ovary.pipeline.guard import BLANK, TOLERANCES, Guard
from keras_ovary.pipeline.step import Runtime
from keras_ovary.study.job import Job
from keras_ovary.study.parts.guard import AppearanceGuard
from keras_ovary.study.phantoms import write_phantoms

RUNTIME = Runtime(run_network=None)


def make_sample(frames, key="", **cells):
    return Sample(row=Row(name=key, image=Path("scan"), case="case", **cells), source_frames=frames)


def apply_guard(guard, frames, **cells):
    sample = make_sample(frames, **cells)
    guard.transform_sample(sample, RUNTIME)
    return sample


def fit_guard(scans):
    return Guard.fit([measure_appearance(frames) for frames in scans])


def count_declined(guard, scans):
    return sum(apply_guard(guard, frames).status == DECLINED for frames in scans)


def read_frames(table, max_count=40, sequence=None):
    rows = pd.read_csv(table)
    images = rows["image"][rows["sequence"] == sequence] if sequence else rows["image"]
    paths = [table.parent / image for image in images[:: max(len(images) // max_count, 1)][:max_count]]
    return [load_sample(Row(name="", image=path, case="")).source_frames for path in paths]


def draw_breast_phantoms(count):
    rng = np.random.default_rng(0)
    return [phantoms.draw_breast(rng.random(), rng)[0][None] for _ in range(count)]


def to_grey_stack(image):
    return to_grey(np.atleast_3d(image))[None, ..., None]


def draw_text_page(paper):
    page = np.full((600, 480), paper, np.uint8)
    for line in range(24):
        words = "Findings: a smooth oval mass, with no shadow behind it. " * 2
        cv2.putText(page, words[line:], (20, 30 + 23 * line), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 255 - paper)
    return to_grey_stack(page)


@pytest.fixture(scope="module")
def scans(shared):
    sets = {
        name: read_frames(shared / "data" / name / "manifest.csv")
        for name in ("breast-us", "breast-us-doppler", "ovary-us")
    }
    return sets | {"brain-mri": read_frames(shared / "data/brain-mri/manifest.csv", sequence="flair")}


@pytest.fixture(scope="module")
def guards(scans):
    return {name: fit_guard(actual) for name, actual in scans.items()}


@pytest.fixture(scope="module")
def phantom_guard():
    return fit_guard(draw_breast_phantoms(20))


@pytest.mark.parametrize(
    ("training_set", "test_set"), [("breast-us", "breast-us-doppler"), ("breast-us-doppler", "breast-us")]
)
def test_breast_scans_of_another_hospital_pass(guards, scans, training_set, test_set):
    assert count_declined(guards[training_set], scans[test_set]) == 0


@pytest.mark.parametrize(
    ("training_set", "test_set", "min_declined"),
    [
        ("breast-us", "ovary-us", 36),
        ("ovary-us", "breast-us", 32),
        ("breast-us", "brain-mri", 40),
        ("ovary-us", "brain-mri", 39),
        ("brain-mri", "breast-us", 40),
        ("brain-mri", "ovary-us", 39),
    ],
)
def test_most_of_40_scans_of_another_organ_are_declined(guards, scans, training_set, test_set, min_declined):
    assert count_declined(guards[training_set], scans[test_set]) >= min_declined


@pytest.mark.parametrize(
    "resave",
    [
        lambda frame: resize_image(frame, len(frame) // 2, frame.shape[1] // 2),
        lambda frame: frame[:, ::-1] // 2,
        lambda frame: frame[::-1],
        lambda frame: to_uint8(to_grey(frame)[..., None] * np.array([1.25, 0.95, 0.6])),
        lambda frame: np.pad(frame, ((90, 40), (150, 60), (0, 0))),
        lambda frame: np.pad(frame, ((90, 40), (150, 60), (0, 0)), constant_values=255),
    ],
    ids=["halved", "mirrored and dark", "upside down", "sepia", "black border", "white border"],
)
@pytest.mark.parametrize("name", ["breast-us", "ovary-us"])
def test_resaved_scan_passes(guards, scans, name, resave):
    assert count_declined(guards[name], [resave(frames[0])[None] for frames in scans[name][::5]]) == 0


@pytest.mark.parametrize("name", ["breast-us", "ovary-us", "brain-mri"])
def test_photographs_text_and_noise_are_declined(guards, name):
    photographs = [skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea()]
    noise = np.random.default_rng(0).integers(0, 256, (300, 300), np.uint8)
    others = [to_grey_stack(image) for image in (*photographs, skimage.data.gravel(), noise)]
    images = [*(image[None] for image in photographs), *others, draw_text_page(0), draw_text_page(255)]
    assert count_declined(guards[name], images) == len(images)


def test_tight_roi_is_judged_with_scan_round_it(guards, scans):
    volume, roi = scans["brain-mri"][0], Box(44, 44, 40, 40)
    assert apply_guard(guards["brain-mri"], volume[:, *roi.slices]).status == DECLINED
    assert apply_guard(guards["brain-mri"], volume, roi=roi).status == OK
    assert apply_guard(guards["breast-us"], volume, roi=roi).status == DECLINED


def test_roi_does_not_make_declined_scan_pass(phantom_guard):
    frames, roi = to_grey_stack(skimage.data.astronaut()), Box(100, 100, 160, 144)
    frames[:, *roi.slices] = resize_image(draw_breast_phantoms(1)[0][0], roi.height, roi.width)
    assert apply_guard(phantom_guard, frames[:, *roi.slices]).status == OK
    assert apply_guard(phantom_guard, frames, roi=roi).reason == apply_guard(phantom_guard, frames).reason != ""


def test_blank_roi_is_declined(phantom_guard):
    frames = np.pad(draw_breast_phantoms(1)[0], ((0, 0), (40, 0), (0, 0), (0, 0)))
    assert apply_guard(phantom_guard, frames).status == OK
    assert apply_guard(phantom_guard, frames, roi=Box(0, 0, 40, 40)).reason == BLANK


@pytest.mark.parametrize("apex", [150, 300, 600])
def test_fan_is_angle_of_beams(apex):
    """Arcs around an apex that many pixels above the middle of an image 300 wide."""
    y, x = np.indices((300, 300), np.float32) - 150
    echoes = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(1000, 1000)), (0, 0), 5, sigmaY=1)
    arcs = cv2.remap(echoes, 500 + apex * np.arctan2(x, y + apex), np.hypot(x, y + apex), cv2.INTER_LINEAR)
    frame = to_uint8(110 + 30 * arcs / arcs.std())[..., None]
    assert compute_frame_features(frame)["fan"] == pytest.approx(np.arctan(150 / apex), abs=0.06)


@pytest.mark.parametrize("kind", ["breast", "ovary", "skin", "mri"])
def test_small_cohort_keeps_its_own_test_scans(kind, tmp_path):
    actual = read_frames(write_phantoms(kind, tmp_path, patients=30, seed=1), 30, "t2" if kind == "mri" else None)
    assert count_declined(fit_guard(actual[:8]), actual[8:]) == 0


def test_outliers_among_training_scans_do_not_open_guard():
    outliers = [skimage.data.astronaut()[None], np.zeros((1, 64, 64, 1), np.uint8)]
    assert count_declined(fit_guard(draw_breast_phantoms(18) + outliers), outliers) == 2


@given(shade=st.integers(0, 255), noise=st.floats(0, 1.5))
def test_blank_frame_of_any_shade_is_declined(phantom_guard, shade, noise):
    sample = apply_guard(phantom_guard, to_uint8(np.random.default_rng(0).normal(shade, noise, (1, 120, 160, 1))))
    assert (sample.status, sample.reason) == (DECLINED, BLANK)


@given(rows=st.integers(1, 60), columns=st.integers(1, 900), channels=st.sampled_from([1, 3]), lit=st.floats(0, 1))
def test_any_image_is_blank_or_has_every_feature(rows, columns, channels, lit):
    frame = (np.random.default_rng(0).random((rows, columns, channels)) < lit) * np.uint8(255)
    features = compute_frame_features(frame)
    assert set(features) in (set(), set(TOLERANCES))
    assert np.isfinite(list(features.values())).all()


def test_blank_frames_of_clip_are_skipped(phantom_guard):
    frames = draw_breast_phantoms(1)[0]
    assert apply_guard(phantom_guard, np.pad(frames, ((6, 1), (0, 0), (0, 0), (0, 0)))).status == OK


def test_reason_names_what_is_unfamiliar(guards, scans):
    assert "curved or endocavitary probe" in apply_guard(guards["breast-us"], scans["ovary-us"][0]).reason
    assert "lacks the ultrasound speckle" in apply_guard(guards["breast-us"], scans["brain-mri"][0]).reason


def test_guard_is_fitted_on_rows_of_its_job_alone():
    actual = draw_breast_phantoms(12) + [skimage.data.astronaut()[None]] * 12
    source = SimpleNamespace(load=lambda index: make_sample(actual[index], str(index)), runtime=RUNTIME)
    rows = {"train": tuple(range(9)), "validation": (9, 10, 11)}
    guard = AppearanceGuard().fit_fold(
        Job(name="", seed=0, classes=(), source=source, model_cache=None, directory=Path(), **rows)
    )
    np.testing.assert_array_equal(guard.high, fit_guard(actual[:12]).high)
    assert apply_guard(guard, actual[-1]).status == DECLINED
