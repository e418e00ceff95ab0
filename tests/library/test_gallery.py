"""A gallery in process: the service's answers, ledger and audit log, without the service."""

import asyncio
import subprocess
import sys
import time
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image

from cityguard_ray.errors import BudgetError, InputError
from cityguard_ray.gallery import folder
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.governance import audit, keys
from cityguard_ray.ingest.add import add_data
from cityguard_ray.library.gallery import Gallery, create_gallery
from cityguard_ray.serving.client import Client
from tests.builders import spent, sqlite_only


@pytest.fixture
def crop(city):
    return city.split("query").source(0)[0]


@pytest.fixture
def create(tmp_path, model_folder, city_folder):
    """Every path is a string."""
    paths, cameras = (str(tmp_path / "own"), str(model_folder)), str(city_folder / "cameras.csv")
    return lambda **policy: create_gallery(*paths, Policy(**policy), dim=32, cameras=cameras)


def every_kind(crop):
    image = Image.open(crop).convert("RGB")
    return [crop, str(crop), crop.read_bytes(), image, np.array(image), [crop], np.array([image])]


def test_it_adds_searches_erases_and_counts_under_the_ledger_and_the_audit_log(create, crop):
    with create(epsilon=500) as gallery:
        assert isinstance(gallery, folder.StoredGallery)
        assert gallery.search(crop, "empty")["matches"] == []
        noon = datetime(2026, 5, 4, 12, tzinfo=UTC)
        assert not gallery.add(crop, "t1", "cam01", time=noon)["duplicate"]
        assert gallery.add(crop, "t1", "cam01", time="2026-05-04T14:00+02:00")["duplicate"]
        assert (gallery.count(), spent(gallery, "t1", "cam01")) == (1, 500)

        reply = gallery.search(crop, "lost child", camera="cam01", cameras="cam01", since=0)
        (best,) = reply["matches"]
        assert (best["track"], best["time"], best["match"]) == ("t1", "2026-05-04T12:00:00Z", True)
        assert reply["false_alarm_rate"] == 0.05
        assert gallery.search(crop, "earlier", until=noon)["searched"] == 0

        assert gallery.flows(0, noon, 6, pairs=[("cam01", "cam02")])["flows"][0]["to"] == "cam02"
        with pytest.raises(BudgetError):
            gallery.flows(1, noon, 6)
        assert (gallery.erase("t1"), gallery.count()) == (1, 0)
        assert gallery.search(crop, "gone")["matches"] == []
        with pytest.raises(BudgetError):
            gallery.add(crop, "t1", "cam01")

    entries = list(audit.entries(Gallery.open(str(gallery.path)).store))
    assert {entry["actor"] for entry in entries} == {audit.OPERATOR}
    assert [entry["purpose"] or entry["action"] for entry in entries] == [
        *("create", "empty", "add", "lost child", "earlier", "flows", "erase", "gone")
    ]


@sqlite_only
def test_every_kind_of_image_gets_the_service_s_answer(new_service, listen, crop, city):
    service = new_service(epsilon=50)
    gallery = Gallery.open(service.gallery.path)
    vars(gallery)["encoder"] = service.encoder  # This gallery was made without a copy of the model.
    seen = datetime.fromtimestamp(city.split("query").times[0], UTC)
    fields = {"camera": "cam01", "time": seen, "false_alarm_rate": 0.1}
    with Client(listen(service), keys.create_key(gallery, "desk", "admin")) as client:
        expected = client.search([crop], "test", **fields)
        assert len(expected["matches"]) == 10
        for image in every_kind(crop):
            assert client.search(image, "test", **fields)["matches"] == expected["matches"]
            reply = gallery.search(image, "test", **fields)
            assert reply["matches"] == [pytest.approx(match) for match in expected["matches"]]
        client.add(crop, "over-http", "cam01")
        assert gallery.search(crop, "test")["searched"] == 41


def test_noised_queries_are_charged_to_the_gallery(create, crop):
    gallery = create(epsilon=50, query_epsilon=30, gallery_budget=40)
    gallery.add(crop, "t1", "cam01")
    assert gallery.search(crop, "first")["matches"] == gallery.search(crop, "retry")["matches"]
    with pytest.raises(BudgetError):
        gallery.search([crop, crop], "another")


def test_it_works_inside_an_event_loop_and_keeps_the_retention_period(create, crop, monkeypatch):
    gallery = create(epsilon=50, retention_days=1)

    async def notebook():
        gallery.add(crop, "t1", "cam01")
        return gallery.search(crop, "test")["searched"]

    assert asyncio.run(notebook()) == 1
    later = time.time() + 2 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert (gallery.search(crop, "test")["searched"], gallery.count()) == (0, 0)


def test_errors_name_arguments_and_not_flags(create, crop):
    gallery = create(epsilon=50)
    for call, named in [
        (gallery.erase, "track, camera or before"),
        (lambda: gallery.search(crop, " "), "purpose"),
        (lambda: gallery.search("absent.jpg", "test"), "absent.jpg"),
        (lambda: gallery.search([], "test"), "image"),
        (lambda: gallery.search(crop, "test", since="soon"), "since"),
        (lambda: gallery.add(crop, "t1", camera=1), "camera"),
        (lambda: Policy.checked(mechanism="none", epsilon=1), "mechanism"),
    ]:
        with pytest.raises(InputError, match=named) as refusal:
            call()
        assert "--" not in str(refusal.value)


def test_the_client_and_an_opened_gallery_need_neither_torch_nor_ray():
    imports = "import sys, cityguard_ray.serving.client, cityguard_ray.library.gallery"
    check = "assert not {'torch', 'ray'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", f"{imports}; {check}"], check=True)


def test_an_actor_is_logged_for_every_deed(create, crop, city):
    gallery, who = create(epsilon=50), {"actor": "Night shift"}
    gallery.add(crop, "t1", "cam01", **who)
    add_data(gallery, gallery.encoder, city.split("gallery").take([0]), **who)
    gallery.search(crop, "test", tracks="t1", box=(0, 0, 8, 16), **who)
    gallery.flows(0, 1, 1, **who)
    gallery.configure(log_results=True, **who)
    gallery.erase("t1", purpose="asked", **who)
    assert [entry["actor"] for entry in audit.entries(gallery.store, 1)] == ["Night shift"] * 6
