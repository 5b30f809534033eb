"""Train the detector of burnt-in text on synthetic names over real scans.

python benchmarks/train_text_detector.py ../shared/data keras_ovary/imaging/text_detector.npz
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from synthetic_text import (
    COLOURS,
    TRAINING_FONTS,
    blend_text,
    compress_jpeg,
    compute_contrast,
    find_fonts,
    generate_text,
    render_text,
)

PATCH_SIZE = 80
BATCH_SIZE = 16
REPLAY_COUNT = 3
OUTPUT_STRIDE = 4
MIN_CONTRAST = 35
SCAN_COUNTS = {"breast-us": 120, "breast-us-doppler": 300, "ovary-us": 500}
# Filters, kernel size, stride and dilation. Layer 3 is the skip connection.
LAYERS = ((16, 4, 2, 1), (16, 3, 1, 1), (24, 4, 2, 1), (24, 3, 1, 1), (40, 4, 2, 1), (40, 3, 1, 1), (24, 3, 1, 2))


def load_scans(data_directory: Path) -> list[np.ndarray]:
    """Ovarian scans lose their right and bottom margins, which hold the scanner's own text."""
    scans = []
    for name, count in SCAN_COUNTS.items():
        for path in pd.read_csv(data_directory / name / "manifest.csv")["image"].sample(count, random_state=0):
            scan = cv2.imread(data_directory / name / path, cv2.IMREAD_COLOR_RGB)
            rows, columns = scan.shape[:2]
            scans.append(scan[: rows * 7 // 8, columns // 10 : columns * 3 // 4] if name == "ovary-us" else scan)
    return scans


def find_colour_centres(scans: list[np.ndarray], rng: np.random.Generator) -> list[tuple[int, int, int]]:
    """Scan index, x and y of points in broad saturated regions: Doppler flow, which is a hard negative."""
    centres = []
    for index, scan in enumerate(scans):
        saturated = cv2.inRange(cv2.cvtColor(scan, cv2.COLOR_RGB2HSV), (0, 150, 90), (180, 255, 255))
        points = np.argwhere(cv2.erode(saturated, np.ones((4, 4), np.uint8)))
        if len(points) > 20:
            centres += [(index, int(x), int(y)) for y, x in rng.choice(points, 20)]
    return centres


def sample_background(scans: list[np.ndarray], colour_centres: list, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.12:
        index, x, y = colour_centres[rng.integers(len(colour_centres))]
        scan = scans[index]
    else:
        scan = scans[rng.integers(len(scans))]
        x, y = rng.uniform(0, scan.shape[1]), rng.uniform(0, 0.85 * scan.shape[0])
    size = round(PATCH_SIZE * np.exp(rng.uniform(-0.5, 1.0))) if rng.random() < 0.6 else PATCH_SIZE
    left, top = (int(max(0, min(c - size / 2, n - size))) for c, n in ((x, scan.shape[1]), (y, scan.shape[0])))
    patch = cv2.resize(scan[top : top + size, left : left + size], (PATCH_SIZE, PATCH_SIZE))
    if rng.random() < 0.25:
        patch = np.ascontiguousarray(patch.swapaxes(0, 1))
    if rng.random() < 0.2:
        patch = cv2.addWeighted(patch, 2.0, cv2.blur(patch, (3, 3)), -1.0, 0)
    if rng.random() < 0.5:
        patch = cv2.convertScaleAbs(patch, alpha=rng.uniform(0.7, 2.0))
    if rng.random() < 0.2:
        patch = cv2.cvtColor(cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    # Arcs simulate sector edges, banners, the scalp in MRI and drawn outlines.
    if rng.random() < 0.35:
        radius = int(np.exp(rng.uniform(2.5, 6)))
        angle = rng.uniform(0, 2 * np.pi)
        centre = rng.integers(0, PATCH_SIZE, 2) + (radius * np.array([np.cos(angle), np.sin(angle)])).astype(int)
        inside = cv2.circle(np.zeros(patch.shape[:2], np.uint8), centre.tolist(), radius, 1, -1)
        patch[inside == rng.integers(2)] = rng.choice([0, 0, 0, int(rng.integers(60)), int(rng.integers(256))])
        if rng.random() < 0.35:
            level, thickness = int(rng.integers(80, 256)), int(rng.integers(1, 5))
            cv2.circle(patch, centre.tolist(), radius + int(rng.integers(5)), [level] * 3, thickness, cv2.LINE_AA)
    return patch


def render_lines(count: int, rng: np.random.Generator) -> list[np.ndarray]:
    families, lines = find_fonts(TRAINING_FONTS), []
    for _ in range(count):
        font = str(rng.choice(families[rng.choice([0, 0, 1, 1, *range(len(families))])]))
        height = round(np.exp(rng.uniform(np.log(6), np.log(42))))
        line = render_text(generate_text(rng), font, height, rng.random() < 0.65, rng)
        if rng.random() < 0.2:
            line = cv2.resize(line, None, fx=rng.uniform(0.7, 1.2), fy=rng.uniform(0.8, 1.2))
        if height > 14 and rng.random() < 0.1:
            line = cv2.dilate(line, np.ones((2, 2), np.uint8))
        lines.append(line)
    return lines


def draw_line(patch: np.ndarray, target: np.ndarray, line: np.ndarray, rng: np.random.Generator) -> None:
    """Draw `line` at a random position in `patch`, and its bounding box in `target`."""
    if rng.random() < 0.25:
        line = np.rot90(line, rng.choice([1, 3]))
    top, left = (int(rng.integers(min(n, 30) // 2 - n, PATCH_SIZE - min(n, 30) // 2)) for n in line.shape)
    line = line[max(-top, 0) : PATCH_SIZE - top, max(-left, 0) : PATCH_SIZE - left]
    box = np.s_[max(top, 0) : max(top, 0) + line.shape[0], max(left, 0) : max(left, 0) + line.shape[1]]
    if line.max() < 0.3 or target[box].any():
        return
    for _ in range(4):
        palette = [*COLOURS.values(), COLOURS["white"], *[[rng.integers(90, 256)] * 3] * 3, rng.integers(0, 256, 3)]
        colour = np.array(palette[rng.integers(len(palette))])
        if compute_contrast(patch[box], colour) >= MIN_CONTRAST:
            if rng.random() < 0.08 and max(colour) > 150:
                blend_text(patch[box], cv2.dilate(line, np.ones((3, 3), np.uint8)), COLOURS["black"])
            blend_text(patch[box], line, colour)
            target[box] = 1
            return


def generate_samples(data_directory: Path, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    scans, lines = load_scans(data_directory), render_lines(3000, rng)
    colour_centres = find_colour_centres(scans, rng)
    while True:
        patch, target = sample_background(scans, colour_centres, rng), np.zeros((PATCH_SIZE,) * 2, np.float32)
        for _ in range(rng.choice([0, 1, 1, 2, 2])):
            draw_line(patch, target, lines[rng.integers(len(lines))], rng)
        if rng.random() < 0.45:
            patch = compress_jpeg(patch, int(rng.integers(40, 96)))
        yield patch, cv2.resize(target, (PATCH_SIZE // OUTPUT_STRIDE,) * 2, interpolation=cv2.INTER_AREA)


def build_network() -> keras.Model:
    """The graph that `keras_ovary.imaging.text_detector` runs in NumPy."""

    def convolve(x: keras.KerasTensor, filters: int, kernel_size: int, stride: int, dilation: int) -> keras.KerasTensor:
        x = keras.layers.Conv2D(filters, kernel_size, stride, "same", dilation_rate=dilation, use_bias=False)(x)
        return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.98)(x))

    inputs = keras.Input((PATCH_SIZE, PATCH_SIZE, 3))
    features = [inputs / 64 - 1]
    for layer in LAYERS:
        features.append(convolve(features[-1], *layer))
    merged = convolve(features[4] + keras.layers.UpSampling2D()(features[-1]), 16, 3, 1, 1)
    head = keras.layers.Conv2D(1, 1, bias_initializer=keras.initializers.Constant(-2))
    return keras.Model(inputs, head(merged)[..., 0])


def save_weights(network: keras.Model, path: Path) -> None:
    """Store each convolution with its BatchNorm folded in."""
    *convolutions, head = (layer for layer in network.layers if isinstance(layer, keras.layers.Conv2D))
    norms = [layer for layer in network.layers if isinstance(layer, keras.layers.BatchNormalization)]
    layers = []
    for convolution, norm in zip(convolutions, norms, strict=True):
        gamma, beta, mean, variance = norm.get_weights()
        scale = gamma / np.sqrt(variance + norm.epsilon)
        layers.append((convolution.get_weights()[0] * scale, beta - mean * scale))
    arrays: dict[str, Any] = {}
    for index, (kernel, bias) in enumerate([*layers, head.get_weights()]):
        arrays |= {f"kernel_{index}": kernel.astype(np.float16), f"bias_{index}": bias}
    np.savez(path, **arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--steps", type=int, default=8000)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    network, samples = build_network(), generate_samples(arguments.data_directory, rng)
    schedule = keras.optimizers.schedules.CosineDecay(1e-3, arguments.steps, warmup_target=8e-3, warmup_steps=50)
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.02, beta_2=0.99)
    optimizer.build(network.trainable_variables)

    @tf.function
    def run_training_step(patches: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = network(tf.cast(patches, tf.float32), training=True)
            losses = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), axis=(1, 2))
            loss = tf.reduce_mean(losses)
        optimizer.apply(tape.gradient(loss, network.trainable_variables), network.trainable_variables)
        return losses

    # The hardest patch of each batch is trained on again later, mirrored.
    hard_samples: list[tuple[np.ndarray, ...]] = []
    history = []
    for step in range(1, arguments.steps + 1):
        batch: list[tuple[np.ndarray, ...]] = [
            next(samples) for _ in range(BATCH_SIZE - REPLAY_COUNT * bool(hard_samples))
        ]
        new_sample_count = len(batch)
        for index in rng.integers(len(hard_samples) or 1, size=BATCH_SIZE - new_sample_count):
            batch.append(tuple(np.flip(array, step % 2) for array in hard_samples[index]))
        losses = run_training_step(*map(np.stack, zip(*batch, strict=True))).numpy()[:new_sample_count]
        hard_samples = [*hard_samples[-1000:], batch[losses.argmax()]]
        history.append(losses.mean())
        if step % 250 == 0 or step == arguments.steps:
            print(f"step {step}: loss {np.mean(history[-250:]):.4f}, {time.process_time():.0f} CPU s", flush=True)
            save_weights(network, arguments.output_path)


if __name__ == "__main__":
    main()
