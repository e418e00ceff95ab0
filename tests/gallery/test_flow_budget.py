"""The budget of each moment, series, and the counts that are kept."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest

from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.errors import BudgetError, InputError
from cityguard_ray.gallery import camera_status, records
from cityguard_ray.gallery.flows import FlowQuery, flow_series, private_flows, released_flows
from cityguard_ray.gallery.flows.query import periods_of, window_of
from cityguard_ray.gallery.folder import DAY, StoredGallery
from cityguard_ray.gallery.governance import flow_budget, keys, ledger
from cityguard_ray.gallery.governance.flow_budget import Window
from cityguard_ray.gallery.info import gallery_info
from cityguard_ray.gallery.upkeep import backup, changes, restore, retention
from tests.builders import logged, unit_vectors
from tests.gallery.conftest import on_both_stores

SHARP = 1000  # An ε whose noise is zero.


def ask(since, until, epsilon=1, **terms):
    return FlowQuery(since, until, epsilon, (("a", "b"),), 0.99, **terms)


def walk(gallery, start, people, cameras="ab"):
    """They leave the first camera a second apart, and take a minute to the second."""
    for camera, delay in zip(cameras, (0, 60), strict=True):
        seen = [records.Track(f"{start}-{n}", camera, start + delay + n, "") for n in range(people)]
        assert set(records.add(gallery, seen, unit_vectors(people, seed=int(start)))) == {"new"}


def counts(series):
    return [table["flows"][0]["count"] for table in series["periods"]]


def spent(gallery, since, until):
    with gallery.store.read() as db:
        return flow_budget.spent(gallery, db, Window(since, until))


def new_key(gallery, name, role="aggregate", **terms):
    return keys.authenticate(gallery, keys.create_key(gallery, name, role, **terms))


def test_every_day_can_be_counted_by_a_default_key(bare_gallery):
    gallery = bare_gallery(mechanism="none")
    key = new_key(gallery, "daily")
    for day in range(25):
        private_flows(gallery, ask(day * DAY, (day + 1) * DAY), key)
    assert gallery_info(gallery)["flows_spent"] == keys.budget_of(gallery, key)["spent"] == 1
    private_flows(gallery, ask(0, 25 * DAY, 9), key)
    with pytest.raises(BudgetError, match=r"1970-01-25T23:59:59Z.*spent ε = 10 "):
        private_flows(gallery, ask(25 * DAY - 1, 26 * DAY, 0.01))
    private_flows(gallery, ask(25 * DAY, 26 * DAY, 10), key)


@on_both_stores
def test_overlapping_windows_are_refused_exactly_where_a_moment_would_overspend(bare_gallery):
    gallery, rng = bare_gallery(mechanism="none"), np.random.default_rng(0)
    askers = [None, new_key(gallery, "Desk 1", budget=4), new_key(gallery, "desk 1", budget=6)]
    paid, limits, refused = np.zeros((3, 30)), (np.inf, 4, 6), 0
    for _ in range(60):
        since, who, epsilon = rng.integers(24), rng.integers(3), int(rng.integers(1, 4))
        until, after = since + rng.integers(1, 7), paid.copy()
        after[who, since:until] += epsilon
        query = ask(since, until, epsilon, recount=True)
        if after.sum(axis=0).max() <= 10 and after[who].max() <= limits[who]:
            private_flows(gallery, query, askers[who])
            paid = after
        else:
            refused += 1
            with pytest.raises(BudgetError):
                private_flows(gallery, query, askers[who])
    assert 10 < refused < 50
    assert [spent(gallery, at, at + 1) for at in range(30)] == paid.sum(axis=0).tolist()
    assert [keys.budget_of(gallery, key)["spent"] for key in askers[1:]] == [*paid[1:].max(axis=1)]


def test_a_count_reads_only_the_time_that_it_pays_for(bare_gallery, clock):
    gallery, now = bare_gallery(mechanism="none", flow_budget=SHARP), round(clock.now)
    walk(gallery, now - 60, 3)  # The first arrives on the stroke.
    untimed = [records.Track("untimed", camera, None, "") for camera in "ab"]
    records.add(gallery, untimed, unit_vectors(1)[[0, 0]])
    assert private_flows(gallery, ask(0, now, SHARP))["flows"][0]["count"] == 0
    clock.move(hours=1)
    assert private_flows(gallery, ask(now, now + 99 * DAY, SHARP))["flows"][0]["count"] == 0
    assert (spent(gallery, now, now + 1), spent(gallery, now + 2 * DAY, now + 9 * DAY)) == (
        SHARP,
        0,
    )


def test_a_series_costs_one_table_and_outlives_its_records(bare_gallery, clock):
    gallery = bare_gallery(mechanism="none", flow_budget=SHARP, retention_days=4)
    start = round(clock.now) - 3 * DAY - 10
    for day, people in enumerate((5, 9, 2)):
        walk(gallery, start + day * DAY + 600, people)
    week = ask(start, start + 7 * DAY, SHARP)
    first = flow_series(gallery, week, "1d")
    assert counts(first) == [5, 9, 2]
    assert "have not ended" in first["warnings"][-1]
    walk(gallery, round(clock.now), 4)
    clock.move(days=1)
    assert counts(flow_series(gallery, week, "1d")) == [5, 9, 2, 4]
    assert [entry["periods"] for entry in logged(gallery, "flows")] == [3, 1]

    clock.move(days=30)
    retention.confirm_clock(gallery)
    assert changes.clean_up(gallery) == 40
    late = flow_series(gallery, replace(week, recount=True), "1d")
    assert late["periods"][:3] == first["periods"]
    assert "3 period(s) expired" in late["warnings"][-1]
    assert private_flows(gallery, ask(start, start + DAY, SHARP))["flows"][0]["count"] == 5
    assert counts(released_flows(gallery, Window(since=start + DAY))) == [9, 2, 4]
    with pytest.raises(InputError, match="not asked in time"):
        flow_series(gallery, replace(week, epsilon=1), "1d")


def test_late_footage_needs_a_recount_and_a_key_that_only_counts_hears_nothing_of_it(
    bare_gallery, clock
):
    gallery, start = bare_gallery(mechanism="none", flow_budget=2 * SHARP), round(clock.now) - 3600
    hour = ask(start, start + 3000, SHARP)
    camera_status.report(gallery, "b", read=(start, start + 60), pace="falling-behind")
    assert "Footage" not in str(private_flows(gallery, hour, new_key(gallery, "planning")))
    walk(gallery, start + 900, 6)
    camera_status.report(gallery, "b", read=(start, clock.now), pace="keeping-up")
    stale, fresh = (private_flows(gallery, replace(hour, recount=each)) for each in (False, True))
    assert (stale["flows"][0]["count"], fresh["flows"][0]["count"]) == (0, 6)
    assert ["Footage of 'b'" in str(each["warnings"]) for each in (stale, fresh)] == [True, False]
    clock.move(hours=1)
    assert private_flows(gallery, hour) == fresh
    assert counts(released_flows(gallery, Window())) == [0, 6]


def test_a_period_that_was_counted_before_its_end_is_counted_again(bare_gallery, clock):
    gallery, start = bare_gallery(mechanism="none", flow_budget=3 * SHARP), round(clock.now) - 60
    hour = ask(start, start + 3600, SHARP)
    early = private_flows(gallery, hour)
    with pytest.raises(InputError, match="first period ends"):
        flow_series(gallery, hour, "1h")
    clock.move(hours=2)
    walk(gallery, start + 900, 6)
    assert private_flows(gallery, hour) == early
    assert counts(flow_series(gallery, hour, "1h")) == [6]


def test_what_an_older_format_spent_binds_all_time_up_to_its_first_count(bare_gallery, clock):
    gallery, now = bare_gallery(mechanism="none"), clock.now
    with gallery.store.write() as db:
        ledger.set_entries(db, {"flows": ledger.Entry(10)})
    assert gallery_info(gallery)["flows_spent"] == 10
    for since in (0, now - 60):
        with pytest.raises(BudgetError):
            private_flows(gallery, ask(since, since + 60))
    clock.move(days=3)
    with pytest.raises(BudgetError):  # A record could be dated a day ahead.
        private_flows(gallery, ask(now + DAY, now + 2 * DAY))
    private_flows(gallery, ask(now + 2 * DAY, now + 3 * DAY, 10))


def test_a_restore_forgets_no_window_and_without_a_journal_only_later_days_are_free(
    bare_gallery, clock, tmp_path
):
    gallery = bare_gallery(mechanism="none")
    kept = private_flows(gallery, ask(0, DAY, 4))
    backup.back_up(gallery, tmp_path / "backup")
    flow_series(gallery, ask(DAY / 2, 3 * DAY, 5), "1h")
    shutil.copy(gallery.path / "journal", tmp_path / "journal")
    for name, journal, used in (("a", tmp_path / "journal", [9, 5, 0]), ("b", None, [10] * 3)):
        restore.restore(tmp_path / "backup", tmp_path / name, journal)
        restored = StoredGallery.open(tmp_path / name)
        assert [spent(restored, day * DAY, (day + 1) * DAY) for day in (0, 2, 3)] == used
        assert spent(restored, clock.now + 2 * DAY, clock.now + 3 * DAY) == 0
        assert private_flows(restored, ask(0, DAY, 4)) == kept
        restored.store.close()


def test_days_follow_the_zone_s_clocks_and_hours_do_not():
    window = window_of("2026-10-24", "2026-10-26 06:00", "Europe/Berlin")
    assert window.since == parse_time("2026-10-23T22:00Z")
    days, hours = (periods_of(window, every, "Europe/Berlin") for every in ("1d", "1h"))
    assert [(until - since) / 3600 for since, until in days] == [24, 25, 6]
    assert [until - since for since, until in hours] == [3600] * 55
    for time, problem in (("2026-10-25 02:30", "repeated"), ("2026-03-29 02:30", "skipped")):
        with pytest.raises(InputError, match=problem):
            window_of(time, None, "Europe/Berlin")
    for every, problem in (("15m", "1h or 1d"), ("0h", "1h or 1d"), ("1h", "10,000 periods")):
        with pytest.raises(InputError, match=problem):
            periods_of(Window(0, 1e9), every, "UTC")


def test_the_command_writes_a_series_as_csv_and_lists_it_later(bare_gallery, cli, tmp_path):
    gallery, file = bare_gallery(mechanism="none", flow_budget=SHARP), tmp_path / "counts.csv"
    walk(gallery, parse_time("2026-05-04T07:10Z"), 7, ("=gate", "yard"))
    flows = ["gallery", "flows", gallery.path]
    question = [*flows, "--since", "2026-05-04 08:00", "--until", "2026-05-04 10:00"]
    question += ["--zone", "Europe/Berlin", "--epsilon", SHARP, "--pair", "=gate>yard"]
    question += ["--threshold", 0.99, "--every", "1h", "--csv", file]
    series = cli(*question)
    rows = csv.DictReader(file.read_text("utf-8-sig").splitlines())
    assert [(row["since"], row["from"], row["count"]) for row in rows] == [
        ("2026-05-04T06:00:00Z", "'=gate", "0"),
        ("2026-05-04T07:00:00Z", "'=gate", "7"),
    ]
    assert "--overwrite" in cli(*question, status=2)["error"]
    assert cli(*flows, "--released")["periods"] == series["periods"]
    assert "could be zero" in cli(*flows, "--released", as_json=False)
    for wrong in ((), ("--released", "--epsilon", 1)):
        cli(*flows, *wrong, status=2)
