"""Load the ONNX files of a model folder, and choose among them.

None is in the fingerprint.
"""

import logging
import os
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
import torch.nn.functional as F

from cityguard_ray.data.imaging.augment import to_images
from cityguard_ray.data.synth.scenes import drawn_crops
from cityguard_ray.errors import InputError
from cityguard_ray.files import read_versioned, sha256_of, write_json
from cityguard_ray.model.backbones.onnx_backbone import open_session
from cityguard_ray.model.folder import Model
from cityguard_ray.settings import Settings

FORMAT_VERSION = 1
RECORD = "runtimes.json"
_PROBE_COSINE = 0.9  # Far below what rounding costs, and far above what a broken kernel leaves.

RuntimeName = Literal["torch", "float32", "int8"]
logger = logging.getLogger(__name__)


class Check(Settings):
    """A check holds what `export` found of one runtime. Cosines are to PyTorch's embeddings."""

    runtime: RuntimeName
    sha256: str | None = None
    images_per_second: float
    mean_cosine: float
    min_cosine: float
    mAP: float | None
    mixed_mAP: float | None  # Its queries against PyTorch's gallery.
    refusal: str | None  # None: it passed.


class Exported(Settings):
    """An export records each runtime's speed, and its agreement with PyTorch."""

    fingerprint: str
    checked_images: int
    checks: tuple[Check, ...]

    def passing(self) -> list[Check]:
        """The fastest comes first."""
        passed = (check for check in self.checks if check.refusal is None)
        return sorted(passed, key=lambda check: -check.images_per_second)

    def save(self, folder: Path) -> None:
        write_json(folder / RECORD, {"format_version": FORMAT_VERSION, **self.model_dump()})


class OnnxRuntime:
    def __init__(self, name: str, file: Path) -> None:
        self.name, self._session = name, open_session(file)

    def appearance(self, pixels: np.ndarray) -> torch.Tensor:
        feed = {"pixels": pixels, "cameras": np.full(len(pixels), -1)}
        return torch.from_numpy(self._session.run(["appearance"], feed)[0])


def onnx_file(folder: Path, runtime: str) -> Path:
    return folder / f"{runtime}.onnx"


def read_exported(model: Model) -> Exported | None:
    if model.folder is None or not (model.folder / RECORD).is_file():
        return None
    document = read_versioned(model.folder / RECORD, "model folder", FORMAT_VERSION)
    del document["format_version"]
    exported = Exported.checked(**document)
    if exported.fingerprint != model.fingerprint:
        raise InputError(f"{model.folder / RECORD} belongs to another model.")
    return exported


def requested_runtime(name: str | None = None) -> str:
    name = name or os.environ.get("CITYGUARD_RUNTIME") or "auto"
    if name not in ("auto", *get_args(RuntimeName)):
        raise InputError(f"Unknown runtime {name!r}. Use auto, torch, float32 or int8.")
    return name


def choose_runtime(model: Model, requested: str) -> OnnxRuntime | None:
    """Return the fastest that passed at export and still works on this machine. None is PyTorch."""
    if requested == "torch" or not model.trainable:
        return None
    try:
        exported = read_exported(model)
    except InputError as error:
        exported = None
        _warn_unused(error)
    for check in exported.passing() if exported else ():
        if requested in ("auto", check.runtime):
            try:
                return None if check.runtime == "torch" else _open(model, check)
            except Exception as error:  # ONNX Runtime's errors share no base class.
                _warn_unused(error)
    if requested != "auto":
        raise InputError(
            f"The model has no {requested} runtime that passes its check. "
            "Run `cityguard export`, or unset CITYGUARD_RUNTIME."
        )
    return None


@torch.inference_mode()
def agrees_on_probe(model: Model, runtime: OnnxRuntime) -> bool:
    pixels = drawn_crops(2, model.card.model.size)
    wanted = model.network.appearance(to_images(torch.from_numpy(pixels)))
    return bool(F.cosine_similarity(runtime.appearance(pixels), wanted).min() >= _PROBE_COSINE)


def _open(model: Model, check: Check) -> OnnxRuntime:
    assert model.folder is not None
    file = onnx_file(model.folder, check.runtime)
    if not file.is_file() or sha256_of(file) != check.sha256:
        raise InputError(f"{file} is missing, or is not the file that was checked.")
    runtime = OnnxRuntime(check.runtime, file)
    if not agrees_on_probe(model, runtime):
        raise InputError(f"{file} gives wrong results on this machine.")
    return runtime


def _warn_unused(error: Exception) -> None:
    logger.warning("%s It is not used. `cityguard export --overwrite` writes it again.", error)
