"""Assemble the `cityguard` command, and run it."""

import os
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Annotated, Any

import typer

from cityguard_ray import __version__
from cityguard_ray.cli import demo, output, video
from cityguard_ray.cli.clusters import jobs, submit
from cityguard_ray.cli.galleries import gallery, keys, service
from cityguard_ray.cli.models import (
    adaptation,
    data,
    evaluation,
    export,
    federation,
    model,
    privacy,
    sweep,
    training,
)
from cityguard_ray.errors import CityGuardError, with_flags
from cityguard_ray.runtime import leftovers

_NO_MEMORY = "There is not enough memory for this. Free some, or split the input."

app = typer.Typer(
    help="Person re-identification, from recordings or crops to a private search service.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        output.say(f"cityguard {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None: ...


for command in (
    demo.demo,
    adaptation.adapt,
    adaptation.link,
    training.train,
    sweep.sweep,
    federation.federate,
    submit.submit,
    export.export,
    evaluation.embed,
    evaluation.evaluate,
    evaluation.compare,
    evaluation.report,
    service.serve,
    service.search,
):
    app.command()(command)
app.add_typer(video.app)
app.add_typer(model.app, name="model")
app.add_typer(data.app, name="data")
app.add_typer(gallery.app, name="gallery")
app.add_typer(jobs.app, name="jobs")
app.add_typer(keys.app, name="keys")
app.add_typer(privacy.app, name="privacy")


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    for number in (signal.SIGINT, signal.SIGTERM):  # Both unwind, so that clusters are stopped.
        signal.signal(number, signal.default_int_handler)
    if sys.argv[1:] and "--help" not in sys.argv:
        leftovers.clear_temporary()
    if "--json" in sys.argv:  # Native libraries and child processes print past `sys.stdout`.
        sys.stdout = open(os.dup(1), "w", encoding="utf-8")  # noqa: SIM115
        os.dup2(2, 1)
    run(sys.argv[1:])


def run(arguments: list[str]) -> None:
    """Run a command line, and always end in `SystemExit`."""
    try:
        with output.only_json() if "--json" in arguments else nullcontext():
            output.warn(_repeated_flags(arguments))
            app(arguments, prog_name="cityguard")
    except (CityGuardError, MemoryError, OSError) as error:
        message = _NO_MEMORY if isinstance(error, MemoryError) else with_flags(str(error))
        if "--json" in arguments:
            output.print_json({"error": message})
        output.note(f"Error: {message}")
        sys.exit(error.exit_status if isinstance(error, CityGuardError) else 1)


def _repeated_flags(arguments: list[str]) -> Iterator[str]:
    """The parser keeps the last value of a flag that takes one, and says nothing of the others."""
    counts = Counter(word.partition("=")[0] for word in arguments if word.startswith("-"))
    if max(counts.values(), default=0) < 2:
        return
    command: Any = typer.main.get_command(app)
    for word in arguments[:2]:
        command = getattr(command, "commands", {}).get(word, command)
    for option in (each for each in command.params if not each.multiple):
        for flag in (flag for flag in option.opts if counts[flag] > 1):
            yield f"{flag} was given {counts[flag]} times, and only the last counts."
