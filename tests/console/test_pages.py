"""What holds on every page."""

import pytest
from playwright.sync_api import expect

from cityguard_ray.data.cameras import Camera
from cityguard_ray.data.parsing.times import parse_time
from tests.console.driver import HOSTILE

pytestmark = pytest.mark.system
LONG = "Platform_2_footbridge_looking_north_" + "x" * 20
WIDTH = 320
UNNAMED = """() => [...document.querySelectorAll("input, select, textarea, button, a")]
  .filter((each) => each.checkVisibility())
  .filter((each) => !each.ariaLabel && !each.labels?.length)
  .filter((each) => !(each.matches("a, button") && each.textContent))
  .map((each) => each.outerHTML)"""


@pytest.fixture
def odd_cameras(site, monkeypatch):
    noon = parse_time("2026-08-01T10:00:00Z")
    for number, name in enumerate((LONG, HOSTILE)):
        monkeypatch.setitem(
            site.gallery.config.camera_map.cameras, name, Camera(x=-99, y=99 * number)
        )
        site.add((name, name, noon + 100 * number))


def test_long_and_hostile_names_stay_whole_and_within_a_narrow_screen(console, site, odd_cameras):
    page = console.page
    page.set_viewport_size({"width": WIDTH, "height": 640})

    def check():
        expect(console.main).to_contain_text(HOSTILE)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= WIDTH
        assert page.evaluate(UNNAMED) == []
        assert page.locator("img[src=x]").count() == 0

    console.sign_in(site, "admin", name=HOSTILE)
    console.prepare(purpose=LONG)
    console.only_on("2026-08-01")
    console.field(LONG).check()
    console.field(HOSTILE).check()
    console.search()
    for name in (LONG, HOSTILE):
        console.decide("Confirm", name)
        for chart in ("#map", "#timeline"):
            expect(page.locator(f"{chart} text", has_text=name)).to_have_count(1)
    check()
    console.go("Report")
    check()

    console.go("Flows")
    console.fill(From="2026-08-01T00:00", Until="2026-08-02T00:00")
    console.button("Count").click()
    expect(console.main.get_by_role("heading", name="from zero")).to_be_in_viewport()
    check()
    console.go("Erasure")
    console.field(HOSTILE).check()
    console.fill(Purpose=LONG)
    console.button("Preview").click()
    expect(console.button("Erase 1 record")).to_be_in_viewport()
    check()
    for title in ("Audit log", "Cameras"):
        console.go(title)
        check()
