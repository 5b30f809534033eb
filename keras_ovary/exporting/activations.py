"""The values that a network's tensors take on real inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import TensorType

from keras_ovary.exporting.flatbuffer import iter_weighted_layers, pack_model, unpack_model

POSITIONS_PER_IMAGE = 128


class Activations(NamedTuple):
    ranges: dict[int, tuple[float, float]]
    """By index, the lowest and highest value of each float32 tensor that is computed."""
    samples: dict[int, np.ndarray]
    """By index, (samples, channels) of each tensor that a weighted layer reads."""


def record_activations(content: bytes, images: Sequence[np.ndarray]) -> Activations:
    model = unpack_model(content)
    graph = model.subgraphs[0]
    computed = [index for operator in graph.operators for index in operator.outputs]
    # The delegate keeps only outputs readable.
    graph.outputs = [int(index) for index in computed if graph.tensors[index].type == TensorType.FLOAT32]
    model.signatureDefs = None
    samples: dict[int, list[np.ndarray]] = {layer.operator.inputs[0]: [] for layer in iter_weighted_layers(model)}
    ranges = dict.fromkeys([*graph.inputs, *graph.outputs], (0.0, 0.0))
    interpreter = Interpreter(model_content=pack_model(model))
    interpreter.allocate_tensors()
    rng = np.random.default_rng(0)
    for image in images:
        interpreter.set_tensor(graph.inputs[0], image[None])
        interpreter.invoke()
        for index, (low, high) in ranges.items():
            values = interpreter.get_tensor(index)
            ranges[index] = float(values.min(initial=low)), float(values.max(initial=high))
            if index in samples:
                values = values.reshape(-1, values.shape[-1])
                samples[index].append(values[rng.permutation(len(values))[:POSITIONS_PER_IMAGE]])
    return Activations(ranges, {index: np.concatenate(parts) for index, parts in samples.items() if parts})
