"""One tab of Chromium and two galleries for all these tests."""

from contextlib import contextmanager

import pytest
import torch
from playwright.sync_api import expect, sync_playwright

from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.gallery.config import Policy
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.add import add_data
from cityguard_ray.ingest.add_recordings import add_recordings
from cityguard_ray.ingest.recordings import VideoOptions, find_recordings
from cityguard_ray.library.gallery import Gallery, create_gallery
from cityguard_ray.model.folder import load_model
from tests.console.driver import DESKTOP, Console
from tests.console.sites import FILMED_ON, Site
from tests.servers import program
from tests.videos import walk, write_walks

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
    """It is filled from crops, and with four passages from a recording."""
    link = "vms://play?camera={camera}&track={track}"
    policy = Policy(epsilon=100, flow_budget=1000, video_url=link)
    gallery = create_gallery(tmp_path_factory.mktemp("site") / "g", model_folder, policy, dim=32)
    encoder = Encoder(load_model(model_folder), torch.device("cpu"))
    add_data(gallery, encoder, city.split("gallery"))
    walks = {(220, 60 * n, 20): walk(1 + 30 * n, 15 + 30 * n, 3, 7) for n in range(4)}
    video = write_walks(tmp_path_factory.mktemp("video") / "gate.mkv", walks, 110, numbered=True)
    filmed = VideoOptions("cam01", parse_time(f"{FILMED_ON}T10:00:00Z"), video.with_suffix(".txt"))
    assert add_recordings(gallery, encoder, find_recordings(video, filmed)).added == 4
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


def new_tab(browser):
    page = browser.new_page(timezone_id="Europe/Berlin", locale="en-GB", viewport=DESKTOP)
    page.on("filechooser", lambda _: None)  # A later listener could come too late for a key press.
    return page


@contextmanager
def watched(page, city):
    """Fails the test if a script throws, breaks the page's policy or asks for anything remote."""
    faults, local = [], ("http://127.0.0.1:", "blob:", "data:", "file:")
    console = Console(page, city.split("query").source(0)[0])
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda line: "Content Security" in line.text and faults.append(line.text),
        "request": lambda sent: sent.url.startswith(local) or faults.append(sent.url),
        "dialog": lambda dialog: (console.warnings.append(dialog.type), dialog.accept()),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield console
    page.unroute_all(behavior="ignoreErrors")
    page.evaluate("() => location.protocol === 'http:' && sessionStorage.clear()")
    page.goto("about:blank")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert not faults


@pytest.fixture(scope="package")
def tab(browser):
    """A new one costs as much as a short test."""
    return new_tab(browser)


@pytest.fixture
def console(tab, city):
    tab.set_viewport_size(DESKTOP)
    tab.emulate_media(media="screen")
    with watched(tab, city) as console:
        yield console


@pytest.fixture
def timed_console(browser, city):
    """Its clock can be set, which cannot be undone, so it has a tab of its own."""
    with new_tab(browser) as page, watched(page, city) as console:
        yield console
