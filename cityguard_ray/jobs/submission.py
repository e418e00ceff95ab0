"""Send a job with the code and its settings files, and follow it."""

import asyncio
import re
import secrets
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from rich.text import Text

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import CityGuardError, InputError, NotFoundError
from cityguard_ray.jobs.spec import JobSpec
from cityguard_ray.runtime import cluster, internals, leftovers
from cityguard_ray.runtime.objects import is_uri

_SENT_ALONG = ("--config", "--space")
_JOB_ENVIRONMENT = {"NO_COLOR": "1", "RAY_COLOR_PREFIX": "0", "GRPC_VERBOSITY": "NONE"}
_CONNECT_SECONDS, _ANSWER_SECONDS = 10, 30


class JobSummary(TypedDict):
    job_id: str
    name: str | None
    status: str
    started: str | None
    ended: str | None


@dataclass(frozen=True)
class JobsApi:
    """A cluster's Jobs API. No call waits for ever on a head that has died."""

    client: Any
    url: str
    private: bool

    def submit(self, job: JobSpec, name: str) -> str:
        """Upload the package and the files of `--config` and `--space`, and return the job's id."""
        home = {"HOME": str(Path.home())} if self.private else {}
        environment = {
            "py_modules": [str(Path(__file__).parents[1])],
            "excludes": ["__pycache__"],
            "env_vars": home | _JOB_ENVIRONMENT | dict(job.env),
        }
        job_id = f"{re.sub(r'[^A-Za-z0-9_-]+', '-', name)[:40]}-{secrets.token_hex(4)}"
        with leftovers.temporary_folder() as folder:
            command = entrypoint(job, folder, sys.executable if self.private else "python")
            if any(folder.iterdir()):
                environment["working_dir"] = str(folder)
            with self._explained("did not take the job"):
                return self.client.submit_job(
                    entrypoint=command,
                    runtime_env=environment,
                    submission_id=job_id,
                    metadata={"name": name},
                )

    def jobs(self) -> list[JobSummary]:
        """List the submitted jobs, the latest first."""
        with self._explained("does not list its jobs"):
            submitted = [job for job in self.client.list_jobs() if job.submission_id]
        return [
            JobSummary(
                job_id=job.submission_id,
                name=(job.metadata or {}).get("name"),
                status=job.status.value,
                started=format_time(job.start_time // 1000 if job.start_time else None),
                ended=format_time(job.end_time // 1000 if job.end_time else None),
            )
            for job in sorted(submitted, key=lambda job: -(job.start_time or 0))
        ]

    def find(self, name: str) -> str:
        """Return the id of this job, or of the latest one with this name."""
        for job in self.jobs():
            if name in (job["job_id"], job["name"]):
                return job["job_id"]
        raise NotFoundError(f"{self.url} has no job {name!r}. `cityguard jobs list` shows them.")

    def stop(self, job_id: str) -> str:
        """Stop a job, and return the status with which it ended."""
        with self._explained("did not stop the job"):
            self.client.stop_job(job_id)
            return self._ended(job_id).status.value

    def follow(self, job_id: str, on_line: Callable[[str], None]) -> tuple[str, int]:
        """Pass on the job's log until it ends, and return its status and an exit status."""

        async def relay() -> None:
            async for text in self.client.tail_job_logs(job_id):
                for line in text.splitlines():
                    on_line(Text.from_ansi(line).plain.expandtabs())

        async def watch() -> None:
            """Ask for the status now and then, since a dead head never closes the log's stream."""
            log = asyncio.create_task(relay())
            while (await asyncio.wait([log], timeout=5))[1]:
                await asyncio.to_thread(self.client.get_job_status, job_id)
            log.result()

        lost = f"If its head is gone, submit the job again with --resume. {self.remedies(job_id)}"
        with self._explained("no longer answers", lost):
            asyncio.run(watch())
            info = self._ended(job_id)
        if info.status == "SUCCEEDED":
            return info.status.value, 0
        if info.driver_exit_code is None:  # It never began, so its log says nothing.
            on_line(info.message or "")
        return info.status.value, max(1, info.driver_exit_code or 1)

    def remedies(self, job_id: str) -> str:
        where = f"{job_id} --address {shlex.quote(self.url)}"
        return f"`cityguard jobs follow {where}` follows it, and `jobs stop` ends it."

    def _ended(self, job_id: str) -> Any:
        while not (info := self.client.get_job_info(job_id)).status.is_terminal():
            time.sleep(1)
        return info

    @contextmanager
    def _explained(self, what: str, remedy: str = "") -> Iterator[None]:
        from aiohttp import ClientError

        try:
            yield
        except (OSError, RuntimeError, ClientError) as error:
            raise CityGuardError(f"{self.url} {what} ({error}). {remedy}".strip()) from None


@contextmanager
def jobs_api(address: str | None) -> Iterator[JobsApi]:
    """Reach the Jobs API at `address`, or that of a private cluster that lasts for the block."""
    with ExitStack() as stack:
        address = cluster.address_to_join(address)
        if address is None:
            url = stack.enter_context(cluster.private_jobs_api())
            stack.enter_context(cluster.environment({"no_proxy": "127.0.0.1"}))
        else:
            url = address if "://" in address else f"http://{address}"
        from ray.exceptions import AuthenticationError

        try:
            if not url.startswith(("http://", "https://")):
                raise ValueError("it is not an HTTP address")
            # Ray lets the environment override its argument.
            with cluster.environment({"RAY_API_SERVER_ADDRESS": url}):
                client = internals.jobs_client(url, (_CONNECT_SECONDS, _ANSWER_SECONDS))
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
        internals.quieten_job_uploads()  # Only now, since importing the client sets the levels.
        yield JobsApi(client, url, private=address is None)


def entrypoint(job: JobSpec, uploads: Path, python: str = "python") -> str:
    """Write the job as one shell line.

    Settings files are copied into `uploads`, and named there.
    """
    commands = []
    for number, step in enumerate(job.steps, 1):
        words = [part for word in step.words for part in _split_option(word)]
        for index, word in enumerate(words[1:], 1):
            file = job.file.parent / word
            if words[index - 1] in _SENT_ALONG and not is_uri(word) and file.is_file():
                words[index] = f"{number}.{index}-{file.name}"
                shutil.copyfile(file, uploads / words[index])
        module = "cityguard_ray.jobs.on_gpu" if step.on_gpu else "cityguard_ray"
        commands.append(shlex.join([python, "-m", module, *words]))
    return " && ".join(commands)


def _split_option(word: str) -> list[str]:
    option, equals, value = word.partition("=")
    return [option, value] if equals and option in _SENT_ALONG else [word]
