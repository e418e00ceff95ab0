"""Implement `cityguard jobs`."""

from typing import Annotated

from typer import Argument, Exit, Option, Typer

from cityguard_ray.cli import output
from cityguard_ray.cli.options import Json

app = Typer(help="List, follow and stop the jobs on a cluster.", no_args_is_help=True)
JobsAddress = Annotated[
    str,
    Option(envvar=["RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"], help="The cluster's Jobs API."),
]
JobName = Annotated[
    str, Argument(help="A job's id, or a name, which means its latest job.", metavar="JOB")
]
_DASHBOARD = "http://127.0.0.1:8265"


@app.command("list")
def list_jobs(address: JobsAddress = _DASHBOARD, as_json: Json = False) -> None:
    """List the jobs that were submitted, the latest first."""
    from cityguard_ray.jobs.submission import jobs_api

    with jobs_api(address) as api:
        jobs = api.jobs()
    if as_json:
        return output.print_json({"jobs": jobs})
    columns = ("job_id", "name", "status", "started", "ended")
    return output.table(columns, ([dict(job)[name] for name in columns] for job in jobs))


@app.command()
def follow(job: JobName, address: JobsAddress = _DASHBOARD, as_json: Json = False) -> None:
    """Show a job's log until it ends, and exit with its status."""
    from cityguard_ray.jobs.submission import jobs_api

    with jobs_api(address) as api:
        status, exit_status = api.follow(job_id := api.find(job), output.note)
    output.finish({"job_id": job_id, "status": status}, as_json, f"{job_id}: {status}")
    raise Exit(exit_status)


@app.command()
def stop(job: JobName, address: JobsAddress = _DASHBOARD, as_json: Json = False) -> None:
    """Stop a job, and wait until it has ended. `submit --resume` continues a long one."""
    from cityguard_ray.jobs.submission import jobs_api

    with jobs_api(address) as api:
        status = api.stop(job_id := api.find(job))
    output.finish({"job_id": job_id, "status": status}, as_json, f"{job_id}: {status}")
