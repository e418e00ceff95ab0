"""Jobs on hosts that share an object store and nothing else."""

import json
import re
import shutil
import socket
import ssl

import pytest
import yaml

from cityguard_ray.data.synth.city import CityConfig, synthesize
from cityguard_ray.gallery.config import Policy
from cityguard_ray.library.gallery import create_gallery
from cityguard_ray.model.folder import load_model
from cityguard_ray.runtime import storage
from tests import s3
from tests.builders import TINY
from tests.hosts.site import ROOT
from tests.processes import eventually

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]
JOBS = ROOT / "jobs"
SMALL = ["--recipe=demo", *(f"--set={name}={value}" for name, value in TINY.items())]


def succeeds(job):
    assert json.loads(job.communicate()[0])["status"] == "SUCCEEDED"
    assert "\x1b" not in job.log() and "\\x1b" not in job.log()


def succeeds_quietly(job):
    succeeds(job)
    assert not re.findall(r"(?m)^.*(?:ERROR|Error|Traceback|^E\d{4}| E \d+).*", job.log())


def test_nodes_speak_tls_with_their_own_certificates_and_have_no_route_out(site):
    files = site.north.disk("/srv/cityguard")
    context = ssl.create_default_context(cafile=files / "ca.pem")
    context.load_cert_chain(files / "node.pem", files / "node.key")
    context.set_alpn_protocols(["h2"])
    plain = socket.create_connection((site.head.address, 6379), 10)
    with context.wrap_socket(plain, server_hostname=site.head.address) as secured:
        assert secured.getpeercert()["subject"] == ((("commonName", "head"),),)
    assert site.north.run("ip route; getent hosts north")[1].split("\n")[:-1] == [
        f"10.77.0.0/24 dev eth0 proto kernel scope link src {site.north.address} ",
        "127.0.1.1       north",
    ]


def test_training_across_two_hosts_survives_the_loss_of_one(site, bucket, city_uri):
    out, longer = f"{bucket}/train", ["--set=workers=2", "--set=epochs=6", "--set=sampler.steps=12"]
    with site.submitted(JOBS / "train.yaml", *SMALL, *longer, data=city_uri, out=out) as job:
        eventually(lambda: "Epoch 2/" in job.log() or job.poll() is not None, 400)
        assert all(host.processes("RayTrainWorker") for host in site.workers)
        site.south.crash()
        site.revive(site.south)
        succeeds(job)
    assert "Training restarts once there is room for 2 worker(s)" in job.log()
    assert "Training goes on after epoch" in job.log()
    run = storage.fetch(out)
    epochs = json.loads((run / "history.json").read_text())["epochs"]
    assert [epoch["epoch"] for epoch in epochs] == [1, 2, 3, 4, 5, 6]
    assert load_model(run).card.model.height == TINY["model.height"]
    assert "model/runtimes.json" in s3.names_under(out)


def test_a_sweep_stops_its_worse_trial_early(site, bucket, city_uri, tmp_path):
    spec, out = shutil.copytree(JOBS, tmp_path / "jobs") / "sweep.yaml", f"{bucket}/sweep"
    space = {"vary": {"optimizer.lr": [0.002, 1e-9]}, "early_stopping": True, "parallel": 1}
    (spec.parent / "spaces/example.yaml").write_text(yaml.safe_dump(space))
    rates = ["--set=optimizer.norm_lr=null", "--set=optimizer.head_lr=null", "--set=epochs=6"]
    with site.submitted(spec, *SMALL, *rates, data=city_uri, out=out) as job:
        succeeds_quietly(job)
    trials = json.loads(storage.fetch(f"{out}/sweep.json").read_text())["trials"]
    assert [trial["status"] for trial in trials] == ["finished", "stopped"]
    assert {"best.yaml", "report.html", "trials/1/model/model.json"} <= s3.names_under(out)


def test_a_federation_s_sites_keep_their_data_on_their_own_hosts(site, bucket, city_uri, tmp_path):
    for seed, host in enumerate(site.workers, 1):
        city = CityConfig(people=20, cameras=4, visits=2, frames=2, seed=seed)
        synthesize(host.disk(f"/srv/{host.name}"), city)
    spec = yaml.safe_load((JOBS / "federate.yaml").read_text())
    spec["steps"][0] += " --pin north --pin south --method styles"  # Anchors need a download.
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(spec))
    shapes = ("model.backbone", "model.height", "model.width", "calibration", "optimizer")
    flags = [f"--set={name}={value}" for name, value in TINY.items() if name.startswith(shapes)]
    flags += [
        "--recipe=demo",
        "--set=rounds=1",
        "--path=sites=/srv/north",
        "--path=sites=/srv/south",
    ]
    paths = {"target": city_uri, "out": f"{bucket}/federate", "state": "/srv/state"}
    with site.submitted(tmp_path / "job.yaml", *flags, **paths) as job:
        succeeds_quietly(job)
    assert "model/model.json" in s3.names_under(f"{bucket}/federate")
    for host in site.workers:
        assert [folder.name for folder in host.disk("/srv/state").iterdir()] == [host.name]
        assert list(host.disk("/srv/state").glob("*/own-*/model/model.json"))


def test_a_gallery_s_folder_that_was_copied_to_the_nodes_is_refused(site, model_folder, tmp_path):
    site.primary.run(f"createdb -h {site.primary.address} -U cityguard copied")
    store = site.store.replace("/gallery", "/copied")
    gallery = create_gallery(tmp_path / "g", model_folder, Policy(epsilon=50), store_url=store)
    gallery.store.close()
    for host in (site.head, *site.workers):
        shutil.copytree(gallery.path, host.disk("/srv/copied"))
    status, printed = site.cityguard("serve /srv/copied --address auto", check=False)
    assert status == 2
    assert "/srv/copied is a copy on the node 'north', 'south'" in printed
