"""The officer's requests and erasures, and the cameras' feeds."""

import json
import time

import pytest
from playwright.sync_api import expect

from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.gallery import records

pytestmark = pytest.mark.system


def erase(console, what):
    console.button(f"Erase {what}").click()
    console.dialog.get_by_role("button", name="Erase").click()


def test_an_officer_finds_exports_and_erases_a_person_s_records(console, site):
    console.sign_in(site, "officer")
    console.go("Subject requests")
    console.prepare(purpose="request 12")
    console.button("Find records").click()
    console.button("Export").click()
    expect(console.main).to_contain_text("Tick the person's tracks first.")
    rows, before = console.page.locator("#candidates li"), records.count(site.gallery)
    names = sorted(rows.locator(".track").all_text_contents()[:2])
    for place in range(2):
        rows.nth(place).get_by_role("checkbox").check()
    expect(console.main).to_contain_text("2 tracks ticked, with ε = 200 spent in all.")
    held = json.loads(console.download("Export"))
    assert sorted(record["track"] for record in held["records"]) == names

    console.button("Preview their erasure").click()
    expect(console.page.get_by_text("Preview: 2 records would be erased")).to_be_focused()
    assert sorted(console.page.locator("#preview td.long").all_text_contents()) == names
    assert records.count(site.gallery) == before
    erase(console, "2 records")
    expect(console.page.get_by_text("Receipt: 2 records erased")).to_be_focused()
    expect(rows).to_have_count(0)
    entry, receipt = site.entries("erase")[-1], json.loads(console.download("Save the receipt"))
    assert (receipt["receipt"]["hash"], entry["purpose"]) == (entry["hash"], "request 12")
    assert records.count(site.gallery) == before - 2


def test_an_erasure_takes_only_what_its_preview_showed(console, site):
    noon = parse_time("2026-07-01T10:00:00Z")
    site.add(("a", "cam01", noon), ("b", "cam02", noon), ("c", "cam02", noon + 1))
    console.sign_in(site, "officer")
    console.go("Erasure")
    console.fill(Purpose="wrong camera angle")
    console.button("Preview").click()
    expect(console.main).to_contain_text("Give a camera, a time or a track.")
    console.fill(From="2026-07-01T00:00", Until="2026-07-02T00:00")
    console.button("Preview").click()
    expect(console.button("Erase 3 records")).to_be_visible()
    console.field("cam02").check()
    expect(console.button("Erase 3 records")).to_be_hidden()

    console.button("Preview").click()
    expect(console.button("Erase 2 records")).to_be_visible()
    console.page.route("**/v1/erasures", lambda route: route.abort(), times=1)
    erase(console, "2 records")
    expect(console.alert).to_contain_text("may have been erased all the same")
    console.button("Preview").click()
    expect(console.button("Erase 2 records")).to_be_visible()
    site.add(("late", "cam02", noon + 2))
    erase(console, "2 records")
    expect(console.main).to_contain_text("Receipt: 2 records erased")
    console.field("cam02").uncheck()
    console.button("Preview").click()
    expect(console.page.locator("#preview td.long")).to_have_text(["a", "late"])


def test_a_dead_feed_shows(console, bare_site):
    console.page.clock.install(time=time.time() + 3 * 3600)
    console.sign_in(bare_site, "admin")
    console.go("Cameras")
    cells = console.page.locator("#camera-table tbody tr").first.locator("td")
    expect(cells).to_contain_text(["door", "Silent", "1", "3 h"])
    expect(console.main).to_contain_text("2 of 2 cameras are silent")
    console.field("Silent after").select_option("1 day")
    expect(cells.nth(1)).to_have_text("Active")
