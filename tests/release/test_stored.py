"""What release 4f5b2a5 stored opens whole, gives the values that it gave, and goes on working."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from cityguard_ray import Encoder, federate, load_data, load_model
from cityguard_ray.federated.run_folder import stored_config
from cityguard_ray.serving.http.api import create_app
from cityguard_ray.sweeps.folder import SweepFolder, SweepRecord
from cityguard_ray.sweeps.trials import known_trials
from cityguard_ray.sweeps.work import train_here
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import make_plan
from cityguard_ray.training.runs.run_folder import RunFolder, description_of
from tests.release import calls
from tests.release.calls import command

CPU = torch.device("cpu")
# Timings, wording, the size of a file, and a count that starts anew at midnight.
MAY_DIFFER = {"seconds", "note", "notes", "guarantee", "warnings", "bytes", "queries_today"}


def assert_same(released, today, where="", tolerance=1e-4):
    """`today` may have more fields."""
    if isinstance(released, dict):
        for name, part in released.items():
            assert name in today, f"{where}.{name} is gone"
            if name not in MAY_DIFFER:
                assert_same(part, today[name], f"{where}.{name}", tolerance)
    elif isinstance(released, list):
        assert len(today) == len(released), where
        for number, parts in enumerate(zip(released, today, strict=True)):
            assert_same(*parts, f"{where}[{number}]", tolerance)
    # Only matrix products count as FLOPs, and camera attention now does without two small ones.
    elif where.endswith(".flops") or (isinstance(released, float) and abs(released) < 1e6):
        assert today == pytest.approx(released, rel=tolerance, abs=tolerance), where
    else:
        assert today == released, where


def read(file):
    return json.loads(Path(file).read_text())


def vectors(file):
    return np.array(pq.read_table(file)["embedding"].to_pylist())


def assert_same_losses(released, today):
    assert_same([e["losses"] for e in released], [e["losses"] for e in today], tolerance=0.01)


def test_commands_give_the_same_values(stored, answers):
    for line, released in answers["values"].items():
        assert_same(released, command(line), f"{line}: ")
    assert vectors("out/embeddings.parquet") == pytest.approx(
        vectors("embeddings.parquet"), abs=1e-4
    )


def test_the_exported_runtime_is_still_used(stored):
    encoder = Encoder(load_model("run"), CPU, "float32")
    found = encoder.embed(load_data("city")).vectors
    assert encoder.runtime == "float32"
    assert found == pytest.approx(vectors("embeddings.parquet"), abs=1e-4)


def test_a_seeded_run_has_the_same_loss_curve(stored, answers):
    """Rounding grows by epoch. Turning oneDNN off moves a term by a tenth of each tolerance."""
    curves = zip(answers["loss curve"], calls.loss_curve(), (0.002, 0.015, 0.05), strict=True)
    for epoch, (released, today, tolerance) in enumerate(curves, 1):
        assert_same(released, today, f"epoch {epoch}", tolerance)


def test_an_unfinished_run_goes_on_from_its_checkpoint(stored):
    run = RunFolder(Path("unfinished/run"))
    state = torch.load(max(run.path.rglob("state.pt")), weights_only=True)
    plan = make_plan(["city"], run.config())
    with run.claim(plan):
        fitted = fit(plan, CPU, resume_from=state)
    assert len(state["epochs"]) == 2
    assert_same_losses(read("run/history.json")["epochs"], fitted.epochs)
    found = Encoder(fitted.model, CPU).embed(load_data("city")).vectors
    assert (found * vectors("embeddings.parquet")).sum(axis=1).min() > 0.999


def test_an_unfinished_sweep_goes_on_from_its_record_and_its_checkpoint(stored):
    folder = SweepFolder(Path("unfinished/sweep"))
    old = folder.read()
    plan = make_plan(["city"], old.base, start_from=load_model("run"))
    with folder.claim(SweepRecord(description_of(plan), old.people, old.space, [])) as record:
        first, second = record.trials
        assert (first.status, second.status) == ("finished", "running")
        (waiting,) = known_trials(record.space, record.base, record.trials)
        assert (waiting.number, waiting.settings) == (2, second.settings)
        run = folder.trial(2)
        train_here(plan.variant(second.config(record.base)), run, CPU, lambda epochs: None)
    released = read("sweep/trials/2/history.json")["epochs"]
    assert_same_losses(released, run.history()["epochs"])
    assert run.history()["epochs"][0]["seconds"] == released[0]["seconds"]  # Not run again.


@pytest.mark.system
@pytest.mark.shared_cluster
def test_the_commands_resume_an_unfinished_run_and_sweep(stored):
    released = read("run/history.json")["epochs"]
    trials = command("sweep city --out unfinished/sweep --from run --resume --trials 3")["trials"]
    epochs = command("train city --out unfinished/run --resume --no-export")["epochs"]
    assert_same_losses(released, epochs)
    assert epochs[1]["seconds"] == released[1]["seconds"]  # Not run again.
    assert [trial["status"] for trial in trials] == ["finished"] * 3


def test_an_unfinished_federation_goes_on_with_its_sites_state(stored):
    out = Path("unfinished/federation")
    given = ["north.csv", "south.csv"], out, stored_config(out)
    federate(*given, target="city", resume=True, in_process=True)
    released, today = (read(f"{run}/rounds.json")["rounds"] for run in ("federation", out))
    assert_same_losses(released, today)
    assert today[0]["seconds"] == released[0]["seconds"]  # Not run again.


def test_no_stored_file_names_a_module_that_could_move(stored):
    files = [file for file in stored.rglob("*") if file.is_file()]
    assert any(file.suffix == ".pt" for file in files)
    assert not [file for file in files if re.search(rb"cityguard_ray\.\w", file.read_bytes())]


def move_to_postgres(gallery, server, tables="postgresql.sql"):
    """The same rows, in the tables that the release made there."""
    url, folder = server.new_database(), Path(gallery)
    with server.connect(url.rpartition("/")[2]) as target:
        target.execute((calls.HERE / tables).read_text())
        with closing(sqlite3.connect(folder / "store.sqlite")) as source:
            for (table,) in source.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
                with target.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                    for row in source.execute(f"SELECT * FROM {table}"):
                        copy.write_row(row)
    (folder / "store.sqlite").unlink()
    settings = folder / "gallery.json"
    settings.write_text(json.dumps(read(settings) | {"store_url": url}))


@pytest.mark.parametrize("sealed", [False, True])
@pytest.mark.parametrize(
    ("gallery", "store"),
    [
        ("gallery", "sqlite"),
        ("gallery-1", "sqlite"),  # Format 1 had no other.
        pytest.param("gallery", "postgresql", marks=pytest.mark.system),
    ],
)
def test_a_gallery_answers_as_it_did_and_goes_on(stored, answers, request, gallery, store, sealed):
    before = answers["values"][f"gallery verify {gallery}"]
    if store == "postgresql":
        move_to_postgres(gallery, request.getfixturevalue("postgres"))
    if sealed:
        assert command(f"gallery seal {gallery}") == {"sealed": True, "changed": True}
        files = [*Path(gallery).glob("store.sqlite*"), Path(gallery, "journal")]
        assert not [file for file in files if b"cam02" in file.read_bytes()]
    with calls.serving(create_app, gallery) as http:
        released, today = dict(answers[gallery]), calls.replies(http)
        # The prior is now weighed differently on purpose, which moves scores and weaker matches.
        best = (
            each.pop("search with the transit prior")["matches"][0] for each in (released, today)
        )
        assert_same(*([match["track"], match["similarity"]] for match in best))
        assert_same(released, today)
        assert calls.post(http, "records", track="new", camera="cam02").json()["epsilon"] == 50
        found = calls.post(http, "search", purpose="test", k=50).json()["matches"]
        assert "new" in [match["track"] for match in found]
        assert http.delete("/v1/records/new").json() == {"erased": 1}
    assert_spent_stays_spent(gallery)
    after = command(f"gallery verify {gallery} --head {before['head']}")
    assert after["entries"] > before["entries"]


def test_a_backup_is_restored_with_what_the_journal_has_since(stored, answers):
    shutil.move("gallery", "lost")
    restored = command("gallery restore backup gallery --journal lost/journal")
    assert restored["records"] == answers["values"]["gallery info gallery"]["records"]
    assert restored["records_erased"] > 0
    assert restored["keys_revoked"] == 1
    with calls.serving(create_app, "gallery") as http:
        released, today = answers["gallery"], calls.replies(http)
    assert_same(released["search"], today["search"])
    assert today["budget"]["spent"] == released["budget"]["spent"] == 50
    assert_spent_stays_spent("gallery")


def assert_spent_stays_spent(gallery):
    """The tracks of cam01 were erased, and 6 of the 10 for flows were spent."""
    command(f"gallery add {gallery} city", status=3)
    command(f"gallery flows {gallery} {calls.DAY} --epsilon 5", status=3)
    assert command(f"gallery flows {gallery} {calls.DAY} --epsilon 4")["flows"]
