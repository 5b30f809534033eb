import hashlib
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from keras_ovary import files
from keras_ovary.errors import Refusal
from keras_ovary.files import OUTPUT_MARKER, create_output_directory, is_output_directory, reserve_output_file

RELEASED_RUN = Path(__file__).parent / "pipeline/released/format-2-joint"
KILLED_WRITER = """
import os, pathlib, sys
from keras_ovary.files import create_output_directory
with create_output_directory(pathlib.Path(sys.argv[1])) as staging:
    (staging / "mask.png").touch()
    os._exit(0)
"""


def list_tree(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


@pytest.fixture(params=["missing", "empty"])
def target(request, tmp_path):
    if request.param == "empty":
        (tmp_path / "out[1]").mkdir()
    return tmp_path / "out[1]"


def test_retry_removes_only_its_own_stale_staging_directory(tmp_path, target):
    for path in target, tmp_path / "other-out[1]":
        subprocess.run([sys.executable, "-c", KILLED_WRITER, path], check=True)
    with create_output_directory(target) as staging:
        (staging / "table.csv").touch()
    (kept,) = tmp_path.rglob("mask.png")
    assert kept.parent.name.endswith("other-out[1]")
    assert list_tree(target) == [OUTPUT_MARKER, "table.csv"]
    assert [path for path in tmp_path.iterdir() if "other" not in path.name] == [target]


def test_output_directory_rejects_concurrent_and_later_writers(tmp_path, target):
    with create_output_directory(target) as staging:
        (staging / "table.csv").touch()
        with pytest.raises(Refusal, match="Another process"), create_output_directory(target):
            pass
    with pytest.raises(Refusal, match="already exists"), create_output_directory(target):
        pass
    assert list_tree(tmp_path) == ["out[1]", f"out[1]/{OUTPUT_MARKER}", "out[1]/table.csv"]


def test_failed_writer_leaves_nothing(tmp_path, target):
    expected = list_tree(tmp_path)
    for path in target, target / "new/deeper":
        with pytest.raises(KeyError), create_output_directory(path) as staging:
            (staging / "table.csv").touch()
            raise KeyError
        assert list_tree(tmp_path) == expected


def test_file_saved_into_the_target_meanwhile_is_not_overwritten(target):
    with pytest.raises(Refusal, match="already exists"), create_output_directory(target) as staging:
        (staging / "table.csv").write_text("result")
        target.mkdir(exist_ok=True)
        (target / "table.csv").write_text("user")
    assert list_tree(target) == ["table.csv"]
    assert (target / "table.csv").read_text() == "user"


def test_private_working_directory_keeps_its_inode_and_mode(tmp_path, monkeypatch):
    private = tmp_path / "private"
    private.mkdir(mode=0o700)
    inode = private.stat().st_ino
    monkeypatch.chdir(private)
    with create_output_directory(Path()) as staging:
        (staging / "table.csv").touch()
        assert list(tmp_path.iterdir()) == [private]
    assert Path("table.csv").is_file()
    assert (private.stat().st_ino, stat.S_IMODE(private.stat().st_mode)) == (inode, 0o700)


def test_output_file_rejects_concurrent_and_later_writers(tmp_path):
    path = tmp_path / "new/features.csv"
    with reserve_output_file(path):
        for second_writer in reserve_output_file, create_output_directory:
            with pytest.raises(Refusal, match="Another process"), second_writer(path):
                pass
        files.write_text(path, "first")
    with pytest.raises(Refusal, match="already exists"), reserve_output_file(path):
        pass
    assert list_tree(tmp_path) == ["new", "new/features.csv"]
    assert path.read_text() == "first"


def test_outputs_and_released_runs_are_recognised(target):
    with create_output_directory(target):
        pass
    assert all(map(is_output_directory, (target, RELEASED_RUN, RELEASED_RUN / "model")))
    assert not is_output_directory(target.parent)


def test_released_predictions_are_an_output_unless_copied_among_scans(tmp_path):
    (tmp_path / "predictions.csv").write_text("case,patient,fold,label,p_benign,p_malignant,decision,status\n")
    (tmp_path / "images.csv").write_text("image,case,p_benign,p_malignant,predicted_mask,patient\n")
    (tmp_path / "masks").mkdir()
    assert is_output_directory(tmp_path)
    (tmp_path / "scan.png").touch()
    assert not is_output_directory(tmp_path)


def test_user_files_with_output_names_are_not_an_output(tmp_path):
    for name in "run.json", "pipeline.json", "metrics.json", "predictions.csv", "images.csv", "report.html":
        (tmp_path / name).write_text('{"format_version": 1, "scanner": "A"}')
    assert not is_output_directory(tmp_path)
    assert not is_output_directory(tmp_path / "run.json")


def test_remove_temporary_files_keeps_user_drafts(tmp_path):
    (tmp_path / ".draft-20240101-paper.docx").touch()
    with files.write_atomically(tmp_path / "table.csv") as temporary_path:
        temporary_path.touch()
        shutil.copy(temporary_path, tmp_path / f"{temporary_path.name}.stale")
    files.remove_temporary_files(tmp_path)
    assert list_tree(tmp_path) == [".draft-20240101-paper.docx", "table.csv"]


def test_remove_path_does_not_follow_a_symbolic_link(tmp_path):
    files.write_text(tmp_path / "scans/a.png", "")
    (tmp_path / "link").symlink_to(tmp_path / "scans")
    files.remove_path(tmp_path / "link")
    assert list_tree(tmp_path) == ["scans", "scans/a.png"]


def test_compute_checksum_is_sha256(tmp_path):
    (tmp_path / "file").write_bytes(b"abc")
    assert files.compute_checksum(tmp_path / "file") == hashlib.sha256(b"abc").hexdigest()
