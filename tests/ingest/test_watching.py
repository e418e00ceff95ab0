import json
import os
import shutil
import socket
import threading
import time
from contextlib import closing, contextmanager

import pytest

from cityguard_ray.data.video.frames import VideoError
from cityguard_ray.data.video.streams import Stream
from cityguard_ray.gallery import camera_status, records
from cityguard_ray.ingest.commits import Ingested
from cityguard_ray.ingest.provision import upgrade_gallery
from cityguard_ray.ingest.watching import files, live
from cityguard_ray.ingest.watching.sources import read_sources
from cityguard_ray.ingest.watching.watcher import Share, Watcher
from cityguard_ray.model.folder import load_model, save_model
from tests.builders import all_bytes, held, spent, stored
from tests.ingest.conftest import BLUE, CROSSING, FILES, GREEN, RED, START
from tests.ingest.test_recordings import assert_each_paid_once
from tests.processes import assert_all_end, command, eventually
from tests.rtsp import PASSWORD, RtspServer
from tests.videos import walk, write_cut, write_walks


class Watching:
    """A watcher without Ray, polled as the driver would."""

    def __init__(self, gallery, sources, options):
        self.gallery, self.news = gallery, Ingested()
        self.watcher = Watcher(gallery.path, read_sources(sources, options), Share(), "test")

    def until(self, condition):
        def polled():
            self.news += self.watcher.poll()
            return condition()

        return eventually(polled, 60)

    def status(self, camera="gate"):
        return camera_status.footage(self.gallery).get(camera, {})

    def has_read(self, seconds):
        return self.status().get("read_until") == f"2026-05-04T08:00:{seconds:02d}Z"

    def close(self):
        self.news += self.watcher.stop()


def arrive(source, folder, name):
    """Put a file in a recorder's folder, as one that was closed a while ago."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    scratch = shutil.copy(source / name, folder / ".part")
    os.utime(scratch, (time.time() - 5,) * 2)
    os.rename(scratch, folder / name)


@pytest.mark.parametrize("restarts", [False, True])
def test_files_are_stored_as_they_close_and_people_at_a_cut_wait(
    gallery, cut, detected, tmp_path, restarts
):
    (nvr := tmp_path / "live").mkdir()
    watching, counts = Watching(gallery, nvr, detected), []
    for number, name in enumerate(FILES, start=1):
        arrive(cut, nvr, name)
        watching.until(lambda: watching.has_read(4 * number))  # noqa: B023
        watching.until(lambda: watching.watcher._followers["gate"]._paused)  # noqa: B023
        counts.append(records.count(gallery))
        if restarts:  # Stopping stores nothing more of files, so this is as good as a kill.
            watching.close()
            watching = Watching(gallery, nvr, detected)
    watching.close()
    assert counts == [0, 1, 1, 3]
    assert_each_paid_once(gallery)
    assert (watching.status()["gaps"], watching.status()["errors"]) == ([], [])


def test_whoever_came_before_one_who_left_is_stored_with_them_and_only_then(
    gallery, detected, tmp_path
):
    walks = {RED: walk(1, 150, 20, 1), GREEN: walk(15, 32, 230, -1)}
    write_cut([tmp_path / "all" / name for name in FILES], walks, 40)
    (nvr := tmp_path / "live").mkdir()
    for names in (FILES[:1], FILES[1:2], FILES[2:]):
        for name in names:
            arrive(tmp_path / "all", nvr, name)
        with closing(Watching(gallery, nvr, detected)) as watching:
            watching.until(lambda: watching.watcher._followers["gate"]._paused)
        assert_each_paid_once(gallery, (0.3, 1.8))


def test_an_open_file_waits_and_a_bad_one_stops_nothing(gallery, cut, detected, monkeypatch):
    monkeypatch.setattr(files, "QUIET_SECONDS", 0.1)
    (cut / "yard").mkdir()
    (cut / f"yard/{START}.mp4").write_bytes(b"no video")
    shutil.copy(cut / FILES[1], cut / f"yard/{START + 4}.mkv")
    whole = (cut / FILES[3]).read_bytes()
    (cut / FILES[3]).write_bytes(whole[: len(whole) // 2])
    with closing(Watching(gallery, cut, detected)) as watching:
        watching.until(lambda: watching.has_read(12) and watching.status("yard").get("read_until"))
        time.sleep(1)
        assert watching.has_read(12) and not watching.status()["errors"]
        (cut / FILES[3]).write_bytes(whole)
        watching.until(lambda: sum(record.camera == "gate" for record in held(gallery)) == 3)
    assert f"{START}.mp4: it is not an MP4" in watching.status("yard")["errors"][0]["message"]
    assert [each.partition(":")[0] for each in watching.news.warnings] == ["yard"]


def test_a_file_that_grows_after_it_was_read_is_read_on(gallery, detected, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "QUIET_SECONDS", 0.1)
    monkeypatch.setattr(files, "ABANDONED_SECONDS", 0.2)
    (file := tmp_path / "nvr" / FILES[0]).parent.mkdir(parents=True)
    whole = write_walks(file, CROSSING, 160).read_bytes()
    starts = [n for n in range(len(whole)) if whole.startswith(b"\0\0\1\xb6", n)]
    file.write_bytes(whole[: starts[100]])
    with closing(Watching(gallery, tmp_path / "nvr", detected)) as watching:
        watching.until(lambda: records.count(gallery))
        file.write_bytes(whole)
        watching.until(lambda: watching.has_read(16) and records.count(gallery) >= 3)
    assert_each_paid_once(gallery)


def test_watching_goes_on_with_the_model_of_an_upgrade(
    gallery, cut, detected, model_folder, tmp_path
):
    model = load_model(model_folder)
    next(model.network.parameters()).data += 1e-3
    save_model(model, tmp_path / "new")
    arrive(cut, nvr := tmp_path / "live", FILES[0])
    with closing(Watching(gallery, nvr, detected)) as watching:
        watching.until(lambda: watching.has_read(4))
        upgrade_gallery(gallery, tmp_path / "new", 8)
        for name in FILES[1:]:
            arrive(cut, nvr, name)
        watching.until(lambda: records.count(gallery) >= 3)
    assert_each_paid_once(gallery)
    assert {record.model for record in held(gallery)} == {1}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("gate,http://admin:hunter2@127.0.0.1/a.m3u8", "row 2, column source"),
        ("gate,rtsp://admin:hunter2/x@127.0.0.1/a", "write / as %2F"),
        ("gate,.\ngate,rtsp://admin:hunter2@127.0.0.1/a", "has a source already"),
        (",rtsp://admin:hunter2@127.0.0.1/a", "column camera"),
    ],
)
def test_wrong_sources_are_refused_without_their_passwords(cli, gallery, tmp_path, table, cause):
    (tmp_path / "sources.csv").write_text(f"camera,source\n{table}\n")
    error = cli("gallery", "watch", gallery.path, tmp_path / "sources.csv", status=2)["error"]
    assert cause in error and "hunter2" not in error


def test_a_missing_or_wrong_zone_is_refused_before_watching(cli, gallery, cut):
    ahead = time.strftime("gate/%Y%m%d-%H%M%S.mkv", time.gmtime(time.time() + 7200))
    (cut / FILES[0]).rename(cut / ahead)
    watch = ("gallery", "watch", gallery.path, cut)
    assert "which time zone" in cli(*watch, status=2)["error"]
    assert "2.0 hours from now" in cli(*watch, "--zone", "UTC", status=2)["error"]


def test_a_stream_that_redirects_is_not_followed():
    def redirect():
        with camera.accept()[0] as client:
            asked.append(client.recv(999))
            place = f"rtsp://127.0.0.1:{elsewhere.getsockname()[1]}/a"
            client.sendall(f"RTSP/1.0 302 Found\r\nCSeq: 1\r\nLocation: {place}\r\n\r\n".encode())

    asked = []
    camera, elsewhere = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    with camera, elsewhere:
        threading.Thread(target=redirect).start()
        with pytest.raises(VideoError, match="redirects"):
            Stream(f"rtsp://admin:hunter2@127.0.0.1:{camera.getsockname()[1]}/a")
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()
    assert b"hunter2" not in asked[0]


@contextmanager
def on_air(tmp_path, walks, frames):
    with closing(RtspServer(tmp_path)) as server:
        (table := tmp_path / "sources.csv").write_text(
            f"camera,source\ngate,{server.url('gate')}\n"
        )
        yield server, table, write_walks(tmp_path / "live.mkv", walks, frames)


@pytest.mark.system
def test_a_stream_is_stored_soon_and_again_after_a_drop(gallery, detected, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "_TAKEN_SECONDS", 0)
    walks = {RED: walk(41, 70, 30, 3), BLUE: walk(50, 150, 230, -1)}
    with on_air(tmp_path, walks, 150) as (server, table, video):
        with table.open("a") as file:
            file.write(f"yard,{server.url('yard').replace(PASSWORD, 'hunter2')}\n")
        with closing(Watching(gallery, table, detected)) as watching:
            watching.until(lambda: watching.status().get("state") == "failing")
            for first in (0, 2):
                began = server.play("gate", video)
                watching.until(lambda: records.count(gallery) > first)  # noqa: B023
                assert [r.time - began for r in held(gallery)[first:]] == pytest.approx(
                    [4.4], abs=1
                )
                assert watching.status()["state"] == "current"
                watching.until(lambda: records.count(gallery) > first + 1)  # noqa: B023
    assert [spent(gallery, name, "gate") for name in stored(gallery)] == [20] * 4
    said = json.dumps([watching.news.warnings, camera_status.footage(gallery)])
    assert "401 Unauthorized" in watching.status("yard")["errors"][0]["message"]
    assert "hunter2" not in said and PASSWORD not in said
    assert PASSWORD.encode() not in all_bytes(gallery.path)


@pytest.mark.system
def test_the_command_survives_kills_of_a_worker_and_of_itself(gallery, cut, detected, tmp_path):
    def workers():
        return [p for p in process.children(recursive=True) if "ray::Watcher" in p.cmdline()[0]]

    def read_until():
        return camera_status.footage(gallery).get("gate", {}).get("read_until") or ""

    arrive(cut, nvr := tmp_path / "live", FILES[0])
    watch = ("gallery", "watch", gallery.path, nvr, "--detector", detected.tracking.detector)
    with command(*watch) as process:
        eventually(lambda: read_until().endswith("04Z"))
        eventually(workers)[0].kill()
        arrive(cut, nvr, FILES[1])
        eventually(lambda: records.count(gallery))
        started = process.children(recursive=True)
        process.kill()
        assert_all_end(started)
    for name in FILES[2:]:
        arrive(cut, nvr, name)
    with command(*watch) as process:
        eventually(lambda: records.count(gallery) >= 3)
        process.terminate()
        assert json.loads(process.communicate()[0])["added"] == 2 and process.returncode == 0
    assert_each_paid_once(gallery)
