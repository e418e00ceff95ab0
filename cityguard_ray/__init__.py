"""CityGuard: privacy-preserving person re-identification on Ray."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that importing the package does not import torch or Ray.
_EXPORTS = {
    "Client": "serving.client",
    "Encoder": "inference.encoder",
    "Gallery": "gallery.folder",
    "Policy": "gallery.config",
    "add_data": "ingest.add",
    "add_embeddings": "ingest.add",
    "create_gallery": "ingest.provision",
    "create_key": "gallery.governance.keys",
    "evaluate": "evaluation.retrieval",
    "export_model": "inference.export",
    "federate": "federated.job",
    "load_config": "training.config",
    "load_data": "data.load",
    "load_federation_config": "federated.config",
    "load_model": "model.folder",
    "load_space": "sweeps.space",
    "open_encoder": "ingest.provision",
    "running": "serving.server",
    "sweep": "sweeps.job",
    "train": "training.job",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
