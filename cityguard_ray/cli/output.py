"""Results go to standard output, and progress to standard error. Users' text is never markup."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import Any, TextIO

from cityguard_ray.progress import OnProgress, Progress

METRICS = {"rank1": "Rank-1", "rank5": "Rank-5", "rank10": "Rank-10", "mAP": "mAP", "mINP": "mINP"}
AIMS = METRICS | {"matched": "matched"}  # What a sweep or a privacy curve can aim at.
_SECONDS_BETWEEN_LINES = 20
_SKIPS_SHOWN, _WARNINGS_SHOWN = 10, 30
_json_stream: ContextVar[TextIO | None] = ContextVar("json_stream", default=None)


@contextmanager
def only_json() -> Iterator[None]:
    """Send whatever a library prints to standard error, and keep standard output for the JSON."""
    token = _json_stream.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _json_stream.reset(token)


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, default=str, allow_nan=False), file=_json_stream.get(), flush=True)


def say(text: str) -> None:
    print(_printable(text), flush=True)


def note(text: str) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


def warn(warnings: Iterable[str]) -> None:
    listed = list(warnings)
    for warning in listed[:_WARNINGS_SHOWN]:
        note(f"Warning: {warning}")
    if len(listed) > _WARNINGS_SHOWN:
        note(f"There are {len(listed) - _WARNINGS_SHOWN} more warnings; --json lists them all.")


def finish(result: Mapping[str, Any], as_json: bool, sentence: str) -> None:
    print_json(result) if as_json else say(sentence)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(_printable(header)), overflow="fold") for header in headers)
    grid = Table(*columns, title=Text(_printable(title)), box=box.SIMPLE, title_justify="left")
    for row in rows:
        grid.add_row(*(Text("" if cell is None else _printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(grid)


def note_skipped(skipped: Sequence[Mapping[str, str]]) -> None:
    for entry in skipped[:_SKIPS_SHOWN]:
        note(f"Skipped {entry['path']}: {entry['reason']}.")
    if len(skipped) > _SKIPS_SHOWN:
        note(f"Skipped {len(skipped) - _SKIPS_SHOWN} more; --json lists them all.")


@contextmanager
def progress() -> Iterator[OnProgress]:
    """Show bars on a terminal, and a line now and then in a log."""
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import progress as bars
    from rich.console import Console

    display = bars.Progress(
        *bars.Progress.get_default_columns(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    tasks: dict[str, bars.TaskID] = {}

    def show(event: Progress) -> None:
        if event.total is None:
            display.console.print(event.stage, markup=False, highlight=False)
            return
        if event.stage not in tasks:
            tasks[event.stage] = display.add_task(event.stage, completed=event.done)
        visible = event.done < event.total
        display.update(tasks[event.stage], completed=event.done, total=event.total, visible=visible)

    with display:
        yield show


class _Lines:
    def __init__(self) -> None:
        self._first, self._began, self._printed = Progress(""), 0.0, 0.0

    def __call__(self, event: Progress) -> None:
        now = time.monotonic()
        if event.total is None:
            note(event.stage)
        elif event.stage != self._first.stage or event.done <= self._first.done:
            self._first, self._began, self._printed = event, now, now
        elif now - self._printed > _SECONDS_BETWEEN_LINES:
            pace = (now - self._began) / (event.done - self._first.done)
            minutes, seconds = divmod(round(pace * (event.total - event.done)), 60)
            note(f"{event.stage}: {event.done}/{event.total}, {minutes}:{seconds:02d} left")
            self._printed = now


def _printable(text: str) -> str:
    """A track name must not be able to steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
