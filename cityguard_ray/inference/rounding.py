"""Round a graph's weights to seven bits, so that their results change least."""

from collections.abc import Iterable

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx.helper import get_node_attr_value, make_empty_tensor_value_info, make_node
from onnx.numpy_helper import from_array, to_array
from torch import Tensor

from cityguard_ray.model.backbones.onnx_backbone import import_onnxruntime

_LEVELS = 64  # Each side of zero. With eight bits, sums saturate on a CPU without VNNI.
_DAMPING = 0.05
_BLOCK = 128


def round_filters(model: onnx.ModelProto, pixels: np.ndarray) -> None:
    """Round onto the quantiser's grid, to suit what each convolution receives from `pixels`."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    convolutions = [
        node
        for node in model.graph.node
        if node.op_type == "Conv" and get_node_attr_value(node, "group") == 1
    ]
    maps = _inputs_of(model, convolutions, pixels)
    for node in convolutions:
        filters = torch.tensor(to_array(tensor := tensors[node.input[1]]))
        geometry = [get_node_attr_value(node, n)[:2] for n in ("dilations", "pads", "strides")]
        moments = torch.zeros(2 * [filters[0].numel()])
        for some in torch.from_numpy(maps[node.input[0]]).split(4):
            patches = F.unfold(some, filters.shape[2:], *geometry).transpose(0, 1).flatten(1)
            moments.addmm_(patches, patches.T)
        rounded = round_rows(filters.flatten(1), moments).reshape(filters.shape)
        tensor.CopyFrom(from_array(rounded.numpy(), tensor.name))


def linear_layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return a transformer's products of tokens and weights, which leaves out its attention."""
    weights = {tensor.name for tensor in graph.initializer}
    return [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights]


def round_linear_layers(
    model: onnx.ModelProto, layers: list[onnx.NodeProto], pixels: np.ndarray
) -> None:
    """Round as `round_filters` does, after moving part of each input's size into the weights.

    A few channels are far larger than the rest, and would leave those no room on the grid that
    they share (SmoothQuant, Xiao et al., 2023).
    """
    graph, maps = model.graph, _inputs_of(model, layers, pixels)
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in layers:
        weights = torch.tensor(to_array(tensor := tensors[node.input[1]])).T
        tokens = torch.from_numpy(maps[node.input[0]]).flatten(0, -2)
        sizes = [each.abs().amax(dim=0).clamp(min=1e-5) for each in (weights, tokens)]
        factors = (sizes[0] / sizes[1]).sqrt()
        tokens = tokens * factors
        rounded = round_rows(weights / factors, tokens.T @ tokens).T.contiguous()
        tensor.CopyFrom(from_array(rounded.numpy(), tensor.name))
        graph.initializer.append(from_array(factors.numpy(), name := f"{node.name}.factors"))
        scaling = make_node("Mul", [node.input[0], name], [f"{node.name}.smoothed"], name)
        graph.node.insert(list(graph.node).index(node), scaling)
        node.input[0] = scaling.output[0]


def round_rows(weights: Tensor, moments: Tensor) -> Tensor:
    """Round (outputs, n) weights onto each row's grid, by their inputs' (n, n) second moments.

    Columns are rounded in turn, and those that follow make up for each one's error (GPTQ,
    Frantar et al., 2023).
    """
    steps = weights.abs().amax(dim=1).clamp(min=1e-20) / _LEVELS
    levels = (weights / steps[:, None]).T.contiguous()
    # The quantiser finds a row's grid from its largest weight, which must therefore stay.
    peaks = torch.where(levels.abs() > _LEVELS - 1e-3, levels.round(), torch.nan)
    damped = moments / moments.diagonal().mean().clamp(min=1e-20)
    damped += _DAMPING * torch.eye(len(damped))
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(damped.double()))
    shares = torch.linalg.cholesky(inverse)
    shares = (shares / shares.diagonal()).float()
    errors = torch.zeros_like(levels)
    for start in range(0, len(levels), _BLOCK):
        block = slice(start, start + _BLOCK)
        levels[block] -= shares[block, :start] @ errors[:start]
        for n in range(len(levels))[block]:
            wanted = levels[n] - shares[n, start:n] @ errors[start:n]
            levels[n] = wanted.round().clamp(-_LEVELS, _LEVELS).where(peaks[n].isnan(), peaks[n])
            errors[n] = wanted - levels[n]
    return levels.T * steps[:, None]


def _inputs_of(
    model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto], pixels: np.ndarray
) -> dict[str, np.ndarray]:
    names = sorted({node.input[0] for node in nodes})
    (tapped := onnx.ModelProto()).CopyFrom(model)
    tapped.graph.output.extend(map(make_empty_tensor_value_info, names))
    session = import_onnxruntime().InferenceSession(tapped.SerializeToString())
    feed = {"pixels": pixels, "cameras": np.full(len(pixels), -1)}
    return dict(zip(names, session.run(names, feed), strict=True))
