"""The package as users install it. Only its dependencies come from the test's own environment."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.builders import TINY
from tests.model.checkpoints import onnx_file

pytestmark = pytest.mark.system
ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a commit of the working tree would hold, so that nothing is built in the checkout."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Copy"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*PIP, "wheel", *OFFLINE, repository, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_holds_the_whole_package_and_its_licence(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        (metadata,) = (archive.read(name) for name in names if name.endswith("/METADATA"))
    package = set(run("git", "ls-files", "cityguard_ray", cwd=repository).splitlines())
    assert {"cityguard_ray/py.typed", "cityguard_ray/training/recipes/cpu.yaml"} <= package
    assert {name for name in names if ".dist-info/" not in name} == package
    assert b"License-Expression: Apache-2.0" in metadata
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def install(target, folder):
    """Returns a function that runs the installed command in `folder`, and gives its JSON."""
    venv.create(folder / "venv", symlinks=True)
    python = folder / "venv/bin/python"
    (packages,) = folder.glob("venv/lib/python*/site-packages")
    # A folder that a .pth file names has its own .pth files ignored, the editable install's too.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    run(python, *PIP[1:], "install", *OFFLINE, "--ignore-installed", target, cwd=folder)
    found = run(python, "-c", "import cityguard_ray; print(cityguard_ray.__file__)", cwd=folder)
    assert Path(found.strip()).is_relative_to(packages)
    command = python.with_name("cityguard")
    return lambda *arguments: json.loads(run(command, *arguments, "--json", cwd=folder))


def test_the_wheel_runs_the_demo_outside_the_checkout(wheel, tmp_path):
    cityguard = install(wheel, tmp_path)
    settings = [f"--set={name}={value}" for name, value in TINY.items()]
    result = cityguard("demo", "--people", "40", *settings)
    assert result["records"] > 0
    assert result["example"]["reply"]["matches"]
    assert (tmp_path / "cityguard-demo/run/model/model.json").is_file()


def test_an_install_from_git_runs_the_readme_s_first_job(repository, city, city_folder, tmp_path):
    cityguard = install(f"git+{repository.as_uri()}", tmp_path)
    source = onnx_file(tmp_path)
    ready = cityguard("model", "import", source, "--preset", "torchreid", "--out", "ready")
    assert ready["dim"] == 48
    site = cityguard("adapt", city_folder, "--model", "ready", "--out", "site", "--epochs", "0")
    assert site["tracks"] == len(city.split("train").tracks())
    assert site["threshold"]
    assert (tmp_path / "site/report/index.html").is_file()
    gallery = cityguard("gallery", "create", "gallery", "--model", "site", "--epsilon", "50")
    assert gallery["adapted_on"] == ["city"]
    added = cityguard("gallery", "add", "gallery", city_folder)
    assert added["added"] == len(city.split("gallery").tracks())
