import numpy as np
import pytest

from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.data.video.opening import open_video
from cityguard_ray.errors import InputError
from tests import videos
from tests.videos import number_of, restamped, write_video

STEADY = [100 * n for n in range(30)]
DAY = 86_400_000
# What a recorder stamped on 30 frames that it filmed at ten a second, and what the user is told.
FAULTS = {
    "a running clock": ([DAY + t for t in STEADY], None),
    "a repeated stamp": ([*STEADY[:9], 800, *STEADY[10:]], None),
    "bursts": ([500 * (n // 5) + n % 5 for n in range(30)], "bursts"),
    "a stall that catches up": ([*STEADY[:10], *[900] * 10, *STEADY[20:]], "stall"),
    "a stall that does not": ([*STEADY[:10], *[900] * 10, *STEADY[10:20]], "stall"),
    "a stall to the end": ([*STEADY[:10], *range(901, 921)], "stall"),
    "a jump": ([t + 18_000_000 * (t > 900) for t in STEADY], "ahead by 5:00:00 after frame 10"),
    "a step back": ([t + 20_000 * (t < 1600) for t in STEADY], "back by 19.9 s after frame 16"),
    "a wild value": ([*STEADY[:12], 10 * DAY, *STEADY[13:]], "far from their neighbours"),
    "a late last frame": ([*STEADY[:-1], 10 * DAY], "ahead by 9 days"),
    "an early first frame": ([0, *(t + 300_000 for t in STEADY[1:])], "after frame 1"),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("plain") / "a.mkv", codec="mpeg4")


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_timestamps_give_the_right_times_and_a_warning(plain, tmp_path, fault):
    stamps, told = FAULTS[fault]
    video = open_video(restamped(plain, tmp_path / "a.mkv", stamps))
    assert [f.seconds for f in video.frames()] == pytest.approx(np.arange(30) / 10, abs=0.01)
    assert (video.rate, video.seconds) == pytest.approx((10, 3), abs=0.01)
    assert [told in repair for repair in video.repairs] == [True] * bool(told)
    assert [number_of(f.image()) for f in video.frames([3, 27])] == [3, 27]


def test_a_pause_is_kept_unless_the_next_file_leaves_no_room_for_it(plain, tmp_path):
    path = restamped(plain, tmp_path / "a.mkv", [t + 90_000 * (t > 900) for t in STEADY])
    paused, jumped = open_video(path), open_video(path, room=3)
    assert (paused.seconds, jumped.seconds) == pytest.approx((93, 3))
    assert "pauses for 90.1 s after frame 10" in paused.repairs[0] and "jumps" in jumped.repairs[0]


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.ts"])
def test_reordered_frames_keep_their_gaps(tmp_path, name):
    stamps = [t + 2000 * (t > 1200) for t in STEADY]
    frames = open_video(write_video(tmp_path / name, milliseconds=stamps)).frames()
    assert [f.seconds for f in frames] == pytest.approx(np.array(stamps) / 1000)


def test_a_file_that_starts_between_key_frames_keeps_its_times(tmp_path):
    whole = write_video(tmp_path / "whole.ts")
    video = open_video(restamped(whole, tmp_path / "a.ts", first=1))
    frames = list(video.frames())
    assert number_of(frames[0].image()) > 2 and "between key frames" in video.repairs[0]
    assert [f.seconds for f in frames] == pytest.approx(
        [(number_of(f.image()) - 2) / 10 for f in frames]
    )
    assert not video.damaged


def test_a_raw_stream_that_states_no_rate_is_not_given_one(tmp_path, monkeypatch):
    silent = {"x265-params": "log-level=none:pools=none:vui-timing-info=0"}
    monkeypatch.setitem(videos._QUIET, "libx265", silent)
    path = write_video(tmp_path / "a.hevc", codec="libx265")
    assert open_video(path).rate is None
    assert open_video(path, 5).seconds == pytest.approx(6)


@pytest.mark.parametrize(
    "text",
    [
        "2026-05-04-15-05-10",
        "2026-05-04_15-05-10",
        "2026-05-04 15.05.10",
        "20260504T15-05-10Z",
        "2026_05_04_17_05_10+0200",
        "2026-05-04 17-05-10 CEST",
    ],
)
def test_dashes_in_a_time_are_no_offset(text):
    assert parse_time(text) == parse_time("2026-05-04T15:05:10Z")


def test_dashes_that_may_be_either_are_refused():
    with pytest.raises(InputError, match="minutes, or an offset"):
        parse_time("4 May 2026 15-05")
