"""Confirming, searching again, the route and the report."""

import re

import pytest
from playwright.sync_api import expect

from cityguard_ray.data.parsing.times import parse_time
from tests.builders import unit_vectors
from tests.console.driver import HOSTILE, shortlisting

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def walk(site):
    """The tracker has called two of them 7. The last step, of about 90 m, takes five seconds."""
    noon = parse_time("2026-06-01T10:00:00Z")
    site.add(
        ("7", "cam01", noon),
        ("7", "cam02", noon + 120),
        (HOSTILE, "cam04", noon + 125),
        ("impostor", "cam03", noon + 60),
    )


def open_case(console, site, **terms):
    console.sign_in(site, "search", **terms)
    console.prepare(purpose=HOSTILE)
    console.only_on("2026-06-01")
    console.search()
    for camera in ("cam04", "cam01", "cam02"):
        console.decide("Confirm", camera)
    console.decide("Reject", "cam03")


def test_confirmed_matches_form_a_route_in_order_of_time(console, site, walk):
    open_case(console, site)
    page, stops = console.page, console.page.locator("#route .stops > li")
    expect(stops.locator("b")).to_have_text(["cam01", "cam02", "cam04"])
    expect(stops.locator(".badge")).to_have_text(["A", "B", "C"])
    metres = round(site.gallery.config.camera_map.distances(["cam01"], ["cam02"])[0, 0])
    too_fast = re.compile(r"in 5\ss .* is faster than anybody could walk")
    expect(stops.locator(".step")).to_have_text([f"{metres} m in 2 min", too_fast])
    for chart in ("#map > svg", "#timeline > svg"):
        expect(page.locator(f"{chart} .pin")).to_have_count(3)  # The rejected one has gone.
        expect(page.locator(f"{chart} .arrow")).to_have_class(["arrow walked", "arrow too-fast"])

    stops.nth(1).get_by_role("button", name="Undo").click()
    expect(stops.locator("b")).to_have_text(["cam01", "cam04"])
    expect(console.main.locator(".too-fast")).to_have_count(0)
    expect(console.matches.get_by_role("button", pressed=True)).to_have_count(3)


def test_a_double_click_counts_once(console, site, walk):
    open_case(console, site)
    stops = console.page.locator("#route .stops > li")
    console.matches.filter(has_text="cam03").get_by_role("button", name="Confirm").dblclick()
    expect(stops).to_have_count(4)
    stops.first.get_by_role("button", name="Undo").dblclick()  # The next stop takes its place.
    expect(stops).to_have_count(3)


def test_searching_again_finds_a_track_that_looks_like_a_confirmed_one(console, site):
    noon = parse_time("2026-06-02T10:00:00Z")
    names = ["seen", "missed", *(f"other {n}" for n in range(6))]
    vectors = unit_vectors(7, 32, seed=99)[[0, *range(7)]]
    site.add(
        *((name, f"cam0{1 + n % 4}", noon + n) for n, name in enumerate(names)), vectors=vectors
    )
    console.sign_in(site, "search")
    console.prepare()
    console.only_on("2026-06-02")
    console.search()
    console.decide("Confirm", "seen")
    console.decide("Reject", "other 0")
    console.search("Search again from confirmed")
    expect(console.verdict).to_contain_text("Searched with 1 picture and 1 confirmed sighting,")
    expect(console.matches).to_have_count(6)

    console.button("Remove picture 1").click()
    console.search("Search again from confirmed")
    assert (len(site.sent("record")), site.sent("image")) == (1, [])
    expect(console.matches.first.locator(".track")).to_have_text("missed")
    console.page.locator("#route").get_by_role("button", name="Undo for seen").click()
    expect(console.main).to_contain_text("rests on a sighting that you no longer confirm")


def test_searching_again_goes_on_without_a_confirmed_track_that_was_erased(console, site):
    noon = parse_time("2026-06-03T10:00:00Z")
    site.add(*((name, "cam01", noon + n) for n, name in enumerate(("went", "kept", "third"))))
    console.sign_in(site, "search")
    console.prepare()
    console.only_on("2026-06-03")
    console.search()
    for name in ("went", "kept"):
        console.decide("Confirm", name)
    site.erase("went")
    console.search("Search again from confirmed")
    expect(console.verdict).to_contain_text("Searched with 1 picture and 1 confirmed sighting,")
    expect(console.verdict).to_contain_text("left out 1 confirmed sighting that the gallery has")
    marked = console.main.locator("li, tr", has_text="The gallery has since erased this track.")
    expect(marked.locator(".track")).to_have_text(["went"])

    site.erase("kept")
    console.button("Remove picture 1").click()
    console.button("Search again from confirmed").click()
    expect(console.alert).to_contain_text("Every confirmed sighting has been erased")
    console.go("Report")
    expect(marked.locator(".track")).to_have_text(["went", "kept"])


def test_the_next_person_inherits_nothing_unasked(console, site, walk, city):
    open_case(console, site)
    stops = console.page.locator("#route .stops > li")
    console.button("New case").click()
    console.button("Cancel").click()
    console.button("Remove picture 1").click()
    console.add_picture(city.source(0)[0])
    console.button("The same person").click()
    expect(stops).to_have_count(3)

    console.toggle("Where the picture was taken")
    console.field("Camera").select_option("cam01")
    console.fill(Time="2026-06-01T11:30")
    console.add_picture(city.source(9)[0])  # This time both are searched with before one goes.
    console.search()
    console.button("Remove picture 1").click()
    expect(console.dialog).to_contain_text("Is this the same person?")
    for label in ("Camera", "Time"):
        expect(console.field(label)).to_have_value("")
    console.page.keyboard.press("Escape")  # That is no answer.
    uploads = len(site.uploads)
    console.button("Search again from confirmed").click()
    console.button("Start a new case").click()
    expect(stops).to_have_count(0)
    expect(console.pictures).to_have_count(1)
    for label in ("Purpose", "From", "Until"):
        expect(console.field(label)).to_have_value("")
    console.go("Report")
    expect(console.main).to_contain_text("nothing to report")
    assert len(site.uploads) == uploads


def test_the_report_leads_with_what_nobody_has_checked(console, site):
    console.sign_in(site, "search")
    console.edit_replies("search", shortlisting(2, 4))
    console.prepare()
    console.search()
    names = console.matches.locator(".track").all_text_contents()
    console.go("Report")
    lead = console.main.locator(".lead")
    unchecked = console.main.get_by_role("table", name="Still to check").locator(".track")
    expect(lead).to_have_text("2 matches, and 2 more to check")
    expect(console.main).to_contain_text("Nobody has checked 2 matches and 2 more shortlisted")
    expect(unchecked).to_have_text(names[:4])

    def decide(verbs):
        console.go("Search")
        for place, verb in verbs.items():
            console.matches.nth(place).get_by_role("button", name=verb).click()
        console.go("Report")

    decide({0: "Confirm", 1: "Reject", 2: "Reject"})
    expect(lead).to_have_text("1 sighting confirmed, and 1 more to check")
    expect(console.main).to_contain_text("2 tracks rejected. 1 shortlisted track not checked.")
    expect(unchecked).to_have_text(names[3:4])
    decide({0: "Reject", 3: "Reject"})
    expect(lead).to_have_text("No sighting is confirmed, but a search can miss the person")


def test_the_report_prints_and_saves_with_its_proof(console, site, walk, tmp_path):
    open_case(console, site, name="Inspector Morse")
    page, entry = console.page, site.entries("search")[-1]
    console.go("Report")
    console.fill(Notes=HOSTILE)
    report = page.get_by_role("article")

    def check():
        proof = (f"Entry {entry['id']},", entry["hash"], site.gallery.config.fingerprint)
        for text in ("Inspector Morse", "5% false alarms", "1 track rejected", *proof):
            expect(report).to_contain_text(text)
        expect(report).to_contain_text("1 step that nobody could have walked")
        expect(report).to_contain_text("1 Jun 2026, 12:02:05")
        expect(report.get_by_text(HOSTILE, exact=True)).to_have_count(3)
        expect(report.get_by_role("link").first).to_have_text("vms://play?camera=cam01&track=7")
        expect(report.get_by_role("img", name="Map")).to_be_visible()
        expect(report.locator("img")).to_have_js_property("naturalWidth", 64)

    saved = tmp_path / "report.html"
    saved.write_text(console.download("Save as a file"), "utf-8")
    console.field("Include the pictures").uncheck()
    expect(report.locator("img")).to_have_count(0)
    console.field("Include the pictures").check()
    page.emulate_media(media="print")
    check()
    expect(page.get_by_role("button")).to_have_count(0)
    expect(report).not_to_contain_text("unfinished")

    page.goto(saved.as_uri())
    check()
    assert (console.warnings, page.title()) == (["beforeunload"], "Case report")
    assert "cg_" not in saved.read_text("utf-8")
