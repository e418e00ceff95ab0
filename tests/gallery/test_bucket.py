"""A gallery at a URI, on a real object store and PostgreSQL, with its secret in the environment."""

import itertools
import secrets

import pytest

from cityguard_ray.gallery import records
from cityguard_ray.gallery.config import GalleryConfig, Policy
from cityguard_ray.gallery.governance import admission, audit, erasure
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.gallery.store.journals import object_journal
from cityguard_ray.gallery.store.secrets.vault import DamageError
from cityguard_ray.gallery.store.sql import RolledBackError
from cityguard_ray.gallery.upkeep import changes, integrity, summary
from cityguard_ray.library.gallery import Gallery, Gallery as Library
from cityguard_ray.runtime.objects import Objects
from tests import s3
from tests.builders import spent, stored, tracks, unit_vectors

pytestmark = pytest.mark.system
_names = itertools.count()


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with s3.bucket(tmp_path_factory.mktemp("s3")) as uri:
        yield uri


@pytest.fixture
def uri(bucket, monkeypatch, tmp_path):
    monkeypatch.setenv("CITYGUARD_SECRET", secrets.token_hex(32))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    yield f"{bucket}/gallery{next(_names)}"
    assert not (tmp_path / "config").exists()


@pytest.fixture
def gallery(uri, postgres):
    policy, url = Policy(epsilon=5, index="ivf-pq"), postgres.new_database()
    return Gallery.create(uri, GalleryConfig(policy=policy, fingerprint="", dim=16, store_url=url))


def add_singly(gallery, some):
    for track in some:
        records.add(gallery, [track], unit_vectors(1))


def erase(gallery, name):
    return erasure.erase(gallery, erasure.Selection([name]))["erased"]


def test_it_is_made_filled_searched_upgraded_backed_up_and_restored(
    cli, uri, postgres, model_folder, city, city_folder, tmp_path, monkeypatch
):
    create = ["gallery", "create", uri, "--model", model_folder, "--epsilon", 500, "--dim", 32]
    assert "needs PostgreSQL" in cli(*create, status=2)["error"]
    assert cli(*create, "--store", postgres.new_database())["secret"] == "CITYGUARD_SECRET"
    assert "already exists" in cli(*create, "--store", postgres.new_database(), status=2)["error"]
    count = cli("gallery", "add", uri, city_folder)["added"]
    assert len(cli("gallery", "upgrade", uri, "--model", model_folder, "--dim", 8)["models"]) == 2
    query = city.split("gallery").source(0)[0]
    best = Library.open(uri).search(query, "test")["matches"][0]["track"]
    cli("gallery", "backup", uri, "--out", tmp_path / "backup")
    assert cli("gallery", "erase", uri, "--track", best)["erased"] == 1

    assert "in front of the old" in cli("gallery", "seal", uri, "--rotate", status=2)["error"]
    old = Gallery.open(uri).store.vault.secret.hex()
    monkeypatch.setenv("CITYGUARD_SECRET", f"{(new := secrets.token_hex(32))} {old}")
    cli("gallery", "seal", uri, "--rotate")
    restore = ["gallery", "restore", tmp_path / "backup", f"{uri}-2", "--journal", f"{uri}/journal"]
    assert cli(*restore, "--store", postgres.new_database())["records"] == count - 1
    monkeypatch.setenv("CITYGUARD_SECRET", new)
    for each in (uri, f"{uri}-2"):
        cli("gallery", "verify", each)
    monkeypatch.setenv("CITYGUARD_SECRET", old)
    assert "not this gallery's" in cli("gallery", "info", uri, status=2)["error"]


@pytest.mark.parametrize("folded", [False, True])
def test_its_journal_outlives_a_rollback_of_the_database(gallery, postgres, monkeypatch, folded):
    add_singly(gallery, tracks(3))
    name, idle = gallery.config.store_url.rpartition("/")[2], Gallery.open(gallery.path)

    def copy_database(source, target):
        for each in (gallery, idle):
            each.store.close()
        with postgres.connect("postgres") as server:
            server.execute(f"DROP DATABASE IF EXISTS {target}")
            server.execute(f"CREATE DATABASE {target} TEMPLATE {source}")

    copy_database(name, f"{name}_old")
    erase(gallery, "track-0001")
    add_singly(gallery, tracks(9)[3:])
    if folded:  # As if hours had passed, so that the lines of that time are deleted.
        for setting in ("_MOST_LINES", "_LISTING_SECONDS"):
            monkeypatch.setattr(object_journal, setting, 0)
        monkeypatch.setattr(object_journal, "_DELETE_AFTER_NS", -1)
        monkeypatch.setattr(summary, "SMALL_BYTES", 0)
        changes.clean_up(gallery)
        changes.clean_up(gallery)
        assert [name[:5] for name in Objects(f"{gallery.path}/journal").listed()] == ["start"]
    copy_database(f"{name}_old", name)
    for each in (gallery, idle):
        with pytest.raises(RolledBackError):
            admission.note(each, audit.Entry("test", "backup"))
    idle.catch_up()
    assert stored(gallery).keys() == {"track-0000", "track-0002"}
    assert spent(gallery, "track-0008") == 5
    add_singly(gallery, tracks(10)[9:])
    integrity.verify(Gallery.open(gallery.path))


def test_a_last_line_that_is_missing_is_written_again_and_an_earlier_one_is_damage(gallery):
    add_singly(gallery, tracks(4))
    journal = Objects(f"{gallery.path}/journal")
    lines = sorted(name for name in journal.listed() if name.startswith("line"))
    journal.delete(lines[-1])
    Gallery.open(gallery.path)
    assert lines[-1] in journal.listed()
    journal.delete(lines[0])
    with pytest.raises(DamageError, match="is damaged"):
        integrity.verify(Gallery.open(gallery.path))
    assert integrity.repair(gallery.path) == ["journal"]
    integrity.verify(gallery)


def test_snapshots_serve_every_node_and_an_erasure_takes_even_one_that_is_being_saved(gallery):
    records.add(gallery, tracks(1200), unit_vectors(1200))
    (shard := Shard(gallery, 0, 1)).renew()
    assert Shard(Gallery.open(gallery.path), 0, 1).status().from_snapshot
    facts, arrays = shard.snapshot.load()
    with shard.snapshot.saving() as save:
        assert erase(gallery, "track-0001") == 1
        save(facts, arrays)
    assert Objects(f"{gallery.path}/snapshots").listed() == {}
