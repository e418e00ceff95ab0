"""Federations on Ray actors."""

import json
import signal
import time
from dataclasses import replace
from functools import partial

import psutil
import pytest
import torch
import yaml

from cityguard_ray.federated.coordinator import Coordinator
from cityguard_ray.federated.job import federate
from cityguard_ray.federated.run_folder import FederationFolder
from cityguard_ray.model.folder import load_model
from cityguard_ray.runtime import cluster
from tests.processes import assert_all_end, assert_private, command

pytestmark = pytest.mark.system


def clients_of(process):
    found = [p for p in process.children(recursive=True) if p.name().startswith("ray::Client")]
    return [each for each in found if each.status() != psutil.STATUS_ZOMBIE]


def wait_for_rounds(folder, count, process):
    while not (folder.started and len(folder.history()["rounds"]) >= count):
        assert process.poll() is None
        time.sleep(0.05)


def test_killing_a_client_and_then_the_command_changes_nothing(sites, settings, tmp_path, request):
    config, data = settings({"rounds": 14, "own.enabled": True}), sites[:2]
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(max(1, cluster.cores() // 2))  # As each client has: it affects rounding.
    unbroken = federate(data, tmp_path / "unbroken", config, target=sites[3], in_process=True)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config.model_dump(mode="json")))
    run = FederationFolder(tmp_path / "run")
    arguments = ("federate", *data, "--target", sites[3], "--out", run.path)
    with command(*arguments, "--config", tmp_path / "config.yaml") as first:
        wait_for_rounds(run, 2, first)
        assert_private(first.children(recursive=True))
        client, _ = clients_of(first)
        client.kill()
        wait_for_rounds(run, len(run.history()["rounds"]) + 2, first)
        started = first.children(recursive=True)
        first.kill()
    assert_all_end(started)
    assert not run.finished
    assert sum(len(each["restarted"]) for each in run.history()["rounds"]) == 1
    with command(*arguments, "--resume") as second:
        result = json.loads(second.communicate()[0])
    assert load_model(result["model"]).fingerprint == load_model(unbroken.model).fingerprint
    own, expected = result["runs"][0]["own"]["north"], unbroken.runs[0].own["north"]
    assert load_model(own).fingerprint == load_model(expected).fingerprint
    assert (result["rank1"], result["mAP"]) == (unbroken.rank1, unbroken.mAP)


def test_a_client_that_hangs_is_left_out_and_replaced(sites, settings, tmp_path, monkeypatch):
    exchange = Coordinator._exchange

    def hang_in_round_two(self, step, shared=None, number=0, **options):
        if number == 2:
            clients_of(psutil.Process())[0].send_signal(signal.SIGSTOP)
        # Only then is the limit short, so that a slow machine loses no other round.
        config = self.config.model_copy(update={"timeout": 15 if number == 2 else 600})
        self.start = replace(self.start, config=config)
        return exchange(self, step, shared, number, **options)

    monkeypatch.setattr(Coordinator, "_exchange", hang_in_round_two)
    result = federate(sites[:2], tmp_path / "run", settings({"method": "fedpav", "quorum": 1}))
    (absence,) = result.runs[0].left_out
    assert (absence["round"], absence["problem"]) == (2, "timed out")
    rounds = FederationFolder(tmp_path / "run").history()["rounds"]
    assert [len(each["losses"]) for each in rounds] == [2, 1, 2]
