"""A TFLite file as objects that can be edited."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

# LiteRT reads constants in place, with vector instructions.
ALIGNMENT = 16
# Below this, weights stay float32: they save little, and include the layers that give the logits.
MIN_WEIGHTS = 4096


class Layer(NamedTuple):
    code: int
    operator: schema.OperatorT
    weights: np.ndarray
    """Outputs first, input channels last."""


class Buffer(schema.BufferT):
    """The schema's own class writes its bytes unaligned."""

    def __init__(self, values: np.ndarray | None = None) -> None:
        super().__init__()
        self.data = None if values is None else np.ascontiguousarray(values).reshape(-1).view(np.uint8)

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data is not None:
            builder.Prep(ALIGNMENT, self.data.size)
        return int(super().Pack(builder))


def unpack_model(content: bytes) -> schema.ModelT:
    return schema.ModelT.InitFromPackedBuf(content, 0)


def pack_model(model: schema.ModelT) -> bytes:
    """Buffers that no tensor reads are left out, and so is the converter's metadata, which an edit outdates."""
    tensors = model.subgraphs[0].tensors
    used_indices = sorted({tensor.buffer for tensor in tensors if model.buffers[tensor.buffer].data is not None})
    index_map = {old_index: new_index for new_index, old_index in enumerate(used_indices, 1)}
    model.buffers = [Buffer(), *(Buffer(model.buffers[index].data) for index in used_indices)]
    for tensor in tensors:
        tensor.buffer = index_map.get(tensor.buffer, 0)
    model.metadata = model.metadataBuffer = None
    builder = flatbuffers.Builder(sum(buffer.data.size for buffer in model.buffers[1:]) + 2**20)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def get_operator_code(model: schema.ModelT, operator: schema.OperatorT) -> int:
    """Its `schema.BuiltinOperator`."""
    code = model.operatorCodes[operator.opcodeIndex]
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))


def add_buffer(model: schema.ModelT, values: np.ndarray) -> int:
    model.buffers.append(Buffer(values))
    return len(model.buffers) - 1


def get_large_constant(model: schema.ModelT, tensor: schema.TensorT) -> np.ndarray | None:
    """Its values, if they are float32 and worth making smaller."""
    data = model.buffers[tensor.buffer].data
    if data is None or tensor.type != schema.TensorType.FLOAT32 or data.size < 4 * MIN_WEIGHTS:
        return None
    return np.asarray(data.view(np.float32).reshape(tensor.shape))


def iter_weighted_layers(model: schema.ModelT) -> Iterator[Layer]:
    """The float32 convolutions and dense layers that have many weights, and share them with no other."""
    graph = model.subgraphs[0]
    reader_counts = Counter(index for operator in graph.operators for index in operator.inputs)
    supported_codes = schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.FULLY_CONNECTED
    for operator in graph.operators:
        if (code := get_operator_code(model, operator)) in supported_codes and reader_counts[operator.inputs[1]] == 1:
            weights = get_large_constant(model, graph.tensors[operator.inputs[1]])
            if weights is not None:
                yield Layer(code, operator, weights)
