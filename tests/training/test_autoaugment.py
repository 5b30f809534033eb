import numpy as np

from keras_ovary.training.autoaugment import search_policies
from keras_ovary.training.examples import Examples


def test_search_ranks_policies_by_held_out_loss():
    def draw(key, rng):
        return np.random.default_rng(key).integers(0, 40, (16, 16, 3), np.uint8) + np.uint8(100 + 60 * (key % 2)), None

    def compute_logits(images):
        brightness = (images.mean(axis=(1, 2, 3)) - 150) / 10
        return np.column_stack([-brightness, brightness])

    def compute_accuracy(policy):
        batches = held_out.augment(policy).iterate_in_order(48, seed=9)
        return np.mean([compute_logits(images).argmax(axis=1) == labels for images, labels, _ in batches])

    held_out = Examples(range(48), draw, np.arange(48) % 2, np.ones(48))
    ranked = search_policies(compute_logits, held_out, trials=24, keep=24, seed=0)
    assert (
        np.mean([compute_accuracy(policy) for policy in ranked[:4]])
        > np.mean([compute_accuracy(policy) for policy in ranked[-4:]]) + 0.1
    )
    assert search_policies(compute_logits, held_out, trials=24, keep=2, seed=0) == ranked[:2]
    assert {(len(policy.sub_policies), len(policy.sub_policies[0])) for policy in ranked} == {(5, 2)}
