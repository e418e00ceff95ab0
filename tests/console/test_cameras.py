"""The cameras' feeds."""

import time

import pytest
from playwright.sync_api import expect

from cityguard_ray.gallery.camera_status import report
from tests.console.driver import HOSTILE

pytestmark = pytest.mark.system


def test_a_feed_that_is_behind_failing_or_silent_shows_and_an_open_page_ages(timed_console, site):
    console, now = timed_console, time.time()
    for start in (-5 * 3600, -4 * 3600):
        report(site.gallery, "cam02", read=(now + start, now + start + 3000), pace="keeping-up")
    report(site.gallery, "cam03", error=HOSTILE, pace="keeping-up")
    console.page.clock.install(time=now + 9 * 86_400)  # The browser's clock is wrong.
    console.sign_in(site, "admin")
    console.edit_replies(
        "cameras", lambda reply: reply["cameras"][3].update(last_added="2026-01-01")
    )
    console.go("Cameras")
    rows = console.page.locator("#camera-table tbody tr")
    failing, behind, silent = (rows.filter(has_text=f"cam0{n}") for n in (3, 2, 4))
    expect(rows.first).to_contain_text("cam03Failing")
    expect(behind.locator("td")).to_contain_text(["Behind", "3 h 10 min ago", "1 gap, 10 min"])
    expect(silent).to_contain_text("Silent")
    failing.get_by_text("1 error").click()

    report(site.gallery, "cam02", read=(now - 3600 * 4, time.time()), pace="keeping-up")
    console.page.clock.fast_forward("00:20")
    expect(behind).to_contain_text("Current")
    expect(failing.get_by_text(HOSTILE)).to_be_visible()

    console.page.route("**/v1/cameras", lambda request: request.abort())
    console.page.clock.fast_forward("02:00:00")
    expect(behind.locator("td")).to_contain_text(["Unknown", "2 h"])
    expect(console.main).to_contain_text("Nothing is known since")
    expect(console.alert).to_contain_text("cannot be reached")
