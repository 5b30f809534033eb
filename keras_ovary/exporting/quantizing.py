"""Smaller and faster forms of a float32 TFLite network. Its inputs and outputs stay float32.

All start from the converted file, so trying a form costs no new trace, and one network can mix two of them.
"""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.schema_py_generated import BuiltinOperator as Op

from keras_ovary.exporting.activations import Activations, record_activations
from keras_ovary.exporting.flatbuffer import (
    Layer,
    add_buffer,
    get_large_constant,
    get_operator_code,
    iter_weighted_layers,
    pack_model,
    unpack_model,
)
from keras_ovary.exporting.rounding import round_weights

_CONVOLUTIONS = Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.TRANSPOSE_CONV
_BETWEEN_CONVOLUTIONS = (
    Op.ADD, Op.PAD, Op.PADV2, Op.RELU, Op.RELU6, Op.MAX_POOL_2D, Op.AVERAGE_POOL_2D, Op.CONCATENATION,
    Op.RESIZE_BILINEAR, Op.RESIZE_NEAREST_NEIGHBOR,
)  # fmt: skip
# The operator versions that take float32 inputs with int8 weights scaled per channel.
_DYNAMIC_VERSIONS = {Op.CONV_2D: 5, Op.FULLY_CONNECTED: 12}


class Form(NamedTuple):
    precision: str
    """float32, float16, int8 weights, dynamic or int8."""
    float_fraction: float = 0.0
    """This fraction of the layers, from the input on, stays float32, because their rounding errors matter most."""

    def __str__(self) -> str:
        return self.precision + f" after the first {self.float_fraction:.0%} of layers" * bool(self.float_fraction)


def quantize_dynamic(content: bytes, images: Sequence[np.ndarray] = ()) -> bytes:
    """A float32 TFLite file with int8 weights. `images`, float32 (size, size, 3) inputs, reduce the rounding error."""
    return Quantizer(content, images)(Form("dynamic"))


class Quantizer:
    def __init__(self, content: bytes, images: Sequence[np.ndarray]) -> None:
        """`images` are inputs as the pipeline gives them to this network. int8 needs some, and dynamic gains."""
        self._content, self._images = content, images

    def __call__(self, form: Form) -> bytes:
        if form.precision == "float16":
            return _convert_weights_to_float16(self._content)
        model = unpack_model(self._content)
        layers = list(iter_weighted_layers(model))
        layers = layers[round(form.float_fraction * len(layers)) :]
        # The operators before this one stay float32.
        first_index = model.subgraphs[0].operators.index(layers[0].operator) if form.float_fraction and layers else 0
        for layer in layers:
            if rounding := self._roundings.get(layer.operator.inputs[1]):
                _set_weights(model, layer, *rounding)
        if form.precision == "int8 weights":
            weights = [layer.operator.inputs[1] for layer in layers]
            return _add_dequantize_operators(model, weights, _store_as_int8, b"/int8", version=5)
        if form.precision == "dynamic":
            return _convert_weights_to_int8(model, layers)
        excluded_names = {
            model.subgraphs[0].tensors[op.outputs[0]].name for op in model.subgraphs[0].operators[:first_index]
        }
        model = unpack_model(_quantize_trunk(model, first_index, self._activations.ranges))
        tensors = model.subgraphs[0].tensors
        remaining_layers = [
            layer
            for layer in iter_weighted_layers(model)
            if tensors[layer.operator.outputs[0]].name not in excluded_names
        ]
        return _convert_weights_to_int8(model, remaining_layers)

    @cached_property
    def _activations(self) -> Activations:
        return record_activations(self._content, self._images)

    @cached_property
    def _roundings(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """By the index of the weights' tensor."""
        roundings, samples = {}, self._activations.samples
        for layer in iter_weighted_layers(unpack_model(self._content)):
            layer_inputs = samples.get(layer.operator.inputs[0])
            if layer_inputs is not None and layer_inputs.shape[-1] == layer.weights.shape[-1]:
                roundings[layer.operator.inputs[1]] = round_weights(layer.weights, layer_inputs, _has_bias(layer))
        samples.clear()  # They need more memory than the network.
        return roundings


def _has_bias(layer: Layer) -> bool:
    return len(layer.operator.inputs) > 2 and bool(layer.operator.inputs[2] >= 0)


def _set_weights(model: schema.ModelT, layer: Layer, weights: np.ndarray, shift: np.ndarray) -> None:
    tensors, inputs = model.subgraphs[0].tensors, layer.operator.inputs
    tensors[inputs[1]].buffer = add_buffer(model, weights)
    if _has_bias(layer):
        # A new tensor, since layers with equal biases share one.
        bias = copy.copy(tensors[inputs[2]])
        bias.name = tensors[inputs[1]].name + b"/bias"
        bias.buffer = add_buffer(model, model.buffers[bias.buffer].data.view(np.float32) + shift)
        layer.operator.inputs = [*inputs[:2], len(tensors)]
        tensors.append(bias)


def _convert_weights_to_float16(content: bytes) -> bytes:
    model = unpack_model(content)
    tensors = model.subgraphs[0].tensors
    large_indices = [index for index, tensor in enumerate(tensors) if get_large_constant(model, tensor) is not None]
    return _add_dequantize_operators(model, large_indices, _store_as_float16, b"/float16", version=3)


def _convert_weights_to_int8(model: schema.ModelT, layers: Sequence[Layer]) -> bytes:
    """Dynamic-range quantisation: LiteRT scales each layer's input as it arrives, and multiplies in integers."""
    codes = {code: _add_code(model, code, version) for code, version in _DYNAMIC_VERSIONS.items()}
    for code, operator, _ in layers:
        _store_as_int8(model, model.subgraphs[0].tensors[operator.inputs[1]])
        operator.opcodeIndex = codes[code]
        if code == Op.FULLY_CONNECTED:
            operator.builtinOptions.asymmetricQuantizeInputs = True
    return pack_model(model)


def _add_dequantize_operators(
    model: schema.ModelT,
    indices: Sequence[int],
    store: Callable[[schema.ModelT, schema.TensorT], None],
    suffix: bytes,
    version: int,
) -> bytes:
    """Those constants are stored smaller but computed in float32, so no layer's input is rounded."""
    graph, code, dequantize_operators = model.subgraphs[0], _add_code(model, Op.DEQUANTIZE, version), []
    for index in indices:
        stored = copy.copy(graph.tensors[index])
        stored.name, graph.tensors[index].buffer = stored.name + suffix, 0
        store(model, stored)
        dequantize_operators.append(schema.OperatorT(opcodeIndex=code, inputs=[len(graph.tensors)], outputs=[index]))
        graph.tensors.append(stored)
    graph.operators = dequantize_operators + graph.operators
    return pack_model(model)


def _store_as_float16(model: schema.ModelT, tensor: schema.TensorT) -> None:
    tensor.type = schema.TensorType.FLOAT16
    tensor.buffer = add_buffer(model, model.buffers[tensor.buffer].data.view(np.float32).astype(np.float16))


def _store_as_int8(model: schema.ModelT, tensor: schema.TensorT) -> None:
    channels = model.buffers[tensor.buffer].data.view(np.float32).reshape(tensor.shape[0], -1)
    scales = np.abs(channels).max(axis=1).clip(1e-12) / 127
    tensor.type = schema.TensorType.INT8
    tensor.buffer = add_buffer(model, np.rint(channels / scales[:, None]).astype(np.int8))
    tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=np.zeros(len(scales), np.int64))


def _quantize_trunk(model: schema.ModelT, first_index: int, ranges: dict[int, tuple[float, float]]) -> bytes:
    """Fixed int8 ranges for the convolutional trunk, from its operator `first_index` on.

    Heads, gates, heat maps and transformer blocks are left out: a few large values set their ranges, and the rest
    would round to zero.
    """
    from tensorflow.lite.python.convert import mlir_quantize

    for index, (low, high) in ranges.items():
        model.subgraphs[0].tensors[index].quantization = schema.QuantizationParametersT(min=[low], max=[high])
    excluded_names = _list_operators_outside_trunk(model, first_index)
    return bytes(mlir_quantize(pack_model(model), denylisted_nodes=excluded_names))


def _list_operators_outside_trunk(model: schema.ModelT, first_index: int) -> list[str]:
    """The names of the operators that neither convolve many channels nor carry values between those that do."""
    graph, names = model.subgraphs[0], []
    trunk: set[int] = set()
    for operator_index, operator in enumerate(graph.operators):
        code, output = get_operator_code(model, operator), graph.tensors[operator.outputs[0]]
        computed = {index for index in operator.inputs if model.buffers[graph.tensors[index].buffer].data is None}
        is_in_trunk = (
            output.shape[-1] > 1 if code in _CONVOLUTIONS else code in _BETWEEN_CONVOLUTIONS and computed <= trunk
        )
        if is_in_trunk and operator_index >= first_index:
            trunk.add(operator.outputs[0])
        else:
            names.append(output.name.decode())
    return names


def _add_code(model: schema.ModelT, code: int, version: int) -> int:
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, version=version))
    return len(model.operatorCodes) - 1
