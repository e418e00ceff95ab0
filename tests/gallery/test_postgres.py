"""What is particular to PostgreSQL: its URLs, poolers, connections and several nodes."""

import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cityguard_ray.gallery import records
from cityguard_ray.gallery.config import GalleryConfig, Policy
from cityguard_ray.gallery.governance import admission, audit
from cityguard_ray.gallery.store import databases
from cityguard_ray.gallery.upkeep import integrity
from cityguard_ray.library.gallery import Gallery
from tests.builders import tracks, unit_vectors
from tests.processes import eventually
from tests.servers import free_port, program


def made(folder, url):
    config = GalleryConfig(policy=Policy(epsilon=5), fingerprint="", dim=16, store_url=url)
    return Gallery.create(folder, config)


def test_a_failover_url_names_each_host_and_asks_for_the_primary():
    text = "postgresql://me:p%40ss@one:5433,[::1]/gallery?sslmode=require"
    url = databases.store_url(text)
    assert (url.username, url.password, url.database) == ("me", "p@ss", "gallery")
    wanted = {"host": "one,::1", "port": "5433,5432", "target_session_attrs": "read-write"}
    assert url.query == wanted | {"sslmode": "require"}
    assert "p%40ss" not in (public := databases.without_password(text))
    assert databases.store_url(public).query == url.query


@pytest.mark.system
@pytest.mark.parametrize(
    ("wanted", "first_asked"),
    [("read-write", ["dead", "live", "dead"]), ("any", ["dead", "dead", "dead"])],
)
def test_a_connection_begins_with_the_primary_unless_that_was_just_lost(
    postgres, monkeypatch, wanted, first_asked
):
    ports, asked = {"dead": free_port(), "live": postgres.port}, []
    servers = ",".join(f"127.0.0.1:{port}" for port in ports.values())
    url = databases.store_url(f"postgresql://test@{servers}/postgres?target_session_attrs={wanted}")
    engine = databases.database_at(url).engine
    connect = engine.dialect.connect

    def noted(**options):
        asked.append(int(options["port"].split(",")[0]))
        return connect(**options)

    monkeypatch.setattr(engine.dialect, "connect", noted)
    with engine.connect() as first, engine.connect():
        backend = first.exec_driver_sql("SELECT pg_backend_pid()").scalar()
    with postgres.connect("postgres") as server:
        server.execute("SELECT pg_terminate_backend(%s, 5000)", [backend])
    with engine.connect(), engine.connect():
        pass
    engine.dispose()
    assert asked[:3] == [ports[name] for name in first_asked]


@pytest.mark.system
@pytest.mark.parametrize(("asked", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_a_write_is_durable_and_never_less_so_than_the_operator_asks(
    postgres, tmp_path, asked, used
):
    url = postgres.new_database()
    with postgres.connect(name := url.rpartition("/")[2]) as server:
        server.execute(f"ALTER DATABASE {name} SET synchronous_commit = {asked}")
    with made(tmp_path / "g", url).store.write() as db:
        assert db.exec_driver_sql("SHOW synchronous_commit").scalar() == used


@pytest.mark.system
def test_many_threads_share_a_few_connections(postgres, tmp_path):
    gallery, sessions = made(tmp_path / "g", postgres.new_database()), set()

    def work(number):
        admission.note(gallery, audit.Entry("test", "backup"))
        records.add(gallery, tracks(240)[number : number + 1], unit_vectors(1))
        with gallery.store.read() as db:
            sessions.add(db.exec_driver_sql("SELECT pg_backend_pid()").scalar())

    with ThreadPoolExecutor(40) as pool:
        list(pool.map(work, range(240)))
    assert (records.count(gallery), len(sessions)) == (240, databases.CONNECTIONS)


@pytest.mark.system
def test_behind_pgbouncer_it_works_and_leaves_no_setting_to_others(postgres, tmp_path):
    import psycopg

    port, name = free_port(), postgres.new_database().rpartition("/")[2]
    url = f"postgresql://test@127.0.0.1:{port}/{name}"

    def settings():
        try:
            with psycopg.connect(url, autocommit=True) as other:
                return other.execute("SELECT name, setting FROM pg_settings").fetchall()
        except psycopg.OperationalError:
            return None

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        (file := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\n{name} = host=127.0.0.1 port={postgres.port} user=test\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        with subprocess.Popen([program("pgbouncer"), "-q", file], user=postgres.user) as pooler:
            try:
                before, gallery = eventually(settings, 30), made(tmp_path / "g", url)
                for track in tracks(12):  # The driver would prepare a statement at its sixth use.
                    records.add(other := Gallery.open(gallery.path), [track], unit_vectors(1))
                    admission.note(gallery, audit.Entry("test", "backup"))
                    other.store.close()
                assert records.count(gallery) == 12
                assert settings() == before
            finally:
                pooler.kill()


@pytest.mark.system
def test_a_copied_folder_is_named_as_one_and_is_not_repaired_unasked(cli, postgres, tmp_path):
    gallery = made(tmp_path / "g", postgres.new_database())
    copy = shutil.copytree(gallery.path, tmp_path / "copy")
    for track in tracks(2):
        records.add(gallery, [track], unit_vectors(1))
    for command in ("info", "repair"):
        error = cli("gallery", command, copy, status=2)["error"]
        assert f":{copy} lacks" in error and f":{gallery.path} wrote" in error
    assert cli("gallery", "repair", copy, "--only-copy")["repaired"] == ["journal"]
    integrity.verify(Gallery.open(copy))
