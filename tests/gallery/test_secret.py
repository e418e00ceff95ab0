import os
import shutil
import stat

import pytest

from cityguard_ray.gallery import records
from cityguard_ray.gallery.config import GalleryConfig, Policy
from cityguard_ray.gallery.store.secrets import secret
from cityguard_ray.gallery.upkeep import sealing, summary
from cityguard_ray.library.gallery import Gallery
from tests.builders import all_bytes, tracks, unit_vectors
from tests.gallery.conftest import on_both_stores


@on_both_stores
def test_a_copy_opens_only_with_the_recovery_key(bare_gallery, cli, tmp_path, monkeypatch):
    gallery, backup = bare_gallery(epsilon=5), tmp_path / "backup"
    records.add(gallery, tracks(3), unit_vectors(3))
    cli("gallery", "backup", gallery.path, "--out", backup)
    cli("gallery", "seal", gallery.path, "--rotate")
    key, other = gallery.recovery_key, bare_gallery("other", epsilon=5).recovery_key
    stolen = all_bytes(gallery.path) + all_bytes(backup)
    for each in gallery.store.keyring.secrets():
        assert each not in stolen and each.hex().encode() not in stolen
    assert Gallery.open(gallery.path).recovery_key is None

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another machine"))
    assert "--recovery-key" in cli("gallery", "info", gallery.path, status=2)["error"]
    restore = [
        "gallery",
        "restore",
        backup,
        tmp_path / "new",
        "--journal",
        gallery.path / "journal",
    ]
    assert "--recovery-key" in cli(*restore, status=2)["error"]
    assert "another gallery's" in cli(*restore, "--recovery-key", other, status=2)["error"]
    assert "13 groups" in cli(*restore, "--recovery-key", key[:-3], status=2)["error"]
    assert cli(*restore, "--recovery-key", key.lower())["records"] == 3
    cli("gallery", "verify", tmp_path / "new")

    shutil.rmtree(tmp_path / "another machine")
    file = cli("gallery", "recover", gallery.path, "--recovery-key", key)["secret"]
    assert stat.S_IMODE(os.stat(file).st_mode) == 0o600
    assert cli("gallery", "info", gallery.path)["secret"] == file


def test_galleries_that_share_a_file_each_have_one_line(bare_gallery, cli, tmp_path, monkeypatch):
    monkeypatch.setenv(secret.VARIABLE, str(file := tmp_path / "shared"))
    one, two = (bare_gallery(name, epsilon=5) for name in "ab")
    assert one.store.vault.secret != two.store.vault.secret
    with file.open("a") as stream:
        stream.write(own := "ab" * 32)
    three = bare_gallery("c", epsilon=5)
    assert three.store.vault.secret.hex() == own
    for gallery in (one, one, two):
        sealing.seal(gallery, rotate=True)
    assert len(file.read_text().splitlines()) == 3
    for gallery in (one, two, three):
        cli("gallery", "verify", gallery.path)


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give files away.")
def test_root_takes_no_file_from_the_service_s_user(bare_gallery, cli, monkeypatch):
    gallery = bare_gallery(epsilon=5)
    files = [
        gallery.store.keyring.file_apart,
        gallery.path / "journal",
        gallery.path / "gallery.json",
    ]
    for path in (gallery.path, *files):
        os.chown(path, 4321, 4321)
    monkeypatch.setattr(summary, "SMALL_BYTES", 0)
    cli("gallery", "seal", gallery.path, "--rotate")
    cli("gallery", "expire", gallery.path)
    assert gallery.store.journal.layout().summary
    assert {(file.stat().st_uid, file.stat().st_gid) for file in files} == {(4321, 4321)}
    assert "another user's" in cli("gallery", "move-secret", gallery.path, status=2)["error"]


def test_a_store_that_is_kept_elsewhere_is_its_owner_s_alone(tmp_path):
    url = f"sqlite:///{tmp_path}/elsewhere.db"
    config = GalleryConfig(policy=Policy(epsilon=5), fingerprint="", dim=16, store_url=url)
    records.add(gallery := Gallery.create(tmp_path / "g", config), tracks(1), unit_vectors(1))
    modes = [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("elsewhere.db*")]
    assert modes == [0o600] * 3
    gallery.store.close()
