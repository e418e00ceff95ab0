"""CityGuard: privacy-preserving person re-identification on Ray."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that importing the package does not import torch or Ray.
_EXPORTS = {
    "Client": "serving.client",
    "Encoder": "model.encoder",
    "Gallery": "gallery.folder",
    "Policy": "gallery.config",
    "add_data": "serving.ingest",
    "add_embeddings": "serving.ingest",
    "create_gallery": "serving.provision",
    "create_key": "gallery.keys",
    "evaluate": "evaluation.retrieval",
    "export_model": "training.export",
    "federate": "federated.job",
    "load_config": "training.config",
    "load_data": "data.load",
    "load_federation_config": "federated.config",
    "load_model": "model.folder",
    "load_space": "training.sweep.space",
    "open_encoder": "serving.provision",
    "running": "serving.server",
    "sweep": "training.sweep.job",
    "train": "training.job",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
