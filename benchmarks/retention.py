"""What a gallery with a retention period holds on days 20 and 200 of a simulated clock."""

import tempfile
import time
import tracemalloc
from pathlib import Path
from unittest.mock import patch

import numpy as np
import typer
from sqlalchemy import func, select

from benchmarks.study import print_table
from cityguard_ray.data.embeddings import unit
from cityguard_ray.gallery import records
from cityguard_ray.gallery.config import GalleryConfig, Policy
from cityguard_ray.gallery.folder import DAY, Gallery
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.upkeep import integrity
from cityguard_ray.gallery.upkeep.changes import clean_up
from cityguard_ray.runtime.cluster import environment

_DIM, _BATCHES_A_DAY = 32, 4
_TABLES = (schema.records, schema.ledger, schema.erasures, schema.audit)


def main(tracks_a_day: int = 1000, retention_days: int = 7, store: str | None = None) -> None:
    now, rng, rows = time.time() - 201 * DAY, np.random.default_rng(0), []
    policy = Policy(epsilon=50, retention_days=retention_days)
    config = GalleryConfig(policy=policy, fingerprint="", dim=_DIM, store_url=store)
    with (
        tempfile.TemporaryDirectory() as scratch,
        environment({"XDG_CONFIG_HOME": scratch}),
        patch("time.time", lambda: now),
    ):
        gallery = Gallery.create(Path(scratch, "gallery"), config)
        for day in range(1, 201):
            for _ in range(_BATCHES_A_DAY):
                now += DAY / _BATCHES_A_DAY
                times = now - rng.uniform(0, DAY / _BATCHES_A_DAY, tracks_a_day // _BATCHES_A_DAY)
                tracks = [records.Track(f"t{at}", "gate", at, "") for at in times.tolist()]
                records.add(gallery, tracks, unit(rng.normal(size=(len(tracks), _DIM))))
                clean_up(gallery)
            if day in (20, 200):
                rows.append([day, *_sizes(gallery)])
    names = [f"{table.name} rows" for table in _TABLES]
    print_table(["day", *names, "journal, MB", "peak of verify, MB"], rows)


def _sizes(gallery: Gallery) -> list[str]:
    with gallery.store.read() as db:
        counts = [db.scalar(select(func.count()).select_from(table)) for table in _TABLES]
    tracemalloc.start()
    integrity.verify(gallery)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    sizes = gallery.store.journal.path.stat().st_size, peak
    return [*(f"{count:,}" for count in counts), *(f"{size / 1e6:.1f}" for size in sizes)]


if __name__ == "__main__":
    typer.run(main)
