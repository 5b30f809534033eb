"""Chaining TFLite files into one, so that each network stays exactly as it was verified."""

from collections.abc import Callable, Mapping
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from keras_ovary.exporting.flatbuffer import Buffer, pack_model, unpack_model
from keras_ovary.networks.conversion import convert_function

Tensor = int
"""An index into the graph's tensors."""


class Linker:
    def __init__(self) -> None:
        self._graph = schema.SubGraphT(tensors=[], inputs=[], operators=[], name=b"main")
        self._model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self._graph], buffers=[Buffer()])
        self._offsets: dict[bytes, tuple[int, int]] = {}
        self._converted: dict[tuple[Any, ...], bytes] = {}

    def add_input(self, name: str, shape: tuple[int, ...]) -> Tensor:
        self._graph.inputs.append(tensor := len(self._graph.tensors))
        self._graph.tensors.append(
            schema.TensorT(shape=list(shape), type=schema.TensorType.FLOAT32, name=name.encode())
        )
        return tensor

    def get_shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(map(int, self._graph.tensors[tensor].shape))

    def add_function(self, function: Callable[..., Mapping[str, Any]], **inputs: Tensor) -> dict[str, Tensor]:
        """Add a TensorFlow function that takes and returns float32 tensors by name."""
        shapes = {name: self.get_shape(tensor) for name, tensor in inputs.items()}
        if (key := (function, *shapes.items())) not in self._converted:
            self._converted[key] = convert_function(function, shapes)
        return self.add_network(self._converted[key], **inputs)

    def add_network(self, content: bytes, **inputs: Tensor) -> dict[str, Tensor]:
        """Add a file's operators. Its weights are stored once, however often it is called."""
        model = unpack_model(content)
        (subgraph,), (signature,) = model.subgraphs, model.signatureDefs
        if content not in self._offsets:
            self._offsets[content] = len(self._model.buffers), len(self._model.operatorCodes)
            self._model.buffers += model.buffers
            self._model.operatorCodes += model.operatorCodes
        buffer_offset, code_offset = self._offsets[content]
        tensor_offset = len(self._graph.tensors)
        index_map = {index: tensor_offset + index for index in range(len(subgraph.tensors))} | {-1: -1}
        index_map |= {entry.tensorIndex: inputs[entry.name.decode()] for entry in signature.inputs}
        for tensor in subgraph.tensors:
            tensor.buffer += buffer_offset
        for operator in subgraph.operators:
            operator.opcodeIndex += code_offset
            operator.inputs = [index_map[index] for index in operator.inputs]
            operator.outputs = [index_map[index] for index in operator.outputs]
        self._graph.tensors += subgraph.tensors
        self._graph.operators += subgraph.operators
        return {entry.name.decode(): index_map[entry.tensorIndex] for entry in signature.outputs}

    def serialize(self, outputs: Mapping[str, Tensor]) -> bytes:
        """Whatever these outputs do not depend on, such as heat maps, is dropped."""
        graph, used_tensors, operators = self._graph, {*self._graph.inputs, *outputs.values()}, []
        for operator in reversed(graph.operators):
            if used_tensors.intersection(operator.outputs):
                used_tensors.update(operator.inputs, operator.outputs)
                operators.append(operator)
        for name, tensor in outputs.items():
            graph.tensors[tensor].name = name.encode()
        kept_tensors = sorted(used_tensors - {-1})
        index_map = {old_index: new_index for new_index, old_index in enumerate(kept_tensors)} | {-1: -1}
        for operator in operators:
            operator.inputs = [index_map[index] for index in operator.inputs]
            operator.outputs = [index_map[index] for index in operator.outputs]
        graph.operators, graph.tensors = operators[::-1], [graph.tensors[index] for index in kept_tensors]
        graph.inputs = [index_map[tensor] for tensor in graph.inputs]
        graph.outputs = [index_map[tensor] for tensor in outputs.values()]
        inputs, results = (
            [schema.TensorMapT(name=graph.tensors[index].name, tensorIndex=index) for index in indices]
            for indices in (graph.inputs, graph.outputs)
        )
        self._model.signatureDefs = [
            schema.SignatureDefT(inputs=inputs, outputs=results, signatureKey=b"serving_default")
        ]
        return pack_model(self._model)
