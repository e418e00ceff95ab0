"""Make the optimizer, and schedule its rates."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from pydantic import Field
from torch import nn

from cityguard_ray.settings import Settings

_TYPICAL_FILTER_RMS = 0.025
_TYPICAL_RMS, _LEAST_SHARE = 0.1, 0.3
_STAGE = re.compile(r"\.backbone\.trunk\.(\S*?blocks\.\d+|[^.]+)")


class OptimizerConfig(Settings):
    name: Literal["adamw", "sgd"] = "adamw"
    momentum: float = Field(0.9, ge=0, lt=1, description="Of SGD")
    lr: float = Field(3.5e-4, gt=0, description="Peak rate for the backbone's weights")
    head_lr: float | None = Field(None, gt=0, description="For the layers after it; default lr")
    norm_lr: float | None = Field(None, gt=0, description="For gains and biases; default lr")
    layer_decay: float = Field(
        1.0, gt=0, le=1, description="Each block or stage has this share of the next one's rate"
    )
    relative: bool = Field(
        False, description="Each tensor's rate grows with its size; `lr` is for values near 0.1"
    )
    weight_decay: float = Field(0.05, ge=0)
    warmup: float = Field(0.1, ge=0, lt=1, description="Share of all steps")
    decay: Literal["cosine", "linear", "steps"] = "cosine"
    milestones: tuple[float, ...] = Field(
        (1 / 3, 2 / 3), description="Shares of all steps at which `steps` divides the rate by ten"
    )
    freeze: tuple[str, ...] = Field((), description="Backbone modules to leave as they are")


def make_optimizer(learner: nn.Module, config: OptimizerConfig) -> torch.optim.Optimizer:
    """A backbone filter's rate grows with its size.

    BatchNorm makes a filter's scale arbitrary. timm's ResNets have filters ten times the usual
    size, and would barely move at the usual rates. Their gradients shrink by the same
    factor, which SGD, unlike AdamW, must make up for as well.

    Each tensor gets a group, which holds its rate in a checkpoint. Step it within `merged_groups`.
    """
    groups, depths = [], _depths(learner)
    for name, parameter in learner.named_parameters():
        if not parameter.requires_grad:
            continue
        size = parameter.detach().square().mean().sqrt().item()
        if config.relative:  # Public weights come at any scale.
            peak = config.lr * max(size / _TYPICAL_RMS, _LEAST_SHARE)
            decay = config.weight_decay * (parameter.ndim > 1) * config.lr / peak
        elif parameter.ndim < 2:
            peak, decay = config.norm_lr or config.lr, 0.0
        elif ".backbone." not in name:
            peak, decay = config.head_lr or config.lr, config.weight_decay
        else:
            excess = max(1.0, size / _TYPICAL_FILTER_RMS) if parameter.ndim == 4 else 1.0
            scale = excess ** (2 if config.name == "sgd" else 1)
            peak, decay = config.lr * scale, config.weight_decay / scale
        peak *= config.layer_decay ** depths.get(name, 0)
        groups.append({"params": [parameter], "peak": peak, "weight_decay": decay})
    if config.name == "sgd":
        return torch.optim.SGD(groups, momentum=config.momentum)
    return torch.optim.AdamW(groups, fused=True)


@contextmanager
def merged_groups(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Within the block, tensors of equal rate and decay are one group, so one kernel steps them.

    Which tensors those are depends on the first weights, and a resumed run no longer has these.
    """
    apart = optimizer.param_groups
    merged: dict[tuple[float, float], dict[str, Any]] = {}
    for group in apart:
        alike = merged.setdefault((group["peak"], group["weight_decay"]), group | {"params": []})
        alike["params"] += group["params"]
    optimizer.param_groups = list(merged.values())
    try:
        yield
    finally:
        optimizer.param_groups = apart


def _depths(learner: nn.Module) -> dict[str, int]:
    """Count the blocks or stages that follow each parameter of the backbone."""
    stages = {n: found[1] for n, _ in learner.named_parameters() if (found := _STAGE.search(n))}
    from_last = list(dict.fromkeys(stages.values()))[::-1]
    return {name: from_last.index(stage) for name, stage in stages.items()}


def set_rate(optimizer: torch.optim.Optimizer, config: OptimizerConfig, done: float) -> float:
    """Return `lr` as scheduled when `done`, a share in (0, 1), of all steps are taken."""
    if done < config.warmup:
        factor = done / config.warmup
    elif config.decay == "steps":
        factor = 0.1 ** sum(done > milestone for milestone in config.milestones)
    else:
        left = (1 - done) / (1 - config.warmup)
        factor = left if config.decay == "linear" else (1 - math.cos(math.pi * left)) / 2
    for group in optimizer.param_groups:
        group["lr"] = group["peak"] * factor
    return config.lr * factor
