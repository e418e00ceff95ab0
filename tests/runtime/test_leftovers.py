import errno
import fcntl
import os
import stat
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from cityguard_ray.cli import main
from cityguard_ray.files import atomic
from cityguard_ray.runtime import leftovers


@pytest.fixture
def nfs(monkeypatch):
    """Locks as another NFS client has them: a folder's is local, and a file's needs its mode."""
    flock = fcntl.flock

    def shared_by_the_server(descriptor, mode):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDWR:
                raise OSError(errno.EBADF, "Bad file descriptor")
            flock(descriptor, mode)

    monkeypatch.setattr(fcntl, "flock", shared_by_the_server)


@contextmanager
def job(code, folder):
    """A process that is killed when the block ends. Yields the first line that it prints."""
    environment = os.environ | {"TMPDIR": str(folder)}
    command = [sys.executable, "-uc", f"{code}; input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def test_a_partial_file_outlasts_other_writers_until_its_own_is_killed(tmp_path, nfs):
    def write_another():
        with atomic(tmp_path / "other") as scratch:
            scratch.touch()

    code = f"""from cityguard_ray.files import atomic
with atomic({str(tmp_path / "export")!r}) as scratch: scratch.touch(); print(scratch)"""
    with job(code, tmp_path) as partial:
        write_another()
        assert os.path.exists(partial)
    write_another()
    assert os.listdir(tmp_path) == ["other"]


def test_the_next_command_clears_a_killed_job_s_pictures_but_help_does_not(tmp_path, monkeypatch):
    (source := tmp_path / "face.jpg").touch()
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    monkeypatch.setattr(leftovers, "SHORT_TEMPORARY", temporary)
    monkeypatch.setattr(main, "run", lambda _: None)
    monkeypatch.setattr(main.signal, "signal", lambda *_: None)

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["cityguard", *words])
        main.main()

    code = f"from cityguard_ray.runtime import storage; print(storage.fetch({source.as_uri()!r}))"
    with job(code, temporary) as copy:
        command("model", "list")
        assert os.path.exists(copy)
    command("gallery", "--help")
    assert os.path.exists(copy)
    command("model", "list")
    assert not os.listdir(temporary)


def test_only_what_is_ours_and_surely_dead_is_cleared(tmp_path):
    old, week_ago = f"cityguard-copies-{'a' * 16}", time.time() - 8 * 86_400
    kept = {f"cityguard-copies-{'b' * 16}", "cg-12345678", ".partial-notes", "photos", "target"}
    for name in (old, *kept):
        (tmp_path / name).mkdir()
        if "b" * 16 not in name:
            os.utime(tmp_path / name, (week_ago, week_ago))
    (tmp_path / "target/file").touch()
    (tmp_path / "cg-aaaaaaaa").symlink_to(tmp_path / "target")
    for name in ("photos", "cg-aaaaaaaa"):
        (tmp_path / f"{name}.cityguard-lock").touch()
    leftovers.clear(tmp_path)
    assert kept <= set(os.listdir(tmp_path))
    assert (tmp_path / "target/file").exists() and not (tmp_path / old).exists()


def test_a_file_system_without_locks_is_written_to_and_never_cleared(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with leftovers.scratch_folder(tmp_path) as folder:
        leftovers.clear(tmp_path)
        assert folder.is_dir()
    assert not os.listdir(tmp_path)
