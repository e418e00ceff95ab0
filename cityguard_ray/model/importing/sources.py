"""A model from a listed name, a checkpoint or an ONNX file."""

import difflib
from pathlib import Path
from typing import Any

from cityguard_ray.errors import InputError
from cityguard_ray.files import require_free, sha256_of
from cityguard_ray.model.backbones.public import READY_MODELS
from cityguard_ray.model.backbones.weights import is_checkpoint, require_weights_file
from cityguard_ray.model.card import ModelCard, Origin
from cityguard_ray.model.folder import Model, load_model, save_model
from cityguard_ray.model.importing.checkpoint import from_checkpoint
from cityguard_ray.model.importing.onnx_file import from_onnx
from cityguard_ray.model.importing.options import ImportOptions
from cityguard_ray.runtime import storage


def import_model(source: Path | str, out: Path | str | None = None, **options: Any) -> Model:
    """Convert public or own weights, and write the model folder `out` if it is given.

    `options` are those of `ImportOptions`. A listed name is downloaded, and needs none.
    """
    how = ImportOptions.checked(**options)
    folder = None if out is None else storage.fetch(out, writable=True).expanduser()
    if folder:
        require_free(folder)
    model = _listed(str(source), how) if str(source) in READY_MODELS else _from_file(source, how)
    return save_model(model, folder) if folder else model


def open_model(source: Model | Path | str) -> Model:
    """A model as it is, a model folder or its run, or a listed name where no such folder is."""
    if isinstance(source, Model):
        return source
    if (path := storage.fetch(source).expanduser()).exists():
        return load_model(path)
    if str(source) in READY_MODELS:
        return import_model(source)
    raise InputError(f"{source} is neither a model folder nor a listed name. {_nearest(source)}")


def _listed(name: str, how: ImportOptions) -> Model:
    public = READY_MODELS[name]
    if how.architecture == public.architecture:
        how = how.model_copy(update={"architecture": None})
    how.refuse_all_but((), "A listed model")
    file = public.download(
        f"Fetch it on another machine, and import that file as {public.architecture}."
    )
    network = from_checkpoint(file, how.model_copy(update={"architecture": public.architecture}))
    origin = Origin(
        source=public.url, sha256=sha256_of(file), trained_on=public.trained_on, terms=public.terms
    )
    return Model(network, ModelCard(model=network.config, origin=origin))


def _from_file(source: Path | str, how: ImportOptions) -> Model:
    file = storage.fetch(source).expanduser()
    if not file.exists():
        raise InputError(f"{source} is neither a file nor a listed name. {_nearest(source)}")
    require_weights_file(file)
    network = from_checkpoint(file, how) if is_checkpoint(file) else from_onnx(file, how)
    origin = Origin(
        source=file.name, sha256=sha256_of(file), trained_on=how.trained_on, terms=how.terms
    )
    return Model(network, ModelCard(model=network.config, origin=origin))


def _nearest(source: Path | str) -> str:
    near = difflib.get_close_matches(str(source), READY_MODELS, n=1)
    return f"Did you mean {near[0]}?" if near else "Check the path, or see `cityguard model list`."
