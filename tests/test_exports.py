import ast
import inspect
import json
import pkgutil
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


def test_a_type_checker_is_shown_the_very_objects_that_are_exported():
    tree = ast.parse(Path(cityguard_ray.__file__).read_text())
    (checked,) = (node.body for node in tree.body if isinstance(node, ast.If))
    shown = {
        alias.asname: pkgutil.resolve_name(f"{line.module}:{alias.name}")
        for line in checked
        for alias in line.names
    }
    assert shown == {name: getattr(cityguard_ray, name) for name in cityguard_ray.__all__}
    assert set(shown) < set(dir(cityguard_ray))
    with pytest.raises(AttributeError, match="trian"):
        _ = cityguard_ray.trian


def test_the_types_that_exports_take_and_return_are_exported():
    missing = {
        f"{kind}, of {name}"
        for name in cityguard_ray.__all__
        if inspect.isfunction(function := getattr(cityguard_ray, name))
        for kind in own_classes(list(typing.get_type_hints(function).values()))
        if kind not in cityguard_ray.__all__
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
    record = SweepFolder(Path("sweep")).read()
    given = "city", "sweep", record.base, record.space
    best = cityguard_ray.sweep(*given, cameras="city/cameras.csv", start_from="run", resume=True)
    assert best["best"]["config"] == stored / "sweep/best.yaml"

    settings = json.loads(Path("federation/federation.json").read_text())["config"]
    Path("mine.yaml").write_text(yaml.safe_dump(settings | {"rounds": 1, "method": "fedpav"}))
    config = cityguard_ray.load_federation_config(None, "mine.yaml")
    result = cityguard_ray.federate("north.csv", "new", config, site_state="own", in_process=True)
    assert result.runs[0].sites == ["north"]
    assert list(Path("own/north").glob("*/round-1.pt"))
