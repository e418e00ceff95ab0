"""How `stored.tar.xz`, `interface.json` and `answers.json` were made. Only the release runs it:

    git worktree add ../released 4f5b2a5 && git worktree add ../first 28e48f7
    PYTHONPATH=../released python tests/release/write.py ../first SCRATCH

The people are drawn, and the first weights are random. If a test fails against these files, mend
the code: they stand for what users have on their disks.
"""

import csv
import io
import json
import lzma
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import calls
import interface
import open_clip
import torch
from calls import DAY, EVERY_PART, HERE, command
from cityguard_ray.serving.api import create_app
from cityguard_ray.training.sweep.space import Space
from safetensors.torch import save_file

import cityguard_ray as cg
from cityguard_ray import cluster
from cityguard_ray.errors import CityGuardError
from cityguard_ray.training import worker

FEDERATION = {n: v for n, v in EVERY_PART.items() if n != "model.temporal.enabled"} | {
    "sampler.identities": 2,
    "sampler.steps": 2,
    "anchors.towers": {"kind": "clip", "clip": "local-dir:clip", "height": 32, "width": 16},
    "anchors.epochs": 2,
    "validation": 0.4,
    "epochs": 1,
    "rounds": 2,
}
CLIP = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 32, "layers": 1, "width": 16, "head_width": 8, "patch_size": 8},
    "text_cfg": {"width": 16, "heads": 2, "layers": 1},
}


def random_signs(filters, **_):
    """First weights of one size, which compress to a bit each for as long as they are frozen."""
    with torch.no_grad():
        return filters.normal_().sign_().mul_((2 / filters[0].numel()) ** 0.5)


def stop_at(words):
    def on_progress(progress):
        if progress.stage.startswith(words):
            raise KeyboardInterrupt

    return on_progress


def work_for_two_epochs(arguments):
    """Epochs this short would all be over before an interruption reached the worker."""
    from cityguard_ray.training import worker

    def fit(*given, on_epoch, whole=worker.fit, **options):
        def then_stop(state):
            on_epoch(state)
            if len(state["epochs"]) == 2:
                time.sleep(10)  # For Ray Train to list the checkpoint.
                raise CityGuardError("Interrupted.")

        return whole(*given, on_epoch=then_stop, **options)

    worker.fit = fit
    worker.work(arguments)


def write_city():
    command("data synth city --people 20 --set cameras=3 --set visits=3 --set frames=2")
    with open("city/manifest.csv") as stream:
        rows = [row for row in csv.DictReader(stream) if row["split"] == "train"]
    for name, own in (("north", rows[: len(rows) // 2]), ("south", rows[len(rows) // 2 :])):
        with open(f"{name}.csv", "w", newline="") as stream:
            table = csv.writer(stream)
            table.writerow(["path", "identity", "camera"])
            table.writerows([f"city/{r['path']}", r["identity"], r["camera"]] for r in own)


def write_run():
    config, whole = cg.load_config("demo", None, EVERY_PART), worker.work
    worker.work = work_for_two_epochs
    with cluster.connect(), suppress(CityGuardError):
        cg.train(["city"], "run", config)
    worker.work = whole
    shutil.copytree("run", "unfinished/run")
    command("train city --out run --resume")


def write_sweep():
    vary = {"loss.act.gamma0": {"low": 0.02, "high": 0.5}, "loss.transport.weight": [0.1, 1]}
    options = {"trials": 2, "parallel": 1, "release": {"epsilon": [50], "draws": 1}}
    config = cg.load_config("demo", None, EVERY_PART)
    with suppress(KeyboardInterrupt):
        space, stop = Space.parse({"vary": vary} | options), stop_at("Trial 2, epoch 1")
        cg.sweep(["city"], "sweep", config, space, start_from="run", on_progress=stop)
    shutil.copytree("sweep", "unfinished/sweep")
    command("sweep city --out sweep --from run --resume")


def write_federation():
    """The towers are not kept, so a resumed federation must find the anchors that it stored."""
    Path("clip").mkdir()
    Path("clip/open_clip_config.json").write_text(json.dumps({"model_cfg": CLIP}))
    save_file(open_clip.CLIP(**CLIP).state_dict(), "clip/open_clip_model.safetensors")
    given = ["north.csv", "south.csv"], "federation"
    options = {"config": cg.load_federation_config("demo", None, FEDERATION), "target": "city"}
    with suppress(KeyboardInterrupt):
        cg.federate(*given, **options, in_process=True, on_progress=stop_at("Round 1/"))
    shutil.rmtree("clip")
    shutil.copytree("federation", "unfinished/federation")
    cg.federate(*given, **options, in_process=True, resume=True)


def write_galleries(first):
    def by_the_first_release(line):
        arguments = [sys.executable, "-m", "cityguard_ray", *line.split(), "--json"]
        environment = os.environ | {"PYTHONPATH": str(first)}
        return json.loads(subprocess.check_output(arguments, env=environment))

    keys = {}
    for name, call in (("gallery-1", by_the_first_release), ("gallery", command)):
        call(f"gallery create {name} --model run --epsilon 50 --dim 8")
        call(f"gallery add {name} city")
        keys[name] = call(f"keys create {name} --name desk --role admin")["key"]
        call(f"keys create {name} --name leaving --role search")
        Path("keys.json").write_text(json.dumps(keys))
        if name == "gallery":
            call("gallery backup gallery --out backup")
            with calls.serving(create_app, name) as http:
                calls.post(http, "embed").raise_for_status()
        call(f"gallery flows {name} {DAY} --epsilon 6")
        call(f"gallery erase {name} --camera cam01")
        call(f"keys revoke {name} --name leaving")


def pack():
    for never_read_again in ("run/checkpoints", "federation/checkpoints", "federation/sites"):
        shutil.rmtree(never_read_again)
    for file in Path().rglob("*.json"):
        text = file.read_bytes().replace(bytes(Path.cwd()), calls.ROOT)
        file.write_bytes(text.replace(json.dumps(socket.gethostname()).encode(), b'"host"'))
    files = sorted(filter(Path.is_file, Path().rglob("*")), key=lambda f: (f.suffix, f))
    for own in (Path.cwd(), Path.home(), Path(sys.prefix), Path(cg.__file__).parents[1]):
        assert not (found := [f for f in files if bytes(own) + b"/" in f.read_bytes()]), found
    with (
        lzma.open(calls.ARCHIVE, "wb", preset=9) as stream,
        tarfile.open(fileobj=stream, mode="w") as archive,
    ):
        for file in files:
            entry = tarfile.TarInfo(str(file))  # With no owner and no time.
            entry.size = file.stat().st_size
            archive.addfile(entry, io.BytesIO(file.read_bytes()))


def record():
    answers = {"values": {line: command(line) for line in calls.REPEATABLE}}
    answers["fields"] = {line: calls.fields(command(line)) for line in calls.OTHERS}
    for name in ("gallery", "gallery-1"):
        with calls.serving(create_app, name) as http:
            answers[name], openapi = calls.replies(http), http.get("/openapi.json").json()
    answers["loss curve"] = calls.loss_curve()
    described = {
        "commands": interface.commands(),
        "routes": interface.routes(openapi),
        "exports": interface.exports(cg.__all__),
    }
    save(HERE / "interface.json", described)
    save(HERE / "answers.json", answers)


def save(file, document):
    """One line for each command, route or export."""

    def section(part):
        if isinstance(part, list):
            return json.dumps(part)
        lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in part.items())
        return "{\n" + ",\n".join(lines) + "\n}"

    sections = (f"{json.dumps(name)}: {section(part)}" for name, part in document.items())
    file.write_text("{\n" + ",\n".join(sections) + "\n}\n")


if __name__ == "__main__":
    first, scratch = (Path(argument).absolute() for argument in sys.argv[1:])
    os.environ["CITYGUARD_RUNTIME"] = "torch"  # int8's results depend on the processor.
    torch.set_num_threads(1)
    scratch.mkdir()
    with chdir(scratch), patch("torch.nn.init.kaiming_normal_", random_signs):
        write_city()
        write_federation()
        write_run()
        write_sweep()
        command("embed city --model run --out embeddings.parquet")
        command("evaluate city --model run --out evaluation.json")
        write_galleries(first)
        pack()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        calls.unpack(Path.cwd())
        record()
