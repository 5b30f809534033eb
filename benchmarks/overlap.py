"""Recall, false matches, size and speed of the training record and of the search for copies in a cohort.

Recall is measured on every STRIDE-th scan. Matches between different patients are printed, for inspection.
Usage: python -m benchmarks.overlap COHORT.csv [COHORT.csv ...]
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

import keras_ovary as ko
from keras_ovary.data.checks.duplicates import compute_signature, find_copies, unpack_signatures
from keras_ovary.data.loading import load_sample
from keras_ovary.imaging.pixels import to_grey
from keras_ovary.inference.training_record import build_training_record, find_overlap
from tests.copies import TRANSFORMS, compute_signatures, crop

STRIDE, RECORD_SIZE = 15, 1700
SEVERE_TRANSFORMS = {
    "right half": lambda image: crop(image, 0.5, 0, 0, 0),
    "60 % of each side": lambda image: crop(image, 0.25, 0.15, 0.15, 0.25),
}


@contextmanager
def print_cpu_seconds(title: str) -> Iterator[None]:
    start = time.process_time()
    yield
    print(f"{title}: {time.process_time() - start:.3f} s")


def main(tables: list[str]) -> None:
    rows = [replace(row, mask=None) for table in tables for row in ko.read_cohort(table).rows]
    signature_rows, images, seconds = [], [], 0.0
    for index, sample in enumerate(map(load_sample, rows)):
        start = time.process_time()
        signature_rows.append(compute_signature(sample))
        seconds += time.process_time() - start
        if index % STRIDE == 0:
            images.append(to_grey(sample.source_frames[0]))
    signatures = np.array(signature_rows)
    print(f"Signature: {1000 * seconds / len(rows):.1f} ms for each of {len(rows)} scans")

    with print_cpu_seconds("find_copies"):
        pairs = [(rows[first], rows[other]) for first, other in find_copies(signatures)]
    print(f"{len(pairs)} pairs, of which between patients:")
    for first, other in pairs:
        if (first.patient or first.name) != (other.patient or other.name):
            print(f"  {first.image} = {other.image}")

    record = build_training_record(signatures, [])
    transforms: dict[str, Any] = TRANSFORMS | SEVERE_TRANSFORMS
    for name, transform in transforms.items():
        matches = find_overlap(record, compute_signatures(map(transform, images)), [None] * len(images))
        print(f"Recognised when {name}: {len(matches)} of {len(images)}")

    record = build_training_record(signatures[:RECORD_SIZE], [])
    print(f"Record of {len(record['digests'])} scans: {sum(array.nbytes for array in record.values()):,} bytes")
    with print_cpu_seconds("Query for one scan"):
        find_overlap(record, signatures[-1:], [None])

    # Permuting the descriptors' rows gives distinct scans with the statistics of real ones.
    blocks, random = [signatures.copy() for _ in range(-(-20_000 // len(rows)))], np.random.default_rng(0)
    for scans in map(unpack_signatures, blocks):
        scans["digest"] = random.integers(256, size=scans["digest"].shape)
        order = random.permutation(8)
        for descriptors in scans["grid"]["descriptor"], scans["blobs"]["descriptor"]:
            descriptors[:] = descriptors.copy()[..., None].view(np.uint8).take(order, axis=-1).view("<u8")[..., 0]
    for count in 5_000, 20_000:
        with print_cpu_seconds(f"find_copies on {count:,} scans"):
            find_copies(np.concatenate(blocks)[:count])


if __name__ == "__main__":
    main(sys.argv[1:])
