"""Images per second of a whole-network gradient step, in float32 and in bfloat16.

    python benchmarks/precision.py [BACKBONE]... [--size 128] [--batch 16] [--rounds 4]

Each backbone's `bfloat16_is_faster` comes from this. The two precisions alternate and each one's fastest step counts,
so system load affects both equally.
"""

import time

import click
import keras
import numpy as np

from keras_ovary.networks.backbones import BACKBONES
from keras_ovary.networks.build import build


def build_compiled_model(backbone: str, size: int, bfloat16: bool) -> keras.Model:
    config = {"kind": "classifier", "backbone": backbone, "variant": BACKBONES[backbone].default_weights}
    network = build(config | {"size": size, "classes": 2, "hidden": 0, "dropout": 0.0}, bfloat16=bfloat16)
    model = keras.Model(network.input, network.output["logits"])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(1e-4), loss, jit_compile=False)
    return model


def time_step(model: keras.Model, images: np.ndarray) -> float:
    started = time.perf_counter()
    model.train_on_batch(images, np.arange(len(images)) % 2)
    return time.perf_counter() - started


@click.command()
@click.argument("backbones", nargs=-1, type=click.Choice(list(BACKBONES)))
@click.option("--size", default=128)
@click.option("--batch", default=16)
@click.option("--rounds", default=4, help="Steps in each precision, after the one that traces.")
def main(backbones: tuple[str, ...], size: int, batch: int, rounds: int) -> None:
    images = np.random.default_rng(0).uniform(0, 255, (batch, size, size, 3)).astype("float32")
    click.echo(f"{'backbone':<14}{'float32':>9}{'bfloat16':>10}{'ratio':>7}  declared")
    for backbone in backbones or BACKBONES:
        models = [build_compiled_model(backbone, size, bfloat16) for bfloat16 in (False, True)]
        step_seconds = [[time_step(model, images) for model in models] for _ in range(1 + rounds)]
        float32_rate, bfloat16_rate = batch / np.min(step_seconds[1:], axis=0)
        ratio = bfloat16_rate / float32_rate
        declared_dtype = "bfloat16" if BACKBONES[backbone].bfloat16_is_faster else "float32"
        click.echo(f"{backbone:<14}{float32_rate:>9.1f}{bfloat16_rate:>10.1f}{ratio:>7.2f}  {declared_dtype}")
        keras.backend.clear_session()


if __name__ == "__main__":
    main()
