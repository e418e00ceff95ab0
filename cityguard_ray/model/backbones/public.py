"""Public weights: where each file is, what it was trained on, and on what terms."""

from dataclasses import dataclass
from pathlib import Path

from cityguard_ray.model.backbones.weights import WeightsUnavailableError

IMAGENET_TERMS = "ImageNet is for non-commercial research"
_OSNETS, _OSNETS_COMMIT = "kaiyangzhou/osnet", "a5c5cc037c24235cda3b21085b93ad77c9616224"
_ALL_OF_MSMT17 = (
    "msmt17_combineall_256x128_amsgrad_ep150_stp60_lr0.0015_b64_fb10_"
    "softmax_labelsmooth_flip_jitter"
)
_AIN_MSMT17 = "msmt17_256x128_amsgrad_ep50_lr0.0015_coslr_b64_fb10_softmax_labsmth_flip_jitter"


@dataclass(frozen=True)
class PublicWeights:
    """A file on huggingface.co, or on the mirror that HF_ENDPOINT names."""

    architecture: str
    repository: str
    file: str
    trained_on: str
    terms: str
    revision: str = "main"
    megabytes: float | None = None

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}/resolve/{self.revision}/{self.file}"

    def download(self, remedy: str) -> Path:
        """The hub's client keeps the file, and asks for it once."""
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.repository, self.file, revision=self.revision))
        except Exception as error:  # Hubs fail with errors of many unrelated types.
            raise WeightsUnavailableError(
                f"Cannot download {self.url} ({type(error).__name__}). {remedy}"
            ) from error


def _osnet(architecture: str, ending: str, megabytes: float | None = None) -> PublicWeights:
    file = f"{architecture.replace('-', '_').replace('.', '_')}_{ending}"
    data, terms = "ImageNet-1k", IMAGENET_TERMS
    if ending.startswith("msmt17"):
        data = "all of MSMT17" if "combineall" in ending else "MSMT17"
        terms = "MSMT17 is for research only"
    return PublicWeights(
        architecture, _OSNETS, file, data, f"MIT; {terms}", _OSNETS_COMMIT, megabytes
    )


_DINOV2 = PublicWeights(
    "dinov2-s", "facebook/dinov2-small", "model.safetensors", "LVD-142M", "Apache-2.0", "main", 88.2
)

# What `model import` takes by name.
READY_MODELS = {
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
        *(_osnet(f"osnet-{w}", "imagenet.pth") for w in ("x0.25", "x0.5", "x0.75", "x1.0")),
        *(_osnet(f"osnet-{kind}-x1.0", "imagenet.pth") for kind in ("ibn", "ain")),
        *(_osnet(f"osnet-ain-{w}", "imagenet.pyth") for w in ("x0.25", "x0.5", "x0.75")),
    )
}
