from dataclasses import replace

import pytest
from sqlalchemy import func, select

from cityguard_ray.errors import BudgetError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.journals import journal
from cityguard_ray.gallery.upkeep import integrity, summary
from cityguard_ray.gallery.upkeep.changes import clean_up
from cityguard_ray.library.gallery import Gallery
from tests.builders import held, unit_vectors
from tests.gallery.conftest import on_both_stores


@pytest.fixture
def gallery(bare_gallery, clock):
    return bare_gallery(epsilon=5, retention_days=2)


def add(gallery, tracks):
    return records.add(gallery, tracks, unit_vectors(len(tracks)))


def counts(gallery):
    return records.count_unexpired(gallery), records.count(gallery)


def sizes(gallery):
    with gallery.store.read() as db:
        tables = schema.ledger, schema.erasures
        rows = [db.scalar(select(func.count()).select_from(table)) for table in tables]
    return [*rows, gallery.store.journal.path.stat().st_size]


@on_both_stores
def test_a_clock_that_jumps_ahead_hides_records_and_destroys_none(gallery, clock, cli):
    add(gallery, clock.tracks(3))
    for _ in range(2):  # Two slips, days apart, are not a time that has held.
        clock.move(days=365)
        assert (clean_up(gallery), counts(gallery)) == (0, (0, 3))
        assert "--confirm-clock" in cli("gallery", "info", gallery.path)["warnings"][0]
        assert (
            "--yes"
            in cli("gallery", "configure", gallery.path, "--keep-forever", status=2)["error"]
        )
        clock.move(days=-365, hours=23)
        assert (clean_up(gallery), counts(gallery)) == (0, (3, 3))
    clock.move(days=365)
    assert cli("gallery", "expire", gallery.path) == {"erased": 0, "waiting": 3}
    assert cli("gallery", "expire", gallery.path, "--confirm-clock") == {"erased": 3, "waiting": 0}


def test_records_go_on_time_in_steady_use_and_a_day_after_a_gap(gallery, clock):
    add(gallery, [*clock.tracks(1), records.Track("untimed", None, None, "")])
    erased = []
    for _ in range(50):
        clock.move(hours=0.99)
        erased.append(clean_up(gallery))
    assert erased == [0] * 48 + [2, 0]
    add(gallery, clock.tracks(1))
    for hours, expected in ((240, 0), (23, 0), (1.5, 1)):
        clock.move(hours=hours)
        assert clean_up(gallery) == expected


def test_a_clock_that_is_behind_ages_no_record_and_far_times_are_refused(gallery, clock):
    (seen,) = clock.tracks(1)
    old, future = (replace(seen, time=seen.time + days * 86_400) for days in (-3, 400))
    assert "retention" in str(add(gallery, [old])[0])
    assert "clock" in str(add(gallery, [future])[0])
    clock.move(days=-365)
    assert "clock" in str(add(gallery, clock.tracks(1))[0])  # It would expire at the correction.
    assert add(gallery, [seen, records.Track("untimed", None, None, "")]) == ["new"] * 2
    clock.move(days=365)
    assert (clean_up(gallery), counts(gallery)) == (0, (2, 2))


@on_both_stores
def test_nothing_grows_beyond_the_live_records_and_nothing_comes_back(
    gallery, clock, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(summary, "SMALL_BYTES", 0)
    monkeypatch.setattr(summary, "_PAGE", 25)
    first, untimed = clock.tracks(10), records.Track("untimed", None, None, "")
    add(gallery, [*first, untimed])
    cli("gallery", "backup", gallery.path, "--out", tmp_path / "early")
    idle, seen = Shard(gallery, 0, 1), []
    for _ in range(24):
        clock.move(days=1)
        add(gallery, latest := clock.tracks(10))
        clean_up(gallery)
        seen.append(sizes(gallery))
    for early, late in zip(
        zip(*seen[4:10], strict=True), zip(*seen[18:], strict=True), strict=True
    ):
        assert max(late) <= 1.1 * max(early)
    idle.follow()
    assert len(idle) == records.count(gallery)

    cli("gallery", "backup", gallery.path, "--out", tmp_path / "late")
    records.erase(gallery, track=latest[0].name)
    cli("gallery", "configure", gallery.path, "--keep-forever", "--yes")
    summary.start_anew(gallery.store)
    galleries, journal_file = [gallery], gallery.path / "journal"
    for name, size in (("early", 0), ("late", records.count(gallery))):
        restored = tmp_path / f"from-{name}"
        cli("gallery", "restore", tmp_path / name, restored, "--journal", journal_file)
        galleries.append(Gallery.open(restored))
        assert len(held(galleries[-1])) == size
    for each in galleries:
        forgotten, *spent = add(each, [first[0], untimed, latest[0]])
        assert "lets none back in" in str(forgotten)
        assert list(map(type, spent)) == [BudgetError] * 2
        integrity.verify(each)


@on_both_stores
def test_a_summary_keeps_what_is_written_meanwhile_and_hides_no_tampering(
    gallery, clock, cli, monkeypatch
):
    monkeypatch.setattr(summary, "SMALL_BYTES", 0)
    add(gallery, clock.tracks(3))
    write = gallery.store.journal.write_summary
    with monkeypatch.context() as patch:
        late = lambda *given: (write(*given), add(gallery, clock.tracks(30)))  # noqa: E731
        patch.setattr(gallery.store.journal, "write_summary", late)
        summary.shorten(gallery.store)
    layout = gallery.store.journal.layout()
    ((whole, _),) = journal.merged(gallery.store.journal.read(0))
    assert layout.summary and len(whole.spent) == 66
    with gallery.store.write() as db:
        db.exec_driver_sql("UPDATE ledger SET pure = 0")
    summary.shorten(gallery.store)
    assert "ledger" in cli("gallery", "verify", gallery.path, status=2)["error"]
