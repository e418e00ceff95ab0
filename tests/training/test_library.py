"""Training with a backbone, a loss, callbacks and a manifest of one's own."""

import copy
import json
import platform
import resource
import struct
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from tensorboardX.proto.event_pb2 import Event
from torch import nn

from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.export import data_of_run
from cityguard_ray.model.folder import load_model, save_model
from cityguard_ray.training.config import load_config
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import make_plan
from cityguard_ray.training.runs.history import each_new_epoch
from cityguard_ray.training.runs.job import train
from cityguard_ray.training.runs.run_folder import RunFolder
from tests.builders import write_images

CPU = torch.device("cpu")
SMALL = {
    "model": {"height": 32, "width": 16, "dim": 16},
    "sampler": {"identities": 6, "steps": 3},
    "calibration": {"release_dims": [], "images": 64},
    "epochs": 2,
    "validation": 0.2,
}


def settings(changes=None):
    return load_config(overrides=SMALL | (changes or {}))


class Net(nn.Module):
    def __init__(self, gives="map", width=8):
        super().__init__()
        self.gives, self.conv1 = gives, nn.Conv2d(3, width, 3, 2)
        self.conv2 = self.tied = nn.Conv2d(width, width, 3, 2)

    def forward(self, images):
        last = self.conv2(first := self.conv1(images).relu())
        results = {"map": last, "maps": [images, first, last], "vector": last.view(len(last), -1)}
        return (results | {"tokens": last.flatten(2), "dict": results})[self.gives]


class Classify(nn.Module):
    def __init__(self, weight=1.0):
        super().__init__()
        self.weight, self.classifier = weight, nn.Linear(16, 50)

    def forward(self, features, batch):
        return {"softmax": self.weight * F.cross_entropy(self.classifier(features), batch.labels)}


def pull(features, batch, power=2):
    return torch.cdist(features, features)[batch.labels[:, None] == batch.labels].pow(power).mean()


@pytest.mark.parametrize("gives", ["map", "maps", "vector"])
def test_a_backbone_trains_whole_and_loads_when_it_is_passed(gives, city, tmp_path):
    own = Net(gives)
    first = copy.deepcopy(own.state_dict())
    model = save_model(fit(make_plan(city, settings(), backbone=own), CPU).model, tmp_path / "m")
    torch.testing.assert_close(own.state_dict(), first)
    loaded = load_model(str(tmp_path / "m"), backbone=partial(Net, gives))
    assert not torch.equal(loaded.network.custom_backbone.conv1.weight, first["conv1.weight"])
    crop = city.root / city.text("path")[0]
    assert Encoder(loaded, CPU).encode(crop) == pytest.approx(Encoder(model, CPU).encode(crop))
    assert make_plan(city, settings(), start_from=loaded).network().custom_backbone.gives == gives


def test_a_folder_never_finds_its_backbone_by_itself(city, city_folder, tmp_path, cli):
    plan = make_plan(city, settings({"epochs": 0}), backbone=Net)
    save_model(fit(plan, CPU).model, folder := tmp_path / "m")
    with pytest.raises(InputError, match="own class, 'Net'"):
        load_model(folder)
    assert "'Net'" in cli("evaluate", city_folder, "--model", folder, status=2)["error"]
    with pytest.raises(InputError, match=r"differ in 'conv1\.bias'"):
        load_model(folder, backbone=Net(width=4))


@pytest.mark.parametrize(
    ("given", "changes", "message"),
    [
        ({"backbone": Net("tokens")}, {}, r"shape \(2, 8, 21\)"),
        ({"backbone": Net("dict")}, {}, "returned a dict"),
        ({"backbone": nn.Conv2d}, {}, "without arguments"),
        ({"backbone": nn.Linear(3, 3)}, {}, "fails on images of 32×16"),
        ({"loss": Classify}, {}, "an instance"),
        ({"loss": lambda features, _: features.sum(1)}, {}, "scalar tensor"),
        ({"loss": pull}, {"adversarial": 0.5}, "adversarial=0"),
        ({"loss": pull}, {"private.epsilon": 8}, "Private training has its own loss"),
    ],
)
def test_what_breaks_the_contract_is_named(given, changes, message, city):
    with pytest.raises(InputError, match=message):
        fit(make_plan(city, settings(changes), **{"backbone": Net} | given), CPU)


@pytest.mark.parametrize(("loss", "term"), [(Classify(), "softmax"), (pull, "custom")])
def test_a_loss_replaces_the_terms_falls_and_resumes_exactly(loss, term, city):
    plan, states = make_plan(city, settings({"epochs": 4}), backbone=Net, loss=loss), []
    unbroken = fit(plan, CPU, on_epoch=lambda state: states.append(copy.deepcopy(state)))
    losses = [epoch["losses"] for epoch in unbroken.epochs]
    assert list(losses[0]) == [term]
    assert losses[-1][term] < losses[0][term]
    assert [epoch["losses"] for epoch in fit(plan, CPU, resume_from=states[1]).epochs] == losses


@pytest.mark.parametrize(
    ("before", "now", "changed"),
    [
        ({"backbone": Net}, {"backbone": Net(width=4)}, "your backbone"),
        ({"backbone": Net}, {"backbone": Net("maps")}, "your backbone"),
        ({"loss": Classify()}, {"loss": Classify(0.5)}, "your loss"),
        ({"loss": partial(pull, power=2)}, {"loss": partial(pull, power=1)}, "your loss"),
        ({"loss": pull}, {}, "your loss"),
    ],
)
def test_a_resume_notices_other_code(before, now, changed, city, tmp_path):
    def claim(given):
        plan = make_plan(city.take(range(60)), settings(), **{"backbone": Net} | given)
        with RunFolder(tmp_path).claim(plan):
            pass

    claim(before)
    claim(copy.deepcopy(before))
    with pytest.raises(ConflictError, match=changed):
        claim(now)


def test_data_is_a_path_a_manifest_rows_or_a_list_of_them(city, city_folder):
    rows = [row | {"path": str(city.root / row["path"])} for row in city.table.to_pylist()]
    wanted = make_plan([city_folder], settings(), backbone=Net)
    for data in (str(city_folder), city, [city], rows):
        plan = make_plan(data, settings(), backbone=Net)
        assert plan.train.text("identity").tolist() == wanted.train.text("identity").tolist()
        assert bool(plan.data) == (data is not rows)  # A run names only what it can read again.


def test_levels_are_used_and_kept_for_export_and_whole_frames_are_warned_of(tmp_path):
    names = [f"{place}/{person}/1.png" for place in ("hall", "yard") for person in "abcdefgh"]
    for name in write_images(tmp_path / "data", *names).rglob("*.png"):
        Image.fromarray(np.zeros((720, 1280, 3), np.uint8)).save(name)
    said, config, run = [], settings({"epochs": 0}), RunFolder(tmp_path / "run")
    plan = make_plan(
        tmp_path / "data", config, levels="camera/identity", backbone=Net, on_progress=said.append
    )
    assert plan.card.cameras == ("hall", "yard")
    assert any("look like a whole frame" in event.stage for event in said)
    with run.claim(plan):
        save_model(fit(plan, CPU).model, run.model)
    assert data_of_run(load_model(run.model, backbone=Net)).distinct("camera") == ["hall", "yard"]


def curves(run):
    """Each tag's (step, value) pairs. A record is a length, a checksum, an event and a checksum."""
    found = {}
    for file in sorted((run / "tensorboard").iterdir()):
        data = file.read_bytes()
        while data:
            (size,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            for point in event.summary.value:
                found.setdefault(point.tag, []).append((event.step, point.simple_value))
    return found


def test_curves_and_callbacks_get_each_epoch_once(city, tmp_path):
    config = settings({"epochs": 3, "optimizer.warmup": 0})
    epochs, seen = fit(make_plan(city, config, backbone=Net), CPU).epochs, []
    on_history = each_new_epoch([seen.append], seen=1)
    for count in (1, 2, 2, 3, 3):
        RunFolder(tmp_path).save_history(epochs[:count])
        on_history(epochs[:count])
    assert [(epoch.number, epoch.losses) for epoch in seen] == [
        (number, epochs[number - 1]["losses"]) for number in (2, 3)
    ]
    found = curves(tmp_path)
    for tag, wanted in {
        "loss": [(e["epoch"], sum(e["losses"].values())) for e in epochs],
        "losses/triplet": [(e["epoch"], e["losses"]["triplet"]) for e in epochs],
        "validation/mAP": [(e["epoch"], e["validation"]["mAP"]) for e in epochs[1:]],
        "lr": [(number, 0.001 * (1 - (3 * number - 0.5) / 9)) for number in (1, 2, 3)],
    }.items():
        assert np.array(found[tag]) == pytest.approx(np.array(wanted))


SCRIPT = """
import json, sys
from torch import nn
import cityguard_ray as cg

class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.unused = nn.Conv2d(3, 8, 3, 2), nn.Linear(8, 8)

    def forward(self, images):
        return self.conv(images)

def spread(features, batch):
    return -features[:, 0].tanh().std()

config, seen = cg.load_config(overrides=json.loads(sys.argv[2])), []
data = cg.load_data(sys.argv[1])
cg.train(data, "run", config, backbone=Mine, loss=spread, callbacks=[seen.append])
print(json.dumps([[e.number for e in seen], cg.load_model("run", backbone=Mine).network.dim]))
"""


@pytest.mark.system
def test_classes_of_a_script_reach_two_workers(city_folder, tmp_path):
    command = [sys.executable, "-c", SCRIPT, city_folder, json.dumps(SMALL | {"workers": 2})]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [[1, 2], 16]
    assert [step for step, _ in curves(tmp_path / "run")["losses/custom"]] == [1, 2]


@pytest.mark.system
@pytest.mark.shared_cluster
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's allocator is tuned.")
def test_a_worker_reuses_the_memory_of_large_tensors(city, tmp_path):
    def page_faults(features, batch):
        counts = []
        for _ in range(4):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            torch.ones(20_000_000)  # More than a thread's own arena holds.
            counts.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
        return features.sum() * 0 + min(counts)

    seen = []
    train(
        city, tmp_path / "run", settings(), backbone=Net, loss=page_faults, callbacks=[seen.append]
    )
    assert seen[-1].losses["custom"] < 20
