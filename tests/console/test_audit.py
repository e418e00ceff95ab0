"""The audit log's page."""

import csv
import io

import pytest
from playwright.sync_api import expect

from cityguard_ray.gallery.governance import audit
from tests.console.driver import HOSTILE

pytestmark = pytest.mark.system
MANY = 1010  # More than one page of the download.


@pytest.fixture(scope="module")
def busy(site):
    """One key's searches, between another's counts."""
    store = site.gallery.store
    with store.write() as db:
        for number in range(MANY):
            audit.log(store, db, "busy", "search", f'{HOSTILE}\n"{number}"')
            if number % 100 == 0:
                audit.log(store, db, "busy", "flows")
        audit.log(store, db, "sly", "search", "case \u202e411", cameras=["\u202e1"])


def column(console, title):
    return console.page.locator(f"#audit-table td[data-title={title}]")


def test_filters_hold_for_older_entries_and_for_the_download(console, site, busy):
    console.sign_in(site, "officer")
    console.fill(**{"Key's name": "busy"})
    console.field("Action").select_option("search")
    console.button("Filter").click()
    expect(column(console, "What")).to_have_text(["search"] * 50)
    console.button("Show older entries").click()
    expect(column(console, "Who")).to_have_text(["busy"] * 100)
    rows = list(csv.DictReader(io.StringIO(console.download("Download as CSV"))))
    expected = [e for e in reversed(site.entries("search")) if e["actor"] == "busy"]
    assert [row["hash"] for row in rows] == [entry["hash"] for entry in expected]
    assert (len(rows), rows[0]["purpose"]) == (MANY, "'" + expected[0]["purpose"])

    console.fill(**{"Up to entry": str(expected[-2]["id"])})
    console.button("Filter").click()
    expect(column(console, "Entry")).to_have_text([str(e["id"]) for e in expected[-2:]])
    column(console, "Details").locator("summary").first.click()
    expect(console.main.get_by_text(expected[-2]["hash"])).to_be_visible()
    console.fill(Until="2020-01-01T00:00")
    console.button("Filter").click()
    expect(console.main).to_contain_text("No entry meets the filters")
    console.button("Clear").click()
    expect(column(console, "Entry").first).to_have_text(str(site.entries()[-1]["id"]))
    assert console.field("Action").locator("option").all_text_contents()[1:] == sorted(
        audit.ACTIONS
    )


def test_an_override_of_direction_is_spelt_out(console, site, busy):
    console.sign_in(site, "audit")
    console.fill(**{"Key's name": "sly"})
    console.button("Filter").click()
    expect(column(console, "Why")).to_have_text(["case [U+202E]411"])
    assert "\u202e" not in console.main.text_content()


def test_a_slow_link_repeats_no_row_and_an_outage_breaks_no_download(console, site, busy):
    held = console.hold("audit")
    console.sign_in(site, "audit")
    console.wait_for(held, 1)
    console.go("Budget")
    with console.page.expect_event("requestfailed"):  # The first request is called off.
        console.go("Audit log")
    console.wait_for(held, 2)
    held[1].fulfill(status=502, body="Bad gateway")
    expect(console.alert).to_contain_text("HTTP 502")
    expect(console.button("Download as CSV")).to_be_hidden()
    console.page.unroute_all()
    console.button("Try again").click()
    latest = site.entries()[-1]["id"]
    expect(column(console, "Entry")).to_have_text([str(latest - n) for n in range(50)])

    console.page.route("**/v1/audit*csv*", lambda route: route.abort(), times=1)
    console.button("Download as CSV").click()
    expect(console.alert).to_contain_text("cannot be reached")
    assert len(list(csv.DictReader(io.StringIO(console.download("Try again"))))) == latest
