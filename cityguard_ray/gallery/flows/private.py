"""Releasing counts: each period's table is charged and kept before it is returned.

A question that was answered gets the kept table, and so neither pays again nor draws fresh noise.
Every refusal before the matching comes from the settings, the clock and earlier questions.
"""

import time
from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

from sqlalchemy import Connection

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError, TooLargeError, some_of
from cityguard_ray.gallery import camera_status
from cityguard_ray.gallery.documents import FlowReply, FlowSeries, FlowTable
from cityguard_ray.gallery.flows import released
from cityguard_ray.gallery.flows.counting import LEAST_FOUND, Tally
from cityguard_ray.gallery.flows.query import FlowQuery, periods_of
from cityguard_ray.gallery.flows.released import Released
from cityguard_ray.gallery.folder import DAY, StoredGallery
from cityguard_ray.gallery.governance import audit, flow_budget
from cityguard_ray.gallery.governance.flow_budget import Window
from cityguard_ray.gallery.governance.keys import Key, actor_of
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text

MAX_COUNTS = 500_000


def private_flows(
    gallery: StoredGallery,
    query: FlowQuery,
    key: Key | None = None,
    purpose: str = "",
    actor: str | None = None,
) -> FlowReply:
    """Count one period, and charge its tracks the query's ε.

    Raises:
        InputError: The question is wrong, or its period has expired and was never counted.
        BudgetError: Some moment of the period has too little ε left.
    """
    request = _Request(gallery, query, key, purpose, actor)
    if not (tables := request.answer([query.window])):
        raise _expired(gallery)
    table = _shown(tables[0], query, key)
    left_out, notes = request.left_out(tables)
    return {**table, "left_out": left_out, "warnings": table["warnings"] + notes}


def flow_series(
    gallery: StoredGallery,
    query: FlowQuery,
    every: str,
    zone: str = "UTC",
    key: Key | None = None,
    purpose: str = "",
    actor: str | None = None,
) -> FlowSeries:
    """Count each hour or day that has ended. A track lies in one of them, and so pays ε once.

    Periods that this question has counted before are free, even once their records have expired.
    """
    request = _Request(gallery, query, key, purpose, actor, every)
    periods = periods_of(query.window, every, zone)
    if not (ended := [period for period in periods if period.until <= request.now]):
        raise InputError(
            f"The first period ends at {format_time(periods[0].until)}, which is in the future. "
            "Nothing was charged. To count it so far, leave out `every`."
        )
    if not (tables := request.answer(ended)):
        raise _expired(gallery)
    left_out, notes = request.left_out(tables)
    if len(ended) < len(periods):
        notes.append(
            f"Periods from {format_time(ended[-1].until)} on have not ended, and are left out."
        )
    if missing := len(ended) - len(tables):
        notes.append(f"{missing:,} period(s) expired before this was asked, and are left out.")
    return _series([_shown(each, query, key) for each in tables], left_out, notes)


def released_flows(
    gallery: StoredGallery,
    window: Window,
    key: Key | None = None,
    purpose: str = "",
    actor: str | None = None,
) -> FlowSeries:
    """Return every table that was ever released for a period within this window. It costs no ε."""
    store, detail = gallery.store, {"repeat": True, **_period(window)}
    _require_purpose(purpose)
    with store.read() as db:
        tables = released.find(store, db, window)
    with store.write() as db:
        audit.log(store, db, actor_of(key, actor), "flows", purpose, **detail)
    return _series([_shown(each, None, key) for each in tables], [], [])


class _Request:
    def __init__(
        self,
        gallery: StoredGallery,
        query: FlowQuery,
        key: Key | None,
        purpose: str,
        actor: str | None,
        every: str | None = None,
    ) -> None:
        gallery.store.refresh()
        _require_purpose(purpose)
        self._gallery, self._query, self._key, self._every = gallery, query, key, every
        self._actor, self._purpose = actor_of(key, actor), purpose
        self.now, self._cutoff = time.time(), gallery.retention_cutoff
        if query.since >= self.now:
            raise InputError(
                f"The period starts in the future, at {format_time(query.since)}. Nothing was "
                "charged. Check its year and time zone."
            )
        self._tally = Tally(gallery, query)
        self._question = gallery.store.keyed_hash("flows", query.terms())
        self._routes = gallery.store.keyed_hash("routes", sorted(map(astuple, self._tally.routes)))

    def answer(self, periods: Sequence[Window]) -> list[Released]:
        """Return a table for each period that has a kept one or can still be counted."""
        gallery, store, epsilon = self._gallery, self._gallery.store, self._query.epsilon
        if len(periods) * len(self._tally.routes) > MAX_COUNTS:
            raise TooLargeError(f"That is over {MAX_COUNTS:,} counts. Ask for fewer at once.")
        flow_budget.carry_over(gallery)
        with store.read() as db:
            kept, horizon = self._kept(db), flow_budget.horizon(db)
            # What lies beyond the horizon is neither read nor charged.
            owed = {
                period: Window(period.since, min(period.until, horizon))
                for period in periods
                if period not in kept and self._is_held(period)
            }
            if owed:
                flow_budget.require_funds(gallery, db, self._key, [*owed.values()], epsilon)
        if not (owed or kept.keys() & periods):
            return []
        # A draw that is never committed is never seen, so it may be made outside the lock.
        drawn = {period: self._count(period, read) for period, read in owed.items()}
        with store.write() as db:
            kept = self._kept(db) | kept
            if new := [period for period in owed if period not in kept]:
                flow_budget.charge(gallery, db, self._key, [owed[p] for p in new], epsilon)
                released.keep(store, db, self._question, [drawn[period] for period in new])
            self._log(db, len(new))
        tables = drawn | kept
        return [tables[period] for period in periods if period in tables]

    def left_out(self, tables: Sequence[Released]) -> tuple[list[list[str]], list[str]]:
        """Return the pairs that a default choice did not count, and a warning that names them."""
        if self._query.pairs:
            return [], []
        counted = {(flow["from"], flow["to"]) for flow in tables[-1].table["flows"]}
        pairs, total = self._tally.streets.left_out(counted)
        if not pairs:
            return [], []
        names = ", ".join(f"{start} to {end}" for start, end in pairs[:6])
        rest = f" and {total - 6:,} more" if total > 6 else ""
        note = (
            f"Pairs that are neither neighbours nor known routes were not counted: {names}{rest}. "
            "To count one, name the pairs."
        )
        return [list(pair) for pair in pairs], [note]

    def _is_held(self, period: Window) -> bool:
        """A part of a period would look like a dip in a series, so there it is not counted."""
        return period.since >= self._cutoff if self._every else period.until > self._cutoff

    def _kept(self, db: Connection) -> dict[Window, Released]:
        found = released.find(self._gallery.store, db, self._query.window, self._question)
        return {each.window: each for each in found if self._stands(each)}

    def _stands(self, kept: Released) -> bool:
        if not kept.complete and self._every:
            return False
        if kept.complete and kept.window.since < self._cutoff:
            return True  # Some of its records have expired, so a new count would be worse.
        if self._query.recount or kept.routes != self._routes:
            return False
        return kept.complete or self.now < kept.counted + DAY or not self._is_held(kept.window)

    def _count(self, period: Window, read: Window) -> Released:
        config, flows = self._gallery.config, self._tally.noised(read)
        warnings = {
            "The period had not ended. Repeating this question gives the same counts, for a day.": (
                period.until > self.now
            ),
            "The period starts before the retention period does, and that part is not counted.": (
                period.since < self._cutoff
            ),
            "The gallery has no camera map, so the names were not checked. A wrong one counts 0.": (
                not config.camera_map and self._query.pairs
            ),
            "The model has no held-out scores, so there may be more chance matches than stated.": (
                not all(model.record_scores for model in config.models)
            ),
            "A crossing whose two tracks were added under different models is not counted.": (
                len(config.models) > 1
            ),
            "Too few crossings can be matched to correct for the rest, so some counts are low.": (
                any(flow["found"] <= LEAST_FOUND for flow in flows)
            ),
        }
        table = FlowTable(
            since=str(format_time(period.since)),
            until=str(format_time(period.until)),
            epsilon=float(self._query.epsilon),
            sensitivity=self._tally.sensitivity,
            counted=str(format_time(round(self.now))),
            flows=sorted(flows, key=lambda flow: (flow["from"], flow["to"])),
            warnings=[warning for warning, holds in warnings.items() if holds],
        )
        unread = camera_status.unread(self._gallery, period.since, min(period.until, self.now))
        return Released(period, self.now, self._routes, table, sorted(unread & self._tally.cameras))

    def _log(self, db: Connection, charged: int) -> None:
        detail: dict[str, Any] = {"epsilon": self._query.epsilon} if charged else {"repeat": True}
        detail |= _period(self._query.window)
        detail["pairs"] = sorted([route.start, route.end] for route in self._tally.routes)
        if self._every:
            detail |= {"every": self._every, "periods": charged}
        audit.log(self._gallery.store, db, self._actor, "flows", self._purpose, **detail)


def _shown(kept: Released, query: FlowQuery | None, key: Key | None) -> FlowTable:
    """A camera's lag grows with the people in view, so a key that only counts is not told of it."""
    places = {pair: place for place, pair in enumerate(dict.fromkeys(query.pairs if query else ()))}
    flows = sorted(kept.table["flows"], key=lambda flow: places.get((flow["from"], flow["to"]), 0))
    warnings = list(kept.table["warnings"])
    if kept.unread and (key is None or key.role == "admin"):
        warnings.append(
            f"Footage of {some_of(kept.unread)} had a gap or was still being read, so counts may "
            "be low. Once it is added, ask with `recount=True`."
        )
    return {**kept.table, "flows": flows, "warnings": warnings}


def _series(tables: list[FlowTable], left_out: list[list[str]], notes: list[str]) -> FlowSeries:
    warnings = dict.fromkeys(warning for table in tables for warning in table["warnings"])
    return FlowSeries(periods=tables, left_out=left_out, warnings=[*warnings, *notes])


def _period(window: Window) -> dict[str, str | None]:
    return {name: format_time(at) for name, at in window._asdict().items() if abs(at) < 1e11}


def _require_purpose(purpose: str) -> None:
    if purpose:
        checked_text(purpose, "purpose", MAX_PURPOSE)


def _expired(gallery: StoredGallery) -> InputError:
    return InputError(
        f"The gallery keeps nothing from before {format_time(gallery.retention_cutoff)}, and this "
        "question was not asked in time. Nothing was charged. Ask for a later period, or list the "
        "counts that were released."
    )
