"""The failures that a user can remedy. Each message names the cause and the remedy."""

from collections.abc import Iterable


class CityGuardError(Exception):
    """A failure that is reported without a traceback."""

    exit_status = 1


class InputError(CityGuardError, ValueError):
    """A file, setting or argument cannot be used."""

    exit_status = 2


class TooLargeError(InputError):
    """An input is over one of the stated limits."""


class ConflictError(InputError):
    """Going on would replace something that the user stored."""


class NotFoundError(InputError):
    """A named track or key does not exist."""


class BudgetError(CityGuardError):
    """A release would spend more privacy than its budget holds."""

    exit_status = 3


def some_of(names: Iterable[object], limit: int = 5) -> str:
    """Quote the first few names for a message, and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest
