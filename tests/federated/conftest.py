import copy
import csv
import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

from cityguard_ray.federated.config import load_federation_config
from cityguard_ray.federated.job import federate
from cityguard_ray.federated.run_folder import FederationFolder
from cityguard_ray.federated.transport.links import InProcess
from cityguard_ray.federated.transport.messages import Broadcast
from cityguard_ray.model.folder import load_model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.step.objective import Batch

SMALL = {
    "model.backbone.pretrained": False,
    "model.backbone.drop_stages": 3,
    "model.height": 32,
    "model.width": 16,
    "model.dim": 32,
    "sampler.identities": 4,
    "sampler.images": 4,
    "sampler.steps": 2,
    "optimizer.freeze": ["conv1"],
    "anchors.towers.kind": "clip",
    "anchors.towers.height": 32,
    "anchors.towers.width": 16,
    "anchors.epochs": 2,
    "calibration.release_dims": [8],
    "validation": 0.25,
    "rounds": 3,
    "own.enabled": False,
}
TINY_CLIP = {
    "embed_dim": 24,
    "vision_cfg": {"image_size": 32, "layers": 1, "width": 16, "head_width": 8, "patch_size": 8},
    "text_cfg": {"width": 16, "heads": 2, "layers": 1},
}


@pytest.fixture(scope="session")
def sites(city, tmp_path_factory):
    """Four sites of different sizes, with different people. Their names are easy to search for."""
    root, people = tmp_path_factory.mktemp("sites"), iter(city.distinct("identity"))
    rows = city.table.to_pylist()
    for name, count in {"north": 18, "south": 12, "east": 10, "west": 10}.items():
        (root / name).mkdir()
        own = {next(people) for _ in range(count)}
        with (root / name / "manifest.csv").open("w", newline="") as stream:
            table = csv.writer(stream)
            table.writerow(["path", "identity", "camera"])
            for number, row in enumerate(rows):
                if row["identity"] in own:
                    file = f"secret-file-{number}.jpg"
                    shutil.copy(city.root / row["path"], root / name / file)
                    table.writerow([file, f"secret-{row['identity']}", f"secret-{row['camera']}"])
    return [root / name for name in ("north", "south", "east", "west")]


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    import open_clip

    folder = tmp_path_factory.mktemp("clip")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY_CLIP}))
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**TINY_CLIP).state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


@pytest.fixture(scope="session")
def settings(tiny_clip):
    def make(changes=None):
        small = SMALL | {"anchors.towers.clip": tiny_clip}
        return load_federation_config("demo", overrides=small | (changes or {}))

    return make


@pytest.fixture
def run(sites, settings, tmp_path):
    """Federates the first three sites in this process."""

    def call(changes=None, out="run", data=None, **options):
        data = sites[:3] if data is None else data
        return federate(data, tmp_path / out, settings(changes), in_process=True, **options)

    return call


def fingerprint(result):
    return load_model(result.model).fingerprint


def history(result):
    return FederationFolder(result.model.parent).history()


def site_states(result, site):
    files = sorted((result.model.parent / "sites" / site).glob("*/round-*.pt"))
    return [torch.load(file)["learner"] for file in files]


@pytest.fixture
def tamper(monkeypatch):
    """Passes each answer through `change(site, request, answer)`."""
    ask = InProcess.ask

    def install(change):
        def asked(self, requests, *rest):
            answers = ask(self, requests, *rest)
            return {site: change(site, requests[site], answers[site]) for site in answers}

        monkeypatch.setattr(InProcess, "ask", asked)

    return install


@pytest.fixture
def network(settings):
    torch.manual_seed(0)
    return ReidNetwork(settings().model)


@pytest.fixture
def batch():
    labels = torch.tensor([0, 0, 1, 1, 2, 2])
    images = torch.rand(6, 3, 32, 16, generator=torch.Generator().manual_seed(0))
    return Batch(images, labels, torch.arange(6) % 2, torch.zeros(6, 1), labels, labels)


def shared_of(network, **fields):
    return Broadcast(weights=copy.deepcopy(network.state_dict()), **fields)


@pytest.fixture
def interrupted(run, tamper):
    """Kills a run once the sites have stored a round and the server has not, and resumes it."""

    def call(changes, round, **options):
        def kill(site, request, answer):
            if request.round == round:
                raise KeyboardInterrupt
            return answer

        tamper(kill)
        with pytest.raises(KeyboardInterrupt):
            run(changes, "resumed", **options)
        tamper(lambda site, request, answer: answer)
        return run(changes, "resumed", resume=True, **options)

    return call
