"""How `second.tar.xz` and `postgresql-3.sql` were made. Only release 63d565f runs it:

    git worktree add ../second 63d565f
    PYTHONPATH=../second python tests/release/write_second.py SCRATCH

It adds to the files of `stored.tar.xz`, whose drawn people and model it uses.
"""

import io
import json
import lzma
import os
import shutil
import socket
import sys
import tarfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import calls
import pyarrow.parquet as pq
from calls import DAY, HERE, command
from sqlalchemy import create_mock_engine

from cityguard_ray import federate, load_federation_config
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.store import schema
from cityguard_ray.ingest import add_recordings, checkpoints
from cityguard_ray.model.folder import load_model, save_model
from tests.videos import walk, write_walks

ENTRANCES = (1, 41, 81, 450, 520)
MEMBERS = {
    "method": "fedpav",
    "sampler": {"identities": 2, "steps": 2},
    "optimizer.freeze": ["layer1"],
    "calibration.release_dims": [8],
    "precision": "float32",
    "validation": 0.4,
    "epochs": 1,
    "rounds": 2,
    "own.epochs": 1,
}


def write_gallery():
    """After its backup it is changed in every way that a restore must keep."""
    save_model(load_model("run"), Path("model-2"))
    command("gallery create gallery-3 --model model-2 --epsilon 50 --dim 8 --log-results")
    command("gallery add gallery-3 city")
    keys = {
        name: command(f"keys create gallery-3 --name {name} --role admin")["key"]
        for name in ("desk", "leaving")
    }
    command("gallery backup gallery-3 --out backup-2")
    command("gallery configure gallery-3 --no-log-results --shards 3")
    command("gallery seal gallery-3 --rotate")
    flows = command(f"gallery flows gallery-3 {DAY} --epsilon 6 --purpose planning")["flows"]
    command("gallery erase gallery-3 --camera cam01")
    command("keys revoke gallery-3 --name leaving")
    command("gallery export gallery-3 --to vectors-3.parquet")
    facts = {"keys": keys, "flows": flows, "head": command("gallery verify gallery-3")["head"]}
    facts["records"] = pq.read_table("vectors-3.parquet").to_pylist()
    facts["audit"] = command("gallery audit gallery-3")["entries"]
    Path("gallery-3.json").write_text(json.dumps(facts))
    Gallery.open("gallery-3").store.scrub()


def write_recordings():
    """Five people pass each camera. Of two recordings, only the first passage gets stored."""

    def save_and_stop(*given):
        save(*given)
        raise InterruptedError

    command("gallery create filmed --model model-2 --epsilon 50 --dim 8")
    (folder := Path("videos")).mkdir()
    colours = [(220, 20, 20), (20, 220, 20), (20, 20, 220), (220, 220, 20), (20, 220, 220)]
    walks = {c: walk(first, first + 29, 3, 7) for c, first in zip(colours, ENTRANCES, strict=True)}
    save = checkpoints.save_checkpoint
    for name in ("finished", "tracked", "untracked"):
        write_walks(folder / f"{name}.mkv", walks, 600, numbered=name == "tracked")
        table = folder / f"{name}.csv"
        table.write_text(f"path,camera,start,boxes\n{name}.mkv,{name},1000,{name}.txt\n")
        for file in folder.iterdir():
            os.utime(file, (0, 0))  # As they will be when they are unpacked.
        stopping = name != "finished"
        with (
            patch.object(add_recordings, "_TRACKS_PER_COMMIT", 1),
            patch.object(checkpoints, "save_checkpoint", save_and_stop if stopping else save),
        ):
            command(f"gallery add filmed {table}", status=int(stopping))
    Gallery.open("filmed").store.scrub()


def write_sites():
    """An adapted model, and a federation with its members' own models, also after one round."""

    def stop(progress):
        if progress.stage.startswith("Round 1/"):
            raise KeyboardInterrupt

    command("adapt city --model model-2 --out adapted --epochs 0")
    given = (
        ["north.csv", "south.csv"],
        "federation-2",
        load_federation_config("demo", None, MEMBERS),
    )
    options = {"start_from": "model-2", "in_process": True}
    with suppress(KeyboardInterrupt):
        federate(*given, **options, on_progress=stop)
    shutil.copytree("federation-2", "unfinished-2")
    federate(*given, **options, resume=True)
    shutil.rmtree("federation-2/checkpoints")
    models = ("adapted", *map(str, Path("federation-2").glob("sites/*/own-*/*/")))
    scores = {m: command(f"evaluate city --model {m} --no-transit")["mAP"] for m in models}
    Path("sites-2.json").write_text(json.dumps(scores))


def write_tables():
    statements = ["-- The tables that release 63d565f made in PostgreSQL."]

    def note(statement, *_, **__):
        statements.append(" ".join(str(statement.compile(dialect=engine.dialect)).split()) + ";")

    schema.metadata.create_all(engine := create_mock_engine("postgresql+psycopg://", note))
    (HERE / "postgresql-3.sql").write_text("\n".join(statements) + "\n")


def pack():
    names = ("gallery-3", "backup-2", "filmed", "videos", "adapted", "federation-2", "unfinished-2")
    files = [Path("gallery-3.json"), Path("sites-2.json")]
    files += [file for name in names for file in Path(name).rglob("*") if file.suffix != ".log"]
    files = [f for f in files if f.is_file() and not f.name.endswith(("-wal", "-shm"))]
    with (
        lzma.open(HERE / "second.tar.xz", "wb", preset=9) as stream,
        tarfile.open(fileobj=stream, mode="w") as archive,
    ):
        for file in sorted(files, key=lambda f: (f.suffix, f)):
            content = file.read_bytes()
            if file.suffix == ".json":
                content = content.replace(bytes(Path.cwd()), calls.ROOT)
                content = content.replace(json.dumps(socket.gethostname()).encode(), b'"host"')
            assert bytes(Path.cwd()) not in content, file
            entry = tarfile.TarInfo(str(file))  # With no owner and no time.
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


if __name__ == "__main__":
    os.environ["CITYGUARD_RUNTIME"] = "torch"
    (scratch := Path(sys.argv[1]).absolute()).mkdir()
    calls.unpack(scratch)
    with chdir(scratch):
        write_gallery()
        write_recordings()
        write_sites()
        write_tables()
        pack()
