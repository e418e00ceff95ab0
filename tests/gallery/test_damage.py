import errno
import hashlib
import json
import os
import shutil
import time

import pytest

from cityguard_ray.errors import BudgetError, InputError
from cityguard_ray.gallery import records, settings_file
from cityguard_ray.gallery.governance import keys
from cityguard_ray.gallery.store import databases
from cityguard_ray.library.gallery import Gallery
from tests.builders import all_bytes, tracks, unit_vectors
from tests.gallery.conftest import on_both_stores


@pytest.fixture
def gallery(bare_gallery):
    made = bare_gallery(epsilon=5, retention_days=10**5)
    for some in (tracks(3), tracks(6)):
        records.add(made, some, unit_vectors(len(some)))
    records.erase(made, track="track-0001")
    return made


@pytest.mark.parametrize("name", ["epsilon", "retention_days"])
def test_edited_settings_are_refused_with_the_remedy(gallery, cli, name):
    document = json.loads((file := gallery.path / "gallery.json").read_text())
    document["policy"][name] = 1
    file.write_text(json.dumps(document))
    for command in ("info", "verify"):
        error = cli("gallery", command, gallery.path, status=2)["error"]
        assert name in error
        assert "gallery repair" in error
    assert cli("gallery", "repair", gallery.path) == {"repaired": ["gallery.json"]}
    assert cli("gallery", "info", gallery.path)[name] == getattr(gallery.policy, name)


@pytest.mark.parametrize(
    "damage",
    [
        os.unlink,
        lambda file: os.truncate(file, 0),
        lambda f: f.write_bytes(bytes(f.stat().st_size)),
    ],
    ids=["deleted", "emptied", "zeroed"],
)
@on_both_stores
def test_a_lost_journal_is_refused_and_can_be_started_anew(gallery, cli, damage, tmp_path):
    cli("gallery", "backup", gallery.path, "--out", tmp_path / "backup")
    records.erase(gallery, track="track-0002")
    damage(gallery.path / "journal")
    assert "gallery repair" in cli("gallery", "verify", gallery.path, status=2)["error"]
    assert cli("gallery", "repair", gallery.path) == {"repaired": ["journal"]}
    cli("gallery", "verify", gallery.path)
    (refusal,) = records.add(gallery, [tracks(2)[1]], unit_vectors(1))
    assert isinstance(refusal, BudgetError)
    journal = ["--journal", gallery.path / "journal"]
    assert (
        cli("gallery", "restore", tmp_path / "backup", tmp_path / "new", *journal)["records"] == 4
    )


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE ledger SET pure = 0", "ledger"),
        ("DELETE FROM records WHERE sequence = 4", "removed"),
        ("UPDATE records SET hour = hour + 99", "changed"),
    ],
)
def test_verify_finds_what_was_done_to_the_database(gallery, cli, statement, cause):
    with gallery.store.write() as db:
        db.exec_driver_sql(statement)
    assert cause in cli("gallery", "verify", gallery.path, status=2)["error"]


def test_verify_finds_a_damaged_model(cli, model_folder, tmp_path):
    cli("gallery", "create", tmp_path / "g", "--model", model_folder, "--mechanism", "none")
    cli("gallery", "verify", tmp_path / "g")
    os.truncate(next((tmp_path / "g/model").glob("*.safetensors")), 100)
    assert "fingerprint" in cli("gallery", "verify", tmp_path / "g", status=2)["error"]
    shutil.rmtree(tmp_path / "g/model")
    assert "missing" in cli("gallery", "verify", tmp_path / "g", status=2)["error"]


def test_a_read_only_gallery_is_read_and_never_written(gallery, cli, monkeypatch):
    gallery.store.close()
    before = all_bytes(gallery.path)
    monkeypatch.setattr(databases.os, "access", lambda *_: False)  # Root may write anywhere.
    assert cli("gallery", "info", gallery.path)["records"] == 5
    assert cli("gallery", "verify", gallery.path)["entries"] == 4
    with pytest.raises(InputError, match="read-only"):
        records.erase(Gallery.open(gallery.path), camera="cam0")
    assert all_bytes(gallery.path) == before


@on_both_stores
def test_a_key_that_was_written_into_the_database_is_refused(gallery, cli):
    token = keys.create_key(gallery, "desk", "search")
    keys.revoke_key(gallery, "desk")
    other = keys.create_key(gallery, "night", "search")
    with gallery.store.write() as db:
        db.exec_driver_sql("UPDATE keys SET role = 'admin' WHERE name = 'night'")
    assert "'night'" in cli("gallery", "verify", gallery.path, status=2)["error"]
    with gallery.store.write() as db:
        db.exec_driver_sql("UPDATE keys SET revoked = NULL")
        db.exec_driver_sql(
            f"INSERT INTO keys SELECT 'own', '{hashlib.sha256(b'cg_own').hexdigest()}', 'search', "
            "budget, quota, created, revoked, 0, 0, signature FROM keys WHERE name = 'night'"
        )
    for each in (token, other, "cg_own"):
        with pytest.raises(keys.UnknownKeyError):
            keys.authenticate(gallery, each)


def test_a_setting_holds_when_the_disk_has_no_room_for_its_copy(gallery, cli, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(type(gallery.home), "write_settings", full)
        assert cli("gallery", "configure", gallery.path, "--shards", 5)["shards"] == 5
        assert cli("gallery", "info", gallery.path)["shards"] == 5
    Gallery.open(gallery.path)
    assert settings_file.read(gallery.home)["policy"]["shards"] == 5


def test_a_shorter_retention_first_shows_what_it_would_erase(gallery, cli, tmp_path):
    records.add(gallery, [records.Track("new", "cam0", time.time(), "")], unit_vectors(1))
    shorten = ["gallery", "configure", gallery.path, "--retention-days", 30]
    assert cli(*shorten, "--dry-run")["erasure"]["matched"] == 5
    assert "5 record(s)" in cli(*shorten, status=2)["error"]
    assert records.count(gallery) == 6
    assert cli(*shorten, "--yes")["erasure"]["erased"] == 5
    (tmp_path / "map.csv").write_text("camera,x,y\ncam0,0,0\ncam9,30,40\n")
    cli(*shorten[:3], "--cameras", tmp_path / "map.csv")
    gallery.store.refresh()  # As a service that is running does.
    assert (gallery.policy.retention_days, gallery.config.camera_map.cameras["cam9"].y) == (30, 40)
    assert cli(*shorten[:3], "--keep-forever")["retention_days"] is None
    cli("gallery", "verify", gallery.path)
