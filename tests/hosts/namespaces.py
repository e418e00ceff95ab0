"""Separate hosts on this machine, each with its own network, name, processes and disks.

The tests' own process is the hub. It holds the bridge, and `make test-hosts` gives it a network
namespace with nothing else in it, so no host has a route out.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import psutil

from tests.processes import eventually

HUB = "10.77.0.1"
_PRIVATE = ("/srv", "/tmp")  # /tmp is last, since it hides the others' sources.


def shell(line, **options):
    return subprocess.run(line, shell=True, check=True, **options)


def is_isolated():
    return os.geteuid() == 0 and set(psutil.net_if_addrs()) <= {"lo", "br0", "tunl0", "sit0"}


def make_bridge():
    # A fixed address, since a bridge would otherwise take that of a host, and lose it in a crash.
    shell(
        "ip link set lo up && ip link add br0 address 02:00:00:77:00:01 type bridge && "
        f"ip addr add {HUB}/24 dev br0 && ip link set br0 up"
    )


class Host:
    """Its disks outlast a crash. It shares only the installed programs with the others."""

    def __init__(self, name, number, folder, environment):
        self.name, self.address, self.folder = name, f"10.77.0.{number}", folder / name
        self.environment = environment | {"HOME": "/srv/home", "NODE": self.address}
        self._number, self._boots, self._init = number, 0, None
        for place in (*_PRIVATE, "/srv/home", "/srv/cityguard", "/etc-files"):
            self.disk(place).mkdir(parents=True, exist_ok=True)
        self.disk("/tmp").chmod(0o1777)
        # As on Debian, a host's own name is a loopback address.
        self.disk("/etc-files/hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
        self.disk("/etc-files/nsswitch.conf").write_text("passwd: files\nhosts: files\n")

    def disk(self, path):
        """Where the hub sees one of the host's files."""
        return self.folder / str(path).lstrip("/")

    def boot(self):
        programs = [Path(__file__).parents[2], sys.prefix, sys.base_prefix]
        programs += [Path(each).parent for each in self.environment["PATH"].split(":")]
        hidden = {str(Path(p).resolve()) for p in programs if str(p).startswith(("/tmp/", "/srv/"))}
        (ready := self.disk("/srv/ready")).unlink(missing_ok=True)
        lines = [
            f"hostname {self.name}",
            *(
                f"mount --bind {file} /etc/{file.name}"
                for file in self.disk("/etc-files").iterdir()
            ),
            *(f"mkdir -p {self.disk(p)}; mount --bind {p} {self.disk(p)}" for p in sorted(hidden)),
            *(f"mount --rbind {self.disk(place)} {place}" for place in _PRIVATE),
            "mount -t tmpfs -o size=2g tmpfs /dev/shm",
            "touch /srv/ready",
            "while :; do sleep 3600; done",
        ]
        spaces = ["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc"]
        outer = psutil.Popen(["unshare", *spaces, "--kill-child", "sh", "-ec", "\n".join(lines)])
        eventually(lambda: ready.exists() or outer.poll() is not None, 30)
        (self._init,), self._boots = outer.children(), self._boots + 1
        link, mac = f"{self.name}-{self._boots}", f"02:00:00:77:00:{self._number:02x}"
        shell(
            f"ip link add {link} type veth peer name eth0 address {mac} netns {self._init.pid} && "
            f"ip link set {link} master br0 up"
        )
        self.run(f"ip link set lo up; ip addr add {self.address}/24 dev eth0; ip link set eth0 up")
        return self

    def start(self, line, **options):
        """Begin a shell line there."""
        enter = ["nsenter", f"--target={self._init.pid}", "-n", "-m", "-u", "-i", "-p"]
        command = [*enter, "bash", "-c", f"cd ~; {line}"]
        return subprocess.Popen(
            command, env=self.environment, stdin=subprocess.DEVNULL, text=True, **options
        )

    def run(self, line, check=True):
        """Run a shell line there, and return its status and all that it printed."""
        with self.disk("/srv/printed").open("w+") as printed:  # A daemon would keep a pipe open.
            status = self.start(line, stdout=printed, stderr=printed).wait(600)
            text = self.disk("/srv/printed").read_text()
        self.disk("/srv/printed").unlink()
        assert not (check and status), f"{line} failed on {self.name}:\n{text}"
        return status, text

    def processes(self, title):
        """Those whose command line holds these words."""
        space = os.readlink(f"/proc/{self._init.pid}/ns/pid")
        return [
            process
            for process in psutil.process_iter(["cmdline"])
            if title in shlex.join(process.info["cmdline"] or ())
            and os.path.realpath(f"/proc/{process.pid}/ns/pid").endswith(space)
        ]

    def crash(self):
        """Cut its power. The link goes first, since a dead host closes no connection."""
        self.run("ip link set eth0 down")
        self._init.kill()

    def cut_off_from(self, *addresses):
        peers = ", ".join(addresses)
        self.run(
            "nft 'table inet cut {"
            f" chain i {{ type filter hook input priority 0; ip saddr {{ {peers} }} drop; }};"
            f" chain o {{ type filter hook output priority 0; ip daddr {{ {peers} }} drop; }}; }}'"
        )

    def reconnect(self):
        self.run("nft delete table inet cut")
