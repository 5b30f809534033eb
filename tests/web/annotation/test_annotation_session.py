import json
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from keras_ovary.data.loading import load_sample
from keras_ovary.data.mask_sources import describe_mask_sources
from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.cohort import read_cohort
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal
from keras_ovary.imaging.boxes import Box, find_bounding_box
from keras_ovary.web.annotation import session as session_module
from keras_ovary.web.annotation.proposals import Proposer, compute_expected_dice, fit_outline_to_box
from keras_ovary.web.annotation.session import open_session

SQUARE = [[0, 0], [10, 0], [10, 10], [0, 10]]


def get_scan_id(session, text):
    return next(scan_id for scan_id, row in session.rows.items() if text in row.name)


def apply_action(session, name, kind, frame=0, **arguments):
    revision = session.records[scan_id := get_scan_id(session, name)].revision
    session.apply_action(scan_id, {"kind": kind, "frame": frame, "revision": revision, **arguments})


def test_unreviewed_proposals_are_not_masks_and_cells_stay_text(table, start_session, read_output, lesion):
    session = start_session(table)
    cells, masks = read_output()
    assert masks == [None] * 3
    assert cells[["Patient", "Note", "mask_source"]].values.tolist()[1] == ["001", "1.50", "proposed"]
    assert np.array_equal(np.asarray(Image.open(session.directory / cells["proposed_mask"][0])) > 0, lesion)


def test_least_certain_scan_is_next_and_first_scan_waits_for_one_proposal(table, start_session):
    session = start_session(table, is_prepared=False)
    assert [session.find_next_scan()] == list(session.records)
    session, order = start_session(table), []
    while scan_id := session.find_next_scan(order):
        order.append(scan_id)
    assert [session.rows[scan_id].patient for scan_id in order] == ["001", "002", "000"]


@pytest.mark.parametrize(
    ("actions", "source", "area"),
    [
        ([("accept", {})], "accepted", 600),
        ([("no_lesion", {})], "no_lesion", 0),
        ([("polygon", {"points": SQUARE}), ("accept", {})], "corrected", 700),
        ([("brush", {"points": [[40, 30]], "radius": 1, "erase": True}), ("accept", {})], "corrected", 595),
        ([("brush", {"points": [[40, 30]], "radius": 2}), ("accept", {})], "accepted", 600),
        ([("clear", {}), ("polygon", {"points": SQUARE}), ("accept", {})], "drawn", 100),
        ([("clear", {}), ("box", {"points": [[9, 9], [4, 5]]}), ("accept", {})], "corrected", 20),
        ([("no_lesion", {}), ("undo", {}), ("accept", {})], "accepted", 600),
        ([("accept", {}), ("undo", {})], "proposed", None),
        ([("polygon", {"points": SQUARE})], "proposed", None),
    ],
)
def test_table_records_each_masks_source(table, start_session, read_output, actions, source, area):
    session = start_session(table)
    for kind, arguments in actions:
        apply_action(session, "-0", kind, **arguments)
    cells, (mask, *_) = read_output()
    assert (cells["mask_source"][0], None if mask is None else mask.sum()) == (source, area)


def test_report_caveat_counts_only_rows_with_masks(table, start_session):
    session = start_session(table)
    assert describe_mask_sources(read_cohort(session.directory / "cohort.csv").rows) == []
    apply_action(session, "-0", "accept")
    apply_action(session, "-1", "no_lesion")
    (caveat,) = describe_mask_sources(read_cohort(session.directory / "cohort.csv").rows)
    assert "2 reference masks: 1 proposed by a model and accepted unchanged, 1 marked as" in caveat


def test_given_mask_stays_until_its_replacement_is_accepted(table, start_session, read_output, lesion):
    Image.fromarray(lesion[::-1]).save(given_path := table.with_name("given.png"))
    table.write_text("File,mask,excluded\nmalignant-0.png,given.png,\nmalignant-1.png,,no consent\n")
    content, session = given_path.read_bytes(), start_session(table, columns={"image": "File"})
    assert session.find_next_scan() is None
    apply_action(session, "-0", "polygon", points=SQUARE)
    session.write_table()
    assert read_output()[0][["image", "mask", "mask_source", "excluded"]].values.tolist() == [
        ["../data/malignant-0.png", "../data/given.png", "given", ""],
        ["../data/malignant-1.png", "", "", "no consent"],
    ]
    apply_action(session, "-0", "accept")
    assert read_output()[1][0].sum() == 700
    assert given_path.read_bytes() == content


def test_given_mask_with_mask_value_needs_no_option_afterwards(table, start_session, read_output, lesion):
    Image.fromarray((lesion + 2 * lesion[::-1]).astype(np.uint8)).save(table.with_name("given.png"))
    table.write_text("image,mask\nmalignant-0.png,given.png\n")
    start_session(table, is_prepared=False, mask_values=["2"])
    assert np.array_equal(read_output()[1][0][0], lesion[::-1])


def test_annotating_an_output_again_keeps_its_sources(table, start_session, tmp_path, proposer):
    apply_action(start_session(table), "-0", "accept")
    with open_session(tmp_path / "out/cohort.csv", tmp_path / "second", proposer, TableOptions()):
        assert read_cohort(tmp_path / "second/cohort.csv").rows[0].cells["mask_source"] == "accepted"
    with pytest.raises(Refusal, match="inside the output directory"):
        start_session(tmp_path / "out/cohort.csv")


def test_unreadable_scan_is_excluded_until_it_is_repaired(table, start_session, read_output):
    content = (path := table.with_name("malignant-1.png")).read_bytes()
    path.write_bytes(content[:60])
    session = start_session(table)
    assert "malignant-1.png" in session.errors[get_scan_id(session, "-1")]
    assert session.find_next_scan() == get_scan_id(session, "-2")
    assert read_output()[0]["excluded"].tolist() == ["", "unreadable", ""]
    path.write_bytes(content)
    assert start_session(table).count_statuses() == {"pending": 3}


def test_resume_follows_reordered_rows_and_rejects_changed_pixels(table, start_session, read_output, lesion):
    apply_action(start_session(table), "-0", "accept")
    header, *lines = table.read_text().splitlines()
    table.write_text("\n".join([header, *lines[::-1]]))
    table.with_name("malignant-0.png").touch()
    start_session(table)
    assert read_output()[0]["mask_source"].tolist() == ["proposed", "proposed", "accepted"]
    Image.fromarray(lesion).save(table.with_name("malignant-0.png"))
    with pytest.raises(Refusal, match="differs from the one that was outlined"):
        start_session(table)


def test_resume_writes_a_mask_that_was_interrupted(table, start_session, read_output, monkeypatch):
    apply_action(session := start_session(table), "-0", "accept")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(session_module, "write_mask", lambda *arguments: 1 / 0)
        apply_action(session, "-0", "no_lesion")
    start_session(table)
    cells, masks = read_output()
    assert (cells["mask_source"][0], masks[0].sum()) == ("no_lesion", 0)


def test_users_files_in_the_output_directory_are_kept(table, start_session, tmp_path, proposer):
    (tmp_path / "used/masks").mkdir(parents=True)
    with (
        pytest.raises(Refusal, match="never overwritten"),
        open_session(table, tmp_path / "used", proposer, TableOptions()),
    ):
        pass
    session = start_session(table)
    with (
        pytest.raises(Refusal, match="Another process"),
        open_session(table, session.directory, proposer, TableOptions()),
    ):
        pass
    (session.directory / "cohort.csv").write_text("edited")
    apply_action(session, "-0", "accept")
    assert (session.directory / "cohort-edited-1.csv").read_text() == "edited"


def test_class_directories_fill_the_labels(table, start_session, read_output):
    start_session(table.parent)
    assert read_output()[0]["label"].tolist() == [""] * 3
    for path, label in zip(sorted(table.parent.glob("*.png")), ["benign", "benign", "malignant"], strict=True):
        (table.parent / label).mkdir(exist_ok=True)
        path.rename(table.parent / label / path.name)
    start_session(table.parent)
    assert read_output()[0]["label"].tolist() == ["benign", "benign", "malignant"]


def test_volume_mask_has_the_scans_geometry(tmp_path, start_session, read_output):
    voxels = np.zeros((4, 20, 30), np.int16)
    voxels[1, 2:6, 3:9] = 900
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((0.5, 0.7, 3.0))
    image.SetDirection((-1, 0, 0, 0, -1, 0, 0, 0, 1))
    (tmp_path / "data").mkdir()
    sitk.WriteImage(image, tmp_path / "data/volume.nii.gz")
    session = start_session(tmp_path / "data")
    (record,) = session.records.values()
    apply_action(session, "volume", "accept", frame=next(index for index, mask in enumerate(record.masks) if mask))
    assert read_output()[1] == [None]
    apply_action(session, "volume", "no_lesion_elsewhere")
    mask = sitk.ReadImage(session.directory / read_output()[0]["mask"][0])
    assert np.array_equal(sitk.GetArrayFromImage(mask), voxels > 0)
    assert mask.GetDirection() + mask.GetSpacing() == pytest.approx(image.GetDirection() + image.GetSpacing())


def test_clip_mask_marks_only_the_frames_that_were_shown(tmp_path, start_session, write_dicom, lesion):
    write_dicom("data/clip.dcm", np.repeat(lesion[None], 30, axis=0).astype(np.uint8) * 200)
    session = start_session(tmp_path / "data")
    shown = load_sample(*session.rows.values())
    for index in range(len(shown.frames)):
        apply_action(session, "clip", "accept", frame=index)
    sample = load_sample(*read_cohort(session.directory / "cohort.csv", labelled=False).rows)
    assert sample.layout["frame_indices"] == shown.layout["frame_indices"]
    assert (sample.source_mask == lesion).all()


def test_api_rejects_stale_invalid_and_unauthorized_actions(table, start_session, serve_session, client):
    session, token = start_session(table), "0123456789abcdef"
    with serve_session(session, token) as url:
        assert client.get(f"{url}api/next").status_code == 401
        client.headers["Authorization"] = f"Bearer {token}"
        frame = client.get(f"{url}api/next").json()["frame"]
        assert "malignant" not in json.dumps(frame)

        def post_action(headers=None, **changes):
            action = {"kind": "accept", "frame": 0, "revision": frame["revision"]} | changes
            return client.post(f"{url}api/scans/{frame['id']}/actions", json=action, headers=headers).status_code

        assert post_action(headers={"Origin": "null"}) == 403
        for changes in (
            {"frame": 1},
            {"kind": "undo"},
            {"kind": ["box"]},
            {"kind": "box", "points": [[1, 1], [2, 50]]},
            {"kind": "box", "points": [[1, 1], [101, 50]]},
            {"kind": "brush", "points": [[1, 1]], "radius": "2"},
            {"kind": "polygon", "points": [[1, 1], [2], [3, 3]]},
        ):
            assert post_action(**changes) == 422, changes
        assert [post_action(), post_action()] == [200, 409]
    assert session.count_statuses() == {"accepted": 1, "pending": 2}


def test_killed_command_resumes_with_every_action(tmp_path, scans, models, client):
    (tmp_path / "scans.csv").write_text("\n".join(["image", *map(str, scans)]))
    command = [sys.executable, "-m", "keras_ovary", "annotate", "scans.csv", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            frame = client.get(f"{url}api/next").json()["frame"]
            for action in {"kind": "box", "points": [[20, 30], [70, 60]]}, {"kind": "accept"}:
                body = action | {"frame": 0, "revision": frame["revision"]}
                frame = client.post(f"{url}api/scans/{frame['id']}/actions", json=body).json()
        finally:
            process.kill()
    directory = tmp_path / "scans-annotations"
    (row,) = (row for row in read_cohort(directory / "cohort.csv", labelled=False).rows if row.mask)
    assert find_bounding_box(load_sample(row).source_mask[0]) == Box(20, 30, 50, 30)
    with open_session(tmp_path / "scans.csv", directory, Proposer(models.box), TableOptions()) as session:
        assert session.count_statuses() == {"corrected": 1, "pending": 1}


def test_declined_scan_has_no_proposal_but_takes_a_box():
    sample = Sample(row=Row(name="a", image="a.png", case="a"), source_frames=np.zeros((1, 90, 120, 1), np.uint8))
    proposer = Proposer("breast_ultrasound")
    proposal = proposer.propose_outline(sample)
    assert not proposal.mask.any()
    assert "declined" in proposal.reason
    assert find_bounding_box(proposer.outline_box(sample, 0, Box(5, 8, 40, 30))) == Box(5, 8, 40, 30)


def test_box_outline_follows_a_confident_network():
    triangle = np.tri(60, dtype=bool)
    mask = fit_outline_to_box(triangle.astype(np.float32))
    prior_mask = fit_outline_to_box(np.full((60, 60), 0.5))
    assert 4 * (mask != triangle).sum() < (prior_mask != triangle).sum()
    assert find_bounding_box(mask) == Box(0, 0, 60, 60)


def test_certainty_is_the_expected_dice():
    assert compute_expected_dice(np.array([20.0, -20.0])) == pytest.approx(1)
    assert compute_expected_dice(np.log([3, 1 / 3])) == pytest.approx(0.75)


def test_table_without_any_existing_scan_is_rejected(table, start_session, tmp_path):
    with pytest.raises(Refusal, match=r"No scan of .* exists"):
        start_session(table, image_folder=tmp_path)
    assert not (tmp_path / "out").exists()
