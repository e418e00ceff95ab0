"""Change a gallery's model. No picture is kept, so a record stays with the model that made it."""

from pathlib import Path

from sqlalchemy import Connection, select

from cityguard_ray.gallery.config import GalleryConfig, GalleryModel
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.store.schema import records


def upgrade(gallery: StoredGallery, model: GalleryModel, source: Path, actor: str) -> None:
    """Make it the model for new records. One that the gallery still has is taken up again."""

    def changed(config: GalleryConfig, _: Connection) -> GalleryConfig | None:
        held = {(each.fingerprint, each.dim): each for each in config.models}
        if (chosen := held.get((model.fingerprint, model.dim))) is None:
            chosen = model.model_copy(update={"number": gallery.store.revision})  # Never reused.
            gallery.home.delete_model(chosen.folder)
            gallery.home.copy_model(source, chosen.folder)
        if chosen.number == config.model_number:
            return None
        return config.with_models(chosen, *(each for each in config.models if each != chosen))

    detail = {"model": model.fingerprint, "dim": model.dim}
    gallery.change(changed, audit.Entry(actor, "upgrade", detail=detail))
    drop_unused(gallery)


def drop_unused(gallery: StoredGallery) -> None:
    """Forget each earlier model whose last record is gone, and delete its files."""
    for model in gallery.config.earlier_models:
        _drop_if_unused(gallery, model)
    if _strays(gallery):
        with gallery.store.write():  # So that no upgrade is between its copy and its commit.
            strays = _strays(gallery)
            for folder in strays:
                gallery.home.delete_model(folder)
        if strays:
            gallery.home.discard_snapshots()


def _drop_if_unused(gallery: StoredGallery, model: GalleryModel) -> None:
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


def _strays(gallery: StoredGallery) -> set[str]:
    return set(gallery.home.models()) - {model.folder for model in gallery.config.models}
