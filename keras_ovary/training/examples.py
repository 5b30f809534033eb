"""A network's training examples and their batches. Imports no Keras."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from keras_ovary.data.fingerprint import compute_fingerprint
from keras_ovary.imaging.augment import Transform
from keras_ovary.parallel import count_usable_cores, map_parallel

# Drawing shares the cores with a training on the CPU, but a GPU needs several threads to keep it busy.
CORES_PER_THREAD, MAX_THREADS = 2, 8

Draw = Callable[[Any, np.random.Generator | None], tuple[np.ndarray, np.ndarray | None]]


class Batch(NamedTuple):
    images: np.ndarray
    targets: np.ndarray
    """The masks, where the examples have them, else the classes' indices."""
    weights: np.ndarray


def format_settings(*settings: object) -> str:
    """Text that is equal in every process: the values themselves, or their fingerprint if one prints an address."""
    return compute_fingerprint(settings) if " at 0x" in (text := repr(settings)) else text


def derive_seed(*parts: object) -> int:
    """A seed that depends on these values alone, so that no draw depends on what was drawn before it."""
    return int.from_bytes(hashlib.sha256(format_settings(*parts).encode()).digest()[:4], "big") >> 1


@dataclass(frozen=True)
class Examples:
    keys: Sequence[Any]
    """Each identifies one example's pixels, the same in every fold."""
    draw: Draw
    """The image and any mask of a key: augmented at random, or as prediction sees it where there is no generator."""
    labels: np.ndarray
    weights: np.ndarray
    variation: str = ""
    """Identifies how they are augmented, and seeds their cached views."""
    preparation: str = ""
    """Identifies the steps that produced their pixels. Cached views are shared only where both are equal."""

    def __len__(self) -> int:
        return len(self.keys)

    def select(self, indices: np.ndarray) -> "Examples":
        return replace(
            self, keys=[self.keys[i] for i in indices], labels=self.labels[indices], weights=self.weights[indices]
        )

    def concatenate(self, other: "Examples") -> "Examples":
        parts = self, other
        return Examples(
            [(number, key) for number, part in enumerate(parts) for key in part.keys],
            lambda key, rng: parts[key[0]].draw(key[1], rng),
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.weights, other.weights]),
        )

    def augment(self, transform: Transform | None) -> "Examples":
        def draw(key: Any, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray | None]:
            image, mask = self.draw(key, rng)
            return (image, mask) if rng is None or transform is None else transform(image, mask, rng)

        return replace(self, draw=draw)

    def draw_batch(self, indices: np.ndarray, rng: np.random.Generator | None) -> Batch:
        images, masks = zip(*(self.draw(self.keys[i], rng) for i in indices), strict=True)
        targets = self.labels[indices] if masks[0] is None else np.array(masks, np.float32)[..., None]
        return Batch(np.stack(images, dtype=np.float32), targets, self.weights[indices].astype(np.float32))

    def iterate_in_order(self, batch_size: int, seed: int | None = None) -> Iterator[Batch]:
        """Every example once; augmented only if there is a `seed`."""
        return self._prefetch(
            [np.arange(start, min(start + batch_size, len(self))) for start in range(0, len(self), batch_size)], seed
        )

    def count_steps(self, batch_size: int, passes: int) -> int:
        return -(-len(self) * passes // batch_size)

    def iterate_shuffled(self, batch_size: int, passes: int, seed: int) -> Iterator[Batch]:
        """Augmented batches, all of one size so that a traced network serves them all."""
        rng = np.random.default_rng(seed)
        order = np.concatenate([rng.permutation(len(self)) for _ in range(passes)])
        return self._prefetch(list(np.resize(order, (self.count_steps(batch_size, passes), batch_size))), seed)

    def _prefetch(self, groups: list[np.ndarray], seed: int | None) -> Iterator[Batch]:
        """Prepare the next batches while one is in use. Each has its own generator, so threads change no draw."""
        thread_count = min(MAX_THREADS, max(1, count_usable_cores() // CORES_PER_THREAD))

        def prepare_batch(step: int) -> Batch:
            return self.draw_batch(groups[step], None if seed is None else np.random.default_rng([seed, step]))

        return map_parallel(prepare_batch, range(len(groups)), thread_count, ahead=thread_count)
