import json
import os
import shutil
import tempfile
from contextlib import closing

os.environ["HF_HUB_OFFLINE"] = "1"  # No test downloads anything.
os.environ.pop("RAY_ADDRESS", None)

import pytest
import torch
from hypothesis import settings

from cityguard_ray.cli.main import run
from cityguard_ray.data.load import load_data
from cityguard_ray.data.synth.city import CityConfig, synthesize
from cityguard_ray.gallery.config import GalleryConfig, Policy
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.library.gallery import Gallery
from cityguard_ray.model.folder import load_model, save_model
from cityguard_ray.runtime import cluster
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import make_plan
from cityguard_ray.training.runs.run_folder import RunFolder
from tests.builders import tiny_config
from tests.cache import cached
from tests.servers import Postgres

pytest_plugins = ["tests.services"]
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_configure(config):
    """No test, and no process that it starts, touches the user's secrets or downloads."""
    home = tempfile.TemporaryDirectory(prefix="cityguard-test-home-")
    config.add_cleanup(home.cleanup)
    os.environ["XDG_CONFIG_HOME"] = f"{home.name}/config"
    os.environ["XDG_CACHE_HOME"] = f"{home.name}/cache"
    os.environ.pop("CITYGUARD_SECRET_FILE", None)


def pytest_collection_modifyitems(items):
    """The longest file starts first, so that the others run beside it."""
    items.sort(key=lambda item: item.path.name != "test_on_ray.py")


@pytest.fixture(scope="session")
def city_folder():
    return cached(
        "city", lambda to: synthesize(to, CityConfig(people=50, cameras=4, visits=3, frames=2))
    )


@pytest.fixture(scope="session")
def city(city_folder):
    return load_data(city_folder)


@pytest.fixture(scope="session")
def run_folder(city_folder, tmp_path_factory):
    """A small model with every part on, trained from random weights without Ray."""

    def train(path):
        folder = RunFolder(path)
        plan = make_plan([city_folder], tiny_config({"epochs": 20, "validate_every": 5}))
        with folder.claim(plan):
            fitted = fit(plan, torch.device("cpu"))
            save_model(fitted.model, folder.model)
            folder.save_history(fitted.epochs, fitted.margins)

    return shutil.copytree(cached("run", train), tmp_path_factory.mktemp("runs") / "run")


@pytest.fixture(scope="session")
def model_folder(run_folder):
    return run_folder / "model"


@pytest.fixture
def encoder(model_folder):
    return Encoder(load_model(model_folder), torch.device("cpu"))


@pytest.fixture(scope="session")
def shared_cluster():
    with cluster.connect():
        yield


@pytest.fixture(autouse=True)
def _on_the_shared_cluster(request):
    if request.node.get_closest_marker("shared_cluster"):
        request.getfixturevalue("shared_cluster")


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.system)])
def new_store(request):
    """Gives the `--store` of a new gallery, so that a test runs once on each kind."""
    if request.param == "sqlite":
        return lambda: None
    return request.getfixturevalue("postgres").new_database


@pytest.fixture
def bare_gallery(tmp_path, new_store):
    """Makes a gallery of 16-dimensional vectors that has no model."""
    made = []

    def make(name="gallery", camera_map=None, sealed=True, **policy):
        config = GalleryConfig(
            policy=Policy.checked(**policy),
            fingerprint="",
            dim=16,
            camera_map=camera_map,
            store_url=new_store(),
        )
        made.append(Gallery.create(tmp_path / name, config, sealed=sealed))
        return made[-1]

    yield make
    for gallery in made:
        gallery.store.close()


@pytest.fixture
def cli(capsys):
    """Runs a command with --json, checks its exit status, and returns what it printed."""

    def call(*arguments, status=0, as_json=True):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            run([*map(str, arguments), *(["--json"] if as_json else [])])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return json.loads(printed.out) if as_json else printed.out

    return call


@pytest.fixture
def mlflow_runs(tmp_path, monkeypatch):
    """Points MLflow at a local file store, and gives a function that lists its runs."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")

    def runs():
        from mlflow import MlflowClient

        client = MlflowClient(uri)
        return client.search_runs([client.get_experiment_by_name("cityguard").experiment_id])

    return runs
