"""A pipeline as a directory: `pipeline.json`, its arrays and its networks, each with a checksum."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from keras_ovary._version import __version__
from keras_ovary.data.sample import Arrays
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.files import compute_checksum, format_json, read_json, write_json
from keras_ovary.parallel import count_scan_threads, map_parallel

# Importing a step's module registers it.
from keras_ovary.pipeline import classify, clinical, guard, joint, locate, prepare  # noqa: F401
from keras_ovary.pipeline.format.coefficients import write_coefficients
from keras_ovary.pipeline.format.migration import migrate_index
from keras_ovary.pipeline.format.serialization import decode_value, encode_value
from keras_ovary.pipeline.pipeline import Pipeline

FORMAT_VERSION = 3
INDEX, ARRAYS, NETWORKS = "pipeline.json", "arrays.safetensors", "networks"
TRAINING_RECORD = "training-record.safetensors"
SUFFIXES = {"keras": ".weights.h5", "tflite": ".tflite", "savedmodel": ""}
MAX_INDEX_BYTES = 10_000_000
_DAMAGED = "{} is damaged: {}. Copy the whole directory again from where it was made."


@dataclass(frozen=True)
class StoredModel:
    directory: Path
    pipeline: Pipeline
    form: str
    """How its networks are stored: keras (the original), tflite or savedmodel."""
    format_version: int = FORMAT_VERSION

    def get_network_path(self, name: str, form: str | None = None) -> Path:
        return get_network_path(self.directory, name, form or self.form)

    def has_network(self, name: str, form: str) -> bool:
        """A derived file whose writer was killed before it recorded the checksum does not count."""
        path = self.get_network_path(name, form)
        is_listed = path.relative_to(self.directory).as_posix() in read_index(self.directory)["files"]
        return path.exists() and (is_listed or self.format_version < FORMAT_VERSION)

    def load_training_record(self) -> Arrays | None:
        path = self.directory / TRAINING_RECORD
        return dict(load_file(path)) if path.is_file() else None


def get_network_path(directory: Path, name: str, form: str) -> Path:
    return directory / NETWORKS / f"{name}{SUFFIXES[form]}"


def save_pipeline(pipeline: Pipeline, directory: Path, form: str, training_record: Arrays | None = None) -> StoredModel:
    """`directory` already holds the networks, in that `form`."""
    arrays: Arrays = {}
    content = encode_value(pipeline, arrays)
    (directory / ARRAYS).write_bytes(save(arrays))
    paths = [directory / ARRAYS, *sorted(path for path in (directory / NETWORKS).rglob("*") if path.is_file())]
    if training_record is not None:
        paths.append(directory / TRAINING_RECORD)
        paths[-1].write_bytes(save(training_record))
    write_coefficients(pipeline, directory)
    files = {path.relative_to(directory).as_posix(): _describe_file(path) for path in paths}
    header = {"format_version": FORMAT_VERSION, "written_by": __version__, "form": form}
    _write_index(directory, header | {"files": files, "pipeline": content})
    return StoredModel(directory, pipeline, form)


def record_checksum(stored: StoredModel, path: Path) -> None:
    """Add a file that was derived from the model, and that may be deleted. An earlier format is left as it is."""
    if stored.format_version == FORMAT_VERSION:
        index = read_index(stored.directory)
        index["files"][path.relative_to(stored.directory).as_posix()] = _describe_file(path) | {"derived": True}
        _write_index(stored.directory, index)


def list_packaged_models() -> dict[str, Path]:
    directory = Path(str(resources.files("keras_ovary.saved_models")))
    return {index.parent.name: index.parent for index in sorted(directory.glob(f"*/{INDEX}"))}


def read_index(directory: Path) -> dict[str, Any]:
    """`pipeline.json`, verified and in the current format."""
    path = directory / INDEX
    if path.stat().st_size > MAX_INDEX_BYTES:
        raise Refusal(_DAMAGED.format(path, f"it exceeds the limit of {MAX_INDEX_BYTES:,} bytes"))
    with _report_damage(path):
        index = read_json(path)
        if index["format_version"] > FORMAT_VERSION:
            raise Refusal(
                f"{path} has format {index['format_version']}, and this keras-ovary reads up to {FORMAT_VERSION}. "
                "Upgrade keras-ovary."
            )
        if index["format_version"] < FORMAT_VERSION:
            return migrate_index(index)
        if index.pop("checksum") != _compute_index_checksum(index):
            raise ValueError("its checksum does not match")
    return dict(index)


def load_pipeline(directory: Path) -> StoredModel:
    """Open a model, an export, a run's model, or a model that comes with the package."""
    if not directory.exists() and directory.parent in (Path(), Path("saved_models")):
        directory = list_packaged_models().get(directory.name, directory)
    if (directory / "model" / INDEX).is_file():
        directory = directory / "model"
    if not (directory / INDEX).is_file():
        raise Refusal(
            f"{directory} is not a model: it has no {INDEX}. Give a run's model/ directory, an export, "
            f"or the name of a packaged model: {', '.join(list_packaged_models())}."
        )
    index, threads = read_index(directory), count_scan_threads()
    errors = map_parallel(
        lambda name: _verify(directory / name, index["files"][name]), index["files"], threads, threads
    )
    raise_if_errors(filter(None, errors))
    with _report_damage(directory):
        pipeline = decode_value(index["pipeline"], load_file(directory / ARRAYS))
        has_valid_names = all(name.replace("-", "_").isidentifier() for name in pipeline.networks)
        if index["form"] not in SUFFIXES or not has_valid_names:
            raise ValueError("it names an unknown form or network")
    return StoredModel(directory, pipeline, index["form"], index["format_version"])


def _describe_file(path: Path) -> dict[str, Any]:
    return {"bytes": path.stat().st_size, "sha256": compute_checksum(path)}


def _verify(path: Path, expected: Mapping[str, Any]) -> str | None:
    if not path.is_file():
        return None if expected.get("derived") else _DAMAGED.format(path, "it is missing")
    if path.stat().st_size != expected["bytes"]:
        return _DAMAGED.format(path, f"it is not {expected['bytes']:,} bytes long")
    if "sha256" in expected and compute_checksum(path) != expected["sha256"]:
        return _DAMAGED.format(path, "its checksum does not match")
    return None


def _write_index(directory: Path, index: dict[str, Any]) -> None:
    write_json(directory / INDEX, index | {"checksum": _compute_index_checksum(json.loads(format_json(index)))})


def _compute_index_checksum(index: Mapping[str, Any]) -> str:
    """Of the content, so that a checkout's line endings do not matter."""
    return hashlib.sha256(json.dumps(index).encode()).hexdigest()


@contextmanager
def _report_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, SafetensorError) as error:
        raise Refusal(_DAMAGED.format(path, f"it cannot be read ({error})")) from error
