"""How long jobs tell their caller where they are, without knowing about terminals."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`done` of `total` steps of a stage. Without a total, `stage` is a line to show once."""

    stage: str
    done: int = 0
    total: int | None = None


OnProgress = Callable[[Progress], None]


def silent(_: Progress) -> None:
    """Ignore progress."""
