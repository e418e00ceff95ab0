import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

from cityguard_ray.errors import BudgetError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.flows import FlowQuery, private_flows
from cityguard_ray.gallery.governance import audit, keys
from cityguard_ray.gallery.info import gallery_info
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.gallery.store.databases import StoreUnavailableError
from cityguard_ray.gallery.upkeep import sealing
from cityguard_ray.library.gallery import Gallery
from tests.builders import all_bytes, spent, stored, tracks, unit_vectors
from tests.gallery.conftest import on_both_stores
from tests.servers import missing

FLOWS = FlowQuery(0, 1e6, 6, (("cam0", "cam1"),), threshold=0.5)


@pytest.fixture
def gallery(bare_gallery):
    made = bare_gallery(epsilon=5)
    records.add(made, tracks(10), unit_vectors(10))
    for name in ("staying", "leaving"):
        keys.create_key(made, name, "search")
    return made


def go_on(gallery):
    records.add(gallery, tracks(12)[10:], unit_vectors(2))
    records.erase(gallery, track="track-0003")
    private_flows(gallery, FLOWS)
    keys.revoke_key(gallery, "leaving")
    gallery.configured(shards=7)
    sealing.seal(gallery, rotate=True)


def assert_nothing_came_back(gallery):
    assert set(stored(gallery)) == {t.name for t in tracks(10)} - {"track-0003"}
    assert [spent(gallery, track.name) for track in tracks(13)] == [5] * 12 + [0]
    with pytest.raises(BudgetError):
        private_flows(gallery, FLOWS)
    assert [key["name"] for key in keys.list_keys(gallery) if key["revoked"]] == ["leaving"]
    assert gallery.policy.shards == 7
    assert gallery.store.vault.secret == gallery.store.keyring.secrets()[0]
    assert "rollback" in [entry["action"] for entry in audit.entries(gallery.store)]
    assert audit.verify(gallery.store).problem is None


@on_both_stores
def test_restoring_repeats_later_charges_erasures_and_revocations(
    gallery, cli, tmp_path, new_store
):
    backup, before = tmp_path / "backup", stored(gallery)
    cli("gallery", "backup", gallery.path, "--out", backup)
    with gallery.store.read() as db:
        sealed_vector = db.exec_driver_sql("SELECT vector FROM vectors WHERE slot = 4").scalar()
    assert sealed_vector in all_bytes(backup)
    go_on(gallery)
    cli("gallery", "info", backup, status=2)
    restore = ["gallery", "restore", backup, tmp_path / "new"]
    restore += ["--store", url] if (url := new_store()) else []
    assert "--journal" in cli(*restore, status=2)["error"]

    lines = (gallery.path / "journal").read_bytes()
    for text, word in ((lines[:20], "older"), (lines.replace(b"leaving", b"LEAVING"), "damaged")):
        (tmp_path / "journal").write_bytes(text)
        assert word in cli(*restore, "--journal", tmp_path / "journal", status=2)["error"]
    (tmp_path / "journal").write_bytes(lines + b"a line that a crash cut sh")
    result = cli(*restore, "--journal", tmp_path / "journal")
    assert [result[name] for name in ("records", "records_erased", "keys_revoked")] == [9, 1, 1]
    restored = Gallery.open(tmp_path / "new")
    assert_nothing_came_back(restored)
    assert restored.store.vault.keys == gallery.store.vault.keys
    (refusal,) = records.add(restored, tracks(11)[10:], unit_vectors(1))
    assert "lost in a restore" in str(refusal)
    assert all((before[name] == vector).all() for name, vector in stored(restored).items())
    assert sealed_vector not in all_bytes(restored.path)

    # The new journal continues the old one, so the same backup can be restored once more.
    records.add(restored, tracks(13)[12:], unit_vectors(1))
    records.erase(restored, track="track-0004")
    again = cli(
        "gallery", "restore", backup, tmp_path / "b", "--journal", restored.path / "journal"
    )
    assert (again["records"], spent(Gallery.open(tmp_path / "b"), "track-0012")) == (8, 5)


def test_restoring_without_a_journal_assumes_the_worst_and_says_so(gallery, cli, tmp_path):
    cli("gallery", "backup", gallery.path, "--out", tmp_path / "backup")
    sealing.seal(gallery, rotate=True)
    result = cli("gallery", "restore", tmp_path / "backup", tmp_path / "new", "--without-journal")
    assert "settings are unknown" in result["warnings"][1]
    restored = Gallery.open(tmp_path / "new")
    assert restored.store.vault.secret == gallery.store.vault.secret
    assert all(key["revoked"] for key in keys.list_keys(restored))
    assert "without its journal" in gallery_info(restored)["warnings"][-1]
    with pytest.raises(BudgetError):
        private_flows(restored, FLOWS)
    assert records.add(restored, tracks(11)[10:], unit_vectors(1)) == ["new"]


def test_a_restore_keeps_a_longer_retention_and_a_linked_journal(
    bare_gallery, cli, tmp_path, clock
):
    gallery, elsewhere = bare_gallery(epsilon=5, retention_days=7), tmp_path / "other-disk"
    (link := gallery.path / "journal").rename(elsewhere)
    link.symlink_to(elsewhere)
    records.add(gallery, clock.tracks(5), unit_vectors(5))
    cli("gallery", "backup", gallery.path, "--out", tmp_path / "backup")
    cli("gallery", "configure", gallery.path, "--retention-days", 90)
    clock.move(days=10)
    restore = ["gallery", "restore", tmp_path / "backup"]
    assert cli(*restore, tmp_path / "new", "--journal", link)["records"] == 5
    assert (tmp_path / "new/journal").resolve() == elsewhere != link.resolve()
    for each in (gallery, Gallery.open(tmp_path / "new")):  # Neither disturbs the other.
        assert records.add(each, clock.tracks(1), unit_vectors(1)) == ["new"]
        cli("gallery", "verify", each.path)
    shutil.rmtree(tmp_path / "new")
    cli(*restore, tmp_path / "again", "--journal", elsewhere)
    assert (tmp_path / "again/journal").resolve() == elsewhere
    longer = ["--without-journal", "--retention-days", 90]
    assert cli(*restore, tmp_path / "blind", *longer)["records"] == 5


def test_a_restore_keeps_an_upgrade_or_says_that_it_cannot(cli, model_folder, tmp_path):
    old, backup = tmp_path / "old", tmp_path / "backup"
    cli("gallery", "create", old, "--model", model_folder, "--epsilon", 50, "--dim", 8)
    cli("gallery", "backup", old, "--out", backup)
    cli("gallery", "upgrade", old, "--model", model_folder, "--dim", 32)
    alone = shutil.copy(old / "journal", tmp_path)
    for name, journal, dim in (("a", old / "journal", 32), ("b", alone, 8)):
        result = cli("gallery", "restore", backup, tmp_path / name, "--journal", journal)
        assert ("gallery upgrade" in result["warnings"][-1]) == (dim == 8)
        assert cli("gallery", "info", tmp_path / name)["dim"] == dim
        cli("gallery", "verify", tmp_path / name)


def test_putting_an_old_database_back_is_noticed_and_mended(gallery):
    gallery.store.close()
    old = (gallery.path / "store.sqlite").read_bytes()
    go_on(gallery)
    running = Shard(gallery, 0, 1)
    gallery.store.close()
    (gallery.path / "store.sqlite").write_bytes(old)
    with pytest.raises(StoreUnavailableError, match="rolled back"):
        private_flows(gallery, FLOWS)
    gallery.store.close()
    assert_nothing_came_back(Gallery.open(gallery.path))
    running.follow()
    assert len(running) == 9


@on_both_stores
def test_concurrent_writers_leave_no_gap_for_a_shard_or_in_the_journal(bare_gallery):
    gallery = bare_gallery(epsilon=5)
    following = Shard(gallery, 0, 1)

    def add(track):
        verdicts = records.add(gallery, [track], unit_vectors(1))
        following.follow()
        return verdicts[0]

    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(add, tracks(40) * 2))
    assert verdicts.count("new") == len(following) == 40
    assert [line.sequence for line, _ in gallery.store.journal.read(0)] == list(range(1, 41))


def test_export_to_parquet(gallery, cli, tmp_path):
    records.erase(gallery, camera="cam1")
    export = ["gallery", "export", gallery.path, "--to", tmp_path / "out.parquet"]
    assert cli(*export) == {"exported": 7}
    rows = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert {r["track"]: r["embedding"] for r in rows} == {
        n: v.tolist() for n, v in stored(gallery).items()
    }
    assert (rows[1]["camera"], rows[1]["time"]) == ("cam2", 1002)
    assert list(audit.entries(gallery.store))[-1]["action"] == "export"
    cli(*export, status=2)


@pytest.mark.system
def test_export_to_pgvector(gallery, cli, postgres):
    with postgres.connect("postgres") as db:
        if not db.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
            missing("pgvector")
    url, odd = postgres.new_database(), 'x"; DROP TABLE y; %s'
    records.add(gallery, [records.Track("tab\tand\\N 'é'", None, None, "")], unit_vectors(1))
    export = ["gallery", "export", gallery.path, "--to", url, "--table"]
    assert cli(*export, odd) == cli(*export, "plain") == {"exported": 11}
    assert "exists" in cli(*export, odd, status=2)["error"]
    with postgres.connect(url.rpartition("/")[2]) as db:
        for name, vector in stored(gallery).items():
            nearest = "SELECT track FROM plain ORDER BY embedding <#> %s::vector LIMIT 1"
            assert db.execute(nearest, [str(vector.tolist())]).fetchone() == (name,)


@pytest.mark.system
def test_a_database_that_is_taken_or_unreachable_is_refused_without_its_password(
    cli, model_folder, postgres, tmp_path
):
    url = postgres.new_database().replace("test@", "test:hunter2@")
    create = ["gallery", "create", "--model", model_folder, "--mechanism", "none", "--store"]
    assert "hunter2" not in str(cli(*create, url, tmp_path / "first"))
    file = tmp_path / "first/gallery.json"
    for edit in ({}, {"store_url": url.replace(":hunter2", "") + "?password=hunter2"}):
        file.write_text(json.dumps(json.loads(file.read_text()) | edit))
        for _ in range(2):  # The first opening seals a password that was edited in.
            assert "hunter2" in Gallery.open(file.parent).store.engine.url.render_as_string(False)
        assert b"hunter2" not in all_bytes(file.parent)
    for given, status, word in (
        (url, 2, "empty"),
        (url + "x", 1, "exist"),
        ("my" + url, 2, "Write"),
    ):
        error = cli(*create, given, tmp_path / "second", status=status)["error"]
        assert word in error
        assert "hunter2" not in error
    assert not (tmp_path / "second").exists()
    cli("gallery", "backup", tmp_path / "first", "--out", tmp_path / "backup")
    assert b"hunter2" not in all_bytes(tmp_path / "backup")
