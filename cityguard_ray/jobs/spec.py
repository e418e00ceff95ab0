"""A job spec names paths, and the `cityguard` commands that use them."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from cityguard_ray.errors import InputError, some_of
from cityguard_ray.runtime.storage import locate
from cityguard_ray.settings import Settings, read_yaml

_PLACEHOLDER = re.compile(r"\{([\w-]+)\}(?:/(.+))?")


class _GpuStep(Settings):
    gpu: str


class _Document(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    paths: dict[str, str | list[str] | None] = Field(default_factory=dict)
    steps: list[str | _GpuStep] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """A step is the words after `cityguard`. Unless it is `on_gpu`, it starts on the head node."""

    words: Sequence[str]
    on_gpu: bool = False


@dataclass(frozen=True)
class JobSpec:
    steps: Sequence[Step]
    env: Mapping[str, str]
    file: Path


def read_job(file: Path, paths: Sequence[str] = ()) -> JobSpec:
    """`paths` holds `name=value` texts, which replace the spec's own."""
    fields = read_yaml(file)
    try:
        if unknown := fields.keys() - _Document.model_fields.keys():
            raise InputError(f"{some_of(unknown)} is not one of paths, steps and env. Correct it.")
        document = _Document.checked(**{name: v for name, v in fields.items() if v is not None})
        if not document.steps:
            raise InputError("it has no steps. List cityguard commands under `steps`.")
        named = _named(document.paths, paths)
        steps = [
            Step(_words(step, named))
            if isinstance(step, str)
            else Step(_words(step.gpu, named), True)
            for step in document.steps
        ]
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    return JobSpec(steps, document.env, file)


def _named(own: Mapping[str, Any], assignments: Sequence[str]) -> dict[str, list[str]]:
    given: dict[str, list[str]] = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        if name not in own or not value:
            raise InputError(
                f"--path {assignment} must be NAME=PATH, for one of {some_of(own, 20)}."
            )
        given.setdefault(name, []).append(value)
    named = {name: [v] if isinstance(v, str) else v for name, v in own.items()} | given
    if missing := [name for name, values in named.items() if not values]:
        raise InputError(f"say where {some_of(missing, 20)} is, with --path {missing[0]}=PATH.")
    return named


def _words(line: str, paths: Mapping[str, list[str]]) -> list[str]:
    """Paths become absolute, since a job starts in a folder that is deleted after it."""
    try:
        parts = shlex.split(line)
    except ValueError as error:
        raise InputError(f"the step {line!r} cannot be read. {error}.") from None
    words = []
    for part in parts[parts[:1] == ["cityguard"] :]:
        if not (found := _PLACEHOLDER.fullmatch(part)):
            words.append(part)
        elif found[1] in paths:
            words += [str(locate(path).absolute() / (found[2] or "")) for path in paths[found[1]]]
        else:
            raise InputError(f"a step uses {{{found[1]}}}. Add it under `paths`.")
    return words
