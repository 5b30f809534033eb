import hashlib
from dataclasses import replace

import cv2
import numpy as np
import pytest

from keras_ovary import read_cohort
from keras_ovary.data.checks.duplicates import compute_signature, find_copies, get_pixel_digests
from keras_ovary.data.loading import load_sample
from tests.copies import TRANSFORMS, compute_signatures, draw_speckle, resave_as_jpeg


@pytest.fixture(scope="module")
def real_scans(shared):
    paths = sorted((shared / "data/breast-us/images").glob("case???.png"))[:30]
    return [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformed_copy_matches_only_its_original(name):
    images = [draw_speckle(seed) for seed in range(3)]
    assert find_copies(compute_signatures([*images, TRANSFORMS[name](images[1])])) == [(1, 3)]


def test_real_scans_match_only_their_transformed_copies(real_scans):
    transforms = list(TRANSFORMS.values())
    copies = [transforms[index % len(transforms)](scan) for index, scan in enumerate(real_scans)]
    assert find_copies(compute_signatures([*real_scans, *copies])) == [(index, index + 30) for index in range(30)]


@pytest.mark.parametrize("template", ["textured", "text on black", "text on grey"])
def test_shared_screen_layout_is_not_a_match(shared, load, real_scans, template):
    layout = load(shared / "reference/readers/dicom/examples_jpeg2k.dcm").source_frames[0, ..., 1].copy()
    if template != "textured":
        layout[100:340] = np.tile(layout[20:100], (3, 1))
        layout = np.maximum(layout, 60 * (template == "text on grey"))
        layout[-8:] = 0
    screens = [layout.copy() for _ in real_scans]
    for screen, scan in zip(screens, real_scans, strict=True):
        screen[160:280, 240:400] = cv2.resize(scan, (160, 120), interpolation=cv2.INTER_AREA)
    assert find_copies(compute_signatures(resave_as_jpeg(screen, 75) for screen in screens)) == []


def test_known_repeats_under_two_patients_are_the_only_matches_across_patients(shared):
    rows = read_cohort(shared / "data/breast-us-doppler/manifest.csv").rows
    rows = [row for index, row in enumerate(rows) if row.patient in ("CHCO", "CHVI") or index % 6 == 0]
    pairs = find_copies(np.array([compute_signature(load_sample(replace(row, mask=None))) for row in rows]))
    patients = [(rows[first].patient, rows[other].patient) for first, other in pairs]
    assert [pair for pair in patients if pair[0] != pair[1]] == [("CHCO", "CHVI")] * 3


def test_pair_count_is_linear_in_the_number_of_copies():
    noise = np.random.default_rng(0).integers(-2, 3, (40, *draw_speckle(0).shape))
    signatures = compute_signatures([*(draw_speckle(0) + noise).clip(0, 255).astype(np.uint8), draw_speckle(1)])
    assert find_copies(signatures) == [(0, frame) for frame in range(1, 40)]
    assert len(find_copies(np.repeat(signatures[:1], 3000, axis=0))) == 2999


def test_unreadable_and_textureless_scans_match_only_by_digest():
    shapes = (1, 1), (1, 900), (700, 2), (50, 60), (50, 61), (50, 60)
    signatures = compute_signatures([np.full(shape, 90, np.uint8) for shape in shapes])
    assert find_copies(signatures) == [(3, 5)]
    assert find_copies(np.zeros_like(signatures)) == find_copies(signatures[:0]) == []


def test_pixel_digest_keeps_the_definition_that_stored_runs_hold():
    image = draw_speckle(0)
    expected = hashlib.sha256(b"(1, 150, 200, 1)" + image.tobytes()).digest()[:16]
    assert get_pixel_digests(compute_signatures([image])) == [expected]
