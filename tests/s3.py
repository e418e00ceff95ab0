"""A real S3-compatible server, SeaweedFS, on loopback."""

import json
import secrets
import subprocess
import time
from contextlib import contextmanager

from pyarrow import fs

from cityguard_ray.runtime import cluster
from tests.servers import free_port, program

_PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


@contextmanager
def bucket(folder, address="127.0.0.1"):
    """Yields an empty bucket's URI, with its endpoint and credentials in the environment."""
    weed, ports = program("weed"), set()
    while len(ports) < len(_PORTS):
        ports.add(free_port())
    key, secret = "tests", secrets.token_hex(16)
    identity = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}]}
    (folder / "s3.json").write_text(
        json.dumps({"identities": [identity | {"actions": ["Admin", "Read", "Write", "List"]}]})
    )
    ports = dict(zip(_PORTS, ports, strict=True))
    flags = ports | {
        "dir": folder,
        "ip": address,
        "ip.bind": address,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
        "filer.localSocket": folder / "filer.sock",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.localSocket": folder / "s3.sock",
        "s3.port.iceberg": 0,
    }
    endpoint = f"http://{address}:{ports['s3.port']}"
    # With a region and credentials given, the client has nothing to ask any other host.
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    command = [weed, "server", *(f"-{name}={value}" for name, value in flags.items())]
    with (
        (folder / "weed.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
        cluster.environment(environment),
    ):
        try:
            _create("bucket", endpoint, server)
            yield "s3://bucket"
        finally:
            server.kill()


def _create(name, endpoint, server):
    store = fs.S3FileSystem(
        endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True
    )
    deadline = time.monotonic() + 120
    while True:
        try:
            store.create_dir(name)
            with store.open_output_stream(f"{name}/ready") as stream:
                return stream.write(b"ready")
        except OSError:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def upload(folder, uri):
    fs.copy_files(str(folder), uri)
    return uri


def names_under(uri):
    filesystem, path = fs.FileSystem.from_uri(uri)
    found = filesystem.get_file_info(fs.FileSelector(path, recursive=True))
    return {info.path.removeprefix(f"{path}/") for info in found if info.is_file}
