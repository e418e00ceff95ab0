"""Fit the settings to the user's own backbone and loss, and notice when these change."""

import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from torch import nn

from cityguard_ray.errors import InputError
from cityguard_ray.model.backbones.config import BackboneConfig
from cityguard_ray.model.backbones.custom import name_of
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.step.objective import Loss


def settings_for(config: TrainConfig, backbone: nn.Module | None, loss: Loss | None) -> TrainConfig:
    """Return the settings as they will be used and recorded."""
    if config.private.epsilon is not None and (backbone is not None or loss is not None):
        raise InputError(
            "Private training has its own loss, on a public backbone. Leave out `backbone` and "
            "`loss`, or set private.epsilon=null."
        )
    if backbone is not None:
        named = BackboneConfig(name=name_of(backbone))
        config = config.updated({"model.backbone": named.model_dump()})
    if loss is None:
        return config
    if isinstance(loss, type) or not callable(loss):
        raise InputError("`loss` must be a function, or an instance of a module.")
    if config.adversarial or config.model.temporal.enabled:
        raise InputError(
            "Attacks and the temporal graph train through the built-in loss. Set adversarial=0 "
            "and model.temporal.enabled=false, or leave out `loss`."
        )
    return config.updated({"sampler.similar": 1})  # Look-alikes are the built-in classifier's.


def digest(code: Callable[..., Any]) -> str:
    """Covers names, plain settings, shapes, and the source of a function or of each `forward`.

    It does not follow calls, and Python keeps no source of what was typed at its prompt.
    """
    return hashlib.sha256(repr(list(_traits(code))).encode()).hexdigest()


def _traits(code: Any) -> Iterator[object]:
    if isinstance(code, partial):
        yield _plain(dict(enumerate(code.args))), _plain(code.keywords)
        yield from _traits(code.func)
    elif isinstance(code, nn.Module):
        yield [(name, getattr(t, "shape", None)) for name, t in code.state_dict().items()]
        for module in code.modules():
            yield type(module).__name__, _plain(vars(module))
            if not type(module).__module__.startswith("torch."):
                yield from _traits(type(module).forward)
    elif inspect.isroutine(code):
        yield code.__name__
        with suppress(OSError, TypeError):
            yield inspect.getsource(code)
    else:
        yield type(code).__name__, _plain(getattr(code, "__dict__", {}))
        yield from _traits(type(code).__call__)


def _plain(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """Keep those whose text is the same in every process."""
    return {name: v for name, v in values.items() if name != "training" and _is_plain(v)}


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)
