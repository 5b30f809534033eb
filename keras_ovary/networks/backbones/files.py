"""Published weight files: their sources, caches and checksums."""

import hashlib
import os
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from keras_ovary.errors import Refusal
from keras_ovary.networks.backbones.base import IMAGENET, Scaling
from keras_ovary.progress import log_message

_HUB_FILE = "model.safetensors"
_KERAS_URL = "https://storage.googleapis.com/tensorflow/keras-applications"


@dataclass(frozen=True)
class HubFile:
    repository: str
    checksum: str
    """As "algorithm:digest"."""
    scaling: Scaling = IMAGENET

    @property
    def name(self) -> str:
        return f"{self.repository.rpartition('/')[2]}.safetensors"

    def fetch(self) -> Path:
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(self.repository, _HUB_FILE)
        if isinstance(cached, str):
            return Path(cached)
        log_message(f"Downloading {self.repository} from Hugging Face")
        return Path(huggingface_hub.hf_hub_download(self.repository, _HUB_FILE))


@dataclass(frozen=True)
class KerasFile:
    url_directory: str
    name: str
    checksum: str
    scaling: Scaling

    def fetch(self) -> Path:
        home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
        if (cached := home / "models" / self.name).is_file():
            return cached
        import keras

        home.mkdir(parents=True, exist_ok=True)
        url = f"{_KERAS_URL}/{self.url_directory}/{self.name}"
        with redirect_stdout(sys.stderr):
            return Path(keras.utils.get_file(self.name, url, cache_dir=str(home), cache_subdir="models"))


def verify_file(path: Path, checksum: str, title: str) -> None:
    (algorithm, expected), status = checksum.split(":"), path.stat()
    if (actual := _compute_digest(path, algorithm, status.st_size, status.st_mtime_ns)) != expected:
        raise Refusal(
            f"{path.resolve()} is damaged or is not the published weights of {title}: its {algorithm} checksum "
            f"is {actual}, not {expected}. Delete it, then download or copy it again."
        )


@cache
def _compute_digest(path: Path, algorithm: str, size: int, modified: int) -> str:
    """`size` and `modified` only key the cache, so that a run reads each unchanged file once."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
