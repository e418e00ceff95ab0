import ast
import pickle
import re
from pathlib import Path

import pytest

import cityguard_ray
from cityguard_ray.errors import InputError, with_flags
from tests.release import interface


@pytest.mark.parametrize(
    ("argument", "flag"),
    [
        ("`resume=True`", "--resume"),
        ("`transit=False`", "--no-transit"),
        ("`site_state=...`", "--site-state"),
        ("`start_from=...`", "--from"),
        ('`protocol="III"`', "--protocol III"),
        ("`shadows=0`", "--shadows 0"),
    ],
)
def test_an_argument_becomes_its_flag_also_from_a_worker(argument, flag):
    sent = pickle.dumps(InputError(f"Pass {argument}."))
    wrapped = InputError(f"Trial 1 failed: {pickle.loads(sent)}")
    assert str(wrapped) == f"Trial 1 failed: Pass {argument}."
    assert with_flags(str(wrapped)) == f"Trial 1 failed: Pass {flag}."


def test_settings_and_commands_are_left_alone():
    text = "Raise `validation`, set `model.dim=8`, `precision=float32` or resume=True, or `train`."
    assert with_flags(text) == text


def test_each_argument_that_a_message_names_is_a_flag_of_some_command():
    flags = {flag for command in interface.commands().values() for flag in command["takes"]}
    named = {
        flag
        for file in Path(cityguard_ray.__file__).parent.rglob("*.py")
        for text in messages(ast.parse(file.read_text()))
        for argument in re.findall(r"`\w+=[^`]+`", text)
        for flag in re.findall(r"--[\w-]+", with_flags(argument))
    }
    assert {"--pin", "--from", "--resume"} < named
    assert not named - flags


def messages(tree):
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    texts = (n for n in ast.walk(tree) if isinstance(n, ast.Constant) and n not in docstrings)
    return [node.value for node in texts if isinstance(node.value, str)]
