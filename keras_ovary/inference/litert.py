"""Running networks with LiteRT, which needs neither Keras nor TensorFlow."""

from collections.abc import Mapping
from pathlib import Path
from queue import LifoQueue
from typing import Protocol

import numpy as np

from keras_ovary.data.sample import Arrays
from keras_ovary.errors import Refusal
from keras_ovary.parallel import count_usable_cores


class Runner(Protocol):
    def __call__(self, **inputs: np.ndarray) -> Arrays: ...

    def get_input_details(self) -> Mapping[str, object]: ...


class LiteExecutor:
    """Any thread may call it. `caller_count` of them run a network at once, each on its fraction of the cores.

    Images side by side use the cores better than one image on all of them, but each needs its own copy of the weights.
    """

    def __init__(self, files: Mapping[str, Path], caller_count: int = 1) -> None:
        self._files, self._threads = files, max(count_usable_cores() // caller_count, 1)
        self._idle: dict[str, LifoQueue[Runner | None]] = {name: LifoQueue() for name in files}
        for name, idle_runners in self._idle.items():
            # None is a placeholder for a lazily created copy.
            for runner in (*[None] * (caller_count - 1), open_runner(files[name], self._threads)):
                idle_runners.put(runner)

    def __call__(self, name: str, images: np.ndarray) -> Arrays:
        runner = self._idle[name].get()
        try:
            runner = runner or open_runner(self._files[name], self._threads)
            outputs = [runner(image=image[None]) for image in images]
        finally:
            self._idle[name].put(runner)
        return {key: np.concatenate([output[key] for output in outputs]) for key in outputs[0]}


def open_runner(file: Path, threads: int) -> Runner:
    """The file's one signature, which takes and returns arrays by name."""
    from ai_edge_litert.interpreter import Interpreter

    try:
        runner: Runner = Interpreter(str(file), num_threads=threads).get_signature_runner()
    except ValueError as error:
        raise Refusal(f"{file} is damaged ({error}). Copy or export the model again.") from error
    return runner
