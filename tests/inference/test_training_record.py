import hashlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from keras_ovary.data.cache import load_arrays, pack_json, save_arrays
from keras_ovary.data.checks.duplicates import SIGNATURE_BYTES
from keras_ovary.inference.training_record import (
    SAME_IMAGE,
    SAME_PATIENT,
    SAME_PATIENT_AS_COPY,
    UNCONFIRMED_PATIENT,
    build_training_record,
    find_overlap,
    read_legacy_record,
)
from tests.copies import TRANSFORMS, compute_signatures, draw_speckle

PATIENT_IDS = ["007", "Smith-12", "ANONYMOUS"]


@pytest.fixture(scope="module")
def signatures():
    """Rows 0 to 2 are training scans, and rows 3 to 5 are not."""
    return compute_signatures(map(draw_speckle, range(6)))


@pytest.fixture(scope="module")
def record(signatures, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "record.safetensors"
    save_arrays(path, build_training_record(signatures[:3], PATIENT_IDS))
    return load_arrays(path)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformed_training_scan_is_recognised(record, name):
    queries = compute_signatures(TRANSFORMS[name](draw_speckle(seed)) for seed in (4, 1))
    assert find_overlap(record, queries, [None, None]) == {1: SAME_IMAGE}


def test_id_match_alone_reports_a_possible_clash_that_a_prefix_resolves(record, signatures):
    reasons = find_overlap(record, signatures[3:], ["7", " SMITH-12", "ANONYMOUS"])
    assert reasons == {0: UNCONFIRMED_PATIENT, 1: UNCONFIRMED_PATIENT}
    assert find_overlap(record, signatures[3:], ["oslo-7", "oslo-Smith-12", None]) == {}


def test_one_patient_with_both_matches_confirms_the_numbering(record, signatures):
    reasons = find_overlap(record, signatures[[0, 3, 4, 5]], ["7", "7", "smith-12", "8"])
    assert reasons == {0: SAME_IMAGE, 1: SAME_PATIENT, 2: SAME_PATIENT}


def test_other_views_of_a_renamed_training_patient_are_recognised(record, signatures):
    reasons = find_overlap(record, signatures[[3, 0, 4]], ["new-1", "NEW-1", "new-2"])
    assert reasons == {0: SAME_PATIENT_AS_COPY, 1: SAME_IMAGE}


def test_empty_inputs_and_unreadable_scans_match_nothing(record, signatures):
    unreadable = np.zeros((1, SIGNATURE_BYTES), np.int8)
    assert find_overlap(record, np.array([]), []) == {}
    assert find_overlap(build_training_record(signatures[:0], []), signatures[:1], ["7"]) == {}
    assert find_overlap(build_training_record(unreadable, [""]), unreadable, [""]) == {}


def test_record_holds_no_id_or_unsalted_hash_and_ignores_row_order(record, signatures):
    content = b"".join(array.tobytes() for array in record.values()).lower()
    assert b"smith" not in content
    assert hashlib.sha256(b"smith-12").digest()[:8].lower() not in content
    assert not set(record["patients"]) & set(build_training_record(signatures[3:], PATIENT_IDS)["patients"])
    np.testing.assert_equal(build_training_record(signatures[2::-1], PATIENT_IDS[::-1]), record)


def test_record_of_1700_scans_fits_in_one_and_a_half_megabytes():
    signatures = np.random.default_rng(0).integers(-128, 128, (1700, SIGNATURE_BYTES), np.int8)
    assert sum(array.nbytes for array in build_training_record(signatures, []).values()) < 1_500_000


def test_legacy_record_matches_images_and_training_patients(tmp_path, signatures):
    assert read_legacy_record(tmp_path) is None
    arrays = {"signatures": signatures[:2, :1296].copy(), "names": pack_json(["a.png", "=b.png"])}
    save_file(arrays, tmp_path / "trained-on.safetensors")
    (tmp_path / "splits.csv").write_text("image,case,patient\na.png,A,A\n'=b.png,B,B\nheld-out.png,C,C\n")
    copies = compute_signatures(TRANSFORMS[name](draw_speckle(1)) for name in ("halved", "mirrored", "rotated"))
    queries, patient_ids = np.concatenate([copies, signatures[3:]]), [None, None, None, "B", "C", None]
    expected = dict.fromkeys(range(3), SAME_IMAGE)
    assert find_overlap(read_legacy_record(tmp_path, include_patients=False), queries, patient_ids) == expected
    assert find_overlap(read_legacy_record(tmp_path), queries, patient_ids) == expected | {3: UNCONFIRMED_PATIENT}


def test_stored_record_still_matches(signatures):
    """Shared models hold records, so keypoints and id hashes must keep their definitions."""
    record = load_arrays(Path(__file__).with_name("training-record.safetensors"))
    copies = compute_signatures(TRANSFORMS[name](draw_speckle(0)) for name in ("cropped", "squared"))
    reasons = find_overlap(record, np.concatenate([copies, signatures[3:4]]), [None, None, "7"])
    assert reasons == {0: SAME_IMAGE, 1: SAME_IMAGE, 2: UNCONFIRMED_PATIENT}
