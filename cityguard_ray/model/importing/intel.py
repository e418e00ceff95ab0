"""Turn Intel's ONNX files of the Open Model Zoo into networks that can be trained."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from cityguard_ray.data.imaging.augment import to_images
from cityguard_ray.data.synth.scenes import drawn_crops
from cityguard_ray.errors import InputError
from cityguard_ray.model.backbones.names import renamed
from cityguard_ray.model.backbones.onnx_backbone import open_session, parse_graph
from cityguard_ray.model.backbones.weights import graph_weights
from cityguard_ray.model.importing.checkpoint import fill
from cityguard_ray.model.importing.options import ImportOptions
from cityguard_ray.model.network import ModelConfig, ReidNetwork

_TOLERANCE = 1e-3  # Of a feature's length. Rounding costs 1e-5, and a wrong layer far more.
_SIZE, _EPSILON = (256, 128), 1e-5


def from_intel(file: Path, architecture: str, options: ImportOptions) -> ReidNetwork:
    """Load the graph's weights, and refuse unless the network gives the graph's features."""
    options.refuse_all_but(("architecture", "trained_on", "terms"), f"The listed model {file}")
    if options.architecture not in (None, architecture):
        raise InputError(f"{file} is {architecture}. Leave out `architecture=...`.")
    weights = renamed(graph_weights(file), [(r"^fc\.", "projection.")])
    weights = {name: t for name, t in weights.items() if not name.startswith("classifier.")}
    config = ModelConfig.checked(
        backbone={"name": architecture},
        dim=len(weights["projection.0.weight"]),
        projection="linear-norm-prelu",
        neck="none",
        **options.model_dump(include={"height", "width"}, exclude_none=True),
    )
    network = ReidNetwork(config).eval()
    fill(network, weights, f"As {architecture}, {file}")
    if (error := largest_error(network, file, drawn_crops(3, _SIZE))) > _TOLERANCE:
        raise InputError(
            f"{file} computes other features than {architecture} does, by {error:.1e} of their "
            "length. Import another listed model."
        )
    return network


@torch.inference_mode()
def largest_error(network: ReidNetwork, file: Path, pixels: np.ndarray) -> float:
    """Compare the network with the mended graph on uint8 crops, relative to a feature's length."""
    session = open_session(_mended(parse_graph(file.read_bytes(), str(file))).SerializeToString())
    name, images = session.get_inputs()[0].name, to_images(torch.from_numpy(pixels))
    feeds = ({name: 255 * image[None].contiguous().numpy()} for image in images)
    wanted = torch.from_numpy(np.concatenate([session.run(None, feed)[0] for feed in feeds]))
    errors = (network.appearance(images) - wanted).norm(dim=1) / wanted.norm(dim=1)
    return float(errors.nan_to_num(torch.inf).max())


def _mended(model: Any) -> Any:
    """Spell out each MeanVarianceNormalization, for which ONNX Runtime returns NaN."""
    from onnx import helper, numpy_helper

    epsilon, nodes = numpy_helper.from_array(np.array(_EPSILON, np.float32)), []
    for node in model.graph.node:
        if node.op_type != "MeanVarianceNormalization":
            nodes.append(node)
            continue
        (x,), (y,), axes = node.input, node.output, list(node.attribute[0].ints)
        nodes += [
            helper.make_node("Constant", [], [f"{y} epsilon"], value=epsilon),
            helper.make_node("ReduceMean", [x], [f"{y} mean"], axes=axes),
            helper.make_node("Sub", [x, f"{y} mean"], [f"{y} centred"]),
            helper.make_node("Mul", [f"{y} centred"] * 2, [f"{y} squares"]),
            helper.make_node("ReduceMean", [f"{y} squares"], [f"{y} variance"], axes=axes),
            helper.make_node("Add", [f"{y} variance", f"{y} epsilon"], [f"{y} padded"]),
            helper.make_node("Sqrt", [f"{y} padded"], [f"{y} deviation"]),
            helper.make_node("Div", [f"{y} centred", f"{y} deviation"], [y]),
        ]
    graph = model.graph
    mended = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    return helper.make_model(mended, opset_imports=model.opset_import, ir_version=model.ir_version)
