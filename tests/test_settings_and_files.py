import os

import pytest

from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.files import atomic, read_text, require_free
from cityguard_ray.settings import flatten, parse_overrides, read_yaml
from cityguard_ray.training.config import RECIPES, load_config
from cityguard_ray.training.recipe_files import recipe_names


@pytest.mark.parametrize("name", recipe_names(RECIPES))
def test_every_recipe_loads_as_it_is_written(name):
    written = dict(flatten(read_yaml(RECIPES / f"{name}.yaml")))
    written.pop("recipe", None)
    loaded = dict(flatten(load_config(name).model_dump(mode="json")))
    assert {key: loaded[key] for key in written} == written


def test_overrides_beat_the_file_and_the_file_beats_its_recipe(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("recipe: paper\r\nepochs: 3\r\noptimizer:\r\n\tlr: 1e-3\r\n", "utf-16")
    config = load_config(None, file, parse_overrides(["epochs=4"], seed=9, workers=None))
    assert (config.epochs, config.seed, config.optimizer.lr) == (4, 9, 0.001)
    assert config.model.backbone.name == "swin-t"


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("epoch=3", "Did you mean 'epochs'"),
        ("lr=1", "Did you mean 'optimizer.lr'"),
        ("optimizer.lr=.nan", "optimizer.lr"),
        ("model.backbone.name=vgg", "resnet18"),
        ("epochs", "name=value"),
    ],
)
def test_bad_settings_are_named(assignment, message):
    with pytest.raises(InputError, match=message):
        load_config(overrides=parse_overrides([assignment]))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("[5E4, -.5, 10_000]", [50_000.0, -0.5, 10_000]),
        ("007", "007"),
        ("1:30", "1:30"),
        ("NO", "NO"),
        ("2026-04-03", "2026-04-03"),
        ("TRUE", True),
        ("=", "="),
        ("{<<: {b: 1}, c: 0}", {"b": 1, "c": 0}),
        ("", None),
    ],
)
def test_yaml_means_what_it_looks_like(text, value, tmp_path):
    (file := tmp_path / "a.yaml").write_text(f"a:\N{NO-BREAK SPACE}{text}\n", "utf-8")
    assert read_yaml(str(file)) == parse_overrides([f"a={text}"]) == {"a": value}


def test_a_config_as_people_type_it(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("seed: 010\nepochs: 1e2\nsampler:\n  # images: 8\nmodel: {fusion: yes}\n")
    config = load_config(None, file)
    assert (config.seed, config.epochs, config.model.fusion) == (10, 100, True)
    file.write_text("model: {dim: 64}\nepochs: 1\nmodel: {fusion: true}\n")
    with pytest.raises(InputError, match=r"(?s)duplicate key .model.*line 3"):
        load_config(None, file)
    file.write_text("model:\n    dim: 64\n\tfusion: true\n")
    with pytest.raises(InputError, match="not tabs"):
        load_config(None, file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_short_files_that_a_detector_of_prose_misreads(encoding, tmp_path):
    for text in ("x", "a: é", "path\n½", "path\n°\n×", "a: \x1b\ngate,œ", "path\r\nÉTÉ €"):
        (tmp_path / "a").write_bytes(text.encode(encoding))
        assert read_text(str(tmp_path / "a")) == text


@pytest.mark.parametrize("raw", [b"PK\3\4\x14\0\0\0\x08\0", "path".encode("utf-16-le")])
def test_what_is_no_text_is_refused(raw, tmp_path):
    (tmp_path / "a").write_bytes(raw)
    with pytest.raises(InputError, match="not a text file"):
        read_text(tmp_path / "a")


@pytest.mark.parametrize("durable", [True, False])
def test_a_write_reaches_the_disk_at_any_depth(durable, tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    with atomic(tmp_path / "folder", durable=durable) as scratch:
        (scratch / "a/b/c").mkdir(parents=True)
        (scratch / "a/b/c/file").touch()
    everything = {path.stat().st_ino for path in (tmp_path, *tmp_path.rglob("*"))}
    assert synced == (everything if durable else set())


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path):
    target = tmp_path / "result"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(target) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(ConflictError):
        require_free(str(tmp_path))
    with pytest.raises(InputError, match="not a writable folder"):
        require_free(target / "below")


def test_nobody_else_can_read_a_result_even_while_it_is_written(tmp_path):
    (tmp_path / "old.csv").touch(0o644)
    before = os.umask(0)
    try:
        with atomic(tmp_path / "old.csv") as file, atomic(tmp_path / "folder") as folder:
            file.write_text("people")
            (folder / "a").mkdir(parents=True)
            (folder / "a/b").touch()
            beside = set(tmp_path.iterdir()) - {tmp_path / "old.csv"}
            assert file.parent in beside and not any(p.stat().st_mode & 0o077 for p in beside)
    finally:
        os.umask(before)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes == {"old.csv": 0o600, "folder": 0o700, "a": 0o700, "b": 0o600}


def test_a_result_can_keep_the_owner_and_permissions_of_another_file(tmp_path):
    (file := tmp_path / "secret").touch()
    file.chmod(0o640)
    os.chown(file, owner := os.geteuid() or 1234, -1)
    with atomic(file, like=file) as scratch:
        scratch.write_text("new")
    assert (file.stat().st_uid, file.stat().st_mode & 0o777) == (owner, 0o640)
