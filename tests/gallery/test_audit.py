import csv
import io
import time

import pytest

from cityguard_ray.errors import ConflictError
from cityguard_ray.gallery.governance import audit, keys
from tests.builders import all_bytes, sqlite_only


def log(gallery, purpose):
    with gallery.store.write() as db:
        audit.log(gallery.store, db, "analyst", "search", purpose)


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
        ["DELETE FROM audit WHERE id = 3"],
        ["DELETE FROM audit WHERE id = 5"],
        [
            "DELETE FROM audit WHERE id = 5",
            "UPDATE state SET audit_length = 4, audit_hash = (SELECT hash FROM audit WHERE id = 4)",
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


@sqlite_only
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
        with gallery.store.write() as db:
            keys.count_query(db, key)
            keys.count_query(db, key)
            with pytest.raises(keys.QuotaError) as refusal:
                keys.count_query(db, key)
        assert refusal.value.retry_after == 86_000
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
