"""Save and load a model folder, which holds `model.json` and `weights.safetensors`.

Loading it never unpickles.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.data.embeddings import unit
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.files import atomic, require_free, write_json
from cityguard_ray.model.backbones.config import CUSTOM
from cityguard_ray.model.backbones.custom import ModuleSource, name_of
from cityguard_ray.model.card import ModelCard
from cityguard_ray.model.fingerprint import (
    CARD,
    FORMAT_VERSION,
    WEIGHTS,
    fingerprint_of,
    intact_card,
)
from cityguard_ray.model.network import ReidNetwork

_RELEASE = "release."
_SITE_SPECIFIC = ("camera_attention.graph", "centres", "whitening")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    """A model is a network with its card, and its (dim, d) projection heads by d."""

    network: ReidNetwork
    card: ModelCard
    heads: dict[int, np.ndarray] = field(default_factory=dict)
    fingerprint: str | None = None  # Known once it is stored.
    folder: Path | None = None  # Where it was loaded from, and where its ONNX files would be.

    @property
    def dims(self) -> list[int]:
        return sorted({*self.heads, self.network.dim})

    def project(self, embeddings: np.ndarray, dim: int) -> np.ndarray:
        """Apply the projection head of that size. Fewer dimensions survive more noise."""
        if dim not in self.dims:
            raise InputError(f"The model has no dimension {dim}. Choose one of {self.dims}.")
        return unit(embeddings @ self.heads[dim]) if dim in self.heads else embeddings

    @property
    def trainable(self) -> bool:
        """Tell whether the model has gradients, which one that is only an ONNX graph lacks."""
        return self.card.model.backbone.onnx is None

    def require_trainable(self, action: str = "be trained") -> None:
        if not self.trainable:
            raise InputError(
                f"This model is only an ONNX file, so it cannot {action}. Import the checkpoint "
                "that the file was exported from. `cityguard adapt --epochs 0` works on it as is."
            )

    def for_cameras(self, cameras: Sequence[str], camera_map: CameraMap | None) -> "Model":
        """Copy the model for other cameras, without anything that was fitted to a site.

        Cameras keep their tokens by name, and new ones start as the unknown camera.
        """
        parent = self.network
        network = ReidNetwork(self.card.model, cameras, camera_map, backbone=parent.custom_backbone)
        weights = {name: t for name, t in parent.state_dict().items() if name not in _SITE_SPECIFIC}
        if (tokens := weights.get("camera_attention.tokens")) is not None:
            rows = [parent.cameras.index(c) if c in parent.cameras else -1 for c in cameras]
            weights["camera_attention.tokens"] = tokens[[*rows, -1]]
        network.load_state_dict(network.state_dict() | weights)
        site = {"cameras": network.cameras, "camera_map": camera_map}
        card = self.card.model_copy(update={**site, "transit": None, "scores": {}})
        return Model(network.eval(), card)


def save_model(model: Model, folder: Path | str) -> Model:
    require_free(folder := Path(folder).expanduser())
    tensors = model.network.state_dict() | {
        f"{_RELEASE}{dim}": torch.from_numpy(head) for dim, head in model.heads.items()
    }
    document = {"format_version": FORMAT_VERSION, **model.card.model_dump(mode="json")}
    with atomic(folder) as scratch:
        scratch.mkdir()
        # Copies, since safetensors refuses weights that a backbone has tied.
        apart = {name: t.cpu().contiguous().clone() for name, t in tensors.items()}
        save_file(apart, scratch / WEIGHTS)
        fingerprint = fingerprint_of(scratch, document)
        write_json(scratch / CARD, {"fingerprint": fingerprint, **document})
    return replace(model, fingerprint=fingerprint)


def find_model(path: Path | str) -> Path:
    """Take a model folder, or the run that holds one."""
    folder = Path(path).expanduser()
    return folder / "model" if (folder / "model" / CARD).is_file() else folder


def load_model(path: Path | str, *, backbone: ModuleSource | None = None) -> Model:
    """Load a model folder, and check its fingerprint.

    Args:
        path: The folder, or the run that holds it.
        backbone: Your own backbone's class or an instance, if the model was trained with one.

    Returns:
        The network and its card.

    Raises:
        InputError: The folder holds no model, was changed, or is of a newer release.
    """
    if (folder := find_model(path)).is_file():
        raise InputError(
            f"{folder} is a file, not a model folder. `cityguard model import` makes a model "
            "folder from a checkpoint or an ONNX file."
        )
    document, fingerprint = intact_card(folder)
    del document["format_version"]
    card = ModelCard.checked(**document)
    tensors = load_file(folder / WEIGHTS)
    heads = {
        int(name.removeprefix(_RELEASE)): tensors.pop(name).numpy()
        for name in list(tensors)
        if name.startswith(_RELEASE)
    }
    network = ReidNetwork(card.model, card.cameras, card.camera_map, backbone=backbone)
    network.whitening = tensors.get("whitening")
    if (custom := network.custom_backbone) is not None:
        _require_same_backbone(network, tensors, folder)
        if name_of(custom) != (trained := card.model.backbone.name):
            logger.warning("%s was trained with %s, not %s.", folder, trained, name_of(custom))
    network.load_state_dict(tensors)
    return Model(network.eval(), card, heads, fingerprint, folder.absolute())


def _require_same_backbone(
    network: ReidNetwork, tensors: dict[str, torch.Tensor], folder: Path
) -> None:
    stored, given = ({(n, t.shape) for n, t in d.items()} for d in (tensors, network.state_dict()))
    if differing := {name.removeprefix("backbone.trunk.") for name, _ in stored ^ given}:
        trained = network.config.backbone.name.removeprefix(CUSTOM)
        raise InputError(
            f"`backbone` does not fit {folder}: they differ in {some_of(sorted(differing), 3)}. "
            f"Pass the {trained!r} that it was trained with."
        )
