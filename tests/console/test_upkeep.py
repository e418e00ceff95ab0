"""The officer's requests and erasures."""

import json
import re

import pytest
from playwright.sync_api import expect

from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.gallery import records
from tests.console.driver import shortlisting
from tests.console.sites import FILMED_ON

pytestmark = pytest.mark.system


def erase(console, what):
    console.button(f"Erase {what}").click()
    console.dialog.get_by_role("button", name="Erase").click()


def open_request(console, site, day):
    console.sign_in(site, "officer")
    console.go("Subject requests")
    console.prepare(purpose="request 12")
    console.only_on(day)


def find(console, site, day):
    open_request(console, site, day)
    console.button("Find records").click()


def tick(console, count):
    for place in range(count):
        console.candidates.nth(place).get_by_role("checkbox").check()
    return sorted(console.candidates.locator(".track").all_text_contents()[:count])


@pytest.mark.parametrize("day", ["2026-05-04", FILMED_ON], ids=["crops", "recordings"])
def test_an_officer_finds_exports_and_erases_a_person_s_records(console, site, day):
    find(console, site, day)
    console.button("Export").click()
    expect(console.main).to_contain_text("Tick the person's tracks first.")
    names, before = tick(console, 2), records.count(site.gallery)
    expect(console.main).to_contain_text("2 tracks ticked, with ε = 200 spent in all.")
    held = json.loads(console.download("Export"))
    assert sorted(record["track"] for record in held["records"]) == names
    expect(console.main).to_contain_text(f"2 records exported.{held['warnings'][0]}")

    console.button("Preview their erasure").click()
    expect(console.page.get_by_text("Preview: 2 records would be erased")).to_be_focused()
    assert sorted(console.page.locator("#preview td.long").all_text_contents()) == names
    assert records.count(site.gallery) == before
    erase(console, "2 records")
    expect(console.page.get_by_text("Receipt: 2 records erased")).to_be_focused()
    expect(console.candidates).to_have_count(0)
    entry, receipt = site.entries("erase")[-1], json.loads(console.download("Save the receipt"))
    assert (receipt["receipt"]["hash"], entry["purpose"]) == (entry["hash"], "request 12")
    assert (records.count(site.gallery), "note" in receipt) == (before - 2, False)
    console.button("Remove picture 1").click()
    expect(console.main.get_by_text(re.compile("Receipt:|not been saved"))).to_have_count(0)


def test_a_request_leads_with_its_shortlist_and_takes_a_camera_and_a_time(console, site):
    open_request(console, site, "2026-05-04")
    console.edit_replies("subjects/search", shortlisting(0, 6))
    console.button("Find records").click()
    expect(console.main.get_by_role("heading", level=2)).to_have_text(
        "No sure match; check these 6"
    )
    expect(console.candidates.nth(6)).to_contain_text("Less likely, but possible")
    expect(console.candidates.get_by_role("checkbox", checked=True)).to_have_count(0)
    console.toggle("Where the picture was taken")
    console.field("Camera").select_option("cam02")
    console.fill(Time="2026-05-04T11:30")
    with console.page.expect_response("**/v1/subjects/search"):
        console.button("Find records").click()
    asked = json.loads(site.entries("subject-search")[-1]["detail"])
    assert (asked["camera"], parse_time(asked["time"])) == (
        "cam02",
        parse_time("2026-05-04T09:30Z"),
    )
    console.button("Remove picture 1").click()
    expect(console.field("Camera")).to_have_value("")


def test_each_step_logs_the_purpose_as_it_was_last_corrected(console, site):
    site.add(("asks", "cam01", parse_time("2026-07-03T10:00:00Z")))
    open_request(console, site, "2026-07-03")
    console.fail_once("subjects/search")
    console.button("Find records").click()

    def corrected(action):
        expect(console.alert).to_contain_text("cannot be reached")
        console.fill(Purpose=f"right for {action}")
        console.button("Try again").click()

    corrected("subject-search")
    tick(console, 1)
    console.fill(Purpose="")
    console.button("Export").click()
    expect(console.field("Purpose")).to_be_focused()
    console.fill(Purpose="wrong")
    console.fail_once("subjects/export")
    console.button("Export").click()
    corrected("disclose")
    expect(console.main).to_contain_text("1 record exported.")
    console.fail_once("erasures")
    console.button("Preview their erasure").click()
    corrected("preview-erasure")
    console.fill(Purpose="right for erase")
    erase(console, "1 record")
    expect(console.main).to_contain_text("Receipt: 1 record erased")
    for action in ("subject-search", "disclose", "preview-erasure", "erase"):
        assert site.entries(action)[-1]["purpose"] == f"right for {action}"


def test_an_unsaved_receipt_is_kept_but_not_shown_beside_the_next_person(console, site, city):
    site.add(("leaves", "cam03", parse_time("2026-07-04T10:00:00Z")))
    find(console, site, "2026-07-04")
    tick(console, 1)
    console.button("Preview their erasure").click()
    erase(console, "1 record")
    expect(console.main).to_contain_text("Receipt: 1 record erased")
    console.add_picture(city.source(0)[0])
    expect(console.main).not_to_contain_text("Receipt: 1 record erased")
    console.button("Sign out").click()
    expect(console.dialog).to_contain_text("receipt has not been saved")
    console.button("Cancel").click()
    assert json.loads(console.download("Save it"))["records"][0]["track"] == "leaves"
    expect(console.main).not_to_contain_text("has not been saved")
    console.page.reload()
    assert console.warnings == []


def test_a_receipt_lists_more_than_its_preview_and_a_reload_asks(console, site):
    noon = parse_time("2026-07-05T10:00:00Z")
    site.add(*((f"crowd {n}", "cam04", noon + n) for n in range(156)))
    console.sign_in(site, "officer")
    console.go("Erasure")
    console.fill(From="2026-07-05T00:00", Until="2026-07-06T00:00", Purpose="a demonstration")
    console.button("Preview").click()
    expect(console.main).to_contain_text("Only the first 100 are listed.")
    erase(console, "156 records")
    assert len(json.loads(console.download("Save the receipt"))["records"]) == 156

    site.add(("straggler", "cam04", noon))
    console.button("Preview").click()
    erase(console, "1 record")
    expect(console.main).to_contain_text("Receipt: 1 record erased")
    console.page.reload()
    assert console.warnings == ["beforeunload"]


def test_a_recorded_track_s_name_as_shown_serves_erasure_and_the_audit_filter(console, site):
    console.sign_in(site, "admin")
    console.prepare()
    console.only_on(FILMED_ON)
    console.search()
    name = console.matches.first.locator(".track").inner_text()
    assert name.startswith("cam01/")
    console.go("Erasure")
    console.fill(Tracks=name, Purpose="filmed in error")
    console.button("Preview").click()
    erase(console, "1 record")
    expect(console.main).to_contain_text("Receipt: 1 record erased")
    console.go("Audit log")
    console.fill(Track=name)
    console.button("Filter").click()
    latest = console.page.locator("#audit-table tr", has_text="filmed in error")
    expect(console.main).to_contain_text("that meet the filters")
    expect(latest.locator("[data-title=What]")).to_have_text(["erase", "preview-erasure"])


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
    console.fail_once("erasures")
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
