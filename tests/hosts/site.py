"""A head, two workers and a database host, started by the manual's own lines."""

import datetime
import ipaddress
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.hosts.namespaces import HUB, Host
from tests.processes import command, eventually
from tests.servers import program

ROOT = Path(__file__).parents[2]
# These hosts share two cores, so their daemons must be thrifty and patient.
_SMALL_MACHINE = {
    "RAY_enable_worker_prestart": "0",
    "RAY_worker_niceness": "0",
    "RAY_worker_register_timeout_seconds": "240",
    "RAY_enable_metrics_collection": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "PYTHONUNBUFFERED": "1",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
}
_AS_POSTGRES = "setpriv --reuid=nobody --regid=nogroup --clear-groups env -C /srv/pg PGDATA=/srv/pg"


class Site:
    """The hub holds the object store and Redis. Hosts get the hub's AWS settings."""

    def __init__(self, folder):
        self.folder, self.secret, self.token = folder, secrets.token_hex(32), secrets.token_hex(32)
        programs = [Path(sys.executable).parent, Path(program("initdb")).parent]
        environment = {name: v for name, v in os.environ.items() if name.startswith("AWS_")}
        environment |= _SMALL_MACHINE | {
            "PATH": ":".join([*map(str, programs), "/usr/sbin", "/usr/bin", "/bin"]),
            "PYTHONPATH": str(ROOT),
            "LANG": "C.UTF-8",
        }
        names = ("head", "north", "south", "primary", "standby")
        self.head, self.north, self.south, self.primary, self.standby = (
            Host(name, number, folder, environment).boot() for number, name in enumerate(names, 10)
        )
        self.workers, self.jobs_url = (self.north, self.south), f"http://{self.head.address}:8265"
        self.store = f"postgresql://cityguard@{self.primary.address}:5432,{self.standby.address}:5432/gallery"

    def start_databases(self):
        """A primary, and a standby that has every commit before it is acknowledged."""
        for host in (self.primary, self.standby):
            host.disk("/srv/pg").mkdir(mode=0o700)
            shutil.chown(host.disk("/srv/pg"), "nobody")
        self.primary.run(f"{_AS_POSTGRES} initdb -U cityguard -A trust -E UTF8 --no-sync")
        for name, text in {
            "pg_hba.conf": "host all,replication all 10.77.0.0/24 trust",
            "postgresql.conf": "listen_addresses = '*'\nunix_socket_directories = ''\nfsync = off",
        }.items():
            with self.primary.disk(f"/srv/pg/{name}").open("a") as file:
                file.write(f"{text}\n")
        start, there = (
            f"{_AS_POSTGRES} pg_ctl start -w -l log",
            f"-h {self.primary.address} -U cityguard",
        )
        self.primary.run(f"{start} -o '-c synchronous_standby_names=*'")
        self.standby.run(f"{_AS_POSTGRES} pg_basebackup {there} -D . -R -c fast -N && {start}")
        self.primary.run(f"createdb {there} gallery")

    def promote_standby(self):
        self.standby.run(f"{_AS_POSTGRES} pg_ctl promote -w")

    def start_cluster(self):
        password = secrets.token_hex(16)
        redis = ["--bind", HUB, "--requirepass", password, "--save", "", "--dir", self.folder]
        subprocess.Popen([program("redis-server"), *redis], stdout=subprocess.DEVNULL)
        values = {
            "RAY_AUTH_TOKEN": self.token,
            "CITYGUARD_SECRET": self.secret,
            "HEAD": self.head.address,
            "RAY_REDIS_ADDRESS": HUB,
            "REDIS_PASSWORD": password,
        }
        template = (ROOT / "deploy/node.env").read_text()
        filled = re.sub(r"(\w+)=CHANGE-ME", lambda at: f"{at[1]}={values[at[1]]}", template)
        authority = _certificate("authority")
        for host in (self.head, *self.workers):
            host.disk("/srv/cityguard/node.env").write_text(filled)
            _write_tls(host, authority)
        self.start_ray(self.head)
        for host in self.workers:
            self.start_ray(host)

    def start_ray(self, host):
        every, on_head, on_worker = _manual()
        own = f"--num-cpus=4 --resources='{json.dumps({host.name: 1})}'"
        line = on_head if host is self.head else f"{on_worker} {own}"
        # A raylet gives up if a busy machine takes 15 s to start its agent.
        for attempts_left in (2, 1, 0):
            started = host.run(
                f"{every} && {line} --object-store-memory=200000000", not attempts_left
            )
            if not started[0]:
                return
            host.crash()
            time.sleep(1)
            host.boot()

    def revive(self, host):
        def has_dashboard():
            with suppress(httpx.TransportError):
                return httpx.get(self.jobs_url, trust_env=False)

        self.start_ray(host.boot())
        eventually(has_dashboard)  # `ray start` may return before it listens.

    def until_given_up(self, host):
        def is_dead():
            time.sleep(1)
            nodes = self.dashboard("GET", "/api/v0/nodes").json()["data"]["result"]["result"]
            return all(node["state"] == "DEAD" for node in nodes if node["node_ip"] == host.address)

        eventually(is_dead)

    @contextmanager
    def submitted(self, spec, *flags, **paths):
        """Yield `cityguard submit`, run from the hub. Its `log()` is what it has printed so far."""
        named = [f"--path={name}={path}" for name, path in paths.items()]
        words = ["submit", spec, "--address", self.jobs_url, *named, *flags]
        file = self.folder / f"submit-{secrets.token_hex(4)}.log"
        with file.open("w") as log, command(*words, stderr=log) as process:
            process.log = file.read_text
            try:
                yield process
            finally:
                print(file.read_text())

    def cityguard(self, words, check=True):
        """Run a command on the head, as its operator would."""
        return self.head.run(f"{_manual()[0]} && python -m cityguard_ray {words}", check)

    def dashboard(self, method, route, **request):
        headers = {"Authorization": f"Bearer {self.token}"}
        reply = httpx.request(
            method, self.jobs_url + route, headers=headers, timeout=120, trust_env=False, **request
        )
        assert reply.is_success, reply.text
        return reply

    def until_deployed(self):
        """Wait until every deployment has all of its replicas, and return the applications."""

        def deployed():
            time.sleep(1)
            found = self.dashboard("GET", "/api/serve/applications/").json()["applications"]
            assert not [
                app["message"] for app in found.values() if app["status"] == "DEPLOY_FAILED"
            ]
            return (
                len(found) == 3 and all(a["status"] == "RUNNING" for a in found.values()) and found
            )

        return eventually(deployed, 400)


def _manual():
    page = (ROOT / "docs/clusters.md").read_text()
    block = re.search(r"### By hand.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    return [line for line in block.splitlines() if not line.startswith("#")]


def _certificate(name, authority=None, addresses=()):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    names = [
        x509.DNSName("localhost"),
        *(x509.IPAddress(ipaddress.ip_address(a)) for a in addresses),
    ]
    day = datetime.timedelta(days=1)
    issuer, signer = (authority[0].subject, authority[1]) if authority else (subject, key)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    builder = builder.add_extension(x509.BasicConstraints(not authority, None), critical=True)
    builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return builder.sign(signer, hashes.SHA256()), key


def _write_tls(host, authority):
    certificate, key = _certificate(host.name, authority, (host.address, "127.0.0.1"))
    pem, folder = serialization.Encoding.PEM, host.disk("/srv/cityguard")
    (folder / "ca.pem").write_bytes(authority[0].public_bytes(pem))
    (folder / "node.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "node.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
