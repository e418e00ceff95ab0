"""The console in Chromium."""

import csv

import pytest
from playwright.sync_api import expect, sync_playwright

from cityguard_ray.data.cameras import Camera
from cityguard_ray.gallery import records
from cityguard_ray.gallery.governance import audit, keys
from tests.builders import sqlite_only, unit_vectors
from tests.servers import program

pytestmark = [pytest.mark.system, sqlite_only]
HOSTILE = "=1+<img src=x onerror=\"document.title='run'\">"
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
        opened, faults = browser.new_page(timezone_id="Europe/Berlin", locale="en-GB"), []
        opened.on("pageerror", faults.append)
        opened.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        local = ("http://127.0.0.1:", "blob:", "data:")
        opened.on("request", lambda r: r.url.startswith(local) or faults.append(r.url))
        yield opened
        browser.close()
    assert not faults


@pytest.fixture
def site(new_service, listen):
    service = new_service(epsilon=100, video_url="vms://play?camera={camera}&track={track}")
    return service.gallery, listen(service)


def last_entry(gallery):
    return list(audit.entries(gallery.store))[-1]


def test_an_investigator_searches_by_keyboard_on_a_narrow_screen(page, site, city):
    gallery, url = site
    key = keys.create_key(gallery, "desk", "search")
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(url)
    for typed in ("wrong", key):
        expect(page.get_by_label("Key", exact=True)).to_be_focused()
        page.keyboard.type(typed + "\n")
        expect(page.get_by_text("unknown or revoked")).to_be_visible(visible=typed == "wrong")
    expect(page.locator("nav a:visible")).to_have_text(["Search", "Budget"])

    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Tab")
        page.keyboard.press("Space")
    chooser.value.set_files(city.split("query").source(0)[0])
    page.keyboard.press("Tab")
    page.keyboard.type("lost child\n")
    expect(page.get_by_role("status")).to_be_focused()
    for part in ("#matches li", "#timeline .pin"):
        expect(page.locator(part)).to_have_count(10)
    expect(page.get_by_role("status")).to_contain_text("40 tracks")
    for shown in page.locator("#matches .score").all_text_contents():
        percent, verdict = shown.split("%")
        assert verdict == ("match" if int(percent) >= 50 else "no match")
    expect(page.locator("#map circle.camera")).to_have_count(4)
    assert last_entry(gallery)["purpose"] == "lost child"
    page.keyboard.press("Tab")
    expect(page.locator("#matches a").first).to_be_focused()
    assert page.locator(":focus").get_attribute("href").startswith("vms://play?camera=cam")
    expect(page.locator(".pin.lit text")).to_have_text(["1", "1"])
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360

    keys.revoke_key(gallery, "desk")
    page.get_by_role("link", name="Budget").press("Enter")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(page.locator("#matches li")).to_have_count(0)


def test_a_dropped_picture_filters_and_hostile_text_on_every_page(page, site, city):
    gallery, url = site
    gallery.config.camera_map.cameras[HOSTILE] = Camera(x=-300, y=-300)
    records.add(gallery, [records.Track(HOSTILE, HOSTILE, 1777888800, "")], unit_vectors(1, 32))
    page.goto(f"{url}/#key={keys.create_key(gallery, HOSTILE, 'admin')}")
    expect(page.locator("#who")).to_have_text(f"{HOSTILE} (admin)")
    assert "key" not in page.url

    def drop(content):
        make = "b => { const d = new DataTransfer(); d.items.add(new File([new Uint8Array(b)], 'x')); return d }"  # noqa: E501
        page.dispatch_event(
            "#drop", "drop", {"dataTransfer": page.evaluate_handle(make, list(content))}
        )
        search.get_by_role("button", name="Search", exact=True).click()

    search = page.locator("#search-page")
    search.get_by_label("Purpose").fill(HOSTILE)
    search.get_by_text("Where the picture was taken").click()
    search.get_by_label("Time", exact=True).fill("2026-05-04T11:30")
    search.get_by_text("Filters").click()
    search.get_by_role("checkbox", name=HOSTILE).check()
    search.get_by_label("From").fill("2026-05-04T11:30")
    drop(b"no image")
    expect(page.get_by_role("alert")).to_contain_text("Image 1 is unusable")
    drop(city.source(0)[0].read_bytes())
    expect(page.locator("#matches b")).to_have_text([HOSTILE])
    expect(page.locator("#matches")).to_contain_text("12:00:00")
    expect(page.get_by_role("status")).to_contain_text("time was not used")
    assert "2026-05-04T09:30:00Z" in last_entry(gallery)["detail"]

    page.get_by_role("link", name="Flows").click()
    flows = page.locator("#flows-page")
    flows.get_by_label("From", exact=True).fill("2026-05-04T00:00")
    flows.get_by_label("Until").fill("2026-05-05T00:00")
    flows.get_by_role("button", name="Count").click()
    expect(page.locator("#flow-budget")).to_contain_text("ε = 1 of the gallery's 10")
    expect(page.locator("#flow-table")).to_contain_text(HOSTILE)

    page.get_by_role("link", name="Budget").click()
    expect(page.locator("#meters")).to_contain_text("ε spent by your key: 1 of")

    page.get_by_role("link", name="Audit log").click()
    expect(page.locator("#audit-table tbody tr").nth(1).locator("td").nth(4)).to_have_text(HOSTILE)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download all").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert (len(rows), rows[-2]["purpose"]) == (last_entry(gallery)["id"], "'" + HOSTILE)
    assert (page.title(), page.locator("img[src=x]").count()) == ("CityGuard", 0)
