"""Other people's checkpoints are read here, and nowhere else.

It runs none of their code, and misses nothing.
"""

import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cityguard_ray.errors import InputError, TooLargeError, some_of
from cityguard_ray.model.backbones.onnx_backbone import parse_graph
from cityguard_ray.model.downloads import WeightsUnavailableError

MAX_BYTES = 2**31 - 1  # Also the most that one ONNX file can hold.
Weights = dict[str, Tensor]

_CONTAINERS = ("state_dict", "model", "model_state_dict", "net")
_WRAPPERS = re.compile(r"^((module|model|_orig_mod)\.)+")
# What trainers save beside the weights, such as torchreid's Rank-1.
_NOTES = (
    "argparse.Namespace",
    "numpy.dtype",
    "numpy.ndarray",
    "pathlib.PosixPath",
    "pathlib.WindowsPath",
    *(f"numpy.{c}.multiarray.{f}" for c in ("core", "_core") for f in ("scalar", "_reconstruct")),
)


class _Ignored:
    """A stand-in replaces each of the `_NOTES`, so that not even NumPy reads the file's data."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def require_weights_file(file: Path) -> None:
    """Refuse what a failed download leaves behind."""
    if not file.is_file():
        raise WeightsUnavailableError(f"{file} is not a file. Check the path.")
    if file.stat().st_size > MAX_BYTES:
        raise TooLargeError(f"{file} is over 2 GiB. Save the weights without the optimizer.")
    start = _start_of(file).lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    if start.startswith((b"<!doctype", b"<html")):
        raise InputError(f"{file} is a web page, not the weights. Download them in a browser.")


def is_checkpoint(file: Path) -> bool:
    """Recognise safetensors, or either of `torch.save`'s formats, whatever the file is called."""
    return _is_safetensors(file) or _start_of(file).startswith((b"PK", b"\x80"))


def read_weights(file: Path) -> Weights:
    """Read a checkpoint's tensors, without the prefixes of DataParallel and similar wrappers."""
    require_weights_file(file)
    saved = _load(file)
    while isinstance(saved, Mapping) and (
        inner := [saved[key] for key in _CONTAINERS if isinstance(saved.get(key), Mapping)]
    ):
        saved = inner[0]
    entries = saved.items() if isinstance(saved, Mapping) else ()
    weights = {_WRAPPERS.sub("", str(name)): t for name, t in entries if isinstance(t, Tensor)}
    if not weights:
        raise InputError(
            f"{file} holds no named tensors, at its top or under {some_of(_CONTAINERS)}. "
            "Save the model's state_dict()."
        )
    if broken := [name for name, t in weights.items() if not t.isfinite().all()]:
        raise InputError(f"{file} has NaN or infinity in {some_of(broken)}. Use an earlier epoch.")
    return weights


def graph_weights(file: Path) -> Weights:
    """Read the tensors of an ONNX file whose export kept PyTorch's names."""
    from onnx.numpy_helper import to_array

    tensors = parse_graph(file.read_bytes(), str(file)).graph.initializer
    return {tensor.name: torch.tensor(to_array(tensor)) for tensor in tensors}


def load_fully(module: nn.Module, weights: Weights, source: str, remedy: str) -> Weights:
    """Fill every tensor of `module`, or refuse. Returns the weights of parts that it lacks.

    A surplus within one of its parts means another architecture, and is refused too.
    """
    given = {_flat(name): name for name in weights if not name.endswith("num_batches_tracked")}
    own = {n: t for n, t in module.state_dict().items() if not n.endswith("num_batches_tracked")}
    found = {name: weights[given.pop(_flat(name))] for name in own if _flat(name) in given}
    parts = tuple(_flat(name.partition(".")[0]) + "_" for name in own)
    faults = {
        "lacks": [name for name in own if name not in found],
        "has another shape for": [name for name, t in found.items() if t.shape != own[name].shape],
        "also has": [name for flat, name in given.items() if flat.startswith(parts)],
    }
    for fault, names in faults.items():
        if names:
            raise InputError(f"{source} does not fit: it {fault} {some_of(names, 3)}. {remedy}")
    module.load_state_dict(module.state_dict() | found)
    return {name: weights[name] for name in given.values()}


def _flat(name: str) -> str:
    """timm's feature extractors turn `layers.0` into `layers_0`."""
    return name.replace(".", "_")


def _start_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(64)


def _is_safetensors(file: Path) -> bool:
    return _start_of(file)[4:9] == b"\0\0\0\0{"


def _load(file: Path) -> Any:
    allowed: list[Any] = [(_Ignored, name) for name in _NOTES]
    try:
        if _is_safetensors(file):
            return load_file(file)
        # Python 2 wrote some of torchreid's files. torch honours the encoding, though it warns.
        with (
            file.open("rb") as stream,
            torch.serialization.safe_globals(allowed),
            warnings.catch_warnings(action="ignore"),
        ):
            return torch.load(stream, "cpu", weights_only=True, encoding="latin1")
    except Exception as error:  # A damaged file fails with errors of many unrelated types.
        refused = isinstance(error, pickle.UnpicklingError) and re.search(
            r"GLOBAL (\S+)", str(error)
        )
        if refused:
            cause = f"it holds a Python object, {refused[1]}, and loading that could run code"
        elif "TorchScript" in str(error):
            cause = "it is a TorchScript program"
        else:
            raise InputError(
                f"{file} is cut short, or is neither safetensors nor a PyTorch checkpoint. "
                "Download it again."
            ) from None
        raise InputError(
            f"{file} is not loaded: {cause}. If you trust it, load it where it was made, and save "
            "only the model's state_dict()."
        ) from None
