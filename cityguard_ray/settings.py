"""Layer typed settings from YAML files and `name=value` overrides."""

import difflib
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic_core import PydanticCustomError
from ruamel.yaml import YAML, SafeConstructor, ScalarNode, YAMLError, events

from cityguard_ray.errors import InputError, TooLargeError
from cityguard_ray.files import MAX_DEPTH, MAX_INTEGER, read_text

MAX_YAML_BYTES = 100_000
_LONGEST_NAME = 100
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _LONGEST_NAME


class Settings(BaseModel):
    """Settings are immutable, and refuse unknown names and numbers that no machine type holds."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*")
    @classmethod
    def _within_64_bits(cls, value: Any) -> Any:
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, int) and abs(each) >= MAX_INTEGER:
                raise PydanticCustomError("too_large", "A whole number may have at most 64 bits")
        return value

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
                name = name[:_LONGEST_NAME]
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
                message = f"Setting {name} cannot be {_BRIEF.repr(problem['input'])}. {message}."
            raise InputError(message) from None

    def updated(self, changes: Mapping[str, Any]) -> Self:
        return self.from_layers(self.model_dump(), changes)


def about(meaning: str) -> Any:
    """Say in `Annotated` what a field of a request or reply means, as the API's page shows it."""
    return Field(description=meaning)


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


class _NamesStayText(SafeConstructor):
    """`007` and `2026-04-03` may name a folder. A setting that needs a number still gets one."""

    def number_or_name(self, node: ScalarNode) -> Any:
        is_name = re.match(r"[-+]?(0.|.{21})", node.value)  # Or longer than any number here.
        return node.value if is_name else self.construct_yaml_int(node)


for _kind in ("timestamp", "value"):
    _NamesStayText.add_constructor(f"tag:yaml.org,2002:{_kind}", SafeConstructor.construct_scalar)
_NamesStayText.add_constructor("tag:yaml.org,2002:int", _NamesStayText.number_or_name)


def _parse_yaml(text: str, source: Path | str) -> Any:
    """Parse YAML 1.2. In PyYAML's 1.1, `1e-3` is text, `1:30` is 90 and `no` is false."""
    _require_bounded(YAML(typ="safe", pure=True).parse(text), source)
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = _NamesStayText
    try:
        return parser.load(text)
    except (LookupError, TypeError, ValueError) as error:  # Such as `!!float x`, or a mapping key.
        raise YAMLError(f"a key or a tagged value cannot be read ({error})") from None


def _require_bounded(stream: Iterable[events.Event], source: Path | str) -> None:
    """Measure a document as if its aliases were written out, before anything is built from it."""
    anchors: dict[str | None, tuple[int, int]] = {}  # The size and depth of what each one names.
    opened: list[tuple[str | None, int]] = []  # Each open collection's anchor, and where it began.
    size, deepest = 0, [0]  # The deepest level reached within the document and each of `opened`.
    for event in stream:
        if isinstance(event, events.ScalarEvent):
            anchors[event.anchor] = len(event.value) + 1, 0
            size += len(event.value) + 1
        elif isinstance(event, events.AliasEvent):
            length, depth = anchors.get(event.anchor, (0, 0))
            size, deepest[-1] = size + length, max(deepest[-1], len(opened) + depth)
        elif isinstance(event, events.CollectionStartEvent):
            anchors[event.anchor] = 0, MAX_DEPTH  # An alias within it would never end.
            opened.append((event.anchor, size))
            deepest.append(len(opened))
            size += 1
        elif isinstance(event, events.CollectionEndEvent):
            (anchor, start), level = opened.pop(), deepest.pop()
            anchors[anchor] = size - start, level - len(opened)
            deepest[-1] = max(deepest[-1], level)
        if deepest[-1] > MAX_DEPTH:
            raise TooLargeError(f"{source} is nested more than {MAX_DEPTH} deep. Flatten it.")
        if size > MAX_YAML_BYTES:
            raise TooLargeError(
                f"{source} has more than {MAX_YAML_BYTES:,} characters once its aliases are "
                "written out. Shorten it."
            )


def read_yaml(path: Path | str) -> dict[str, Any]:
    text = read_text(path, MAX_YAML_BYTES).replace("\N{NO-BREAK SPACE}", " ")
    try:
        document = _parse_yaml(text.expandtabs(2), path)
    except YAMLError as error:
        remedy = "Indent with spaces, not tabs" if re.search(r"(?m)^ *\t", text) else "Correct it"
        raise InputError(f"{path} is not valid YAML. {remedy}: {error}") from None
    if not isinstance(document, dict | None):
        raise InputError(f"{path} must hold `name: value` lines.")
    return document or {}


def parse_overrides(assignments: Iterable[str], **flags: object) -> dict[str, Any]:
    """Parse `name=value` texts, and then add those flags that were given."""
    overrides = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment!r} has no value. Write it as name=value.")
        try:
            overrides[name.strip()] = _parse_yaml(text, f"--set {name}")
        except YAMLError:
            overrides[name.strip()] = text
    return overrides | {name: value for name, value in flags.items() if value is not None}


def _suggest(name: str, known: list[str]) -> str:
    same_leaf = [other for other in known if other.rpartition(".")[2] == name.rpartition(".")[2]]
    nearest = same_leaf or difflib.get_close_matches(name, known, n=1, cutoff=0)
    return f"Did you mean {' or '.join(map(repr, nearest))}?"
