"""Sending a job with the code and its settings files, and following it."""

import asyncio
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.jobs.spec import Job
from cityguard_ray.runtime import cluster, internals, leftovers, storage

_SENT_ALONG = ("--config", "--space")


@dataclass(frozen=True)
class JobsApi:
    client: Any
    url: str
    private: bool

    def submit(self, job: Job) -> str:
        """Only the package and the files of `--config` and `--space` are uploaded, never data."""
        home = {"HOME": str(Path.home())} if self.private else {}
        environment = {
            "py_modules": [str(Path(__file__).parents[1])],
            "excludes": ["__pycache__"],
            "env_vars": home | dict(job.env),
        }
        with leftovers.temporary_folder() as folder:
            command = entrypoint(job, folder, sys.executable if self.private else "python")
            if any(folder.iterdir()):
                environment["working_dir"] = str(folder)
            try:
                return self.client.submit_job(entrypoint=command, runtime_env=environment)
            except (OSError, RuntimeError) as error:
                raise CityGuardError(f"{self.url} did not take the job: {error}") from None

    def follow(self, job_id: str, on_line: Callable[[str], None]) -> tuple[str, int]:
        """Pass on the job's log until it ends. Returns its status, and an exit status."""

        async def relay() -> None:
            async for text in self.client.tail_job_logs(job_id):
                for line in text.splitlines():
                    on_line(line.expandtabs())

        from aiohttp import ClientError

        try:
            asyncio.run(relay())
            while not (info := self.client.get_job_info(job_id)).status.is_terminal():
                time.sleep(1)
        except (OSError, RuntimeError, ClientError) as error:
            raise CityGuardError(f"Contact was lost ({error}). {self.remedies(job_id)}") from None
        if info.status == "SUCCEEDED":
            return info.status.value, 0
        if info.driver_exit_code is None:  # It never began, so its log says nothing.
            on_line(info.message or "")
        return info.status.value, max(1, info.driver_exit_code or 1)

    def remedies(self, job_id: str) -> str:
        where = f"{job_id} --address {shlex.quote(self.url)}"
        return (
            f"Follow the job with `ray job logs -f {where}`, or end it with `ray job stop {where}`."
        )


@contextmanager
def jobs_api(address: str | None) -> Iterator[JobsApi]:
    """That of the cluster at `address`, or of a private cluster that lasts for the block."""
    with ExitStack() as stack:
        address = cluster.address_to_join(address)
        if address is None:
            url = stack.enter_context(cluster.private_jobs_api())
            stack.enter_context(cluster.environment({"no_proxy": "127.0.0.1"}))
        else:
            url = address if "://" in address else f"http://{address}"
        from ray.exceptions import AuthenticationError
        from ray.job_submission import JobSubmissionClient

        internals.quieten_job_uploads()
        try:
            if not url.startswith(("http://", "https://")):
                raise ValueError("it is not an HTTP address")
            # Ray lets the environment override its argument.
            with cluster.environment({"RAY_API_SERVER_ADDRESS": url}):
                client = JobSubmissionClient(url)
        except AuthenticationError:
            raise InputError(
                f"{url} wants the cluster's token. Set RAY_AUTH_MODE=token, and put the token in "
                "RAY_AUTH_TOKEN or ~/.ray/auth_token."
            ) from None
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(
                f"No Jobs API answers at {address}: {str(error).rstrip('.')}. Give the address of "
                "the cluster's dashboard, such as http://127.0.0.1:8265."
            ) from None
        yield JobsApi(client, url, private=address is None)


def entrypoint(job: Job, uploads: Path, python: str = "python") -> str:
    """The job as one shell line. Settings files are copied into `uploads`, and named from there."""
    commands = []
    for number, step in enumerate(job.steps, 1):
        words = [part for word in step.words for part in _split_option(word)]
        for index, word in enumerate(words[1:], 1):
            file = job.file.parent / word
            if words[index - 1] in _SENT_ALONG and not storage.is_uri(word) and file.is_file():
                words[index] = f"{number}.{index}-{file.name}"
                shutil.copyfile(file, uploads / words[index])
        module = "cityguard_ray.jobs.on_gpu" if step.on_gpu else "cityguard_ray"
        commands.append(shlex.join([python, "-m", module, *words]))
    return " && ".join(commands)


def _split_option(word: str) -> list[str]:
    option, equals, value = word.partition("=")
    return [option, value] if equals and option in _SENT_ALONG else [word]
