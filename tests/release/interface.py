"""Describes the interface of whichever `cityguard_ray` is imported, the release's or today's."""

import dataclasses
import inspect
from functools import cached_property
from typing import Literal, get_args, get_origin

import typer

import cityguard_ray
from cityguard_ray.cli.main import app


def commands(group=None, prefix=""):
    found = {}
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            found |= commands(command, f"{prefix}{name} ")
            continue
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        named = {f"argument {number}": p for number, p in enumerate(arguments, 1)} | {
            flag: p
            for p in command.params
            if p not in arguments
            for flag in (*p.opts, *p.secondary_opts)
        }
        found[prefix + name] = {
            "takes": {flag: _flag(p) for flag, p in named.items()},
            "required": [flag for flag, p in named.items() if p.required],
        }
    return found


def _flag(parameter):
    facts = {
        "default": None if parameter.default is None else str(parameter.default),
        "choices": _choices(parameter.type_descriptor.annotation),
        "many": parameter.multiple or parameter.nargs == -1,
        "switch": getattr(parameter, "is_flag", False),
        "variable": parameter.envvar,
    }
    return {name: fact for name, fact in facts.items() if fact}


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def routes(openapi):
    """Each route's fields, with the schemas that they refer to filled in."""

    def fields(schema):
        if "$ref" in schema:
            return fields(openapi["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
        if "items" in schema:
            return fields(schema["items"])
        found = {name: fields(part) for name, part in schema.get("properties", {}).items()}
        for choice in (*schema.get("anyOf", ()), *schema.get("allOf", ())):
            found |= fields(choice)
        return found

    def describe(operation):
        takes = {p["name"]: p["schema"] for p in operation.get("parameters", ())}
        required = [p["name"] for p in operation.get("parameters", ()) if p["required"]]
        bodies = operation.get("requestBody", {}).get("content", {})
        for body in bodies.values():
            name = body["schema"].get("$ref", "").rpartition("/")[2]
            schema = openapi["components"]["schemas"].get(name, body["schema"])
            takes |= schema["properties"]
            required += schema.get("required", ())
        reply = operation["responses"]["200"].get("content", {})
        return {
            "takes": {name: _default(schema.get("default")) for name, schema in takes.items()},
            "required": required,
            "gives": {kind: fields(each.get("schema", {})) for kind, each in reply.items()},
        }

    return {
        f"{method.upper()} {path}": describe(operation)
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
    }


def exports(names):
    found = {name: getattr(cityguard_ray, name) for name in names if name in cityguard_ray.__all__}
    return {name: _class(x) if inspect.isclass(x) else _function(x) for name, x in found.items()}


def _class(cls):
    members = {name: {} for name in _fields(cls)}
    for owner in reversed(cls.__mro__):
        for name, member in vars(owner).items():
            public = not name.startswith("_") or name in ("__enter__", "__exit__", "__len__")
            if not (public and owner.__module__.startswith("cityguard_ray")):
                continue
            if isinstance(member, property | cached_property):
                members[name] = {}
            elif inspect.isroutine(member):
                members[name] = _function(getattr(cls, name))
    return _function(cls) | {"members": members}


def _function(function):
    signature = inspect.signature(function)
    named = [p for p in signature.parameters.values() if p.name != "self"]
    single = [p for p in named if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    described = {
        "takes": {p.name: _default(p.default) for p in named},
        "positional": [p.name for p in single if p.kind != p.KEYWORD_ONLY],
        "required": [p.name for p in single if p.default is p.empty],
    }
    gives = _fields(signature.return_annotation)
    return described | ({"gives": gives} if gives else {})


def _fields(cls):
    if dataclasses.is_dataclass(cls):
        own = [field.name for field in dataclasses.fields(cls)]
    else:
        own = list(getattr(cls, "model_fields", ()))
    return own + [name for name, _ in inspect.getmembers(cls, lambda m: isinstance(m, property))]


def _default(value):
    return {"default": value} if isinstance(value, int | float | str) else {}


def broken(released, today, where=""):
    """What a program that was written against `released` would miss in `today`."""
    if isinstance(released, dict):
        for name, part in released.items():
            if name in today:
                yield from broken(part, today[name], f"{where} / {name}")
            else:
                yield f"{where} / {name} is gone"
        return
    if where.endswith("/ required"):
        holds = set(today) <= set(released)
    elif where.endswith("/ positional"):
        holds = today[: len(released)] == released
    elif where.endswith(("/ choices", "/ gives")):
        holds = set(today) >= set(released)
    else:
        holds = today == released
    if not holds:
        yield f"{where} was {released!r}, and is {today!r}"
