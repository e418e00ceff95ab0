"""List public weights: where each file is, what it was trained on, and on what terms."""

import difflib
from dataclasses import dataclass
from pathlib import Path

from cityguard_ray.errors import InputError
from cityguard_ray.model.downloads import Download

DEFAULT_START = "intel-0287"
IMAGENET, IMAGENET_TERMS = "ImageNet-1k", "ImageNet is for non-commercial research"
LIKE_IMAGENET = "1,000 classes, as ImageNet has"
_LVD = "LVD-142M"
GENERAL_DATA = frozenset({IMAGENET, LIKE_IMAGENET, _LVD})  # None says who is who.

_ZOO = "https://storage.openvinotoolkit.org/repositories/open_model_zoo/2023.0/models_bin/1"
_OSNETS = (
    "https://huggingface.co/kaiyangzhou/osnet/resolve/a5c5cc037c24235cda3b21085b93ad77c9616224"
)
_ALL_OF_MSMT17 = (
    "msmt17_combineall_256x128_amsgrad_ep150_stp60_lr0.0015_b64_fb10_"
    "softmax_labelsmooth_flip_jitter"
)
_AIN_MSMT17 = "msmt17_256x128_amsgrad_ep50_lr0.0015_coslr_b64_fb10_softmax_labsmth_flip_jitter"


@dataclass(frozen=True)
class PublicWeights:
    """Each entry describes a published file of weights for one of the backbones."""

    architecture: str
    publisher: str
    file: Download
    trained_on: str
    terms: str
    megabytes: float | None = None


def _intel(width: str, model: str, file: str, megabytes: float, sha384: str) -> PublicWeights:
    """The zoo numbers a model and its ONNX file differently."""
    stem = "person-reidentification-retail"
    download = Download(f"{_ZOO}/{stem}-{model}/{stem}-{file}.onnx", f"sha384:{sha384}")
    terms = "Apache-2.0; Intel does not disclose its training data, which may have terms of its own"
    return PublicWeights(
        f"osnet-lct-{width}", "Intel's Open Model Zoo", download, "undisclosed", terms, megabytes
    )


def _osnet(architecture: str, ending: str, megabytes: float | None = None) -> PublicWeights:
    file = Download(f"{_OSNETS}/{architecture.replace('-', '_').replace('.', '_')}_{ending}")
    data, terms = IMAGENET, IMAGENET_TERMS
    if ending.startswith("msmt17"):
        data = "all of MSMT17" if "combineall" in ending else "MSMT17"
        terms = "MSMT17 is for research only"
    return PublicWeights(architecture, "kaiyangzhou/osnet", file, data, f"MIT; {terms}", megabytes)


_INTEL = {
    "intel-0287": _intel(
        *("x0.5", "0287", "0267", 3.6),
        "c650c97722d597efd65fe041d67e17658d776c45d56736b8"
        "17264ec544d8a9b5a5e8cdc1a0920cc2aada61151c1a9191",
    ),
    "intel-0286": _intel(
        *("x0.75", "0286", "0270", 6.1),
        "d6f60731c58b9d9493ac8bc2e8e27ad26b6666133cd8cd2e"
        "d8af35e574e16a83def51938927c0e721ef053285c06db12",
    ),
    "intel-0277": _intel(
        *("x1.0", "0277", "0265", 9.6),
        "2c79fadc11b59c207e42db877c6c087435116eec2b6adc97"
        "2e93a5689a67d9991e188d986ceaf73e7fbd5a2a63034b1a",
    ),
}
_DINOV2_FILE = Download(
    "https://huggingface.co/facebook/dinov2-small/resolve/"
    "ed25f3a31f01632728cabb09d1542f84ab7b0056/model.safetensors",
    "sha256:ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
_DINOV2 = PublicWeights("dinov2-s", "facebook/dinov2-small", _DINOV2_FILE, _LVD, "Apache-2.0", 88.2)

# What `model import` takes by name.
READY_MODELS = {
    **_INTEL,
    "osnet-x0.25-msmt17": _osnet("osnet-x0.25", f"{_ALL_OF_MSMT17}.pth", 9.3),
    "osnet-x0.5-msmt17": _osnet("osnet-x0.5", f"{_ALL_OF_MSMT17}.pth", 11.1),
    "osnet-x0.75-msmt17": _osnet("osnet-x0.75", f"{_ALL_OF_MSMT17}.pth", 13.7),
    "osnet-x1.0-msmt17": _osnet("osnet-x1.0", f"{_ALL_OF_MSMT17}.pth", 17.3),
    "osnet-ibn-x1.0-msmt17": _osnet("osnet-ibn-x1.0", f"{_ALL_OF_MSMT17}.pth", 17.3),
    "osnet-ain-x1.0-msmt17": _osnet("osnet-ain-x1.0", f"{_AIN_MSMT17}.pth", 17.3),
    "dinov2-small": _DINOV2,
}

# Where training starts, for the backbones whose weights timm does not fetch.
FIRST_WEIGHTS = {
    weights.architecture: weights
    for weights in (
        _DINOV2,
        *_INTEL.values(),
        *(_osnet(f"osnet-{w}", "imagenet.pth") for w in ("x0.25", "x0.5", "x0.75", "x1.0")),
        *(_osnet(f"osnet-{kind}-x1.0", "imagenet.pth") for kind in ("ibn", "ain")),
        *(_osnet(f"osnet-ain-{w}", "imagenet.pyth") for w in ("x0.25", "x0.5", "x0.75")),
    )
}


def require_path_or_name(source: Path, kind: str) -> None:
    """Refuse a source that is neither a path of this kind nor a listed name."""
    if source.expanduser().exists() or str(source) in READY_MODELS:
        return
    near = difflib.get_close_matches(str(source), READY_MODELS, n=1)
    remedy = (
        f"Did you mean {near[0]}?" if near else "Check the path, or see `cityguard model list`."
    )
    raise InputError(f"{source} is neither a {kind} nor a listed name. {remedy}")
