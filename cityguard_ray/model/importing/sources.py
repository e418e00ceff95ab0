"""A model from a listed name, a checkpoint or an ONNX file."""

from pathlib import Path

from cityguard_ray.files import sha256_of
from cityguard_ray.model.backbones.public import (
    DEFAULT_START,
    GENERAL_DATA,
    READY_MODELS,
    PublicWeights,
    require_path_or_name,
)
from cityguard_ray.model.backbones.weights import is_checkpoint, require_weights_file
from cityguard_ray.model.card import ModelCard, Origin
from cityguard_ray.model.folder import Model, load_model
from cityguard_ray.model.importing.checkpoint import from_checkpoint
from cityguard_ray.model.importing.intel import from_intel
from cityguard_ray.model.importing.onnx_file import from_onnx
from cityguard_ray.model.importing.options import ImportOptions
from cityguard_ray.runtime import storage


def convert(source: Path | str, how: ImportOptions) -> Model:
    """Make a model in memory from a listed name, a checkpoint or an ONNX file."""
    if public := READY_MODELS.get(str(source)):
        same = how.architecture == public.architecture
        how.refuse_all_but(("architecture",) if same else (), "A listed model")
        flags = "" if public.file.checksum else f" as {public.architecture}"
        remedy = f"Fetch it on another machine, and import that file{flags}."
        return _listed(public, public.file.fetch(remedy), how)
    file = storage.fetch(source)
    require_path_or_name(file, "file")
    require_weights_file(file)
    if public := next((each for each in READY_MODELS.values() if each.file.is_copy(file)), None):
        return _listed(public, file, how)
    network, data = (
        from_checkpoint(file, how) if is_checkpoint(file) else (from_onnx(file, how), None)
    )
    origin = Origin(
        source=file.name, sha256=sha256_of(file), trained_on=how.trained_on or data, terms=how.terms
    )
    return Model(network, ModelCard(model=network.config, origin=origin))


def open_model(source: Model | Path | str) -> Model:
    """Take a model as it is, a model folder or its run, or else a listed name."""
    if isinstance(source, Model):
        return source
    require_path_or_name(path := storage.fetch(source), "model folder")
    return load_model(path) if path.exists() else convert(source, ImportOptions())


def weak_start_warning(card: ModelCard) -> str | None:
    """Say so if a model has only ever learned from data that does not tell people apart."""
    if not (card.imported and card.origin and card.origin.trained_on in GENERAL_DATA):
        return None
    return (
        f"This model was never trained to match people: its data was {card.origin.trained_on}. "
        f"Without labels it stays far behind {DEFAULT_START}. Start from that, or train this one "
        "with labels."
    )


def _listed(public: PublicWeights, file: Path, how: ImportOptions) -> Model:
    if is_checkpoint(file):
        how = how.model_copy(update={"architecture": how.architecture or public.architecture})
        network, _ = from_checkpoint(file, how)
    else:
        network = from_intel(file, public.architecture, how)
    origin = Origin(
        source=public.file.url,
        sha256=sha256_of(file),
        trained_on=how.trained_on or public.trained_on,
        terms=how.terms or public.terms,
    )
    return Model(network, ModelCard(model=network.config, origin=origin))
