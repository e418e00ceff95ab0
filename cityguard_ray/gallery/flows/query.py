"""A question for counts, and the periods that it falls into."""

import math
import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from cityguard_ray.data.parsing.times import instants, parse_moment, parse_zone
from cityguard_ray.errors import InputError, TooLargeError
from cityguard_ray.gallery.governance.flow_budget import Window
from cityguard_ray.gallery.names import checked_text
from cityguard_ray.privacy.checks import require_epsilon

MAX_ROUTES = 10_000
MAX_PERIODS = 10_000


@dataclass(frozen=True)
class FlowQuery:
    """A flow query says what to count.

    Attributes:
        since: The start, in epoch seconds.
        until: The end, which is left out.
        epsilon: What the counts cost each track in that time.
        pairs: The cameras, from and to. By default they come from the map and the transit prior.
        threshold: The least cosine of a crossing. By default 1% of impostors pass it.
        max_seconds: The longest crossing. By default it is a slow walk.
        recount: Whether to count and pay again where this question has been answered.
    """

    since: float
    until: float
    epsilon: float
    pairs: tuple[tuple[str, str], ...] = ()
    threshold: float | None = None
    max_seconds: float | None = None
    recount: bool = False

    def __post_init__(self) -> None:
        require_epsilon(self.epsilon)
        if not -math.inf < self.since < self.until < math.inf:
            raise InputError("since must be earlier than until.")
        if len(self.pairs) > MAX_ROUTES or any(start == end for start, end in self.pairs):
            raise InputError(f"Name at most {MAX_ROUTES} pairs, each of two different cameras.")
        if self.threshold is not None and not -1 <= self.threshold <= 1:
            raise InputError(f"threshold is {self.threshold}. A cosine lies from -1 to 1.")
        if self.max_seconds is not None and not 0 < self.max_seconds < math.inf:
            raise InputError(
                f"max_seconds is {self.max_seconds}. It must be finite and above zero."
            )

    @property
    def window(self) -> Window:
        return Window(float(self.since), float(self.until))

    def terms(self) -> list[object]:
        """Return all that the question says apart from its time, however it was written."""
        numbers = self.epsilon, self.threshold, self.max_seconds
        return [sorted(set(self.pairs)), *(None if n is None else float(n) for n in numbers)]


def window_of(since: object, until: object, zone: str = "UTC") -> Window:
    """Read two times, either of which may be None. One without a zone is in the one given."""
    window = Window(
        -math.inf if since is None else _moment(since, "since", zone),
        math.inf if until is None else _moment(until, "until", zone),
    )
    if window.since >= window.until:
        raise InputError("since must be earlier than until.")
    return window


def periods_of(window: Window, every: str, zone: str) -> list[Window]:
    """Cut a window into hours or days from its start. The last period may be shorter.

    Days follow the zone's clocks, so one has 23 or 25 hours when summer time changes.
    """
    if not (found := re.fullmatch(r"([1-9]\d{0,2})([hd])", every)):
        raise InputError(f"every is {every!r:.40}. Give whole hours or days, such as 1h or 1d.")
    first = datetime.fromtimestamp(window.since, parse_zone(zone))
    size, edges = int(found[1]), [window.since]
    while edges[-1] < window.until:
        if len(edges) > MAX_PERIODS:
            raise TooLargeError(f"That is over {MAX_PERIODS:,} periods. Ask for a shorter time.")
        steps = size * len(edges)
        if found[2] == "h":
            edges.append(window.since + 3600 * steps)
        else:
            edges.append((first + timedelta(days=steps)).timestamp())
    ends = [*edges[1:-1], window.until]
    return [Window(start, end) for start, end in zip(edges, ends, strict=False) if start < end]


def _moment(given: object, field: str, zone: str) -> float:
    clocks = parse_zone(checked_text(zone, "zone", 100))
    try:
        moment = parse_moment(checked_text(str(given), field, 100))
    except InputError as error:
        raise InputError(f"{field}: {error}") from None
    if len(found := [moment] if isinstance(moment, float) else instants(moment, clocks)) != 1:
        raise InputError(
            f"{field}: Clocks in {zone} {'repeated' if found else 'skipped'} {moment}. Write it "
            "with its offset, such as +02:00."
        )
    return found[0]
