"""Run a job's `gpu:` step. Jobs start on the head node, which has no GPU."""

import subprocess
import sys

from cityguard_ray.errors import CityGuardError
from cityguard_ray.runtime import capacity


def main(arguments: list[str]) -> int:
    try:
        with capacity.survey() as nodes:
            capacity.require(nodes, {"CPU": 1, "GPU": 1}, 1, "step")
            import ray

            status, printed = ray.get(ray.remote(num_gpus=1)(_run).remote(arguments))
    except CityGuardError as error:
        status, printed = error.exit_status, f"Error: {error}\n"
    print(printed, end="")
    return status


def _run(arguments: list[str]) -> tuple[int, str]:
    command = [sys.executable, "-m", "cityguard_ray", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
