"""How far each camera's footage has been read."""

import numpy as np
import pytest

from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.gallery import camera_status
from cityguard_ray.gallery.camera_status import report
from cityguard_ray.gallery.info import camera_info, gallery_info
from cityguard_ray.gallery.upkeep import changes, integrity, retention, sealing
from tests.builders import all_bytes
from tests.gallery.conftest import on_both_stores


def footage(gallery, camera="gate"):
    return camera_status.footage(gallery)[camera]


@on_both_stores
def test_gaps_are_what_no_span_covers_in_whatever_order_they_come(bare_gallery):
    gallery, rng = bare_gallery(epsilon=5), np.random.default_rng(0)
    covered = np.zeros(200, bool)
    for start, length in zip(rng.integers(190, size=30), rng.integers(1, 9, size=30), strict=True):
        report(gallery, "gate", read=(10.0 * start, 10.0 * (start + length)))
        covered[start : start + length] = True
    edges = 10 * np.flatnonzero(np.diff(covered, prepend=False, append=False))
    found = footage(gallery)
    gaps = [parse_time(gap[end]) for gap in found["gaps"] for end in ("since", "until")]
    assert len(gaps) > 6
    assert [*gaps, parse_time(found["read_until"])] == edges[1:].tolist()


def test_a_camera_s_state_follows_its_watcher_though_nobody_is_in_view(bare_gallery, clock, cli):
    gallery = bare_gallery(epsilon=5)

    def state(pace="keeping-up", lag=None, **news):
        read = None if lag is None else (clock.now - lag - 10, clock.now - lag)
        report(gallery, "gate", read=read, pace=pace, **news)
        return footage(gallery)["state"]

    assert state() == "waiting"
    assert state(lag=3 * 3600) == "behind"
    assert "behind for 'gate'" in str(gallery_info(gallery)["warnings"])
    assert [state(lag=2), state("fewer-frames"), state("falling-behind")] == [
        *("current", "fewer-frames", "behind")
    ]
    assert [state(error="The stream dropped."), state(), state(lag=1)] == [
        *("failing", "failing", "current")
    ]
    assert state(lag=-7200) == "failing"  # A wrong zone must not hide the lag for two hours.
    assert footage(gallery)["lag"] == pytest.approx(1)
    clock.move(hours=1)
    (camera,) = camera_info(gallery)
    assert (camera["records"], camera["footage"]["state"]) == (0, "stopped")
    shown = " ".join(cli("gallery", "info", gallery.path, as_json=False).split())
    for text in ("stopped", "1:00:01", "1, for 2:59:48", "in the future", "Nothing watches 'gate'"):
        assert text in shown
    assert state(None, lag=0) == "current"


def test_gaps_and_errors_are_sealed_bounded_and_expire(bare_gallery, clock):
    gallery = bare_gallery(epsilon=5, retention_days=2, sealed=False)
    for n in range(12):
        start = clock.now - 3600 + 60 * n
        report(gallery, "gate", read=(start, start + 30), error=f"secret-{min(n, 10)}.mp4 is cut")
    before = footage(gallery)
    assert (len(before["gaps"]), len(before["errors"]), before["error_count"]) == (11, 10, 12)
    assert b"secret-5" in all_bytes(gallery.path)
    sealing.seal(gallery)
    integrity.verify(gallery)
    assert b"secret-5" not in all_bytes(gallery.path)
    assert footage(gallery) == before

    clock.move(days=3)
    assert footage(gallery)["gaps"] == footage(gallery)["errors"] == []
    retention.confirm_clock(gallery)
    changes.clean_up(gallery)
    gallery.configured(retention_days=None)
    assert footage(gallery)["gaps"] == footage(gallery)["errors"] == []
