"""Implement `cityguard submit`."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

from cityguard_ray.cli import output
from cityguard_ray.cli.options import Config, Json, Outputs, Overrides, Seed
from cityguard_ray.errors import InputError
from cityguard_ray.runtime.objects import is_uri

if TYPE_CHECKING:
    from cityguard_ray.jobs.spec import JobSpec


def submit(
    context: Context,
    spec: Annotated[Path, Argument(help="A job spec, such as jobs/train.yaml.", metavar="SPEC")],
    address: Annotated[
        str | None,
        Option(
            envvar=["RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"],
            help="The cluster's Jobs API, such as http://127.0.0.1:8265 (default: this machine).",
        ),
    ] = None,
    paths: Annotated[
        list[str] | None,
        Option("--path", help="One of the spec's paths, as NAME=PATH. Repeatable."),
    ] = None,
    name: Annotated[str | None, Option(help="The job's name. Default: the spec's.")] = None,
    recipe: Annotated[str | None, Option(help="In place of the spec's.")] = None,
    config: Config = None,
    overrides: Overrides = None,
    seed: Seed = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted job.")] = False,
    detach: Annotated[bool, Option("--detach", help="Return once the job is accepted.")] = False,
    as_json: Json = False,
) -> None:
    """Run a job spec on a Ray cluster, show its log, and exit with its status."""
    from cityguard_ray.jobs.spec import read_job
    from cityguard_ray.jobs.submission import jobs_api
    from cityguard_ray.runtime import cluster
    from cityguard_ray.settings import parse_overrides, read_yaml

    if detach and not cluster.address_to_join(address):
        raise InputError("A private cluster ends with the command. Give --address to --detach.")
    parse_overrides(overrides or [])
    extra = {"--set": [f"--set={assignment}" for assignment in overrides or ()]}
    extra["--resume"] = ["--resume"] * resume
    if config:
        read_yaml(config)
    for option, value in (
        ("--recipe", recipe),
        ("--config", config and config.absolute()),
        ("--seed", seed),
    ):
        extra[option] = [] if value is None else [f"{option}={value}"]
    job = with_options(read_job(spec, paths or ()), extra, context.find_root().command)

    with jobs_api(address) as api:
        job_id = api.submit(job, name or spec.stem)
        if detach:
            result = {"job_id": job_id, "status": api.client.get_job_status(job_id).value}
            return output.finish(result, as_json, f"Submitted {job_id}. {api.remedies(job_id)}")
        output.note(f"Submitted {job_id}.")
        try:
            status, exit_status = api.follow(job_id, output.note)
        except KeyboardInterrupt:
            if not api.private:
                output.note(f"The job goes on. {api.remedies(job_id)}")
            raise
    output.finish({"job_id": job_id, "status": status}, as_json, f"{job_id}: {status}")
    raise Exit(exit_status)


def with_options(job: "JobSpec", extra: Mapping[str, Sequence[str]], root: Any) -> "JobSpec":
    """Give each option to the steps that take it, and parse every step before any is sent."""
    steps, unused = [], {option for option, words in extra.items() if words}
    for step in job.steps:
        try:
            taken = {name for each in parse(root, step.words).command.params for name in each.opts}
        except InputError as error:
            raise InputError(f"{job.file}: {error}") from None
        unused -= taken
        added = [word for option, words in extra.items() if option in taken for word in words]
        steps.append(replace(step, words=[*step.words, *added]))
    if unused:
        raise InputError(f"No step of {job.file} takes {min(unused)}. Leave it out.")
    return replace(job, steps=steps)


def parse(root: Any, words: Sequence[str]) -> Any:
    """Return the context of a command line, as Typer would call the command with it."""
    command, rest = root, list(words)
    while hasattr(command, "commands"):
        if not rest or rest[0] not in command.commands:
            raise InputError(
                f"`{shlex.join(words)}` is not a command. Use one of {', '.join(command.commands)}."
            )
        command = command.commands[rest.pop(0)]
    try:
        context = command.make_context(command.name, rest, obj=Outputs())
    except Exception as error:  # Typer does not export the base class of its usage errors.
        problem = error.format_message() if hasattr(error, "format_message") else error
        raise InputError(f"`{shlex.join(words)}` cannot run. {problem}") from None
    for name in context.obj:
        if not (is_uri(name) or Path(name).is_absolute()):
            raise InputError(
                f"{name} would be deleted with the job's folder. Put it under `paths`."
            )
    return context
