"""Options, and what the console says of an answer."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.driver import PHONE, shortlisting

pytestmark = pytest.mark.system


def test_a_search_by_keyboard_alone_on_a_phone(console, site):
    page = console.page
    page.set_viewport_size(PHONE)
    page.goto(site.url)
    console.edit_replies("search", shortlisting(1, 3))
    expect(console.field("Key")).to_be_focused()
    page.keyboard.type(site.key("search") + "\n")
    expect(page.get_by_role("heading", name="Search", exact=True)).to_be_focused()
    with page.expect_file_chooser() as chooser:
        for key in ("Tab", "Tab", "Space"):
            page.keyboard.press(key)
    chooser.value.set_files(console.picture)
    expect(console.pictures).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.type("lost child\n")
    expect(console.verdict.get_by_role("heading")).to_be_focused()
    expect(console.matches.first).to_be_in_viewport(ratio=1)
    expect(console.matches).to_have_count(10)
    assert site.entries("search")[-1]["purpose"] == "lost child"

    page.keyboard.press("Tab")
    assert page.locator(":focus").get_attribute("href").startswith("vms://play?camera=")
    expect(page.locator("#timeline .pin.lit text")).to_have_text("1")
    for key in ("Tab", "Space"):
        page.keyboard.press(key)
    expect(page.locator(":focus")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#announcer")).to_have_text("1 sighting confirmed.")
    expect(console.button("Search again from confirmed")).to_be_in_viewport()
    for key in ("ArrowDown", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
    expect(console.matches.nth(1).get_by_role("button", name="Confirm")).to_be_focused()
    for key in ("Tab", "Tab"):
        page.keyboard.press(key)
    expect(console.button("Search again from confirmed")).to_be_focused()


def test_options_stay_on_show_when_folded_and_can_be_cleared(console, site):
    console.sign_in(site, "search")
    console.prepare()
    chips = console.main.get_by_role("list", name="Options in force").get_by_role("listitem")
    console.toggle("Where the picture was taken")
    console.field("Camera").select_option("cam01")
    console.fill(Time="2026-05-04T11:30")
    console.only_on("2020-01-01")
    console.field("cam02").check()
    for fold in ("Where the picture was taken", "Filters"):
        console.toggle(fold)
    origin = ["Taken by cam01", "Taken at 4 May 2026, 11:30:00"]
    filters = ["Only cam02", "From 1 Jan 2020, 00:00:00", "Until 1 Jan 2020, 23:59:00"]
    expect(chips).to_have_text(origin + filters, use_inner_text=True)
    console.search()
    expect(console.verdict).to_contain_text("No track meets the filters")
    expect(console.verdict).to_contain_text("Filters limited this search: only cam02; from 1 Jan")
    assert site.sent("time") == [b"2026-05-04T09:30:00.000Z"]

    console.button("Clear: Only cam02").click()
    expect(console.main).to_contain_text("The options have changed since this answer.")
    console.search("Search without filters")
    expect(console.matches).to_have_count(10)
    expect(chips).to_have_text(origin)
    console.button("Remove picture 1").click()
    expect(chips).to_have_count(0)  # They described that picture.


def test_a_fault_in_a_folded_field_is_shown(console, site):
    console.sign_in(site, "search")
    console.prepare()
    uploads = len(site.uploads)

    def refused(fold, label, message):
        console.toggle(fold)
        console.button("Search").click()
        expect(console.field(label)).to_be_focused()
        expect(console.field(label)).to_have_attribute("aria-invalid", "true")
        expect(console.main.get_by_text(message)).to_be_visible()

    console.toggle("Filters")
    console.fill(From="2026-05-05T00:00", Until="2026-05-04T00:00")
    refused("Filters", "Until", "Until must be later than From.")
    console.button("Clear all").click()
    console.field("From").press_sequentially("11")
    refused("Filters", "From", "Complete the date and the time, or clear them.")
    console.button("Clear: From an incomplete time").click()
    console.toggle("More options")
    console.fill(**{"Tracks to list": "0"})
    refused("More options", "Tracks to list", "Give a number from 1 to 1000.")
    assert len(site.uploads) == uploads


def test_cameras_are_picked_from_the_service_s_list_and_its_warnings_are_shown(console, site):
    site.add(("unmapped", name := "Loading bay, east", 1778100000))
    console.sign_in(site, "search")
    console.prepare()
    console.toggle("Filters")
    console.field(name).check()
    console.toggle("Where the picture was taken")
    console.fill(Time="2026-05-04T11:30")
    console.search()
    expect(console.matches.locator(".track")).to_have_text(["unmapped"])
    expect(console.verdict).to_contain_text("time was not used")
    expect(console.page.locator("#map")).to_contain_text("not on the map")


def test_an_answer_leads_with_its_shortlist(console, site):
    console.sign_in(site, "search")
    console.prepare()
    headline, scores = console.verdict.get_by_role("heading"), console.page.locator(".score")
    with console.page.expect_response("**/v1/search") as real:
        console.search()
    expect(headline).to_contain_text(real.value.json()["summary"])

    def edit(reply):
        shortlisting(2, 3)(reply)
        for match, confidence in zip(reply["matches"], (1, 0.5, 0.4999), strict=False):
            match.update(score=1.05, confidence=confidence)

    console.edit_replies("search", edit)
    console.search()
    expect(headline).to_have_text("2 matches, and 1 more to check")
    expect(scores).to_contain_text(["99% match", "50% match", "shortlisted", "less likely"])
    expect(scores.locator("b")).to_have_count(2)  # A low percentage would read as "not them".
    expect(console.matches.nth(3)).to_contain_text("Less likely, but possible")
    expect(console.main).not_to_contain_text("1.05")

    console.edit_replies("search", shortlisting(0, 2))
    console.search()
    expect(headline).to_have_text("No sure match; check these 2")
    expect(console.verdict).to_contain_text("nine times in ten")
    for place, said in enumerate(("No further sure match; check this one", "whole shortlist")):
        console.matches.first.get_by_role("button", name="Reject").click()
        console.search()
        expect(headline).to_contain_text(said)
        expect(console.verdict).to_contain_text(f"leaves out the {place + 1} track")
    assert not re.search("no match|absent", console.main.inner_text(), re.IGNORECASE)


def test_a_shortlist_that_is_cut_or_too_long_says_what_would_help(console, site):
    console.sign_in(site, "search")
    console.prepare()
    advice = ["Raise k to see them all."]
    cut = shortlisting(10, 10, shortlist_status="cut", shortlist_needed=23, advice=advice)
    console.edit_replies("search", cut)
    console.search()
    expect(console.verdict).to_contain_text("At least 10 matches")
    expect(console.verdict).to_contain_text("Raise “Tracks to list” to see them all.")

    advice = ["Add more pictures."]
    console.edit_replies("search", shortlisting(0, 23, shortlist_status="too_long", advice=advice))
    console.search("List all 23")
    expect(console.matches).to_have_count(23)
    expect(console.verdict).to_contain_text("Add more pictures.")
    expect(console.verdict).not_to_contain_text("nine times in ten")
    console.go("Report")
    expect(console.main.get_by_text("too short to rely on")).to_have_count(2)
    expect(console.main).to_contain_text("The last search listed too few tracks to rely on.")


def test_the_service_s_messages_name_the_form_s_fields(console, site):
    console.sign_in(site, "search")
    console.prepare(purpose="   ")
    console.button("Search").click()
    expect(console.alert).to_contain_text("“Purpose” is empty")
    problem = {"status": 400, "detail": "k is 0. Give false_alarm_rate, or `since`. `x=1` stays."}
    kind = "application/problem+json"
    console.page.route(
        "**/v1/search", lambda r: r.fulfill(status=400, content_type=kind, body=json.dumps(problem))
    )
    console.button("Search").click()
    said = "“Tracks to list” is 0. Give “False alarm rate”, or “From”. x=1 stays."
    expect(console.alert).to_have_text(said)


def test_a_gallery_with_no_map_video_url_or_threshold(console, bare_site):
    console.sign_in(bare_site, "search")
    console.prepare()
    console.search()
    expect(console.verdict).to_contain_text("No sure match; check th")
    expect(console.verdict).to_contain_text("cannot say whether any is a match")
    expect(console.page.locator(".score small")).to_have_text(["similarity"] * 3)
    for camera in ("No camera", "yard", "door"):
        console.decide("Confirm", camera)
    expect(console.page.locator("#route b")).to_have_text(["door", "yard", "No camera"])
    expect(console.page.locator("#route .step")).to_have_text("1 min later, at an unknown distance")
    expect(console.page.locator("#map")).to_have_text("This gallery has no camera map.")
    expect(console.page.locator("#timeline .pin")).to_have_count(2)
    expect(console.main.locator("a[target]")).to_have_count(0)
    console.go("Report")
    expect(console.main.get_by_text("No link")).to_have_count(3)
    expect(console.main).to_contain_text("Not known, because the model has no threshold")
