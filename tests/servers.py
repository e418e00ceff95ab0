"""Real servers for the system tests, on loopback."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    found = (
        shutil.which(name)
        or shutil.which(name, path="/usr/sbin")
        or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    )
    if not found:
        missing(name)
    return found


def missing(name):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


class Postgres:
    def __init__(self):
        self._programs, self._names = Path(program("initdb")).parent, count()
        self.port, self._folder = free_port(), tempfile.mkdtemp(prefix="cityguard-pg-", dir="/tmp")
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self._folder, self.user)
        self._run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c max_connections=300"
        self._run("pg_ctl", "start", "--wait", "--timeout=120", "-l", "log", "-o", options)

    def stop(self):
        """As a crash: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self):
        name = f"gallery{next(self._names)}"
        with self.connect("postgres") as server:
            server.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def url(self, database):
        return f"postgresql://test@127.0.0.1:{self.port}/{database}"

    def connect(self, database):
        import psycopg

        return psycopg.connect(self.url(database), autocommit=True)

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, name, *arguments):
        subprocess.run(
            [self._programs / name, *arguments],
            env={"PGDATA": self._folder, "LC_ALL": "C", "PATH": os.defpath},
            cwd=self._folder,
            user=self.user,
            stdout=subprocess.DEVNULL,
            check=True,
        )
