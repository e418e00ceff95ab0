"""What release 63d565f stored opens whole, and goes on working."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from cityguard_ray import federate
from cityguard_ray.federated.run_folder import stored_config
from cityguard_ray.gallery import records
from cityguard_ray.gallery.governance import keys
from cityguard_ray.library.gallery import Gallery
from tests.builders import all_bytes, held, spent, unit_vectors
from tests.release import calls
from tests.release.calls import command
from tests.release.test_stored import (
    assert_same_losses,
    assert_spent_stays_spent,
    move_to_postgres,
    read,
)


@pytest.fixture
def facts(stored):
    calls.unpack(stored, calls.HERE / "second.tar.xz")
    return json.loads(Path("gallery-3.json").read_text())


def assert_whole(name, facts):
    command(f"gallery export {name} --to {name}.parquet --overwrite")
    assert pq.read_table(f"{name}.parquet").to_pylist() == facts["records"]
    with closing((gallery := Gallery.open(name)).store):
        assert (gallery.policy.shards, gallery.policy.log_results) == (3, False)
        assert keys.authenticate(gallery, facts["keys"]["desk"]).role == "admin"
        with pytest.raises(keys.UnknownKeyError):
            keys.authenticate(gallery, facts["keys"]["leaving"])
    command(f"gallery verify {name}")


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgresql", marks=pytest.mark.system)])
def test_a_gallery_opens_as_it_is_and_one_command_moves_its_secret(facts, request, store):
    if store == "postgresql":
        move_to_postgres("gallery-3", request.getfixturevalue("postgres"), "postgresql-3.sql")
    assert command("gallery audit gallery-3")["entries"] == facts["audit"]
    assert "move-secret" in command("gallery info gallery-3")["warnings"][0]
    assert_whole("gallery-3", facts)
    command(f"gallery flows gallery-3 {calls.DAY} --epsilon 5", status=3)  # It has spent 6 of 10.
    assert "opens itself" in command("gallery backup gallery-3 --out before")["warnings"][0]

    old = Path("gallery-3/secret").read_bytes().split()
    key = command("gallery move-secret gallery-3")["recovery_key"]
    assert not command("gallery backup gallery-3 --out after")["warnings"]
    assert not [s for s in old for name in ("gallery-3", "after") if s in all_bytes(Path(name))]
    Path(command("gallery info gallery-3")["secret"]).unlink()
    for backup in ("backup-2", "before", "after"):
        given = f"--journal gallery-3/journal --recovery-key {key}"
        command(f"gallery restore {backup} from-{backup} {given}")
        assert not Path(f"from-{backup}/secret").exists()
        assert_whole(f"from-{backup}", facts)
    command(f"gallery verify gallery-3 --head {facts['head']}")
    assert_spent_stays_spent("gallery-3")
    with closing((gallery := Gallery.open("gallery-3")).store):
        track = records.Track("new", None, None, "")
        assert records.add(gallery, [track], unit_vectors(1, 8)) == ["new"]


def test_a_backup_gets_the_settings_and_secret_that_its_journal_never_held(facts):
    newest = Path("gallery-3/secret").read_text().split()[0]
    assert len(command("gallery restore backup-2 new --journal gallery-3/journal")["warnings"]) == 2
    assert_whole("new", facts)
    assert Gallery.open("new").store.vault.secret.hex() == newest
    shutil.copy("gallery-3/journal", "alone")
    result = command("gallery restore backup-2 other --journal alone")
    assert "settings are unknown" in result["warnings"][1]


def test_a_key_that_the_log_does_not_know_is_not_signed(facts):
    with closing(sqlite3.connect("gallery-3/store.sqlite")) as db, db:
        db.execute("UPDATE keys SET revoked = NULL")
    with pytest.raises(keys.UnknownKeyError):
        keys.authenticate(Gallery.open("gallery-3"), facts["keys"]["leaving"])


def test_an_adapted_model_and_the_members_own_ones_score_as_they_did(facts):
    scores = read("sites-2.json")
    assert len(scores) == 5
    for model, released in scores.items():
        found = command(f"evaluate city --model {model} --no-transit")["mAP"]
        assert found == pytest.approx(released, abs=1e-4)
    command("report adapted federation-2 --data city --out report.html")


def test_a_federation_goes_on_and_leaves_finished_members_alone(facts):
    own = all_bytes(Path("federation-2/sites"))
    for out in map(Path, ("federation-2", "unfinished-2")):
        given = ["north.csv", "south.csv"], out, stored_config(out)
        result = federate(*given, start_from="backup-2/model", resume=True, in_process=True)
        assert len(result.runs[0].own) == 2
    assert all_bytes(Path("federation-2/sites")) == own
    assert_same_losses(
        *(read(f"{run}-2/rounds.json")["rounds"] for run in ("federation", "unfinished"))
    )


def add_footage(camera):
    """Returns the result, and the second at which each stored passage of that camera starts."""
    result = command(f"gallery add filmed videos/{camera}.csv")
    with closing((gallery := Gallery.open("filmed")).store):
        found = [record for record in held(gallery) if record.camera == camera]
        assert {spent(gallery, record.track, camera) for record in found} == {50}
    return result, [round(record.time - 1000) for record in found]


def test_a_recording_that_the_earlier_tracker_finished_is_not_charged_again(facts):
    for _ in range(2):  # The second time it seems a copy, which is read again.
        result, starts = add_footage("finished")
        assert (result["added"], result["duplicates"], starts) == (0, 5, [0, 4, 8, 45, 52])
        Path("videos/finished.mkv").touch()


@pytest.mark.parametrize("camera", ["tracked", "untracked"])
def test_an_unfinished_recording_goes_on_and_stores_no_passage_twice(facts, camera):
    result, starts = add_footage(camera)
    assert (result["duplicates"], starts) == (1, [0, 4, 8, 45, 52])
    assert add_footage(camera)[0]["duplicates"] == 5
