import json
import pickle
import shutil
import subprocess
import sys

import pytest
from pyarrow import fs

from cityguard_ray.errors import InputError
from cityguard_ray.files import write_json
from cityguard_ray.runtime import storage
from tests import s3


@pytest.fixture(scope="module", params=["file", pytest.param("s3", marks=pytest.mark.system)])
def root(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    if request.param == "file":
        yield folder.as_uri()
    else:
        with s3.bucket(folder) as uri:
            yield uri


def put(folder, uri):
    """As another program would."""
    if uri.startswith("file:"):
        shutil.copytree(folder, fs.FileSystem.from_uri(uri)[1])
        return uri
    return s3.upload(folder, uri)


def test_commands_give_the_same_results_from_uris(cli, root, city_folder, run_folder):
    data, run = put(city_folder, f"{root}/city"), put(run_folder, f"{root}/run")
    local = cli("evaluate", city_folder, "--model", run_folder)
    out = f"{root}/new folder/résultat 1.json"
    assert cli("evaluate", f"{data}/manifest.csv", "--model", run, "--out", out) == local
    assert json.loads(storage.fetch(out).read_text())["mAP"] == local["mAP"]
    refusal = cli("evaluate", data, "--model", f"{run}/model/", "--out", out, status=2)
    assert refusal["error"].startswith(f"{out} already exists")


def test_nothing_reaches_a_uri_until_it_is_uploaded(root):
    out = storage.for_output(f"{root}/output")
    for name in ("whole/inner.json", "checkpoints/state.json", "scribble.json"):
        write_json(out.path / name, 3)
    (out / "whole").upload()
    (out / "checkpoints").upload()
    assert s3.names_under(f"{root}/output") == {"whole/inner.json", "checkpoints/state.json"}

    other = storage.for_output(f"{root}/output")
    assert [each.name for each in other.path.iterdir()] == ["whole"]
    assert ((other / "checkpoints").fetch() / "state.json").read_text() == "3\n"
    (other / "checkpoints").remove()
    assert s3.names_under(f"{root}/output") == {"whole/inner.json"}


def test_another_process_makes_the_same_copy_and_its_own_end_with_it(root):
    write_json((written := storage.for_output(f"{root}/shared")).path / "a.json", 1)
    written.upload()
    location = storage.locate(f"{root}/shared")
    assert not location.path.exists()
    script = (
        "import pickle, sys; from cityguard_ray.runtime import storage; "
        "sent = pickle.load(sys.stdin.buffer); sent.fetch(); print(storage.fetch(str(sent)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps(location),
        capture_output=True,
        check=True,
    )
    assert (location.path / "a.json").read_text() == "1\n"
    own = storage.locate(done.stdout.decode().strip()).path
    assert own.name == "shared"
    assert not own.exists()
    assert storage.COPIES.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "uri",
    [
        "file:///data/résultat 1+2.json",
        "s3://root/root/copy-00000000",
        "s3://bucket/run?endpoint_override=127.0.0.1%3A9000&scheme=http",
    ],
)
def test_a_location_prints_as_the_uri_that_it_is(uri):
    location = storage.locate(uri)
    assert str(location) == uri
    assert str(location / "a/b").partition("?")[0] == f"{uri.partition('?')[0]}/a/b"
    assert storage.locate(uri).path != location.path  # Or deleted files would linger.


def test_a_missing_uri_is_named(cli, root):
    error = cli("data", "inspect", f"{root}/nothing", status=2)["error"]
    assert error.startswith(f"{root}/nothing does not exist")


@pytest.mark.system
@pytest.mark.parametrize("root", ["s3"], indirect=True)
def test_wrong_credentials_are_explained(root, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(InputError, match=r"Cannot use s3://bucket/ready.*credentials"):
        storage.fetch(f"{root}/ready")


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("nosuch://bucket/data", "Cannot use nosuch://bucket/data"),
        ("nosuch://key:hunter2@bucket/data", "must not hold a password"),
        ("file:///data/../other", "'..'"),
    ],
)
def test_a_bad_uri_is_refused(cli, uri, message):
    error = cli("data", "inspect", uri, status=2)["error"]
    assert message in error
    assert "hunter2" not in error
