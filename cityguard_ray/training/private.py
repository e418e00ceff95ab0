"""Train with differential privacy.

The protected unit is one identity, with all of its images.

Neighbouring data sets differ by one identity. The number of identities is treated as public, and
so is the pretrained backbone. Triplets, transport, BatchNorm, validation and calibration all mix
identities or read them without noise, so none of them runs here.
"""

import warnings
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from cityguard_ray.data.manifest import Manifest
from cityguard_ray.errors import InputError
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.losses.act import cosface_loss
from cityguard_ray.model.card import ModelCard, TrainingPrivacy
from cityguard_ray.model.folder import Model
from cityguard_ray.model.layers.channel_mix import ChannelMix
from cityguard_ray.model.network import ModelConfig
from cityguard_ray.privacy.checks import require_delta, require_epsilon
from cityguard_ray.privacy.randomness import SYSTEM
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.settings import Settings
from cityguard_ray.training.calibration.private import whiten_privately
from cityguard_ray.training.validation import raw_features

_FRAMES = 4  # Drawn from each half of an identity's images.
_CENTRE_SHARE = 0.15  # Of the steps, spent on the mean feature.
_RELEASE_DIMS = (32, 64, 128)


class PrivateConfig(Settings):
    epsilon: float | None = Field(None, description="Per identity; turns private training on")
    delta: float = 1e-5
    method: Literal["sgd", "whitening"] = Field(
        "sgd", description="A model to start from is whitened, and the settings below do not apply"
    )
    steps: int = Field(40, ge=2, le=100_000)
    sample_rate: float = Field(0.25, gt=0, le=1, description="Of identities, per step")
    clip: float = Field(0.02, gt=0, description="Bound on one identity's gradient")
    lr: float = Field(
        0.5, ge=0, description="A step's length if all clipped gradients agree, whatever clip is"
    )
    margin: float = Field(0.3, ge=0)
    scale: float = Field(4.0, gt=0)


def require_public(start: ModelCard) -> None:
    if not start.imported or start.adaptations:
        raise InputError(
            "Private training must start from public weights, and this model has seen a site's "
            "data. Give `start_from=...` a model as `cityguard model import` wrote it."
        )


def check_private(model: ModelConfig, config: PrivateConfig, adapting: bool) -> None:
    require_epsilon(config.epsilon or 0, "private.epsilon")
    require_delta(config.delta)
    if config.method == "whitening":
        if not adapting:
            raise InputError("Private whitening needs an imported model. Give `start_from=...`.")
        return
    coupled = model.fusion or model.camera_attention.enabled or model.temporal.enabled
    if model.neck != "channel-mix" or model.dim or coupled or model.stripes < 2:
        raise InputError(
            "Private training needs model.neck=channel-mix, two or more stripes, and no "
            'projection, fusion, camera attention or temporal graph. Use `recipe="private"`.'
        )


def train_privately(
    encoder: Encoder, manifest: Manifest, config: PrivateConfig, on_progress: OnProgress = silent
) -> Model:
    """Whiten a public model, or learn a neck's mean and mixing. The backbone stays frozen."""
    assert config.epsilon is not None
    raw = raw_features(encoder, manifest, on_progress)[1]
    if config.method == "whitening":
        return whiten_privately(encoder.model, manifest, raw, config.epsilon, config.delta)
    neck = encoder.network.neck
    assert isinstance(neck, ChannelMix)
    features = torch.from_numpy(raw)
    centre, mixing, privacy = fit_neck(
        features.view(len(features), *neck.centre.shape), manifest, config, on_progress
    )
    neck.load_state_dict({"centre": centre, "mixing": mixing})
    # Heads that were fitted to the data would leak it, so these are random.
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(features.shape[1], 128)))[0]
    heads = {d: basis[:, :d].astype(np.float32) for d in _RELEASE_DIMS if d < features.shape[1]}
    card = encoder.model.card.model_copy(update={"privacy": privacy})
    return replace(encoder.model, card=card, heads=heads)


def fit_neck(
    features: Tensor, manifest: Manifest, config: PrivateConfig, on_progress: OnProgress = silent
) -> tuple[Tensor, Tensor, TrainingPrivacy]:
    """`features` is (images, channels, stripes), each image of unit length.

    The first steps release the mean and the others train the mixing. All are the same subsampled
    Gaussian mechanism, so one accountant covers them.
    """
    privacy = account(config)
    labels, cameras = manifest.codes("identity"), manifest.codes("camera")
    by_camera = np.argsort(cameras, kind="stable")
    people = [by_camera[labels[by_camera] == label] for label in range(labels.max() + 1)]
    expected = config.sample_rate * len(people)

    def sample() -> list[np.ndarray]:
        return [
            people[i] for i in np.flatnonzero(SYSTEM.random((len(people),)) < config.sample_rate)
        ]

    centre = torch.zeros(features.shape[1:], requires_grad=True)
    centre_steps = max(1, round(_CENTRE_SHARE * config.steps))
    averager = private_sgd(centre, 1 / centre_steps, 1.0, privacy.noise_multiplier, expected)
    for _ in range(centre_steps):
        _step(averager, centre, [-features[rows].mean(dim=0) for rows in sample()])

    mixing = torch.eye(features.shape[1], requires_grad=True)
    centred = features - centre.detach()
    rate = config.lr / config.clip
    optimizer = private_sgd(mixing, rate, config.clip, privacy.noise_multiplier, expected)
    for step in range(centre_steps, config.steps):
        losses = (identity_loss(mixing, centred[_halves(rows)], config) for rows in sample())
        _step(optimizer, mixing, [torch.autograd.grad(loss, mixing)[0] for loss in losses])
        on_progress(Progress("Private training", step + 1, config.steps))
    return centre.detach(), mixing.detach(), privacy


def identity_loss(mixing: Tensor, halves: Tensor, config: PrivateConfig) -> Tensor:
    """Return fixed-margin CosFace on one identity. `halves` is (2, frames, channels, stripes).

    A classifier would need a row per identity, which the noise drowns. Here each half's prototype
    is the other half's mean, and the wrong classes are that mean with its stripes rotated.
    """
    mixed = mixing @ halves
    others = mixed.mean(dim=1).flip(0)
    classes = torch.stack([others.roll(turn, dims=-1) for turn in range(halves.shape[-1])], dim=1)
    cosines = F.normalize(mixed.flatten(2), dim=2) @ F.normalize(classes.flatten(2), dim=2).mT
    targets = torch.zeros(2 * halves.shape[1], dtype=torch.long)
    return cosface_loss(cosines.flatten(0, 1), targets, config.margin, config.scale)


def account(config: PrivateConfig) -> TrainingPrivacy:
    from opacus.accountants.utils import get_noise_multiplier

    assert config.epsilon is not None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About the RDP bound that only sizes the PRV grid.
        try:
            multiplier = get_noise_multiplier(
                target_epsilon=config.epsilon,
                target_delta=config.delta,
                sample_rate=config.sample_rate,
                steps=config.steps,
                accountant="rdp" if config.epsilon > 30 else "prv",  # The PRV grid grows with ε.
            )
        except ValueError:
            raise InputError("private.epsilon is too small to calibrate. Raise it.") from None
    return TrainingPrivacy(
        epsilon=config.epsilon,
        delta=config.delta,
        noise_multiplier=multiplier,
        sample_rate=config.sample_rate,
        steps=config.steps,
    )


def private_sgd(
    parameter: Tensor, lr: float, clip: float, noise_multiplier: float, expected_batch: float
) -> Any:
    from opacus.optimizers import DPOptimizer

    class SystemNoiseOptimizer(DPOptimizer):
        """Opacus would draw from torch's generator, which the run's seed determines."""

        def add_noise(self) -> None:
            for each in self.params:
                noise = torch.from_numpy(SYSTEM.standard_normal(tuple(each.shape)))
                each.grad = (each.summed_grad + noise_multiplier * clip * noise).to(each.dtype)

    return SystemNoiseOptimizer(
        torch.optim.SGD([parameter], lr),
        noise_multiplier=noise_multiplier,
        max_grad_norm=clip,
        expected_batch_size=expected_batch,
    )


def _step(optimizer: Any, parameter: Any, gradients: list[Tensor]) -> None:
    """Opacus clips each row of `grad_sample`. Here a row is an identity, not an image."""
    rows = torch.stack(gradients or [torch.zeros_like(parameter)])
    parameter.grad_sample = rows.nan_to_num(0, 0, 0)
    optimizer.step()
    optimizer.zero_grad()


def _halves(rows: np.ndarray) -> np.ndarray:
    """Return (2, frames) rows, from the first and the second half of one identity's cameras."""
    places = (SYSTEM.random((2, _FRAMES)) + np.arange(2)[:, None]) / 2
    return rows[(places * len(rows)).astype(int).clip(max=len(rows) - 1)]
