import numpy as np
import onnx
import torch

from cityguard_ray.data.embeddings import unit
from cityguard_ray.data.synth.scenes import drawn_crops
from cityguard_ray.inference.onnx_graph import write_float32, write_int8
from cityguard_ray.model.backbones.onnx_backbone import import_onnxruntime
from cityguard_ray.model.network import ModelConfig, ReidNetwork


def test_a_transformer_with_outlying_channels_survives_int8(tmp_path):
    torch.manual_seed(0)
    backbone = {"name": "dinov2-s", "drop_stages": 10, "pretrained": False}
    network = ReidNetwork(ModelConfig(backbone=backbone, height=42, width=28, stripes=3)).eval()
    with torch.no_grad():
        for block in network.backbone.trunk.blocks:
            block.ls1.gamma.fill_(5)
            block.ls2.gamma.fill_(5)
            # As in trained transformers: one channel is huge, and its weights are tiny.
            for norm, linear in ((block.norm1, block.attn.qkv), (block.norm2, block.mlp.fc1)):
                norm.weight[7] *= 300
                linear.weight[:, 7] /= 300
    pixels = drawn_crops(24, network.config.size)
    files = [tmp_path / "float32.onnx", tmp_path / "int8.onnx"]
    write_float32(network, files[0])
    write_int8(*files, pixels[:16])

    feed = {"pixels": pixels[16:], "cameras": np.full(8, -1)}
    exact, rounded = (
        import_onnxruntime().InferenceSession(file).run(["appearance"], feed)[0] for file in files
    )
    centre = exact.mean(axis=0)
    assert (unit(exact - centre) * unit(rounded - centre)).sum(axis=1).min() > 0.98
    weights = onnx.load(files[1]).graph.initializer
    assert sum(len(each.dims) == 2 and each.data_type == each.INT8 for each in weights) == 8
