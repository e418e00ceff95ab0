import csv

import pytest

from cityguard_ray.data.load import load_data
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.writing import write_manifest
from cityguard_ray.errors import ConflictError, InputError
from tests.builders import write_images

NAMES = ["=1+1", "'=1", "@home", "-2+3", "-1", "'t Hart", 'a,"b"\nc', "007", "Zoë;张"]


@pytest.fixture
def manifest(tmp_path):
    box = {"x": -3.0, "y": 1.234, "w": 40.0, "h": 100.125}
    records = [
        {"path": f"={n}.jpg", "track": name, "+note": name, "time": 1775226600.25 + n, **box}
        for n, name in enumerate(NAMES)
    ]
    return Manifest.from_records(records, tmp_path, "plain")


@pytest.mark.parametrize("name", ["m.csv", "m.parquet"])
def test_a_saved_manifest_reads_back_unchanged(name, manifest, tmp_path):
    write_manifest(manifest, str(tmp_path / name))
    assert load_data(tmp_path / name).table == manifest.table
    write_manifest(manifest, tmp_path / "far/away" / name)
    assert load_data(tmp_path / "far/away" / name).text("path")[0] == "../../=0.jpg"


def test_a_spreadsheet_finds_no_formula_and_people_can_read_the_times(manifest, tmp_path):
    write_manifest(manifest, tmp_path / "m.csv")
    with (tmp_path / "m.csv").open(encoding="utf-8", newline="") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["path", "track", "time", "x", "y", "w", "h", "'+note"]
    assert rows[0][:5] == ["'=0.jpg", "'=1+1", "2026-04-03T14:30:00.250000Z", "-3", "1.234"]
    assert [row[1] for row in rows[1:6]] == ["''=1", "'@home", "'-2+3", "-1", "'t Hart"]


def test_nothing_is_overwritten_unasked_or_saved_under_a_false_name(manifest, tmp_path):
    write_manifest(manifest, tmp_path / "m.csv")
    with pytest.raises(ConflictError):
        write_manifest(manifest.take([0]), tmp_path / "m.csv")
    write_manifest(manifest.take([0]), tmp_path / "m.csv", overwrite=True)
    assert len(load_data(tmp_path / "m.csv")) == 1
    with pytest.raises(InputError, match=r"\.csv or \.parquet"):
        write_manifest(manifest, tmp_path / "m.xlsx")


def test_a_manifest_never_names_the_passing_copy_of_a_uri(cli, tmp_path):
    crops = write_images(tmp_path / "crops", "a.jpg").as_uri()
    refusal = cli("data", "inspect", crops, "--out", tmp_path / "m.csv", status=2)
    assert "cannot name images in file://" in refusal["error"]
    cli("data", "inspect", crops, "--out", (tmp_path / "m.csv").as_uri())
    assert load_data(tmp_path / "m.csv").text("path").tolist() == ["crops/a.jpg"]
