"""Flow counts, their errors and their budget."""

import csv

import pytest
from playwright.sync_api import expect

from cityguard_ray.gallery.flows import released
from tests.console.driver import HOSTILE

pytestmark = pytest.mark.system
DAY = {"From": "2026-05-04T00:00", "Until": "2026-05-05T00:00"}


def count(console, epsilon):
    console.fill(**DAY, **{"ε to spend": str(epsilon)})
    console.button("Count").click()


def test_a_count_within_its_error_is_marked_in_the_table_and_on_the_map(console, site):
    def edit(reply):
        cases = [(30, 4, 2), (9, 4, 4), (6, None, None), (5, None, None)]
        for flow, (people, chance, error) in zip(reply["flows"], cases, strict=False):
            flow.update(count=people, error=5, chance=chance, matching_error=error)
        del reply["flows"][4:]

    console.sign_in(site, "aggregate")
    console.edit_replies("flows", edit)
    count(console, 1)
    expect(console.page.get_by_text("2 of 4 counts stand out from zero")).to_be_focused()
    table, chart = console.page.locator("#flow-table tbody"), console.page.locator("#flow-map")
    expect(table.locator(".number")).to_contain_text(["30 ± 7", "6 ± 5", "9 ± 9", "5 ± 5"])
    expect(table.locator(".range")).to_have_text(["Stands out"] * 2 + ["Could be zero"] * 2)
    for kind in ("flow", "within"):
        expect(chart.get_by_role("img").locator(f".arrow.{kind} path")).to_have_count(2)
    expect(chart.get_by_role("listitem")).to_contain_text(["widest is 30 people", "Could be zero"])


def test_a_slow_answer_is_drawn_though_the_user_was_on_another_page(console, site):
    console.sign_in(site, "aggregate")
    held = console.hold("flows")
    count(console, 1.5)  # Tests share a gallery, where a question that was asked before is free.
    expect(console.main).to_contain_text("Counting…")
    console.go("Budget")
    held[0].continue_()
    expect(console.page.locator("#flow-table")).to_be_attached()
    console.go("Flows")
    expect(console.page.locator("#flow-map .camera")).to_have_count(4)
    console.go("Budget")
    expect(console.main.get_by_role("meter", name="ε spent", exact=True)).to_have_attribute(
        "value", "1.5"
    )


def test_a_key_that_has_spent_its_budget_is_told_to_get_another(console, site):
    console.sign_in(site, "aggregate", budget=2)
    console.fail_once("flows")
    count(console, 2)
    console.fill(Purpose="corrected")
    console.button("Try again").click()
    expect(console.page.locator("#flow-budget")).to_contain_text("All of your key's budget")
    assert site.entries("flows")[-1]["purpose"] == "corrected"
    count(console, 0.5)
    expect(console.alert).to_contain_text("Ask your operator for a new key.")


def test_pairs_without_a_map_and_advice_as_the_gallery_s_budget_runs_out(console, bare_site):
    console.sign_in(bare_site, "admin")
    console.go("Flows")
    console.toggle("Matching")
    console.fill(**{"Least similarity": "0.5"})  # This gallery has no threshold of its own.
    count(console, 9.7)
    expect(console.field("From camera")).to_be_focused()
    for start, end in (("door", "yard"), ("yard", "door")):
        console.field("From camera").select_option(start)
        console.field("To camera").select_option(end)
        console.button("Add another pair").click()
    count(console, 9.7)
    expect(console.page.locator("#flow-table tbody tr")).to_have_count(2)
    expect(console.page.locator("#flow-map")).to_have_text("This gallery has no camera map.")

    count(console, 1)
    expect(console.alert).to_contain_text("ε = 0.3 of 10 is left")
    console.button("Count with ε = 0.3").click()
    expect(console.main).to_contain_text("at ε = 0.3.")
    count(console, 0.1)
    expect(console.alert).to_contain_text("Other times have budgets of their own")
    expect(console.alert.get_by_role("button")).to_have_count(0)
    count(console, 9.7)  # The advice that is left: a repeat is free.
    expect(console.main).to_contain_text("at ε = 9.7.")
    console.fill(Until="2026-05-06T00:00", From="2026-05-05T00:00")
    expect(console.page.locator("#flow-budget")).to_contain_text("ε = 10 of 10 is left")


def test_a_series_is_drawn_for_each_pair_and_saved_as_csv(console, site):
    def edit(reply):
        del reply["periods"][2]
        for table, people in zip(reply["periods"], (50, 90, 0), strict=True):
            for flow in table["flows"]:
                flow.update(count=0, error=5, matching_error=0)
            table["flows"][-1].update({"count": people, "from": HOSTILE})

    console.sign_in(site, "aggregate")
    console.edit_replies("flows/series", edit)
    console.fill(From="2026-03-27T00:00", Until="2026-03-31T00:00")
    console.field("Count for").select_option("Each day")
    console.button("Count").click()
    busiest = console.page.locator("#flow-series section").first
    expect(busiest).to_contain_text(f"{HOSTILE} to")
    expect(busiest).to_contain_text("At most 90 ± 5, from 28 Mar 2026, 00:00:00")
    assert busiest.locator(".steps").get_attribute("d").count("M") == 2  # A day is missing.
    rows = list(csv.DictReader(console.download("Save as CSV").splitlines()))
    assert list(rows[0]) == list(released.COLUMNS)
    assert [(row["since"], row["count"]) for row in rows if row["from"] == f"'{HOSTILE}"] == [
        ("2026-03-26T23:00:00Z", "50"),
        ("2026-03-27T23:00:00Z", "90"),
        ("2026-03-29T22:00:00Z", "0"),
    ]


def test_the_balance_follows_a_count_that_was_cancelled_too_late(console, site):
    console.sign_in(site, "aggregate", budget=5)
    held, balance = console.hold("flows"), console.page.locator("#flow-budget")
    count(console, 3)
    expect(balance).to_contain_text("ε = 5 of 5 is left")
    console.wait_for(held, 1)
    assert held[0].fetch().ok
    console.button("Cancel").click()
    expect(balance).to_contain_text("ε = 2 of 5 is left", timeout=3000)
