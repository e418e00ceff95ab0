"""Long jobs tell their caller where they are, without knowing about terminals."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """A stage has `done` of its `total` steps. Without a total, it is a line to show."""

    stage: str
    done: int = 0
    total: int | None = None


OnProgress = Callable[[Progress], None]


def silent(_: Progress) -> None:
    """Ignore progress."""
