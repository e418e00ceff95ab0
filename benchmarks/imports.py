"""Imported checkpoints beside the libraries that wrote them, on the same images.

Each library's own network gets seeded weights and saves them as it would. The last column holds
the values that `tests/model/test_checkpoints.py` pins.
"""

import runpy
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.transforms.v2.functional import normalize

from cityguard_ray.inference.importing import import_model

_PEERS = ("torchreid==0.2.5", "fastreid==1.4.0", "yacs", "termcolor", "tabulate")
_TOLERANCE = 1e-4
_WIDTHS = ("x0_25", "x0_5", "x0_75", "x1_0")
_TORCHREID = {
    "osnet": [*(f"osnet_{width}" for width in _WIDTHS), "osnet_ibn_x1_0"],
    "osnet_ain": [f"osnet_ain_{width}" for width in _WIDTHS],
    "resnet": ["resnet18", "resnet50", "resnet50_fc512"],
}
_OSNET = {
    "BACKBONE.NAME": "build_osnet_backbone",
    "BACKBONE.FEAT_DIM": 512,
    "BACKBONE.DEPTH": "x1_0",
}
_AGW = {"BACKBONE.WITH_NL": True, "HEADS.POOL_LAYER": "GeneralizedMeanPooling"}
_SBS = _AGW | {"HEADS.POOL_LAYER": "GeneralizedMeanPoolingP"}
_FAST_REID: dict[str, tuple[str, dict[str, Any]]] = {
    "BoT": ("resnet50", {}),
    "AGW": ("resnet50", _AGW),
    "SBS": ("resnet50", _SBS),
    "SBS-IBN": ("resnet50", _SBS | {"BACKBONE.WITH_IBN": True}),
    "BoT-256": ("resnet50", {"HEADS.EMBEDDING_DIM": 256}),
    "OSNet": ("osnet-x1.0", _OSNET),
    "OSNet-IBN": ("osnet-ibn-x1.0", _OSNET | {"BACKBONE.WITH_IBN": True}),
}


def seeded(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each tensor follows from its name and shape, so a misplaced name changes the output."""
    drawn = {}
    for name, tensor in weights.items():
        draws = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, tensor.shape)
        values = torch.tensor(draws, dtype=torch.float32)
        if tensor.ndim > 1:
            values *= (3 / tensor[0].numel()) ** 0.5
        else:
            centre = {"weight": 1, "running_var": 1, "p": 2.5}.get(name.rpartition(".")[2], 0)
            values = centre + 0.2 * values
        if name.endswith(".W.1.weight"):  # Non-local blocks are cubic, and would overflow.
            values *= 0.01
        drawn[name] = values if tensor.is_floating_point() else tensor
    return drawn


def probe_images(height: int, width: int) -> Tensor:
    return torch.tensor(np.random.RandomState(0).rand(2, 3, height, width), dtype=torch.float32)


def pin(features: Tensor) -> list[float]:
    """Two numbers that depend on every feature and on its place."""
    waves = torch.arange(features.shape[1]).sin()
    return [float(f"{value:.6g}") for value in (features @ waves).tolist()]


def _torchreid(peers: Path, name: str) -> nn.Module:
    """Its model files stand alone, while the package imports OpenCV and more."""
    (file,) = (file for file, names in _TORCHREID.items() if name in names)
    builders = runpy.run_path(str(peers / "torchreid" / "reid" / "models" / f"{file}.py"))
    return builders[name](10, pretrained=False).eval()


def _fast_reid(changes: dict[str, Any]) -> nn.Module:
    from fastreid.config import get_cfg
    from fastreid.modeling import build_model

    config = get_cfg()
    changes = {"DEVICE": "cpu", "BACKBONE.PRETRAIN": False, "HEADS.NUM_CLASSES": 10} | changes
    changes = {"HEADS.WITH_BNNECK": True, "BACKBONE.LAST_STRIDE": 1} | changes
    config.merge_from_list([x for name, v in changes.items() for x in (f"MODEL.{name}", v)])
    return build_model(config).eval()


def _imagenet(images: Tensor) -> Tensor:
    return normalize(images, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)


def _cases(peers: Path, scratch: Path, osnet: Path | None) -> Iterator[tuple[str, Any, Any]]:
    """A label, the imported model, and the library's function from images in [0, 1]."""
    for name in (name for names in _TORCHREID.values() for name in names):
        theirs = _torchreid(peers, name)
        theirs.load_state_dict(seeded(theirs.state_dict()))
        torch.save({"state_dict": theirs.state_dict(), "rank1": np.float32(0.9)}, scratch)
        ours = import_model(scratch, architecture=name)
        yield f"torchreid {name}", ours, lambda x, theirs=theirs: theirs(_imagenet(x))
    for label, (architecture, changes) in _FAST_REID.items():
        theirs = _fast_reid(changes)
        theirs.load_state_dict(seeded(theirs.state_dict()))
        torch.save({"model": theirs.state_dict(), "epoch": 1}, scratch)
        ours = import_model(scratch, architecture=architecture)
        yield f"fast-reid {label}", ours, lambda x, theirs=theirs: theirs(255 * x)
    if osnet:
        theirs = _torchreid(peers, "osnet_x0_25")
        theirs.load_state_dict(theirs.state_dict() | load_file(osnet))
        ours = import_model(osnet, architecture="osnet-x0.25")
        yield osnet.name, ours, lambda x: theirs(_imagenet(x))
    from transformers import AutoModel

    dino = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    yield "dinov2-small", import_model("dinov2-small"), lambda x: dino(_imagenet(x)).pooler_output


@torch.no_grad()
def main(
    peers: Annotated[Path, typer.Argument(help="A folder to install the libraries into.")],
    osnet: Annotated[Path | None, typer.Option(help="Trained OSNet x0.25, safetensors.")] = None,
) -> None:
    """Installs torchreid and fast-reid from PyPI, and downloads DINOv2-small."""
    if not (peers / "fastreid").is_dir():
        install = ["pip", "install", "-q", "--no-deps", "--target", str(peers), *_PEERS]
        subprocess.run([sys.executable, "-m", *install], check=True)
    sys.path.append(str(peers))
    errors = []
    print("| weights | largest error, over the feature's length | pin at 64×32 |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for label, model, theirs in _cases(peers, Path(folder, "saved.pth"), osnet):
            images, network = probe_images(*model.card.model.size), model.network
            wanted, found = theirs(images), network(images, network.bias(["", ""]))
            errors.append(((found - wanted).norm(dim=1) / wanted.norm(dim=1)).max().item())
            print(f"| {label} | {errors[-1]:.0e} | {pin(theirs(probe_images(64, 32)))} |")
    if not all(error < _TOLERANCE for error in errors):
        sys.exit("An imported model differs from its source.")


if __name__ == "__main__":
    typer.run(main)
