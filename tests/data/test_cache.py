import re

import numpy as np
import pytest
from safetensors.numpy import save_file

from keras_ovary.data.cache import DiskCache, load_arrays, save_arrays
from keras_ovary.data.sample import Sample
from keras_ovary.data.store import SampleStore
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal

ARRAYS = {
    "weights": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "step": np.array(7),
    "mask": np.array([True, False]),
    "empty": np.zeros((0, 3), np.uint8),
}


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def assert_equal_arrays(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


def test_arrays_round_trip_with_deterministic_bytes(tmp_path):
    save_arrays(tmp_path / "a", ARRAYS)
    save_arrays(tmp_path / "b", dict(reversed(ARRAYS.items())))
    assert_equal_arrays(load_arrays(tmp_path / "a"), ARRAYS)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_flipped_bit_is_detected_at_every_offset(tmp_path):
    path = tmp_path / "arrays.safetensors"
    save_arrays(path, ARRAYS)
    for offset in range(path.stat().st_size):
        flip_bit(path, offset)
        with pytest.raises(Refusal, match=re.escape(f"{path} is damaged")):
            load_arrays(path)
        flip_bit(path, offset)


def test_truncated_file_is_rejected(tmp_path):
    save_arrays(tmp_path / "a", ARRAYS)
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes()[:-1])
    with pytest.raises(Refusal, match="is damaged"):
        load_arrays(tmp_path / "a")


def test_file_without_checksums_opens(tmp_path):
    save_file({"weights": np.arange(3.0)}, tmp_path / "a")
    assert_equal_arrays(load_arrays(tmp_path / "a"), {"weights": np.arange(3.0)})


def test_disk_cache_verifies_full_and_partial_reads(tmp_path):
    cache = DiskCache(tmp_path)
    cache.ensure_entry("key", lambda: {"a": np.arange(3), "b": np.arange(4)})
    (path,) = tmp_path.iterdir()
    flip_bit(path, -1)
    assert cache.load_entry_arrays("key", "a")[0].tolist() == [0, 1, 2]
    for read in (lambda: cache.load_entry_arrays("key", "b")), (lambda: cache("key", dict)):
        with pytest.raises(Refusal, match=f"{path.name} is damaged.*repeat the command"):
            read()
    path.unlink()
    assert cache("key", lambda: {"b": np.arange(4)})["b"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("suffix", ["jsonl", "source_frames.npy", "source_mask.npy"])
def test_sample_store_never_returns_corrupt_data(tmp_path, suffix):
    row, frames = Row(name="a", image=tmp_path, case="a"), np.arange(6, dtype=np.uint8).reshape(1, 2, 3, 1)
    sample = Sample(row=row, source_frames=frames, source_mask=frames[..., 0] > 2, spacing_mm=(0.2, 0.4))
    SampleStore(tmp_path).put("key", sample)
    (path,) = tmp_path.glob(f"*.{suffix}")
    for offset in range(path.stat().st_size):
        flip_bit(path, offset)
        with pytest.raises(Refusal, match=f"{path.name} is damaged"):
            SampleStore(tmp_path).get("key", row)
        flip_bit(path, offset)
    loaded = SampleStore(tmp_path).get("key", row)
    assert (loaded.source_frames.tolist(), loaded.spacing_mm) == (frames.tolist(), (0.2, 0.4))
