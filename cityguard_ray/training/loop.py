"""The training loop knows about torch.distributed, and nothing about Ray."""

import math
from collections import defaultdict
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cityguard_ray.data.imaging.augment import augment, to_images
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.sampler import IdentitySampler
from cityguard_ray.errors import CityGuardError, InputError, some_of
from cityguard_ray.model.backbones.config import RESNET_MODULES, SPECS
from cityguard_ray.model.cpu.winograd import Winograd
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.model.precision import compute_dtype
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.step import distributed
from cityguard_ray.training.step.hardening import attacked
from cityguard_ray.training.step.loader import Loader
from cityguard_ray.training.step.objective import Batch, Extension, Learner, Loss
from cityguard_ray.training.step.optimizer import make_optimizer, merged_groups, set_rate

_EMBEDDED_AT_ONCE = 32
_STATEFUL = ("learner", "optimizer", "scaler")
_STEPS_BETWEEN_READS = 50  # Reading a loss makes the host wait until the device has caught up.


class DivergedError(CityGuardError):
    """The loss became NaN or infinite."""


class Loop:
    """All randomness derives from (seed, epoch, rank), so a resume needs only `state_dict`."""

    def __init__(
        self,
        network: ReidNetwork,
        manifest: Manifest,
        config: TrainConfig,
        device: torch.device,
        extension: Extension | None = None,
        loss: Loss | None = None,
    ) -> None:
        self.config, self.device = config, device
        self.lr = 0.0  # As scheduled at the latest step.
        self.loader = Loader(manifest, network, config.cache_mb << 20, device)
        self.relabel(manifest)
        freeze(network, config.optimizer.freeze)
        torch.manual_seed(config.seed)
        dtype = compute_dtype(device, config.precision)
        people = len(manifest.distinct("identity"))
        self.learner = Learner(network, people, config.loss, dtype, extension, loss)
        self.learner.to(device, memory_format=network.memory_format)  # type: ignore[call-overload]
        self.optimizer = make_optimizer(self.learner, config.optimizer)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        # Its maps are channels-last, which a user's own backbone may not expect.
        winograd = config.winograd and device.type == "cpu" and network.custom_backbone is None
        self._convolutions = Winograd if winograd and not config.compile else nullcontext
        if config.compile:
            network.backbone.compile()  # In place, so that its weights keep their names.
        self._forward = replicated(self.learner) if distributed.workers() > 1 else self.learner

    def relabel(self, manifest: Manifest) -> None:
        """Go on with the same rows under other identities. Only a `loss` of one's own allows it."""
        config, rank, workers = self.config, distributed.rank(), distributed.workers()
        self.sampler = IdentitySampler(manifest, config.sampler, config.seed, rank, workers)
        self.loader.columns["labels"] = torch.tensor(manifest.codes("identity"))

    def run_epoch(self, epoch: int, on_progress: OnProgress = silent) -> dict[str, float]:
        """Train one epoch, counted from 0, and return the mean of each loss term."""
        config, steps = self.config, self.sampler.steps
        seed = np.random.SeedSequence([config.seed, epoch, distributed.rank()])
        torch.manual_seed(int(seed.generate_state(1)[0]))
        if config.loss.imprint and not epoch and self.learner.loss is None:
            self._imprint()
        self.learner.train()
        totals: dict[str, float] = defaultdict(float)
        informed = epoch or config.loss.imprint  # Random prototypes know no look-alikes.
        neighbours = self._neighbours() if informed and config.sampler.similar > 1 else None
        batches = self.loader.batches(self.sampler.epoch(epoch, neighbours), steps)
        unread: list[tuple[str, Tensor]] = []
        with closing(batches), merged_groups(self.optimizer):
            for taken, batch in enumerate(batches, start=1):
                step = epoch * steps + taken
                unread += self.step(batch, (step - 0.5) / (config.epochs * steps)).items()
                if taken % _STEPS_BETWEEN_READS == 0 or taken == steps:
                    for name, value in _read(unread, epoch):
                        totals[name] += value
                    unread.clear()
                on_progress(Progress("Training", step, config.epochs * steps))
        distributed.adopt_first_buffers(self.learner)
        # No loss has yet seen the last step's weights, and they are about to be checkpointed.
        if not all(tensor.sum().isfinite() for tensor in self.learner.state_dict().values()):
            raise _diverged(epoch)
        return {name: total / steps for name, total in totals.items()}

    def step(self, batch: Batch, done: float) -> dict[str, Tensor]:
        """Step on a batch of the loader, at the share `done` of the run.

        Terms stay on the device.
        """
        config = self.config
        self.lr = set_rate(self.optimizer, config.optimizer, done)
        batch = replace(batch, images=augment(to_images(batch.images), config.augment))
        if config.adversarial:
            batch = attacked(self.learner, batch, config.adversarial, config.attack, done)
        with self._convolutions():
            terms = self._forward(batch)
        values = torch.stack(list(terms.values()))
        self.optimizer.zero_grad()
        self.scaler.scale(values.sum()).backward()
        self.scaler.unscale_(self.optimizer)
        self.learner.extension.correct_gradients()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return dict(zip(terms, values.detach(), strict=True))

    def facts(self) -> dict[str, Any]:
        """Return what the history records about the latest epoch, besides its losses."""
        return {"lr": self.lr}

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in _STATEFUL}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _STATEFUL:
            if state[name]:  # The scaler of a run that was not in float16 has no state.
                getattr(self, name).load_state_dict(state[name])

    @torch.no_grad()
    def _imprint(self) -> None:
        """Give the classifier a few images of everybody. Each worker embeds a share of them."""
        rows = np.array_split(self.sampler.everybody(), distributed.workers())[distributed.rank()]
        draws = np.array_split(rows, math.ceil(len(rows) / _EMBEDDED_AT_ONCE))
        self.learner.eval()
        own = [
            (
                self.learner.embed(to_images(b.images), b.bias)[0].cpu(),
                b.labels.cpu(),
                b.cameras.cpu(),
            )
            for b in self.loader.batches(iter(draws), len(draws))
        ]
        columns = zip(*chain(*distributed.gather_objects(own)), strict=True)
        self.learner.imprint(*(torch.cat(column).to(self.device) for column in columns))

    @torch.no_grad()
    def _neighbours(self) -> np.ndarray:
        """Find neighbours by the prototypes, which all workers and any resumed run share."""
        prototypes = F.normalize(self.learner.prototypes)
        count = min(len(prototypes), 4 * self.config.sampler.similar)
        nearest = [(part @ prototypes.T).topk(count).indices for part in prototypes.split(1024)]
        return torch.cat(nearest).cpu().numpy()


def replicated(learner: Learner) -> nn.Module:
    """DDP waits for every parameter's gradient, unless it is told to look for those without one.

    Other people's modules may hold such parameters. So does HRNet, if its finer map is not read.
    """
    name = learner.network.config.backbone.name
    some_unused = learner.loss is not None or name not in SPECS or name == "hrnet-w48"
    return nn.parallel.DistributedDataParallel(learner, find_unused_parameters=some_unused)


def freeze(network: ReidNetwork, names: tuple[str, ...]) -> None:
    trunk = network.backbone.trunk
    modules = dict(trunk.named_modules()) | dict(trunk.named_parameters())
    if unknown := [name for name in names if name not in modules]:
        if network.config.backbone.name not in SPECS and RESNET_MODULES.issuperset(names):
            return  # A recipe's choice for a ResNet, which says nothing about this backbone.
        children = (name for name, _ in trunk.named_children())
        raise InputError(
            f"optimizer.freeze names {some_of(unknown)}, but the backbone has "
            f"{some_of(children, 12)}. Set optimizer.freeze=[] to train all of it."
        )
    for name in names:
        modules[name].requires_grad_(False)


def _read(terms: list[tuple[str, Tensor]], epoch: int) -> list[tuple[str, float]]:
    """Each term's mean over the workers, in one read from the device."""
    names, values = zip(*terms, strict=True)
    means = distributed.gather(torch.stack(values)[None]).mean(dim=0).tolist()
    if not np.isfinite(means).all():
        raise _diverged(epoch)
    return list(zip(names, means, strict=True))


def _diverged(epoch: int) -> DivergedError:
    kept = f"The checkpoint of epoch {epoch} is kept." if epoch else "No epoch had finished."
    return DivergedError(
        f"The loss became NaN or infinite in epoch {epoch + 1}. {kept} "
        "Start a run with a lower optimizer.lr, or with precision=float32."
    )
