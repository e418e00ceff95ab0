import time
from itertools import count

import pytest

from cityguard_ray.gallery.records import Track

# For the store's contract: whatever rests on its transactions, locks, types or migrations.
on_both_stores = pytest.mark.parametrize(
    "new_store", ["sqlite", pytest.param("postgresql", marks=pytest.mark.system)], indirect=True
)


@pytest.fixture
def new_store(request):
    """Gives the `--store` of a new gallery, which here is SQLite unless a test asks for both."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return lambda: None
    return request.getfixturevalue("postgres").new_database


class Clock:
    def __init__(self):
        self.now, self._numbers = time.time(), count()

    def move(self, days=0, hours=0):
        self.now += 86_400 * days + 3600 * hours

    def tracks(self, size):
        """New ones, seen just now."""
        return [Track(f"seen-{next(self._numbers)}", "gate", self.now, "") for _ in range(size)]


@pytest.fixture
def clock(monkeypatch):
    """The machine's clock, which stands still until it is moved."""
    made = Clock()
    monkeypatch.setattr(time, "time", lambda: made.now)
    return made
