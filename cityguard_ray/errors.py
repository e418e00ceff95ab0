"""These are the failures that a user can remedy.

Each message names the cause and the remedy.

A message names an argument as Python does, in backticks: `resume=True`, `protocol="III"`, or
`out=...` for any value. It is plain text, so it can be wrapped, stored or sent from a worker. The
command line prints it through `with_flags`.
"""

import re
from collections.abc import Iterable

_ARGUMENT = re.compile(r'`([a-z][a-z0-9_]*)=(True|False|\.\.\.|[0-9.]+|"[^"`]*")`')
_FLAGS = {"conditions": "under", "pins": "pin", "start_from": "from", "store_url": "store"}


class CityGuardError(Exception):
    """This failure is reported without a traceback."""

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


def with_flags(message: str) -> str:
    """Turn each argument into its flag: `start_from=...` into --from."""

    def flag(argument: re.Match[str]) -> str:
        name, value = _FLAGS.get(argument[1], argument[1]).replace("_", "-"), argument[2]
        if value in ("True", "...", "False"):
            return f"--no-{name}" if value == "False" else f"--{name}"
        return f"--{name} " + value.strip('"')

    return _ARGUMENT.sub(flag, message)


def some_of(names: Iterable[object], limit: int = 5) -> str:
    """Quote the first few names for a message, and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest
