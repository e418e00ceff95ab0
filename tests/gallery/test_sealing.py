import multiprocessing
import os
from itertools import count

import pytest
from sqlalchemy import event, select

from cityguard_ray.errors import BudgetError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.flows import FlowQuery, private_flows
from cityguard_ray.gallery.governance import admission, audit
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.secrets import secret
from cityguard_ray.gallery.store.secrets.vault import DamageError
from cityguard_ray.gallery.upkeep import integrity, sealing
from cityguard_ray.library.gallery import Gallery
from tests.builders import all_bytes, held, logged, tracks, unit_vectors
from tests.gallery.conftest import on_both_stores

FLOWS = FlowQuery(0, 1e6, 1, (("cam0", "cam1"),), threshold=0.5)


def used(gallery, size=30):
    """Fills it, and returns what nobody should be able to read."""
    records.add(gallery, tracks(size), unit_vectors(size))
    private_flows(gallery, FLOWS, purpose="a private purpose")
    vectors = [record.vector for record in held(gallery)]
    records.erase(gallery, camera="cam2")
    with gallery.store.read() as db:
        reply = db.execute(select(schema.flow_tables)).one()
    kept = gallery.store.unseal(reply.generation, reply.payload, reply.digest.encode())
    return [b"track-00", b"cam1", b"cam2", b"private purpose", kept, *vectors]


def readable(gallery, private, *folders):
    with gallery.store.read() as db:
        cells = [c for t in schema.metadata.sorted_tables for r in db.execute(select(t)) for c in r]
    found = b"".join(c if isinstance(c, bytes) else str(c).encode() for c in cells)
    found += b"".join(map(all_bytes, (gallery.path, *folders)))
    return [each for each in private if each in found]


def test_a_new_gallery_its_snapshots_and_its_backup_show_nothing(
    bare_gallery, cli, tmp_path, monkeypatch
):
    monkeypatch.setenv(secret.VARIABLE, str(file := tmp_path / "apart"))
    gallery = bare_gallery(epsilon=5, index="hnsw")
    private = used(gallery, 1600)[:60]
    (shard := Shard(gallery, 0, 1)).maintain()
    cli("gallery", "backup", gallery.path, "--out", tmp_path / "backup")
    assert shard.snapshot.exists()
    own = gallery.store.vault.secret
    assert own.hex() in file.read_text()
    keys = [own, gallery.store.vault.digest_key, *gallery.store.vault.keys.values()]
    keys += [key.hex().encode() for key in keys]
    assert not readable(gallery, private + keys, tmp_path / "backup")
    monkeypatch.delenv(secret.VARIABLE)
    assert secret.VARIABLE in cli("gallery", "info", gallery.path, status=2)["error"]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE records SET details = (SELECT details FROM records WHERE sequence = 1)",
        "UPDATE records SET slot = 1 WHERE sequence = 2",
        "UPDATE records SET generation = 0 WHERE sequence = 2",
    ],
)
def test_a_sealed_value_opens_in_its_own_row_alone(bare_gallery, statement):
    used(gallery := bare_gallery(epsilon=5))
    with gallery.store.write() as db:
        db.exec_driver_sql(statement)
    with pytest.raises(DamageError):
        Shard(gallery, 0, 1)
    with pytest.raises(DamageError, match="Record 2"):
        integrity.verify(gallery)


@on_both_stores
def test_sealing_and_rotating_keep_all_and_leave_no_plain_copy(bare_gallery, cli):
    gallery = bare_gallery(epsilon=5, sealed=False)
    private, before, flows = used(gallery), held(gallery), private_flows(gallery, FLOWS)
    assert len(readable(gallery, private)) > 20
    head, running = integrity.verify(gallery).head, Shard(gallery, 0, 1)
    assert cli("gallery", "seal", gallery.path) == {"sealed": True, "changed": True}
    assert not cli("gallery", "seal", gallery.path)["changed"]
    assert not readable(gallery, private)
    cli("gallery", "seal", gallery.path, "--rotate")

    assert (held(gallery), private_flows(gallery, FLOWS)) == (before, flows)
    new, refusal = records.add(gallery, [tracks(31)[30], tracks(3)[2]], unit_vectors(2))
    assert (new, type(refusal)) == ("new", BudgetError)
    running.follow()
    assert len(running) == 21
    cli("gallery", "verify", gallery.path, "--head", head)


def seal_until_killed(path, last_step):
    gallery, steps = Gallery.open(path), count(1)
    event.listen(
        gallery.store.engine,
        "before_cursor_execute",
        lambda *_: next(steps) < last_step or os._exit(9),
    )
    sealing.seal(gallery, rotate=True)
    os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_sealing_survives_a_kill_at_any_point(bare_gallery, monkeypatch):
    monkeypatch.setattr(sealing, "_BATCH", 8)
    halfway = 0
    for last_step in count(1, 7):
        gallery = bare_gallery(f"gallery{last_step}", epsilon=5, sealed=False)
        private, before = used(gallery), held(gallery)
        gallery.store.close()
        child = multiprocessing.get_context("fork").Process(
            target=seal_until_killed, args=(gallery.path, last_step)
        )
        child.start()
        child.join()
        gallery = Gallery.open(gallery.path)
        halfway += len(gallery.store.vault.keys) > 1
        admission.note(gallery, audit.Entry("desk", "search", "another private purpose"))
        assert held(gallery) == before
        sealing.seal(gallery)
        integrity.verify(gallery)
        assert (held(gallery), readable(gallery, private)) == (before, [])
        assert logged(gallery, "search")[0]["purpose"] == "another private purpose"
        if child.exitcode == 0:
            break
    assert halfway > 5
