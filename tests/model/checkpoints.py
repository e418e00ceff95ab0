"""Checkpoints and ONNX files as other people's libraries write them, with seeded weights."""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from benchmarks.imports import seeded
from cityguard_ray.model.backbones.names import renamed
from cityguard_ray.model.network import ModelConfig, ReidNetwork

_LETTERED = [
    (r"\.conv2\.0\.layers\.0\.", ".conv2a."),
    *((rf"\.conv2\.{n}\.layers\.", f".conv2{letter}.") for n, letter in enumerate("bcd", 1)),
    (r"pool([23])\.0\.", r"conv\1.2.0."),
]
_NON_LOCAL = [
    (rf"layer{stage}\.{block}\.act3\.1\.", f"NL_{stage}.{block - stage}.")
    for stage, block in ((2, 2), (2, 3), (3, 3), (3, 4), (3, 5))
]


def _weights(backbone, renames, **settings):
    config = ModelConfig(backbone=backbone, height=32, width=16, **settings)
    weights = ReidNetwork(config).state_dict()
    del weights["centres"], weights["backbone.mean"], weights["backbone.std"]
    streams = _LETTERED if backbone["name"].startswith(("osnet-x", "osnet-ibn")) else []
    return seeded(renamed(weights, [*renames, *streams]))


def torchreid_weights(name="osnet-x0.25", dim=512):
    renames = [(r"^backbone\.trunk\.", ""), (r"^projection\.", "fc.")]
    weights = _weights({"name": name}, renames, dim=dim, projection="linear-norm-relu", neck="none")
    return weights | {"classifier.weight": torch.ones(10, 512), "classifier.bias": torch.ones(10)}


def fast_reid_weights(backbone, **settings):
    renames = [(r"^backbone\.trunk", "backbone"), (r"^neck", "heads.bottleneck.0"), *_NON_LOCAL]
    weights = _weights(backbone, [*renames, (r"^gem", "heads.pool_layer")], **settings)
    return weights | {"heads.weight": torch.ones(10, 2048)}


def torchreid_file(folder):
    weights = {f"module.{name}": tensor for name, tensor in torchreid_weights().items()}
    torch.save({"state_dict": weights, "rank1": np.float32(0.9)}, file := folder / "model.pth.tar")
    return file


FILTERS = np.random.default_rng(0).normal(size=(12, 3, 8, 16)).astype(np.float32)


def onnx_file(folder, batch="batch", last=None, outputs=("features",), channels_last=False):
    """One convolution over four bands of a 32x16 image, so 48 values. `last` takes "flat"."""
    nodes = [
        helper.make_node("Transpose", ["x"], ["nchw"], perm=[0, 3, 1, 2])
        if channels_last
        else helper.make_node("Identity", ["x"], ["nchw"]),
        helper.make_node("Conv", ["nchw", "filters"], ["maps"], strides=[8, 16]),
        helper.make_node("Flatten", ["maps"], ["flat"]),
        last or helper.make_node("Identity", ["flat"], ["features"]),
    ]
    shape = [batch, 32, 16, 3] if channels_last else [batch, 3, 32, 16]
    graph = helper.make_graph(
        nodes,
        "reid",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(FILTERS, "filters")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    onnx.save(model, file := folder / "reid.onnx")
    return file
