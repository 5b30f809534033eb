"""The outputs of frozen layers, computed once per example and view, and reused over epochs and folds."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ovary.data.cache import DiskCache
from keras_ovary.data.sample import Arrays
from keras_ovary.files import remove_path
from keras_ovary.progress import track_progress
from keras_ovary.training.examples import Examples, derive_seed

MAX_FLOAT16 = float(np.finfo(np.float16).max)


class FrozenCache:
    """Entries are named after the trunk's own weights, so folds share them exactly when nothing fitted differs."""

    def __init__(self, trunk: keras.Model, directory: Path, variation: str, preparation: str = "") -> None:
        self._trunk, self._variation = trunk, variation
        digest = hashlib.sha256(preparation.encode())
        for weight in trunk.get_weights():
            digest.update(weight.tobytes())
        self._cache = DiskCache(entry_directory := directory / digest.hexdigest()[:32])
        for stale in set(directory.glob("*")) - {entry_directory}:
            remove_path(stale)

    def fill(self, examples: Examples, views: int, title: str) -> None:
        """View 0 is the plain example."""
        missing = [key for key in examples.keys if self._make_key(key, views) not in self._cache]
        for key in track_progress(missing, f"{title}: frozen layers", len(missing)):
            self._cache.ensure_entry(self._make_key(key, views), partial(self._compute_entry, examples, key, views))

    def get_outputs(self, layer: str, examples: Examples, views: int) -> Examples:
        """The same examples as that layer's outputs."""

        def draw(key: Any, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray | None]:
            view = 0 if rng is None else rng.integers(views)
            features, mask = self._cache.load_entry_arrays(
                self._make_key(key, views), f"{layer} {view}", f"mask {view}"
            )
            return features, mask if mask.size else None

        return replace(examples, draw=draw)

    def _make_key(self, key: Any, views: int) -> str:
        return f"{self._variation}|{key}|{views}"

    def _compute_entry(self, examples: Examples, key: Any, views: int) -> Arrays:
        # One example a batch, so that no result depends on which others were missing from the cache.
        rng = np.random.default_rng(derive_seed(self._variation, key))
        images, masks = zip(*(examples.draw(key, rng if view else None) for view in range(views)), strict=True)
        return {f"mask {view}": np.zeros(0) if mask is None else mask for view, mask in enumerate(masks)} | {
            f"{layer} {view}": values
            for layer, output in self._trunk.predict_on_batch(np.stack(images, dtype=np.float32)).items()
            for view, values in enumerate(output.astype(np.float32).clip(-MAX_FLOAT16, MAX_FLOAT16).astype(np.float16))
        }
