"""DINOv2 as ONNX graphs, written from the tensors of its safetensors file.

Each stage is a graph of its own, so that the backbone can stop after any layer.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from texturekit.features.deep.weights import Weights

Tensors = Mapping[str, np.ndarray]

_RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own fused operators
_OPSET = 17  # the first with LayerNormalization
_IR_VERSION = 8  # that opset's
_EPSILON = 1e-6  # DINOv2's, in every layer norm
_LEAST_PEAK = 1.0  # a GELU goes down to -0.17, and dividing by less would stretch the range below 0


def write_stages(tensors: Tensors, weights: Weights, quantised: bool) -> dict[str, bytes]:
    """Return the graphs by name: "patches", "layer1" and so on, and "class", a last layer for the class token alone."""
    stages = {"patches": _patch_embedding(tensors)}
    depth = weights.architecture.depth
    for number in range(1, depth + 1):
        stages[f"layer{number}"] = _layer(tensors, number, weights, quantised)
    stages["class"] = _layer(tensors, depth, weights, quantised, class_only=True)
    return stages


def quantise(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return 8-bit weights, and a scale for each column (symmetric per-channel quantisation).

    Without VNNI, x86 multiplies inputs of up to 255 by these, and adds each pair of neighbouring rows in a 16-bit
    register that saturates at 32,767. So the sum of a pair must stay within ±128. Holding it to that keeps over
    half a bit more than the usual cure, which is 7-bit weights.
    """
    pairs = np.add.reduceat(weights, np.arange(0, len(weights), 2))
    largest = np.maximum(np.abs(weights).max(axis=0), np.abs(pairs).max(axis=0))
    scales = np.where(largest > 0, largest / 127, 1).astype(np.float32)
    return np.rint(weights / scales).astype(np.int8), scales


class _Graph:
    """Collects nodes. Each method returns the name of its node's output."""

    def __init__(self, quantised: bool) -> None:
        self._quantised = quantised
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"node{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def linear(self, tokens: str, weights: np.ndarray, bias: np.ndarray) -> str:
        """Add a linear layer. `weights` has a row for each output, as in PyTorch."""
        if not self._quantised:
            return self.node("Add", self.node("MatMul", tokens, weights.T), bias)
        no_zero_point = ""
        return self.node("DynamicQuantizeMatMul", tokens, *quantise(weights.T), no_zero_point, bias, domain=_RUNTIME)

    def linear_by_token(self, tokens: str, weights: np.ndarray, bias: np.ndarray) -> str:
        """Add a linear layer after a GELU, with an 8-bit scale for each token (per-token quantisation).

        In some layers, a few tokens have huge values. With one scale for all, the other tokens would round to 0.
        """
        peaks = self.node("Max", self.node("ReduceMax", tokens, axes=[-1]), np.array(_LEAST_PEAK, np.float32))
        products = self.linear(self.node("Div", tokens, peaks), weights, np.zeros_like(bias))
        return self.node("Add", self.node("Mul", products, peaks), bias)

    def serialise(self, output: str, input_width: int) -> bytes:
        inputs = [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, "tokens", input_width])]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "stage", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_RUNTIME, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()

    def _constant(self, values: np.ndarray) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.ascontiguousarray(values), name))
        return name


def _patch_embedding(tensors: Tensors) -> bytes:
    """Return the graph from a patch's pixels to its token. It stays in float32, as faint textures need that."""
    filters = tensors["embeddings.patch_embeddings.projection.weight"]
    weights = filters.transpose(0, 2, 3, 1).reshape(len(filters), -1)
    graph = _Graph(quantised=False)
    tokens = graph.linear("input", weights, tensors["embeddings.patch_embeddings.projection.bias"])
    return graph.serialise(tokens, weights.shape[1])


def _layer(tensors: Tensors, number: int, weights: Weights, quantised: bool, class_only: bool = False) -> bytes:
    """Return the graph of one layer: x += scale₁ · attention(norm₁(x)), then x += scale₂ · mlp(norm₂(x))."""
    graph = _Graph(quantised)
    heads = weights.architecture.heads

    def tensor(name: str) -> np.ndarray:
        return tensors[f"encoder.layer.{number - 1}.{name}"]

    def norm(tokens: str, name: str) -> str:
        return graph.node(
            "LayerNormalization", tokens, tensor(f"{name}.weight"), tensor(f"{name}.bias"), epsilon=_EPSILON
        )

    def linear(tokens: str, name: str) -> str:
        return graph.linear(tokens, tensor(f"{name}.weight"), tensor(f"{name}.bias"))

    def add_branch(tokens: str, branch: str, name: str, scale_name: str, by_token: bool = False) -> str:
        scale = tensor(f"{scale_name}.lambda1")
        project = graph.linear_by_token if by_token else graph.linear
        scaled = project(branch, tensor(f"{name}.weight") * scale[:, None], tensor(f"{name}.bias") * scale)
        return graph.node("Add", tokens, scaled)

    def wanted(tokens: str) -> str:
        return graph.node("Gather", tokens, np.array([0]), axis=1) if class_only else tokens

    normed = norm("input", "norm1")
    queries = linear(wanted(normed), "attention.attention.query")
    keys = linear(normed, "attention.attention.key")
    values = linear(normed, "attention.attention.value")
    attended = graph.node("MultiHeadAttention", queries, keys, values, num_heads=heads, domain=_RUNTIME)
    tokens = add_branch(wanted("input"), attended, "attention.output.dense", "layer_scale1")
    # GELU by tanh is quicker, and its error is far below that of 8-bit products.
    hidden = graph.node("FastGelu" if quantised else "Gelu", linear(norm(tokens, "norm2"), "mlp.fc1"), domain=_RUNTIME)
    tokens = add_branch(tokens, hidden, "mlp.fc2", "layer_scale2", by_token=quantised and weights.scales_each_token)
    return graph.serialise(tokens, len(tensor("norm1.bias")))
