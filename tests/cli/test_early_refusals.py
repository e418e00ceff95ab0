import json
import subprocess
import sys

from tests.videos import write_video

_SCRIPT = """
import contextlib, json, sys
from cityguard_ray.cli.main import run
for words in json.loads(sys.argv[1]):
    with contextlib.suppress(SystemExit):
        run([*words.split(), "--json"])
    assert "torch" not in sys.modules, words
"""
MISTAKES = {
    "model import lost.onnx --out m": "neither a file nor a listed name",
    "model import intel-0287 --out run": "already exists",
    "adapt lost --out site": "lost does not exist",
    "adapt data --model intel-287 --out site": "Did you mean intel-0287?",
    "adapt data --out run": "already exists",
    "adapt a.mp4 --out site": "needs --camera",
    "adapt data --out site --recipe best": "Unknown recipe",
    "train data --out run": "Pass --resume",
    "train data --out new --config lost.yaml": "lost.yaml does not exist",
    "sweep data --out new --set epochs": "has no value",
    "federate data data --out new --from lost": "neither a model folder",
    "track a.mp4 --camera a --start 0 --out a.csv --tracking jion=1": "Did you mean 'join'",
    "track a.mp4 --camera a --start 0 --out a.csv --model lost": "lost does not exist",
    "embed data --model lost --out e.parquet": "neither a model folder",
    "evaluate lost --model run": "lost does not exist",
    "gallery create g --model run": "--epsilon",
    "gallery add run a.mp4 --camera a --start 0": "is not a gallery",
}


def test_wrong_arguments_are_refused_before_torch_is_imported(tmp_path):
    for folder in ("data", "run"):
        (tmp_path / folder).mkdir()
    (tmp_path / "run/run.json").write_text("{}")
    write_video(tmp_path / "a.mp4", 3)
    command = [sys.executable, "-c", _SCRIPT, json.dumps(list(MISTAKES))]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    for line, cause in zip(printed.stdout.splitlines(), MISTAKES.values(), strict=True):
        assert cause in json.loads(line)["error"]
