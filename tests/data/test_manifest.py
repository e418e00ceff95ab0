from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from cityguard_ray.data import embeddings
from cityguard_ray.data.embeddings import read_embeddings, write_embeddings
from cityguard_ray.data.load import load_data
from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.data.splits import hold_out, with_seeded_split
from cityguard_ray.data.summary import summarise
from cityguard_ray.errors import InputError
from tests.builders import at_angles, manifest_of

CLEAN = "path,identity,split,time\nin/é.jpg,007,train,1775226600.5\nin/b.jpg,NA,train,\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\xa0,\xa0").encode(),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.replace(",", ";").replace("00.5", "00,5").encode(),
        CLEAN.replace(",", "\t").replace("/", "\\").encode(),
        ("Crops of April,,,\n\n" + CLEAN.replace("path,identity", " Path , IDENTITY")).encode(),
        CLEAN.replace("1775226600.5", "2026-04-03T16:30:00.5+02:00")
        .replace("train", "Train")
        .encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved, tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN, "utf-8")
    (tmp_path / "saved.csv").write_bytes(saved)
    table = load_data(tmp_path / "saved.csv").table
    assert table == load_data(tmp_path / "clean.csv").table
    assert table["identity"].to_pylist() == ["007", "NA"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("path,identity\n", "no rows"),
        ("file\na.jpg", "no header row with a 'path'"),
        ("path,time\na.jpg,03/04/2026", "row 2, column time.*ambiguous"),
        ("path,time\na.jpg,1775226600000", "milliseconds"),
        ("path,time\na.jpg,14:30", "Cannot read the time"),
        ("path,time\na.jpg,46156.4030324074", r"row 2.*spreadsheet's date \(14 May 2026\)"),
        ("path;time\na.jpg;2026-05-14\nb.jpg;46156,5", "row 3.*spreadsheet's date"),
        ("path,time\na.jpg,1.77523E+09", "spreadsheet has rounded"),
        ("path,x1,y1,x2,y2\na.jpg,1,2,,4", "column x2"),
        ("path,x1,y1,x2,y2,class_id\na.jpg,1,1,2,2,1\nb.jpg,1,1,2,2,3", "classes '1', '3'"),
        ("path,split\na.jpg,dev", "row 2, column split"),
        ("path,x,y\na.jpg,1,2", "column w"),
        ("path,x,y,w,h\na.jpg,1,2,nan,4", "not a number"),
        ("path,identity\na.jpg,Smith, J", "more cells than the header"),
        ("path,time\na.jpg,Fri 03/04/2026 14:30", "day or month first"),
        ("path,time\na.jpg,14:30 3. 4. 2026", "day or month first"),
        ("path,time\na.jpg,26/04/13 14:30", "day or year first"),
        ("path,time\na.jpg,20260413", "a date, or seconds"),
        ("path,time\na.jpg,2026-04-13 14:30 CST", "zone 'CST'"),
        ("path;x;y;w;h\na.jpg;1,234;2;3;4", "column x.*ambiguous"),
        ("path,x,y,w,h\na.jpg,1 2,2,3,4", "not a number"),
        ("path,x,y,w,h\na.jpg,1,2,3,4\nTotal,1,2,3,4", "row 3.*totals"),
    ],
)
def test_bad_cells_are_named(text, message, tmp_path):
    (tmp_path / "manifest.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_data(tmp_path)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1,234;0,5", [1.234, 0.5]),
        ("1.234;0,5", [1234, 0.5]),
        ("1,234;0.5", [1234, 0.5]),
        ("1.234;5", [1.234, 5]),
        ("1.234,5;1.234", [1234.5, 1234]),
        ("1\N{NO-BREAK SPACE}234,5;\N{MINUS SIGN}2", [1234.5, -2]),
        ("1'234.5;1,234,567.5", [1234.5, 1234567.5]),
        ("1,5E+03;2e-1", [1500, 0.2]),
    ],
)
def test_the_other_numbers_of_a_file_settle_its_decimal_mark(cells, values, tmp_path):
    (tmp_path / "manifest.csv").write_text(f"path;x;y;w;h\na.jpg;{cells};3;4", "utf-8")
    assert list(load_data(tmp_path).source(0)[1][:2]) == values


def test_inspect_points_out_names_that_look_alike():
    data = {"path": list("abc"), "camera": ["east gate", "East\xa0gate", "hall"]}
    (note,) = summarise(load_data(data))["notes"]
    assert note.startswith("Each of 'East\\xa0gate', 'east gate' is its own camera")


def test_seconds_from_a_start_are_not_taken_for_dates():
    assert load_data({"path": ["a", "b"], "time": [5, 46156.5]}).times.tolist() == [5, 46156.5]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("x_min,y_min,x_max,y_max", "600,300,664,428"),
        ("XMin,YMin,XMax,YMax,width,height", "600,300,664,428,800,600"),
        ("X Min,Y Min,X Max,Y Max", "600,300,664,428"),
        ("left,top,right,bottom", "600,300,664,428"),
        ("bb_left,bb_top,bb_width,bb_height,x,y", "600,300,64,128,-1,-1"),
        ("x,y,width,height", "600,300,64,128"),
        ("cx,cy,w,h", "632,364,64,128"),
    ],
)
def test_other_tools_names_for_a_box(header, cells, tmp_path):
    Image.new("L", (800, 600)).save(tmp_path / "f.jpg")
    (tmp_path / "manifest.csv").write_text(
        f"{header},class_id,tracker_id,path\n{cells},0.0,7.0,f.jpg\n{cells},2,8,f.jpg"
    )
    manifest = load_data(tmp_path)
    assert (manifest.source(0)[1], manifest.distinct("track")) == ((600, 300, 64, 128), ["7"])
    assert "class 2" in manifest.skipped[0].reason


def test_a_crop_is_not_cut_again_by_its_place_in_the_frame(tmp_path):
    Image.new("L", (128, 256)).save(tmp_path / "a.jpg")
    (tmp_path / "manifest.csv").write_text("path,x1,y1,x2,y2\na.jpg,600,300,664,428")
    manifest = load_data(tmp_path)
    assert (manifest.source(0)[1], manifest.distinct("x1")) == (None, ["600"])


@pytest.mark.parametrize("form", ["records", "columns", "table"])
def test_a_manifest_in_memory_reads_like_its_file(form, tmp_path):
    records = [
        {"path": f"{n}.jpg", "Identity": n // 2, "camera": "a", "time": None} for n in range(20)
    ]
    records[0]["time"] = datetime(2026, 4, 3, tzinfo=UTC)
    pq.write_table(table := pa.Table.from_pylist(records), tmp_path / "m.parquet")
    (tmp_path / "map.csv").write_text("camera,x,y\na,0,0")
    columns = table.to_pydict() | {"Identity": np.arange(20) // 2}
    columns["path"] = [Path(name) for name in columns["path"]]
    data = {"records": records, "columns": columns, "table": table}[form]
    manifest = load_data(data, str(tmp_path / "map.csv"), root=str(tmp_path))
    assert manifest.table == load_data(tmp_path / "m.parquet").table
    assert (manifest.source(1)[0], len(manifest.split("query"))) == (tmp_path / "1.jpg", 3)
    assert list(manifest.camera_map.cameras) == ["a"]
    assert load_data(manifest) is manifest


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no rows with a 'path'"),
        ([{"file": "a.jpg"}], "no rows with a 'path'"),
        (["a.jpg"], "not a table"),
        ({"path": "a.jpg"}, "not a table"),
        ({"path": ["a.jpg", "b.jpg"], "identity": [1]}, "not a table"),
        (7, "not a table"),
        ([{"path": "a.jpg"}, {"path": "b.jpg", "split": "dev"}], "row 2, column split"),
    ],
)
def test_a_manifest_in_memory_is_checked(data, message):
    with pytest.raises(InputError, match=message):
        load_data(data)


def test_names_stay_text_and_one_accent_has_one_spelling(tmp_path):
    people = ["007", "7", "NA", "None", "1e3", "Zo\u00eb", "Zoe\u0308"]
    rows = "".join(f"{number}.jpg,{name}\n" for number, name in enumerate(people))
    (tmp_path / "manifest.csv").write_text(f"path,identity\n{rows}", "utf-8")
    assert load_data(tmp_path).distinct("identity") == sorted(people[:-1])


@pytest.mark.parametrize(
    "text",
    [
        "2026-04-13 14:30",
        "13.04.2026 14:30",
        "4/13/2026 2:30 PM",
        "4/13/26 14:30",
        "2026/04/13 23:30 JST",
        "2026:04:13 14:30:00",
        "13 Apr 2026 16:30 UTC+2",
        "Mon, 13 Apr 2026 16:30:00 CEST",
        "2026-04-13T09:30:00-0500",
    ],
)
def test_spellings_of_one_time(text):
    assert parse_time(text) == 1776090600


def test_a_track_is_a_name_within_one_camera_in_time_order():
    manifest = manifest_of(
        track=["7", "7", "7", None, None], camera=list("aabaa"), time=[2, 1, 0, 0, 0]
    )
    assert [rows.tolist() for rows in manifest.tracks()] == [[1, 0], [2], [3], [4]]


def test_splits_keep_people_apart_and_ignore_row_order():
    people = [str(n // 4) for n in range(80)]
    forward, backward = (with_seeded_split(manifest_of(identity=p)) for p in (people, people[::-1]))
    tested = forward.split("query").distinct("identity")
    assert len(tested) == 6
    assert tested == backward.split("query").distinct("identity")
    fitted, held = hold_out(forward.split("train"), 0.2)
    groups = [*tested, *fitted.distinct("identity"), *held.distinct("identity")]
    assert sorted(groups) == sorted(set(people))


def test_embeddings_survive_parquet(tmp_path):
    written = at_angles(
        [0, 90], identity=["007", "7"], split=["query", "gallery"], time=[1.5, None]
    )
    write_embeddings(written, tmp_path / "e.parquet")
    read = read_embeddings(tmp_path / "e.parquet")
    assert read.manifest.table == written.manifest.table
    assert read.vectors == pytest.approx(written.vectors)


@pytest.mark.parametrize("second", [[0.0, 0.0], [1.0], [float("nan"), 1.0], None])
@pytest.mark.parametrize("at_once", [1, 1024])
def test_a_bad_embedding_is_refused_by_row(second, at_once, tmp_path, monkeypatch):
    monkeypatch.setattr(embeddings, "_ROWS_AT_ONCE", at_once)
    pq.write_table(pa.table({"embedding": [[1.0, 0.0], second]}), tmp_path / "e.parquet")
    with pytest.raises(InputError, match="row 2"):
        read_embeddings(tmp_path / "e.parquet")
