import threading
from pathlib import Path

import pytest

from cityguard_ray.gallery import records
from cityguard_ray.gallery.search import index, partition, shard
from cityguard_ray.gallery.search.memory import Filter
from cityguard_ray.gallery.search.part import Part
from cityguard_ray.gallery.search.shard import Shard
from tests.builders import all_bytes, sqlite_only, stored, tracks, unit_vectors


def first_match(searched, gallery, name):
    hits = searched.search(stored(gallery)[name], 1, Filter(), at_least=10**9)
    return records.describe(gallery, hits.records.tolist())[hits.records[0]].track


def test_a_growing_shard_changes_its_index_and_answers_throughout(bare_gallery, monkeypatch):
    monkeypatch.setattr(index, "HNSW_FROM", 500)
    monkeypatch.setattr(index, "IVF_PQ_FROM", 1200)
    gallery, everyone, kinds = bare_gallery(epsilon=50), iter(tracks(2000)), []
    growing, build = Shard(gallery, 0, 1), Part.build_index

    def add(count):
        new = [next(everyone) for _ in range(count)]
        records.add(gallery, new, unit_vectors(count))
        assert first_match(growing, gallery, new[-1].name) == new[-1].name
        return new[-1].name

    def build_while_in_use(held, kind):
        user = threading.Thread(target=lambda: meanwhile.append(add(1)))
        user.start()
        user.join(30)
        records.erase(gallery, track=last)
        build(held, kind)

    monkeypatch.setattr(Part, "build_index", build_while_in_use)
    meanwhile = []
    for count in (300, 300, 700):
        last = add(count)
        growing.maintain()
        kinds.append(growing.status().index)
        assert len(growing) == records.count(gallery)
    assert kinds == ["exact", "hnsw", "ivf-pq"]
    assert [first_match(growing, gallery, name) for name in meanwhile] == meanwhile
    assert len(meanwhile) == 2
    assert not growing.snapshot.exists()  # It would have held the erased track.


PLAIN = ("ivf-pq", False)


@pytest.fixture(params=[("hnsw", True), ("ivf-pq", True), PLAIN], ids=str)
def saved(bare_gallery, request):
    kind, sealed = request.param
    gallery = bare_gallery(epsilon=50, index=kind, sealed=sealed, retention_days=10**5)
    records.add(gallery, tracks(1100), unit_vectors(1100))
    first = Shard(gallery, 0, 1)
    first.maintain()
    return first


def test_a_restart_takes_the_snapshot_and_catches_up(saved):
    gallery = saved.gallery
    records.add(gallery, tracks(1101)[-1:], unit_vectors(1))
    records.erase(gallery, before=1010, actor="(retention)")
    restarted = Shard(gallery, 0, 1)
    assert restarted.status() == shard.Status(1091, gallery.policy.index, from_snapshot=True)
    for name in ("track-0500", "track-1100"):
        assert first_match(restarted, gallery, name) == name


@sqlite_only
def test_a_damaged_snapshot_is_replaced_from_the_store(saved):
    whole = (file := Path(saved.snapshot.place)).read_bytes()
    places = (3, 200, len(whole) // 2, len(whole) - 1)
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for damaged in (b"", whole[:-9], *flipped):
        file.write_bytes(damaged)
        restarted = Shard(saved.gallery, 0, 1)
        assert restarted.status() == shard.Status(1100, "exact", from_snapshot=False)
    restarted.maintain()
    assert Shard(saved.gallery, 0, 1).status().from_snapshot


@sqlite_only
@pytest.mark.parametrize("saved", [PLAIN], indirect=True)
def test_erased_and_expired_vectors_leave_the_snapshots(saved, monkeypatch):
    gallery, vectors = saved.gallery, stored(saved.gallery)

    def on_disk(name):
        return vectors[name].astype("<f2").tobytes() in all_bytes(gallery.path)

    records.erase(gallery, track="track-0007")
    assert not on_disk("track-0007")
    saved.renew()
    records.erase(gallery, before=1001, actor="(retention)")
    assert on_disk("track-0000")
    saved.follow()
    monkeypatch.setattr(partition, "RENEW_SECONDS", 0)
    monkeypatch.setattr(partition, "_IDLE_PER_BUILD", 0)
    saved.maintain()
    assert saved.snapshot.exists()
    assert not on_disk("track-0000")


@sqlite_only
def test_the_shard_count_can_change_and_the_guarantee_cannot(saved, cli):
    path = saved.gallery.path
    assert cli("gallery", "configure", path, "--shards", 3)["shards"] == 3
    assert not saved.snapshot.exists()
    gallery = type(saved.gallery).open(path)
    assert sum(len(Shard(gallery, n, 3)) for n in range(gallery.policy.shards)) == 1100
    cli("gallery", "configure", path, "--shards", 0, status=2)
    with pytest.raises(ValueError, match="cannot change"):
        gallery.configured(epsilon=1)
