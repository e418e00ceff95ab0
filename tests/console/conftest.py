"""One Chromium and two galleries for all these tests, each of which gets a fresh profile."""

import pytest
import torch
from playwright.sync_api import expect, sync_playwright

from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.add import add_data
from cityguard_ray.ingest.provision import create_gallery
from cityguard_ray.model.folder import load_model
from tests.console.driver import DESKTOP, Console
from tests.console.sites import Site
from tests.servers import program

expect.set_options(timeout=30_000)
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


# Not for the session: Playwright keeps an event loop running in this thread.
@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program("chromium"), args=[*QUIET, "--disable-gpu"]
        )


@pytest.fixture(scope="package")
def site(tmp_path_factory, model_folder, city):
    link = "vms://play?camera={camera}&track={track}"
    policy = Policy(epsilon=100, flow_budget=1000, video_url=link)
    gallery = create_gallery(tmp_path_factory.mktemp("site") / "g", model_folder, policy, dim=32)
    encoder = Encoder(load_model(model_folder), torch.device("cpu"))
    add_data(gallery, encoder, city.split("gallery"))
    with Site(gallery, encoder).serving() as running:
        yield running


@pytest.fixture(scope="package")
def bare_site(tmp_path_factory, model_folder, site):
    """Three records, and no map, video URL or threshold."""
    lacking = {"policy": Policy(epsilon=100), "camera_map": None, "record_scores": None}
    config = site.gallery.config.model_copy(update=lacking)
    gallery = Gallery.create(tmp_path_factory.mktemp("bare") / "g", config)
    with Site(gallery, Encoder(load_model(model_folder), torch.device("cpu"))).serving() as running:
        running.add(("in", "door", 1777888800), ("out", "yard", 1777888860), ("lone", None, None))
        yield running


@pytest.fixture
def console(browser, city):
    """Fails the test if a script throws, breaks the page's policy or asks for anything remote."""
    page = browser.new_page(timezone_id="Europe/Berlin", locale="en-GB", viewport=DESKTOP)
    faults, local = [], ("http://127.0.0.1:", "blob:", "data:", "file:")
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))
    yield Console(page, city.split("query").source(0)[0])
    page.close()
    assert not faults
