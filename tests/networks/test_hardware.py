import numpy as np
import pytest
import tensorflow as tf

from keras_ovary.networks import hardware
from keras_ovary.training import examples


@pytest.mark.parametrize(("capabilities", "mixed"), [([(9, 0)], True), ([(7, 5)], False), ([(8, 6), (6, 1)], False)])
def test_gpu_uses_bfloat16_only_if_every_device_supports_it(monkeypatch, capabilities, mixed):
    monkeypatch.setattr(hardware, "has_gpu", lambda: True)
    monkeypatch.setattr(hardware, "get_backend", lambda: "tensorflow")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: capabilities)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda device: {"compute_capability": device})
    assert [hardware.trains_in_bfloat16(is_faster) for is_faster in (False, True)] == [mixed, mixed]


def test_batches_are_independent_of_thread_count(monkeypatch):
    noise = examples.Examples(range(50), lambda key, rng: (key + rng.random((2, 2, 3)), None), *np.ones((2, 50)))
    drawn = []
    for cores in 1, 16:
        monkeypatch.setattr(examples, "count_usable_cores", lambda cores=cores: cores)
        drawn.append(np.stack([batch.images for batch in noise.iterate_shuffled(4, passes=2, seed=0)]))
    np.testing.assert_array_equal(*drawn)
