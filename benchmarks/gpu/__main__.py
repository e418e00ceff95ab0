"""Runs the GPU tests, and times training, embedding and search. It needs no network and no data.

Each part is a process with a share of the time, so one that hangs or fails costs only its own rows.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

# Each part's weight in the time that is left when it starts.
PARTS = {"tests": 5, "waiting": 2, "training": 4, "embedding": 2, "search": 2, "compile": 4}
_ROOT = Path(__file__).parents[2]
_GRACE_SECONDS = 5


def main(
    only: Annotated[list[str] | None, typer.Option(help=", ".join(PARTS))] = None,
    seconds: Annotated[int, typer.Option(min=60, help="For all parts together.")] = 580,
) -> None:
    """Prints Markdown tables. The exit status is 1 if a part failed or ran out of time."""
    if unknown := set(only or ()) - set(PARTS):
        raise typer.BadParameter(f"Unknown part {unknown.pop()!r}.")
    names, end = [name for name in PARTS if name in (only or PARTS)], time.monotonic() + seconds
    problems = {}
    with tempfile.TemporaryDirectory() as scratch:
        for place, name in enumerate(names):
            share = PARTS[name] / sum(PARTS[later] for later in names[place:])
            limit = share * (end - time.monotonic()) - _GRACE_SECONDS
            print(f"\n## {name.capitalize()}\n", flush=True)
            if problem := run_within(limit, _arguments(name, scratch)):
                problems[name] = problem
    if problems:
        sys.exit("\n".join(f"The part {name!r} {problem}." for name, problem in problems.items()))


def run_within(seconds: float, arguments: list[str]) -> str | None:
    """What went wrong, if anything did. No process of the part outlives the call."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, *arguments]
    process = subprocess.Popen(command, cwd=_ROOT, env=environment, start_new_session=True)
    try:
        return "failed" if process.wait(seconds) else None
    except subprocess.TimeoutExpired:
        return f"was stopped after {seconds:.0f} s; run it alone with --only"
    finally:
        process.send_signal(signal.SIGINT)  # So that a test can shut its cluster down.
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _arguments(name: str, scratch: str) -> list[str]:
    if name == "tests":
        return ["-m", "pytest", "-q", "-rs", "tests/training/test_gpu.py"]
    return ["-m", "benchmarks.gpu.parts", name, scratch]


if __name__ == "__main__":
    typer.run(main)
