"""Use somebody's ONNX graph as a backbone.

It runs on the CPU, and has no gradients.
"""

import math
import os
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from cityguard_ray.errors import InputError
from cityguard_ray.settings import Settings

_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}  # Which input holds the filters.
_PRODUCTS = ("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul")


class Preprocessing(Settings):
    """The graph receives (pixels - mean) / std, with `mean` and `std` in its order of colours."""

    pixel_range: Literal[1, 255] = 1
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1)
    bgr: bool = False


class OnnxConfig(Settings):
    input: str
    output: str
    dim: int = Field(ge=8, le=8192)
    batch: int | None = Field(None, ge=1, le=1024, description="If the graph takes no other")
    channels_last: bool = False
    dtype: Literal["float32", "float16", "float64", "uint8"] = "float32"
    preprocessing: Preprocessing


class OnnxBackbone(nn.Module):
    """Its vector is both of its maps, at 1x1.

    The graph is part of the state dict, so a model folder's weights and fingerprint cover it.
    """

    def __init__(self, config: OnnxConfig) -> None:
        super().__init__()
        self.config, self.channels, self.graph = config, [config.dim] * 2, b""

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(np.frombuffer(self.graph, np.uint8).copy())

    def set_extra_state(self, state: Tensor) -> None:
        self.graph = state.cpu().numpy().tobytes()

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in super().__getstate__().items() if name != "_session"}

    @cached_property
    def _session(self) -> Any:
        parse_graph(self.graph, "The model's ONNX graph")  # The folder may be anybody's.
        return open_session(self.graph)

    def forward(self, images: Tensor) -> list[Tensor]:
        config, vectors = self.config, []
        for batch in images.detach().cpu().split(config.batch or len(images)):
            (found,) = self._session.run([config.output], self._feed(batch))
            vectors.append(torch.from_numpy(found[: len(batch)]).view(len(batch), config.dim, 1, 1))
        return [torch.cat(vectors).to(images)] * 2

    def _feed(self, images: Tensor) -> dict[str, np.ndarray]:
        config, steps = self.config, self.config.preprocessing
        pixels = (images.flip(1) if steps.bgr else images).permute(0, 2, 3, 1) * steps.pixel_range
        values = (pixels - torch.tensor(steps.mean)) / torch.tensor(steps.std)
        values = values.round() if config.dtype == "uint8" else values
        values = values if config.channels_last else values.permute(0, 3, 1, 2)
        filled = values[torch.arange(config.batch or len(values)).clamp(max=len(values) - 1)]
        return {config.input: np.ascontiguousarray(filled.numpy(), config.dtype)}

    def cost(self, size: tuple[int, int]) -> dict[str, int]:
        """Count the graph's stored numbers, and its convolutions' and products' FLOPs."""
        from onnx import helper

        model = parse_graph(self.graph, "The model's ONNX graph")
        graph, shapes = model.graph, []
        heavy = [node for node in graph.node if node.op_type in (*_CONVOLUTIONS, *_PRODUCTS)]
        for number, node in enumerate(heavy):
            operand = node.input[_CONVOLUTIONS.get(node.op_type, 0)]
            for role, tensor in (("operand", operand), ("result", node.output[0])):
                shapes.append(f"shape of {role} {number}")
                graph.node.append(helper.make_node("Shape", [tensor], shapes[-1:]))
        graph.output.extend(map(helper.make_empty_tensor_value_info, shapes))
        feed = self._feed(torch.zeros(1, 3, *size))
        _, *found = open_session(model.SerializeToString()).run([self.config.output, *shapes], feed)
        products = sum(
            result.prod() * (operand[1:].prod() if node.op_type in _CONVOLUTIONS else operand[-1])
            for node, operand, result in zip(heavy, found[::2], found[1::2], strict=True)
        )
        parameters = sum(math.prod(tensor.dims) for tensor in _tensors(model))
        return {"parameters": parameters, "flops": int(2 * products) // (self.config.batch or 1)}


def parse_graph(graph: bytes, source: str) -> Any:
    """Refuse a graph that names other files, since ONNX Runtime would read them."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(graph)
    except DecodeError:
        model = None
    if model is None or not model.graph.node:
        raise InputError(
            f"{source} is cut short, or is neither ONNX nor a checkpoint. Download it again."
        )
    if any(tensor.external_data or tensor.data_location for tensor in _tensors(model)):
        raise InputError(
            f"{source} keeps weights in other files, which are never read. If you trust it, make "
            "one file of it with onnx.save(onnx.load(FILE), NEW_FILE)."
        )
    return model


def _tensors(message: Any) -> Iterator[Any]:
    """Wherever they are: among the initializers, or in attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(part)


def import_onnxruntime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    return import_module("onnxruntime")


def open_session(graph: Path | bytes) -> Any:
    """Use as many threads as PyTorch has been given."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    # A spinning thread would take its core from the decoder, or from another replica.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
