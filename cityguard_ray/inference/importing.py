"""Turn other people's weights into a model folder that runs at full speed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from cityguard_ray.files import atomic, require_free
from cityguard_ray.inference.export import add_float32
from cityguard_ray.model.backbones.public import READY_MODELS
from cityguard_ray.model.downloads import cache_folder
from cityguard_ray.model.folder import Model, save_model
from cityguard_ray.model.importing.options import ImportOptions
from cityguard_ray.model.importing.sources import convert
from cityguard_ray.runtime import storage


def import_model(source: Path | str, out: storage.Place | None = None, **options: Any) -> Model:
    """Convert public weights, or your own, into a model.

    Args:
        source: A name from `cityguard model list`, which is downloaded, a checkpoint, or an
            ONNX file. A listed model's own file is recognised by its checksum.
        out: The model folder to write. It also gets a checked float32 runtime.
        options: The fields of `ImportOptions`, which say what a file does not say itself.

    Returns:
        The model.

    Raises:
        InputError: The file cannot be used, or `out` is taken.
    """
    how = ImportOptions.checked(**options)
    if out is None:
        return convert(source, how)
    require_free(folder := storage.for_output(out))
    model = convert(source, how)
    with atomic(folder.path) as scratch:
        model = replace(save_model(model, scratch), folder=scratch)
        add_float32(model)
    folder.upload()
    return replace(model, folder=folder.path.absolute())


def start_folder(source: Path | str) -> Path:
    """Return a model's folder as it is, or import a listed name into the user's cache once."""
    if str(source) not in READY_MODELS or Path(source).exists():
        return Path(source)
    (folder := cache_folder() / str(source)).parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            import_model(source, folder)
    return folder
