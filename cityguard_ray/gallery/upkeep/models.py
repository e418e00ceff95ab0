"""Changing a gallery's model. No picture is kept, so a record stays with the model that made it."""

import re
import shutil
from pathlib import Path

from sqlalchemy import Connection, select

from cityguard_ray.files import atomic
from cityguard_ray.gallery.config import GalleryConfig, GalleryModel
from cityguard_ray.gallery.folder import Gallery, copy_model
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.search import snapshots
from cityguard_ray.gallery.store.schema import records
from cityguard_ray.runtime import leftovers


def upgrade(gallery: Gallery, model: GalleryModel, source: Path, actor: str) -> None:
    """Make it the model for new records. One that the gallery still has is taken up again."""

    def changed(config: GalleryConfig, _: Connection) -> GalleryConfig | None:
        held = {(each.fingerprint, each.dim): each for each in config.models}
        if (chosen := held.get((model.fingerprint, model.dim))) is None:
            chosen = model.model_copy(update={"number": gallery.store.revision})  # Never reused.
            shutil.rmtree(gallery.path / chosen.folder, ignore_errors=True)
            (copy / "files").rename(gallery.path / chosen.folder)
        if chosen.number == config.model_number:
            return None
        return config.with_models(chosen, *(each for each in config.models if each != chosen))

    detail = {"model": model.fingerprint, "dim": model.dim}
    with leftovers.scratch_folder(gallery.path) as copy:  # Copied before the store is locked.
        with atomic(copy / "files", like=gallery.path) as files:
            copy_model(source, files)
        gallery.change(changed, audit.Entry(actor, "upgrade", detail=detail))
    drop_unused(gallery)


def drop_unused(gallery: Gallery) -> None:
    """Forget each earlier model whose last record is gone, and delete its files."""
    for model in gallery.config.earlier_models:
        _drop_if_unused(gallery, model)
    if _strays(gallery):
        with gallery.store.write():  # So that no upgrade is between its copy and its commit.
            strays = _strays(gallery)
            for folder in strays:
                shutil.rmtree(folder, ignore_errors=True)
        if strays:
            snapshots.discard_all(gallery.path)


def _drop_if_unused(gallery: Gallery, model: GalleryModel) -> None:
    used = select(records.c.sequence).where(records.c.model == model.number).limit(1)

    def without(config: GalleryConfig, db: Connection) -> GalleryConfig | None:
        if model not in config.earlier_models or db.execute(used).first():
            return None
        return config.with_models(*(each for each in config.models if each != model))

    with gallery.store.read() as db:
        if db.execute(used).first():
            return
    detail = {"model": model.fingerprint}
    gallery.change(without, audit.Entry(audit.RETENTION, "drop-model", detail=detail))


def _strays(gallery: Gallery) -> list[Path]:
    kept = {model.folder for model in gallery.config.models}
    return [
        folder
        for folder in gallery.path.glob("model*")
        if folder.name not in kept and re.fullmatch(r"model(-\d+)?", folder.name)
    ]
