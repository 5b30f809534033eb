import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from keras_ovary.data.readers.scan import Scan
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.errors import Refusal
from keras_ovary.files import create_output_directory, is_output_directory, write_atomically, write_text
from keras_ovary.runs.directory import RunDirectory, fingerprint_cohort

RELEASED_RUN = Path(__file__).parents[1] / "pipeline/released/format-2-joint"
OUTPUTS = ("report.html", "masks/0-a.png", "tables/scores.csv", "phantoms/images/a.png")


def attempt_run(directory, content="result", *, is_interrupted=False):
    """Write files as a run does: caches, single outputs, and a directory that replaces its earlier version."""
    with directory.claim("fingerprint"):
        if directory.read_index()["status"] != "finished":
            directory.update_index(status="training")
            write_text(directory.work / "samples/0", content)
            for name in OUTPUTS[:-1]:
                write_text(directory.path / name, content)
            with write_atomically(directory.path / "phantoms", replace_directory=True) as staging:
                (staging / "images").mkdir(parents=True)
                (staging / "images/a.png").write_text(content)
            if is_interrupted:
                return
            directory.update_index(status="finished")
        directory.remove_work()


def add_user_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("user")


def read_files(directory):
    paths = [path for path in directory.path.rglob("*") if path.is_file() and path.name not in ("run.json", ".lock")]
    return {path.relative_to(directory.path).as_posix(): path.read_text() for path in paths}


@pytest.fixture
def directory(tmp_path):
    return RunDirectory(tmp_path / "runs/a")


def test_resumed_run_overwrites_its_own_files_and_removes_its_work(directory):
    attempt_run(directory, "stale", is_interrupted=True)
    assert is_output_directory(directory.path)
    attempt_run(directory)
    assert read_files(directory) == dict.fromkeys(OUTPUTS, "result")
    assert not (directory.path / "work").exists()


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_rerun_keeps_user_files_everywhere(directory, is_interrupted):
    attempt_run(directory, is_interrupted=is_interrupted)
    names = "work/notes.txt", "work/samples/0", "tables/mine.csv", "phantoms/images/mine.png", ".draft-20240101-a.txt"
    for name in names:
        add_user_file(directory.path / name)
    attempt_run(directory)
    assert read_files(directory) == dict.fromkeys(OUTPUTS, "result") | dict.fromkeys(names, "user")


def test_rerun_keeps_an_empty_user_work_directory(directory):
    attempt_run(directory)
    (directory.path / "work").mkdir()
    attempt_run(directory)
    assert (directory.path / "work").is_dir()


@pytest.mark.parametrize("name", [*OUTPUTS, "model/notes.txt"])
def test_user_file_with_an_output_name_is_not_overwritten(directory, name):
    attempt_run(directory, is_interrupted=True)
    add_user_file(directory.path / name)
    with pytest.raises(Refusal, match=f"{name.removesuffix('/notes.txt')} was not written by this run"):
        attempt_run(directory)
    assert (directory.path / name).read_text() == "user"
    (directory.path / name).unlink()
    shutil.rmtree(directory.model, ignore_errors=True)
    attempt_run(directory)
    assert read_files(directory) == dict.fromkeys(OUTPUTS, "result")


def test_run_rejected_before_training_removes_only_its_own_files(tmp_path, directory):
    with pytest.raises(Refusal, match="bad table"), directory.claim("fingerprint"):
        write_text(directory.work / "samples/0", "cache")
        raise Refusal("bad table")
    assert not list(tmp_path.iterdir())
    with pytest.raises(Refusal, match="bad table"), directory.claim("fingerprint"):
        add_user_file(directory.path / "work/notes.txt")
        raise Refusal("bad table")
    assert read_files(directory) == {"work/notes.txt": "user"}


@pytest.mark.parametrize("exists", [False, True])
def test_run_and_other_writers_exclude_each_other(directory, exists):
    if exists:
        directory.path.mkdir(parents=True)
    with create_output_directory(directory.path), pytest.raises(Refusal, match="Another process"):
        attempt_run(directory)
    shutil.rmtree(directory.path)
    with directory.claim("fingerprint"):
        with pytest.raises(Refusal, match="Another process"):
            attempt_run(directory)
        with pytest.raises(Refusal, match="already exists"), create_output_directory(directory.path):
            pass


def test_released_run_is_claimed_unchanged(directory):
    shutil.copytree(RELEASED_RUN, directory.path)
    add_user_file(directory.path / "work/notes.txt")
    expected = set(directory.path.rglob("*"))
    with directory.claim(directory.read_index()["fingerprint"]):
        directory.remove_work()
    assert set(directory.path.rglob("*")) - {directory.path / ".lock"} == expected


def test_fingerprint_depends_on_content_and_not_on_location(tmp_path):
    def fingerprint_row(**fields):
        return fingerprint_cohort(Cohort(source=tmp_path, rows=(Row(name="a", case="a", **fields),)))

    for name, content in {"a": "x", "b": "x", "c": "y"}.items():
        (tmp_path / name).write_text(content)
    assert (
        fingerprint_row(image=tmp_path / "a")
        == fingerprint_row(image=tmp_path / "b")
        != fingerprint_row(image=tmp_path / "c")
    )
    scan = Scan(pixels=np.zeros((1, 99, 99), np.uint8), frame_count=1)
    edited = replace(scan, pixels=scan.pixels.copy())
    assert fingerprint_row(image=Path("a"), scan=scan) == fingerprint_row(image=Path("b"), scan=edited)
    edited.pixels[0, 50, 50] = 1
    assert fingerprint_row(image=Path("a"), scan=scan) != fingerprint_row(image=Path("a"), scan=edited)
