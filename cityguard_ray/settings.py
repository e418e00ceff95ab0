"""Typed settings, layered from YAML files and `name=value` overrides."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from cityguard_ray.errors import InputError
from cityguard_ray.files import read_text


class Settings(BaseModel):
    """Immutable settings that refuse unknown names and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def from_layers(cls, *layers: Mapping[str, Any]) -> Self:
        """Later layers win. Names may be nested or dotted."""
        known = dict(flatten(cls().model_dump()))
        values = {name: value for layer in layers for name, value in flatten(layer)}
        nested: dict[str, Any] = {}
        for name, value in values.items():
            if value is None and any(other.startswith(f"{name}.") for other in known):
                continue  # A section whose lines are all commented out.
            if name not in known:
                raise InputError(f"Unknown setting {name!r}. {_suggest(name, list(known))}")
            *sections, leaf = name.split(".")
            section = nested
            for part in sections:
                section = section.setdefault(part, {})
            section[leaf] = value
        return cls.checked(**nested)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """Construct from a user's values, so that a bad one is an `InputError`."""
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] != "value_error":
                name = ".".join(map(str, problem["loc"]))
                message = f"Setting {name} cannot be {problem['input']!r}. {message}."
            raise InputError(message) from None

    def updated(self, changes: Mapping[str, Any]) -> Self:
        return self.from_layers(self.model_dump(), changes)


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


class _Loader(yaml.SafeLoader):
    """YAML 1.2's scalars. In 1.1, `1e-3` is text, `010` is 8, `1:30` is 90 and `no` is false."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 (PyYAML's own attribute)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        for number, (key, _) in enumerate(node.value):
            if key.value in names[:number]:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
        return super().construct_mapping(node, deep)


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"({_pattern})$"), None)


def read_yaml(path: Path) -> dict[str, Any]:
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    try:
        document = yaml.load(text.expandtabs(2), _Loader)
    except yaml.YAMLError as error:
        remedy = "Indent with spaces, not tabs" if re.search(r"(?m)^ *\t", text) else "Correct it"
        raise InputError(f"{path} is not valid YAML. {remedy}: {error}") from None
    if not isinstance(document, dict | None):
        raise InputError(f"{path} must hold `name: value` lines.")
    return document or {}


def parse_overrides(assignments: Iterable[str], **flags: object) -> dict[str, Any]:
    """`name=value` texts, and then those flags that were given."""
    overrides = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment!r} has no value. Write it as name=value.")
        try:
            overrides[name.strip()] = yaml.load(text, _Loader)
        except yaml.YAMLError:
            overrides[name.strip()] = text
    return overrides | {name: value for name, value in flags.items() if value is not None}


def _suggest(name: str, known: list[str]) -> str:
    same_leaf = [other for other in known if other.rpartition(".")[2] == name.rpartition(".")[2]]
    nearest = same_leaf or difflib.get_close_matches(name, known, n=1, cutoff=0)
    return f"Did you mean {' or '.join(map(repr, nearest))}?"
