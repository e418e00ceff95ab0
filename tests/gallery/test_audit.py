import csv
import io
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.exc import MultipleResultsFound

from cityguard_ray.errors import ConflictError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.governance import admission, audit, erasure, keys
from tests.builders import all_bytes, logged, tracks, unit_vectors
from tests.gallery.conftest import on_both_stores


def log(gallery, purpose):
    with gallery.store.write() as db:
        audit.log(gallery.store, db, "analyst", "search", purpose)


def request(key, queries=1):
    return admission.Request(key, [audit.Entry(key.name, "search", "test")] * queries, {})


@pytest.fixture
def gallery(bare_gallery):
    made = bare_gallery(epsilon=5)
    for number in range(4):
        log(made, f"case {number}")
    return made


@pytest.mark.parametrize(
    "statements",
    [
        ["UPDATE audit SET purpose = 'routine' WHERE id = 3"],
        ["UPDATE audit SET actor = 'somebody' WHERE id = 3"],
        ["UPDATE audit SET detail = (SELECT detail FROM audit WHERE id = 2) WHERE id = 3"],
        ["DELETE FROM audit WHERE id = 3"],
        ["DELETE FROM audit WHERE id = 5"],
        [
            "DELETE FROM audit WHERE id = 5",
            "UPDATE audit_end SET entries = 4, head = (SELECT hash FROM audit WHERE id = 4)",
        ],
    ],
)
def test_tampering_shows_even_after_later_entries(gallery, statements):
    assert audit.verify(gallery.store).problem is None
    with gallery.store.write() as db:
        for statement in statements:
            db.exec_driver_sql(statement)
    assert audit.verify(gallery.store).problem
    log(gallery, "later")
    assert audit.verify(gallery.store).problem


def test_a_known_head_exposes_a_rollback(gallery):
    gallery.store.close()
    database = gallery.path / "store.sqlite"
    backup = database.read_bytes()
    log(gallery, "embarrassing")
    head = audit.verify(gallery.store).head
    assert audit.verify(gallery.store, head).problem is None
    gallery.store.close()
    database.write_bytes(backup)
    assert "rolled back" in audit.verify(gallery.store, head).problem


def test_formulas_stay_text_in_csv(gallery):
    log(gallery, '=HYPERLINK("x"),\nnext')
    audit.write_csv(audit.entries(gallery.store, after=5), text := io.StringIO())
    (row,) = csv.DictReader(io.StringIO(text.getvalue()))
    assert row["purpose"] == '\'=HYPERLINK("x"),\nnext'


def test_a_quota_starts_again_each_day(gallery, monkeypatch):
    key = keys.authenticate(gallery, keys.create_key(gallery, "desk", "search", quota=2))
    for day in (20_000, 20_001):
        monkeypatch.setattr(time, "time", lambda day=day: day * 86_400 + 400.0)
        assert keys.budget_of(gallery, key)["queries_today"] == 0
        *admitted, refusal = admission.admit(gallery, [request(key)] * 3)
        assert (len(admitted[1].receipts), refusal.retry_after) == (1, 86_000)
        assert keys.budget_of(gallery, key)["queries_today"] == 2


def test_keys_are_stored_as_hashes_and_their_names_are_never_reused(gallery):
    token = keys.create_key(gallery, "desk", "search")
    assert token.encode() not in all_bytes(gallery.path)
    assert keys.authenticate(gallery, token).role == "search"
    keys.revoke_key(gallery, "desk")
    with pytest.raises(keys.UnknownKeyError):
        keys.authenticate(gallery, token)
    with pytest.raises(ConflictError):
        keys.create_key(gallery, "desk", "search")


@on_both_stores
def test_quotas_stay_exact_and_the_chain_whole_when_groups_race_with_writers(gallery):
    key = keys.authenticate(gallery, keys.create_key(gallery, "desk", "search", quota=50))

    def ask(track):
        records.add(gallery, [track], unit_vectors(1))
        return admission.admit(gallery, [request(key, 3), request(key), request(key)])

    with ThreadPoolExecutor(6) as pool:
        outcomes = [each for group in pool.map(ask, tracks(24)) for each in group]
    ids = [r["id"] for o in outcomes if isinstance(o, admission.Admission) for r in o.receipts]
    assert sorted(ids) == [e["id"] for e in logged(gallery, "search") if e["actor"] == "desk"]
    assert len(ids) == keys.budget_of(gallery, key)["queries_today"] == 50
    assert audit.verify(gallery.store).problem is None


@on_both_stores
def test_the_log_is_filtered_by_key_action_and_time(gallery, cli, monkeypatch):
    later = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    log(gallery, "tomorrow")

    def ids(*flags):
        return [entry["id"] for entry in cli("gallery", "audit", gallery.path, *flags)["entries"]]

    assert ids("--key", "analyst") == ids("--action", "search") == [2, 3, 4, 5, 6]
    assert ids("--action", "create", "--action", "search", "--until", later - 1) == [1, 2, 3, 4, 5]
    assert ids("--since", later - 1) == [6]
    assert (
        "'search'" in cli("gallery", "audit", gallery.path, "--action", "serch", status=2)["error"]
    )


def test_nothing_is_logged_while_the_log_has_two_ends(gallery):
    with gallery.store.locked() as db:
        db.exec_driver_sql("INSERT INTO audit_end VALUES (0, 'other', 'other')")
    with pytest.raises(MultipleResultsFound):
        admission.note(gallery, audit.Entry("desk", "search"))


@on_both_stores
def test_old_entries_are_archived_and_the_chain_is_still_proved(gallery, cli, clock, tmp_path):
    verify, head = ["gallery", "verify", gallery.path], audit.verify(gallery.store).head
    records.add(gallery, tracks(1), unit_vectors(1))
    erasure.preview(gallery, erasure.Selection(["track-0000"]), "shown", "officer")
    files = [tmp_path / "first", tmp_path / "second"]
    for file in files:
        clock.move(days=1)
        cli("gallery", "archive", gallery.path, "--before", clock.now - 1, "--out", file)
        cli("gallery", "seal", gallery.path, "--rotate")
    actions = [entry["action"] for entry in audit.entries(gallery.store)]
    assert actions == ["preview-erasure", "archive", "seal", "seal"]  # Its record is still stored.
    assert b"case" not in files[0].read_bytes()
    assert cli(*verify)["entries"] == 13
    assert "archive" in cli(*verify, "--head", head, status=1)["error"]
    assert cli(*verify, "--head", head, "--archive", files[1], "--archive", files[0])
    assert "Entry 8 " in cli(*verify, "--archive", files[0], status=1)["error"]
    cli("gallery", "read-archive", gallery.path, *files, "--csv", tmp_path / "old.csv")
    assert "case 3" in (tmp_path / "old.csv").read_text()
    with gallery.store.write() as db:
        db.exec_driver_sql("DELETE FROM audit WHERE id = 11")
        db.exec_driver_sql("UPDATE audit_start SET entries = 11")
    cli(*verify, status=1)


def test_the_log_of_recordings_is_filtered_by_track_and_record(gallery, cli):
    records.add(gallery, tracks(1), unit_vectors(1))
    admission.note(gallery, audit.Entry(audit.OPERATOR, "recording", detail={"tracks": 1}))
    (record,) = erasure.erase(gallery, erasure.Selection(["track-0000"]))["records"]
    for flags in (["--track", record["track"]], ["--record", record["id"]]):
        (entry,) = cli("gallery", "audit", gallery.path, *flags)["entries"]
        assert entry["action"] == "erase"


@pytest.mark.system
@pytest.mark.parametrize("new_store", ["postgresql"], indirect=True)
def test_a_group_is_logged_in_three_round_trips_whatever_its_text(gallery, tmp_path):
    key = keys.authenticate(gallery, keys.create_key(gallery, "o'%s", "search"))
    purpose, trace = "100% '); VALUES (%(x)s \\", (tmp_path / "trace").open("w")
    group = [admission.Request(key, [audit.Entry(key.name, "search", purpose)], {})] * 20
    gallery.store.engine.dispose()
    with gallery.store.read() as db:
        wire = db.connection.driver_connection.pgconn
    wire.trace(trace.fileno())
    admission.admit(gallery, group)
    wire.untrace()
    trace.close()
    assert (tmp_path / "trace").read_text().count("ReadyForQuery") == 3
    assert audit.verify(gallery.store).problem is None
    logs = [(entry["actor"], entry["purpose"]) for entry in audit.entries(gallery.store)]
    assert logs[-20:] == [(key.name, purpose)] * 20
