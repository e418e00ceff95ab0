import inspect
import json
import pkgutil
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest
import yaml

import cityguard_ray
from cityguard_ray.sweeps.folder import SweepFolder
from tests.release.conftest import stored  # noqa: F401 (a fixture)

ROOT = Path(__file__).parents[1]


def own_classes(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("cityguard_ray"):
        yield annotation.__name__
    for part in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from own_classes(part)


def test_importing_the_package_and_its_errors_imports_nothing_heavy():
    script = "import sys; from cityguard_ray import InputError; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "cityguard_ray.errors" in imported
    assert not set(imported) & {"torch", "ray", "numpy", "pydantic"}


def test_no_subpackage_hides_an_export_once_it_is_imported():
    modules = {module.name for module in pkgutil.iter_modules(cityguard_ray.__path__)}
    assert "sweeps" in modules
    assert not modules & set(cityguard_ray.__all__)


def test_a_misspelt_export_is_named():
    with pytest.raises(AttributeError, match="trian"):
        _ = cityguard_ray.trian


@pytest.mark.parametrize("name", cityguard_ray.__all__)
def test_help_opens_with_a_sentence_and_gives_a_functions_arguments(name):
    export = getattr(cityguard_ray, name)
    if inspect.isfunction(export) or inspect.isclass(export):
        assert re.match(r"[A-Z`].{10,}\.$", export.__doc__.splitlines()[0])
    if inspect.isfunction(export):
        documented = re.findall(r"^\s+(\w+): ", export.__doc__, re.M)
        assert set(inspect.signature(export).parameters) <= set(documented)


def test_the_version_is_the_changelogs_latest():
    latest = re.search("^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1]
    command = [sys.executable, "-m", "cityguard_ray", "--version"]
    assert cityguard_ray.__version__ == latest in subprocess.check_output(command, text=True)


def test_the_types_that_exports_take_and_return_are_exported():
    missing = {
        f"{kind}, of {name}"
        for name in cityguard_ray.__all__
        if inspect.isfunction(function := getattr(cityguard_ray, name))
        for kind in own_classes(list(typing.get_type_hints(function).values()))
        if kind not in (*cityguard_ray.__all__, "StoredGallery")  # A `Gallery` is one.
    }
    assert not missing


@pytest.mark.system
def test_mypy_sees_real_types(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "import cityguard_ray as cg\n"
        "reveal_type(cg.evaluate_model('data', 'model').mAP)\n"
        "cg.train(['data'], 'run', 'cpu')\n"
        "cg.trian\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    revealed, wrong_type, misspelt, *_ = printed.splitlines()
    assert revealed.endswith('float"')
    assert 'expected "TrainConfig | None"' in wrong_type
    assert 'no attribute "trian"' in misspelt


def test_paths_may_be_strings_and_one_data_set_needs_no_list(stored):  # noqa: F811
    record = SweepFolder(cityguard_ray.Location(Path("sweep"))).read()
    given = "city", "sweep", record.base, record.space
    best = cityguard_ray.sweep(*given, cameras="city/cameras.csv", start_from="run", resume=True)
    assert best["best"]["config"] == stored / "sweep/best.yaml"

    settings = json.loads(Path("federation/federation.json").read_text())["config"]
    Path("mine.yaml").write_text(yaml.safe_dump(settings | {"rounds": 1, "method": "fedpav"}))
    config = cityguard_ray.load_federation_config(None, "mine.yaml")
    result = cityguard_ray.federate("north.csv", "new", config, site_state="own", in_process=True)
    assert result.runs[0].sites == ["north"]
    assert list(Path("own/north").glob("*/round-1.pt"))
