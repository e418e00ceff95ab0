"""Running the command as a user does, and checking what it started."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest


@contextmanager
def command(*arguments, **options):
    process = psutil.Popen(
        [sys.executable, "-m", "cityguard_ray", *map(str, arguments), "--json"],
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
            process.wait(60)


def assert_all_end(processes):
    def alive():
        return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]

    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with suppress(psutil.NoSuchProcess):
            if not alive():
                return
        time.sleep(0.5)
    pytest.fail(f"left behind: {alive()}")


def assert_private(processes):
    """Reads the daemons' settings and sockets; no request goes out to find out."""
    (gcs,) = (process for process in processes if process.name() == "gcs_server")
    environment = gcs.environ()
    assert Path(environment["HOME"], "ray_bootstrap_config.yaml").read_text().strip() == "{}"
    assert environment["HOME"] != os.environ.get("HOME")
    assert (environment["RAY_USAGE_STATS_ENABLED"], environment["RAY_USAGE_STATS_REPORT_URL"]) == (
        "0",
        "",
    )
    assert (environment["RAY_AUTH_MODE"], environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]) == (
        "token",
        "0",
    )
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            ends = {end.ip for c in process.net_connections() for end in (c.laddr, c.raddr) if end}
            assert ends <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}, process
    return Path(environment["HOME"])


def eventually(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.2)
    return result


def wait_for_checkpoint(run, trainer):
    """Ray Train records a checkpoint some time after its epoch, but before the next is reported."""
    history = run / "history.json"
    while not history.exists() or len(json.loads(history.read_text())["epochs"]) < 2:
        assert trainer.poll() is None
        time.sleep(0.1)
