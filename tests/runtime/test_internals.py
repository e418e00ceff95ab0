import ast
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cityguard_ray.runtime import internals

FILE = Path(internals.__file__)
NAMED_TUPLES = {"_replace", "_asdict", "_fields", "_make"}
DOCUMENTED = {"_mapping", "_exit"}  # Public in SQLAlchemy and in `os`.

# Each name, and what its source must still mention: the arguments that we pass, or a name that
# we replace and that it must therefore still look up.
USED = {
    "torch.cpu._is_avx512_bf16_supported": [],
    "ray.init": ['"_node_ip_address"', '"_temp_dir"'],
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER": [],
    "ray._private.services": ["ray_constants.ENABLE_RAY_CLUSTER"],
    "ray._raylet.AuthenticationTokenLoader.instance": [],
    "ray._raylet.AuthenticationTokenLoader.reset_cache": [],
    "ray._common.constants": [internals.HEAD_RESOURCE.removeprefix("node:")],
    "ray.serve._private.replica.add_port_to_grpc_server": [],
    "ray.serve._private.replica": ["add_port_to_grpc_server("],
    "ray.serve.context._get_global_client": [],
    "ray.serve._private.client.ServeControllerClient": ["self._controller."],
    "ray.serve._private.controller.ServeController.get_target_groups": ["app_name"],
    "ray.serve.delete": ["_blocking"],
    "ray._private.utils.set_kill_on_parent_death_linux": [],
    "ray.autoscaler._private.kuberay.autoscaling_config.AutoscalingConfigProducer": ["__call__"],
    "ray.train.torch.config._TorchBackend.on_start": ["worker_group", "backend_config"],
    "ray.train.torch.config._set_torch_distributed_env_vars": [],
    "ray.train.torch.config._setup_torch_process_group": [
        *("backend:", "world_rank:", "world_size:", "init_method:", "timeout_s:")
    ],
    "ray.job_submission.JobSubmissionClient._do_request": ["**kwargs"],
    "ray._private.state.available_resources_per_node": [],
    "ray._private.runtime_env": [],
    "ray.dashboard.modules.dashboard_sdk": ["getLogger(__name__)"],
    "ray.dashboard.modules.job.sdk": ["getLogger(__name__)"],
}


def is_private(name):
    return bool(re.match(r"_(?!_\w+__$)\w", name))


def own_names(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name
            case ast.arg(arg=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                yield node.attr


def borrowed_names(tree, own):
    """Private modules of Ray and torch, and private attributes or keywords that are not ours."""
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom():
                paths = [f"{node.module}.{alias.name}" for alias in node.names]
            case ast.Import():
                paths = [alias.name for alias in node.names]
            case ast.Constant(value=str(text)):
                paths = re.findall(r"^[\w.]+$", text)
                yield from re.findall(r"__internal_\w+", text)
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                paths = [f"torch.{name}"] if name not in own | NAMED_TUPLES | DOCUMENTED else []
            case _:
                continue
        for path in paths:
            if path.startswith(("ray.", "torch.")):
                yield from filter(is_private, path.split("."))


@pytest.mark.parametrize("name", USED)
def test_the_installed_version_still_has(name):
    remedy = f"Adapt {FILE.name} to this version, or keep the one in constraints.txt."
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        pytest.fail(f"{name} is gone. {remedy}", pytrace=False)
    for word in USED[name]:
        if word not in inspect.getsource(found):
            pytest.fail(f"{name} no longer has {word}. {remedy}", pytrace=False)


def test_every_private_name_in_the_file_is_checked_above():
    used = set(borrowed_names(ast.parse(FILE.read_text()), set()))
    assert {"_temp_dir", "_raylet", "_is_avx512_bf16_supported", "__internal_head__"} < used
    assert used <= set(re.findall(r"\w+", str(USED)))


def test_no_other_file_uses_a_private_name():
    trees = {file: ast.parse(file.read_text()) for file in FILE.parents[1].rglob("*.py")}
    del trees[FILE]
    own = {name for tree in trees.values() for name in own_names(tree)}
    found = [f"{file}: {name}" for file, t in trees.items() for name in borrowed_names(t, own)]
    assert not found, f"Move these into {FILE.name}."


def test_ray_is_imported_only_once_its_settings_are_made():
    script = """
import os, sys
from cityguard_ray.runtime import capacity, cluster, internals, storage
assert not {"ray", "torch"} & set(sys.modules)

class Watcher:
    def find_spec(self, name, *_):
        if name == "ray":
            sys.exit(os.environ["RAY_USAGE_STATS_ENABLED"] + os.environ["RAY_AUTH_MODE"])

sys.meta_path.insert(0, Watcher())
cluster.connect().__enter__()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.strip() == "0token"
