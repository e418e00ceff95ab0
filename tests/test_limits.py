"""Small files that ask for much memory or time are refused, and their honest neighbours read."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cityguard_ray.cli import main
from cityguard_ray.data.embeddings import read_embeddings
from cityguard_ray.data.parsing.tables import read_parquet, read_rows
from cityguard_ray.data.readers.boxes import MAX_PER_FRAME, BoxOptions, read_boxes
from cityguard_ray.errors import CityGuardError, InputError, TooLargeError
from cityguard_ray.files import read_json, read_versioned
from cityguard_ray.runtime import cluster, internals
from cityguard_ray.settings import parse_overrides, read_yaml
from cityguard_ray.training.config import load_config

HUGE = "9" * 5000


def aliases(template, levels):
    lines = (f"k{n}: &k{n} {template.replace('@', f'*k{n - 1}')}" for n in range(1, levels))
    return "\n".join(["k0: &k0 {a: 1}", *lines])


YAML = {
    "aliases in lists": (aliases("[@, @, @, @, @, @]", 20), "aliases"),
    "aliases in mappings": (aliases("{a: @, b: @, c: @, d: @}", 20), "aliases"),
    "merges": (aliases("{<<: [@, @, @, @]}", 14), "aliases"),
    "depth by aliases": (aliases("[@]", 200), "nested"),
    "an alias of itself": ("a: &a {b: *a}", "nested"),
    "brackets": ("a: " + "[" * 5000 + "]" * 5000, "nested"),
    "indents": ("".join(f"{' ' * n}a:\n" for n in range(400)), "nested"),
    "length": ("a: " + "b" * 200_000, "100,000 bytes"),
    "a huge integer": (f"epochs: {HUGE}", "epochs"),
    "one that Python converts": (f"seed: {HUGE[:400]}", "seed"),
    "one for a float": (f"optimizer: {{lr: {HUGE[:400]}}}", "optimizer.lr"),
    "one in a list": (f"model: {{size: [{HUGE[:30]}, 64]}}", "model.size"),
    "one as a key": (f"? {HUGE}\n: 1", "Unknown setting"),
    "a wrong tag": ("epochs: !!float x", "not valid YAML"),
}


@pytest.mark.parametrize("case", YAML)
def test_yaml(case, tmp_path):
    (file := tmp_path / "a.yaml").write_text(YAML[case][0])
    with pytest.raises(InputError, match=YAML[case][1]) as refusal:
        load_config(None, file)
    assert len(str(refusal.value)) < 500


def test_ordinary_aliases_work_and_overrides_have_the_same_limits(tmp_path):
    (file := tmp_path / "a.yaml").write_text("a: &a {b: [1]}\nc: {<<: *a, d: *a}")
    assert read_yaml(file)["c"] == {"b": [1], "d": {"b": [1]}}
    with pytest.raises(TooLargeError, match="--set a"):
        parse_overrides(["a=" + "[" * 5000])


@pytest.mark.parametrize("value", ["[" * 10**5, "[" * 40 + "]" * 40, HUGE, HUGE[:400]], ids=len)
def test_json(value, tmp_path):
    (file := tmp_path / "run.json").write_text(f'{{"format_version": 1, "a": {value}}}')
    with pytest.raises(InputError, match=r"run\.json is damaged: it (is nested|holds a whole)"):
        read_versioned(file, "run", 1)
    file.write_text(text := "[" * 32 + str(2**64 - 1) + "]" * 32)
    assert read_json(file) == json.loads(text)


def test_boxes(tmp_path):
    lines = [f"7,-1,{n},50,10,20,0.9\n" for n in range(MAX_PER_FRAME + 1)]
    (file := tmp_path / "det.txt").write_text("".join(lines[1:]))
    assert len(read_boxes(file)) == MAX_PER_FRAME
    file.write_text("".join(lines))
    with pytest.raises(TooLargeError, match="1,001 boxes in frame 7"):
        read_boxes(file)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        (f"v_{HUGE[:99]}.txt", "0 .5 .5 .1 .1"),
        ("v_1.txt", f"person {HUGE} 0.0 0 0.0 1 1 9 9 0 0 0 0 0 0 0 1"),
    ],
    ids=["frame", "id"],
)
def test_huge_integers_among_boxes(name, line, tmp_path):
    (tmp_path / name).write_text(line)
    with pytest.raises(InputError, match="cannot be"):
        read_boxes(tmp_path, BoxOptions(first_frame=1), (100, 100))


def repeated(text, times):
    return pa.DictionaryArray.from_arrays(np.zeros(times, np.int8), [text])


def in_one_list(values):
    return pa.ListArray.from_arrays([0, len(values)], values)


PARQUET = {
    "rows": lambda: {"path": repeated("a.jpg", 2_000_000)},
    "empty cells": lambda: {f"c{n}": pa.nulls(10_000) for n in range(50)},
    "one long text": lambda: {"path": repeated("a" * 10**7, 5)},
    "a repeated text": lambda: {"path": repeated("a" * 10**5, 10**5)},
    "text in a list": lambda: {"path": in_one_list(repeated("a" * 10**5, 10**5))},
    "numbers in a list": lambda: {"embedding": in_one_list(np.ones(10**7, np.int8))},
}


@pytest.mark.parametrize("store_schema", [True, False])
@pytest.mark.parametrize("case", PARQUET)
def test_parquet(case, store_schema, tmp_path):
    file = tmp_path / "a.parquet"
    pq.write_table(pa.table(PARQUET[case]()), file, compression="zstd", store_schema=store_schema)
    with pytest.raises(TooLargeError, match="1,000 times"):
        read_embeddings(file) if case == "numbers in a list" else read_parquet(file)


def test_a_long_manifest_that_packs_well_is_read(tmp_path):
    rows = np.arange(200_000)
    columns = {"path": [f"crops/{n:07d}.jpg" for n in rows], "track": rows // 50}
    columns |= {"camera": repeated("gate", len(rows)), "tags": [["a", "b"]] * len(rows)}
    pq.write_table(pa.table(columns), file := tmp_path / "a.parquet", compression="zstd")
    last = {"path": "crops/0199999.jpg", "track": 3999, "camera": "gate", "tags": ["a", "b"]}
    assert read_parquet(file).slice(199_999).to_pylist() == [last]


def test_a_wide_header_over_short_rows(tmp_path):
    header = ",".join(["path", *map(str, range(20_000))])
    (file := tmp_path / "a.csv").write_text(header + "\na" * 50_000)
    with pytest.raises(TooLargeError, match="20,001 columns"):
        read_rows(file, "path")


def test_a_ray_that_does_not_start_is_explained_and_leaves_nothing(monkeypatch):
    def time_out(folder, **_):
        folders.append(folder)
        raise Exception("The current node timed out during startup.")

    folders, before = [], dict(os.environ)
    monkeypatch.setattr(internals, "init_on_loopback", time_out)
    monkeypatch.setattr(cluster, "is_connected", lambda: False)
    monkeypatch.setattr(cluster, "_stop", lambda _: None)
    with pytest.raises(CityGuardError, match=r"timed out.*too busy"), cluster.connect():
        pass
    assert not folders[0].exists() and os.environ["HOME"] == before["HOME"]


def test_running_out_of_memory_is_no_traceback(cli, monkeypatch):
    monkeypatch.setattr(main, "app", lambda *_, **__: np.empty(2**60, np.uint8))
    assert "not enough memory" in cli("model", "list", status=1)["error"]
