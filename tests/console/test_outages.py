"""Revoked keys, and a service that is slow, hung or down."""

import pytest
from playwright.sync_api import expect

from cityguard_ray.gallery.governance import keys

pytestmark = pytest.mark.system


def stored(console):
    return console.page.evaluate("() => sessionStorage.getItem('key')")


def test_a_key_is_stored_only_once_the_service_has_accepted_it(console, site):
    console.page.goto(site.url)
    console.fill(Key="wröng")
    console.button("Sign in").click()
    expect(console.alert).to_contain_text("unknown or revoked")
    assert stored(console) is None

    console.fail_once("site")
    console.fill(Key=(key := site.key("audit")))
    console.button("Sign in").click()
    expect(console.alert).to_contain_text("cannot be reached")
    assert stored(console) is None
    console.button("Try again").click()
    expect(console.page.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Audit log", "Budget"]
    )
    assert stored(console) == key
    console.button("Sign out").click()
    expect(console.field("Key")).to_be_focused()
    assert (stored(console), console.alert.count()) == (None, 0)


def test_a_revoked_key_ends_the_session_with_a_message_and_leaves_nothing(console, site):
    console.sign_in(site, "search", name="leaver")
    assert "key" not in console.page.url
    console.prepare()
    console.search()
    console.matches.first.get_by_role("button", name="Confirm").click()
    keys.revoke_key(site.gallery, "leaver")
    console.button("Search").click()
    expect(console.alert).to_contain_text("You were signed out, because your key has been revoked")
    expect(console.field("Key")).to_be_focused()
    assert (stored(console), console.page.locator("img, [data-record]").count()) == (None, 0)


def test_a_key_in_the_address_asks_before_it_discards_the_case(console, site):
    console.sign_in(site, "search")
    console.prepare()
    console.search()
    console.matches.first.get_by_role("button", name="Confirm").click()
    console.go("Report")
    own, other = stored(console), site.key("audit")
    console.page.goto(f"{site.url}/#key={other}")
    expect(console.dialog).to_contain_text("The case is kept nowhere else")
    console.button("Cancel").click()
    expect(console.main).to_contain_text("1 sighting confirmed")
    assert (stored(console), console.page.url) == (own, f"{site.url}/#report")

    console.page.goto(f"{site.url}/#key={other}")
    console.button("Sign in").click()
    expect(console.page.get_by_role("heading", level=1)).to_have_text("Audit log")
    assert (stored(console), console.warnings) == (other, [])


def test_a_hung_search_shows_progress_and_has_a_time_limit(timed_console, site):
    (console := timed_console).page.clock.install()
    console.sign_in(site, "search")
    console.prepare()
    held, busy = console.hold("search"), console.main.get_by_text("Searching…")
    console.button("Search").dblclick()
    expect(busy).to_be_in_viewport()
    console.button("Cancel").click()
    expect(busy).to_be_hidden()
    console.button("Search").click()
    console.wait_for(held, 2)
    console.page.clock.fast_forward(30_000)
    expect(console.alert).to_contain_text("did not answer within 30 seconds")
    assert len(held) == 2
    console.page.unroute_all()
    console.search("Try again")
    expect(console.matches).to_have_count(10)


def test_a_proxy_s_own_pages_are_never_taken_for_an_answer(console, site):
    console.sign_in(site, "search")
    console.prepare()
    console.search()
    for status, said in (
        (502, "down or restarting (HTTP 502"),
        (503, "down or restarting (HTTP 503"),
        (200, "Something other than the service answered (HTTP 200"),
        (401, "Something other than the service answered (HTTP 401"),
    ):
        page = {"status": status, "content_type": "text/html", "body": "<h1>nginx</h1>"}
        console.page.route("**/v1/search", lambda r, _, page=page: r.fulfill(**page), times=1)
        console.button("Search").click()
        expect(console.alert).to_contain_text(said)
        expect(console.matches).to_have_count(10)  # The list that was being worked on.
    console.fill(Purpose="corrected")
    console.search("Try again")
    assert site.entries("search")[-1]["purpose"] == "corrected"


def test_a_shard_that_is_down_is_named_in_the_answer_and_the_report(console, site):
    console.sign_in(site, "search")
    console.prepare()
    try:
        site.down.add(0)
        console.search()
        expect(console.verdict).to_contain_text("Part of the gallery did not answer")
        site.down.add(1)
        console.button("Repeat the search").click()
        expect(console.alert).to_contain_text("No shard is answering")
    finally:
        site.down.clear()
        while not console.page.request.get(f"{site.url}/healthz").ok:
            console.page.wait_for_timeout(100)
    console.search("Try again")
    expect(console.verdict).not_to_contain_text("did not answer")
    console.go("Report")
    expect(console.main).to_contain_text("Part of the gallery did not answer search 1,")
