"""The service under load while hosts crash and are cut off. The last test checks its history."""

import json
import shutil
import time

import pytest
import yaml

from cityguard_ray.gallery import camera_status
from tests.builders import held
from tests.hosts.conftest import ROUNDS
from tests.hosts.test_jobs import JOBS, SMALL
from tests.ingest.conftest import CROSSING, FILES
from tests.ingest.test_watching import arrive
from tests.processes import eventually
from tests.serving.load import Load
from tests.videos import block_detector, write_cut

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]
API = "ServeReplica:cityguard:Api"
each_round = pytest.mark.parametrize("round", ROUNDS)


def more(searches, count=20):
    goal = len(searches) + count
    eventually(lambda: len(searches) >= goal)


def assert_whole(searches, but=0):
    """A busy machine may make a search miss its deadline, so a fault may cost a few."""
    assert len(others := [outcome for *_, outcome in searches if outcome != "whole"]) <= but, others


def crash_while_calling(site, host, title):
    """Hold all copies up, so that the others answer the host's last calls after its crash."""
    others = [each for other in set(site.workers) - {host} for each in other.processes(title)]
    assert others
    for each in others + host.processes(title):
        each.suspend()
    time.sleep(1)
    host.crash()
    for each in others:
        each.resume()


def failures(service):
    return sum(each[-1] == "failed" for load in service.loads.values() for each in load.searches)


def readiness(service):
    return [load.http.get("/readyz").status_code for load in service.loads.values()]


def metrics(load):
    lines = (line.rpartition(" ") for line in load.http.get("/metrics").text.splitlines())
    return {name: float(value) for name, _, value in lines if name.startswith("cityguard")}


def replica_ids(site):
    deployments = (d for app in site.until_deployed().values() for d in app["deployments"].values())
    return {replica["replica_id"] for each in deployments for replica in each["replicas"]}


@each_round
def test_a_node_that_loses_the_database_leaves_the_rotation_and_is_not_restarted(service, round):
    site = service.site
    service.until_whole()
    before, databases = replica_ids(site), (site.primary.address, site.standby.address)
    with service.watched("a node loses the database", site.south, [site.north]) as searches:
        site.south.cut_off_from(*databases)
        eventually(lambda: readiness(service) == [200, 503])
        service.loads[site.south].until("whole")  # Its proxy now asks the other node.
        more(searches)
    assert_whole(searches, but=1)
    if not round:
        site.north.cut_off_from(*databases)
        eventually(lambda: readiness(service) == [503, 503])
        site.north.reconnect()
    site.south.reconnect()
    eventually(lambda: readiness(service) == [200, 200])
    assert replica_ids(site) == before


@each_round
def test_searches_and_watching_outlast_the_crash_of_a_worker(service, round, tmp_path):
    site, camera = service.site, f"gate{round}"
    files = [name.replace("gate", camera) for name in FILES]
    write_cut([tmp_path / name for name in files], CROSSING, 40)
    for host in (site.head, *site.workers):
        block_detector(host.disk("/srv/blocks.onnx"))
        shutil.rmtree(host.disk("/srv/nvr"), ignore_errors=True)

    def record(names):
        for host in (site.head, *site.workers):
            for name in names:
                arrive(tmp_path, host.disk("/srv/nvr"), name)

    def added():
        return sum(each.camera == camera for each in held(service.gallery))

    record(files[:2])
    spec = yaml.safe_load((JOBS / "watch.yaml").read_text())
    spec["steps"][0] += " --detector /srv/blocks.onnx"
    (tmp_path / "watch.yaml").write_text(yaml.safe_dump(spec))
    paths = {"gallery": service.gallery.path, "sources": "/srv/nvr"}
    with site.submitted(tmp_path / "watch.yaml", **paths) as job:
        eventually(lambda: added() == 1 or job.poll() is not None, 300)
        (victim,) = (host for host in site.workers if host.processes("ray::Watcher"))
        (survivor,) = set(site.workers) - {victim}
        load = service.loads[survivor]
        counted, first = metrics(load)["cityguard_batch_size_count"], len(load.searches)
        with service.watched("a worker crashes", victim, [survivor]) as searches:
            crash_while_calling(site, victim, "ServeReplica:cityguard-shard")
            site.until_given_up(victim)
            more(searches)
        assert_whole(searches, but=1)
        assert_whole(load.searches[first:], but=2)
        totals = metrics(load)
        assert totals["cityguard_batch_size_count"] > counted
        assert [name for name in totals if "replicas" in name] == [
            f'cityguard_replicas{{node="{survivor.name}"}}'
        ]
        record(files[2:])
        site.revive(victim)
        eventually(lambda: added() == 3, 300)
        assert camera_status.footage(service.gallery)[camera]["gaps"] == []
        assert "STOPPED" in site.cityguard(f"jobs stop watch --address {site.jobs_url}")[1]
    service.until_whole()
    assert [len(host.processes(API)) for host in site.workers] == [1, 1]


@each_round
def test_the_workers_serve_without_a_head_and_a_new_one_takes_over(
    service, bucket, city_uri, round
):
    site, out = service.site, f"{bucket}/beside-{round}"
    with site.submitted(
        JOBS / "train.yaml", *SMALL, "--set=epochs=9999", data=city_uri, out=out
    ) as job:
        eventually(
            lambda: "Epoch 1/" in job.log() or job.poll() is not None, 400
        )  # On what is free.
        url = f"http://{site.head.address}:8000"  # The head has a proxy, but no replica.
        forwarded = Load(service.gallery, url, service.image, f"head{round}", timeout=3)
        before = failures(service)
        with service.watched("the head crashes", site.north, site.workers) as searches:
            with forwarded.running(writing=False, pause=0):
                forwarded.until("whole")
                crash_while_calling(site, site.head, API)
            assert "no longer answers" in json.loads(job.communicate(timeout=120)[0])["error"]
            preview = {"purpose": "p", "tracks": ["fixed0"], "dry_run": True}
            reply = service.loads[site.north].http.post("/v1/erasures", json=preview, timeout=60)
            assert reply.json()["matched"] == 1
            shutil.rmtree(site.head.disk("/tmp/ray"))
            site.revive(site.head)
            service.until_whole()
    assert_whole(searches, but=1)
    assert failures(service) - before <= 1


@each_round
def test_a_redeployment_replaces_every_replica_and_fails_no_search(service, round):
    site, before = service.site, replica_ids(service.site)
    with service.watched("a redeployment", site.north, site.workers) as searches:
        service.deploy(shard_cpus=0.2 - round / 100)
        eventually(lambda: not replica_ids(site) & before, 500)
        more(searches, 5)
    assert_whole(searches)


def test_the_service_follows_a_failover_of_the_database(service):
    site = service.site
    service.until_whole()
    with service.watched("the database fails over", site.north, site.workers):
        site.primary.crash()
        site.promote_standby()
        service.until_whole()


def test_all_that_was_acknowledged_is_there_and_all_that_was_erased_is_gone(service):
    service.pause()
    for load in service.loads.values():
        assert min(len(load.erased), len(load.added - load.erasing)) > 5
        load.assert_nothing_lost()
