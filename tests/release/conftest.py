import json
from contextlib import chdir

import pytest

from cityguard_ray.runtime.cluster import environment
from tests.release import calls


@pytest.fixture(scope="session")
def answers():
    return calls.comparable(json.loads((calls.HERE / "answers.json").read_text()))


@pytest.fixture
def stored(tmp_path):
    """Runs the test in a fresh copy of what the release wrote."""
    calls.unpack(tmp_path)
    with chdir(tmp_path), environment({"CITYGUARD_RUNTIME": "torch"}):
        yield tmp_path
