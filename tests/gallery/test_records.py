import multiprocessing
import os
import time
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from sqlalchemy import event, select

from cityguard_ray.cli.main import run
from cityguard_ray.errors import BudgetError, ConflictError, InputError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.governance import admission, audit, erasure, keys, releases
from cityguard_ray.gallery.search.shard import Filter, Shard, merge
from cityguard_ray.gallery.store import databases, schema
from cityguard_ray.library.gallery import Gallery
from tests.builders import all_bytes, held, logged, spent, stored, tracks, unit_vectors
from tests.gallery.conftest import on_both_stores


@pytest.mark.parametrize("mechanism", ["privunit", "gaussian"])
def test_a_retry_keeps_the_vector_and_other_images_are_refused(bare_gallery, mechanism):
    gallery, (track,) = bare_gallery(mechanism=mechanism, epsilon=5), tracks(1)
    assert records.add(gallery, [track, track], unit_vectors(2)) == ["new", "duplicate"]
    first = stored(gallery)[track.name]
    assert records.add(gallery, [track], unit_vectors(1)) == ["duplicate"]
    (refusal,) = records.add(gallery, [replace(track, content="other")], unit_vectors(1))
    assert isinstance(refusal, BudgetError)
    assert (stored(gallery)[track.name] == first).all()
    assert spent(gallery, track.name) == pytest.approx(5)


@on_both_stores
def test_erasing_and_adding_again_keeps_the_spending(bare_gallery):
    gallery, one = bare_gallery(epsilon=5, track_budget=10), tracks(1)
    records.add(gallery, one, unit_vectors(1))
    (refusal,) = records.add(gallery, [replace(one[0], content="other")], unit_vectors(1))
    assert isinstance(refusal, ConflictError)
    records.erase(gallery, track=one[0].name)
    assert records.add(gallery, one, unit_vectors(1)) == ["new"]
    records.erase(gallery, track=one[0].name)
    (refusal,) = records.add(Gallery.open(gallery.path), one, unit_vectors(1))
    assert isinstance(refusal, BudgetError)
    assert (spent(gallery, one[0].name), records.count(gallery)) == (10, 0)


def test_erased_vectors_are_in_no_file_and_no_shard(bare_gallery):
    """Rounds of scattered erasures and additions make SQLite rearrange its pages."""
    gallery, everyone, seen = bare_gallery(epsilon=20, sealed=False), tracks(1200), {}
    shard = Shard(gallery, 0, 1)
    for start, camera in zip(range(0, 1200, 300), ("cam0", "cam1", "cam2", "cam0"), strict=True):
        records.add(gallery, everyone[start : start + 300], unit_vectors(300))
        assert all((seen.setdefault(name, v) == v).all() for name, v in stored(gallery).items())
        shard.follow()
        assert records.erase(gallery, camera=camera) >= 100
    assert records.erase(gallery, track="track-1199") == 1
    assert records.erase(gallery, camera="cam1", before=1700) == 33
    everything, left = all_bytes(gallery.path), stored(gallery)
    for name, vector in seen.items():
        assert (vector.astype("<f2").tobytes() in everything) == (name in left)
    shard.follow()
    assert len(shard) == len(left) == 266


@on_both_stores
def test_an_erasure_takes_what_a_search_of_its_period_finds(bare_gallery):
    gallery, now = bare_gallery(epsilon=5), time.time()
    times = {"ahead": now + 7200, "edge": now + 9000, "past": now - 60, "untimed": None}
    records.add(gallery, [records.Track(n, "a", t, "") for n, t in times.items()], unit_vectors(4))
    shard, query = Shard(gallery, 0, 1), unit_vectors(1)[0]
    for since, until, expected in [
        (now + 3600, now + 9000, {"ahead"}),
        (None, now + 3600, {"past"}),
        (now - 60, None, {"ahead", "edge", "past"}),
    ]:
        hits = shard.search(query, 10, Filter(since=since, until=until))
        found = records.describe(gallery, hits.records.tolist()).values()
        erased = erasure.erase(gallery, erasure.Selection(since=since, before=until), dry_run=True)
        assert {r["track"] for r in erased["records"]} == {r.track for r in found} == expected
        assert "1 record(s) have no time" in erased["warnings"][0]


def release_until_killed(path, token, new, last_step):
    gallery, steps = Gallery.open(path), count(1)
    key = keys.authenticate(gallery, token)

    def step(*_):
        if next(steps) == last_step:
            os._exit(9)

    for moment in ("before_cursor_execute", "after_cursor_execute", "commit"):
        event.listen(gallery.store.engine, moment, step)
    write = gallery.store.journal.write
    gallery.store.journal.write = lambda line: (step(), write(line))
    records.add(gallery, new, unit_vectors(2))
    with gallery.store.write() as db:
        releases.vector_release(gallery, key, gallery.config.models[0], new[0].content).settle(
            db, lambda: b"noised"
        )
    os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork")
@on_both_stores
def test_a_kill_between_any_two_steps_leaves_no_release_uncharged(bare_gallery):
    gallery, outcomes, before = bare_gallery(epsilon=5), set(), (0, 0)
    token = keys.create_key(gallery, "analyst", "search")
    for last_step in count(1, 2):  # A kill after one statement is one before the next.
        new = tracks(last_step + 1)[-2:]
        gallery.store.close()
        child = multiprocessing.get_context("fork").Process(
            target=release_until_killed, args=(gallery.path, token, new, last_step)
        )
        child.start()
        child.join()
        gallery.catch_up()
        journalled = [line.spent for line, _ in gallery.store.journal.read(0)]
        with gallery.store.read() as db:
            replies = len(db.execute(select(schema.replies)).all())
        kept = stored(gallery)
        assert [spent(gallery, t.name) for t in new] == [5 * (t.name in kept) for t in new]
        assert keys.budget_of(gallery, keys.authenticate(gallery, token))["spent"] == 5 * replies
        assert audit.verify(gallery.store).problem is None
        assert sum(map(len, journalled)) == 2 * len(kept) + 2 * replies
        outcomes.add((len(kept) - before[0], replies - before[1]))
        before = len(kept), replies
        if child.exitcode != 9:
            break
    assert outcomes == {(0, 0), (2, 0), (2, 1)}


@pytest.mark.parametrize(
    "where", [Filter(), Filter(("cam1", "absent")), Filter(since=1190, until=1197)]
)
@on_both_stores
def test_shards_follow_the_store_and_equal_brute_force(bare_gallery, where):
    gallery, everyone = bare_gallery(epsilon=20), tracks(200)
    shards = [Shard(gallery, number, 3) for number in range(3)]
    query = unit_vectors(1, seed=9)[0]
    assert len(shards[0].search(query, 5, where).records) == 0
    records.add(gallery, everyone[:150], unit_vectors(150))
    shards[0].follow()
    records.erase(gallery, before=1040)
    records.add(gallery, everyone[150:], unit_vectors(50, seed=1))
    hits = merge([shard.search(query, 10, where, at_least=10**6) for shard in shards], 10)
    vectors = stored(gallery)
    passing = [
        t.name
        for t in everyone[40:]
        if t.camera in (where.cameras or [t.camera])
        and (where.since or 0) <= t.time < (where.until or np.inf)
    ]
    expected = sorted(passing, key=lambda name: -vectors[name] @ query)[:10]
    found = records.describe(gallery, hits.records.tolist())
    assert [found[number].track for number in hits.records] == expected


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({}, "Give `epsilon="),
        ({"mechanism": "none", "epsilon": 1}, "leave out"),
        ({"epsilon": 1, "delta": 1}, "delta"),
        ({"epsilon": 2, "track_budget": 1}, "track_budget"),
        *(({"epsilon": bad}, "epsilon") for bad in (0, -1, np.nan, np.inf)),
        ({"epsilon": 1, "query_epsilon": 0}, "query_epsilon"),
        *(
            ({"epsilon": 1, "video_url": bad}, "video_url")
            for bad in ("javascript://%0aalert(1)", "{track}://x", "https://video/{who}")
        ),
    ],
)
def test_bad_policies_are_refused_by_name(policy, message):
    with pytest.raises(InputError, match=message):
        Policy.checked(**policy)


def test_another_secret_cannot_reset_the_ledger(bare_gallery):
    gallery = bare_gallery(epsilon=5)
    gallery.store.keyring.file_apart.write_text("00" * 32)
    with pytest.raises(InputError, match="not this gallery's"):
        Gallery.open(gallery.path)


@on_both_stores
def test_a_tracker_s_number_is_another_track_in_another_camera_or_a_later_passage(bare_gallery):
    gallery, first = bare_gallery(epsilon=5), records.Track("7", "gate", 50_000.0, "first")
    others = [replace(first, camera="yard"), replace(first, time=first.time + 3601, content="b")]
    assert records.add(gallery, [first, *others], unit_vectors(3)) == ["new"] * 3
    assert records.add(gallery, [first, *others], unit_vectors(3)) == ["duplicate"] * 3
    assert records.erase(gallery, track="7", before=first.time + 1) == 2
    for time_then in (first.time, first.time - 1799, None):  # Erased, it cannot come back.
        (refusal,) = records.add(gallery, [replace(first, time=time_then)], unit_vectors(1))
        assert isinstance(refusal, BudgetError)


@on_both_stores
def test_an_erasure_has_a_preview_a_purpose_and_a_receipt(bare_gallery, cli, monkeypatch):
    gallery = bare_gallery(epsilon=5)
    records.add(gallery, tracks(9), unit_vectors(9))
    erase = ["gallery", "erase", gallery.path, "--purpose", "request 12"]
    both = ["--track", "track-0001", "--track", "track-0002", "--track", "trak"]
    preview = cli(*erase, *both, "--dry-run")
    assert (preview["matched"], preview["erased"], records.count(gallery)) == (2, 0, 9)
    assert "'trak'" in preview["warnings"][0]
    done = cli(*erase, *both)
    (entry,) = logged(gallery, "erase")
    assert (done["erased"], entry["purpose"]) == (2, "request 12")
    assert entry["ids"] == [record["id"] for record in preview["records"]]
    cli("gallery", "verify", gallery.path, "--head", done["receipt"]["hash"])
    monkeypatch.setattr(erasure, "BATCH", 2)
    assert cli(*erase, "--camera", "cam0", "--camera", "cam1")["erased"] == 5
    assert [entry["total"] for entry in logged(gallery, "erase")[1:]] == [2, 4, 5]
    assert cli(*erase, "--record", held(gallery)[0].id)["erased"] == 1
    cli(*erase, status=2)


def test_no_repeated_flag_is_dropped_in_silence(bare_gallery, cli, capsys):
    gallery = bare_gallery(epsilon=5)
    for name in "ab":
        keys.create_key(gallery, name, "search")
    cli("keys", "revoke", gallery.path, "--name", "a", "--name", "b")
    assert all(key["revoked"] for key in keys.list_keys(gallery))
    with pytest.raises(SystemExit):
        run(["gallery", "erase", str(gallery.path), "--before", "1", "--before=2"])
    assert "--before was given 2 times" in capsys.readouterr().err


def test_an_erasure_during_a_backup_does_not_hold_the_lock(bare_gallery, monkeypatch):
    gallery = bare_gallery(epsilon=5)
    records.add(gallery, tracks(3), unit_vectors(3))
    wait, searched = time.sleep, []

    def search_meanwhile(seconds):
        searched.extend(admission.note(gallery, audit.Entry("desk", "search", "meanwhile")))
        wait(seconds)

    monkeypatch.setattr(databases, "_SCRUB_SECONDS", 0.3)
    monkeypatch.setattr(time, "sleep", search_meanwhile)
    with gallery.store.read() as backup:
        backup.execute(select(schema.vectors)).all()
        result = erasure.erase(gallery, erasure.Selection(["track-0001"]))
    assert "backup" in result["warnings"][0]
    assert len(searched) > 1
    assert gallery.store.scrub()
