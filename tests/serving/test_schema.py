"""Requests generated from the service's own OpenAPI document."""

import subprocess
import sys
from pathlib import Path

import pytest

from cityguard_ray.gallery.governance import audit, keys

# Most uploads get a real picture and only one of their generated fields. Otherwise they would
# all stop at the first check.
HOOKS = """
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    turn = len(repr(case.body))
    if isinstance(case.body, dict) and "image" in case.body and turn % 5:
        name = sorted(case.body)[turn % len(case.body)]
        sound = dict(purpose="test", track=str(turn), camera="cam01", time="1777888800")
        image = [open({image!r}, "rb").read()]
        case.body = sound | {{name: case.body[name], "image": image}}
"""


@pytest.mark.system
def test_no_generated_request_gets_a_server_error(new_service, listen, city, tmp_path):
    service = new_service(epsilon=50)
    key = keys.create_key(service.gallery, "fuzzer", "admin")
    (tmp_path / "hooks.py").write_text(HOOKS.format(image=str(city.source(0)[0])))
    (tmp_path / "schemathesis.toml").write_text('hooks = "hooks"\n')
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    run = subprocess.run(
        [
            *(
                Path(sys.executable).with_name("schemathesis"),
                "run",
                f"{listen(service)}/openapi.json",
            ),
            *("--header", f"Authorization: Bearer {key}", "--checks", checks),
            *("--max-examples", "40", "--seed", "1", "--phases", "coverage,fuzzing"),
            *("--suppress-health-check", "all"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert {"search", "add", "embed", "erase"} <= {
        e["action"] for e in audit.entries(service.gallery.store)
    }
    assert audit.verify(service.gallery.store).problem is None
