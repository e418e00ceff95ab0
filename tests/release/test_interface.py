"""Programs written against release 4f5b2a5 keep working, but for the changelog's breaks."""

import json

import pytest

from cityguard_ray.serving.http.api import create_app
from tests.release import calls, interface

RELEASED = json.loads((calls.HERE / "interface.json").read_text())


def assert_kept(part, today):
    assert not (found := list(interface.broken(RELEASED[part], today))), "\n".join(found)


def test_commands_keep_their_flags():
    assert_kept("commands", interface.commands())


def test_exports_keep_their_signatures():
    assert_kept("exports", interface.exports(RELEASED["exports"]))


def test_routes_keep_their_fields(stored):
    with calls.serving(create_app, "gallery") as http:
        assert_kept("routes", interface.routes(http.get("/openapi.json").json()))
        for page in ("/", "/docs", "/healthz"):
            assert http.get(page).status_code == 200


@pytest.mark.system
def test_commands_keep_their_json_fields(stored, answers):
    for line, released in answers["fields"].items():
        assert not set(released) - set(calls.fields(calls.command(line))), line


@pytest.mark.parametrize(
    ("change", "breaks"),
    [
        ({"takes": {"a": {}, "b": {"default": 1}, "c": {}}, "positional": ["a", "b", "c"]}, False),
        ({"required": []}, False),
        ({"takes": {"a": {}}}, True),
        ({"takes": {"a": {}, "b": {"default": 2}}}, True),
        ({"positional": ["b", "a"]}, True),
        ({"required": ["a", "b"]}, True),
    ],
)
def test_an_addition_is_no_break_and_anything_else_is(change, breaks):
    old = {"takes": {"a": {}, "b": {"default": 1}}, "positional": ["a", "b"], "required": ["a"]}
    assert bool(list(interface.broken(old, old | change))) == breaks
