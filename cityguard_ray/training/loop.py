"""The training loop. It knows about torch.distributed, and nothing about Ray."""

from collections import Counter
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from cityguard_ray.data.augment import augment, to_images
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.pixels import ImageCache
from cityguard_ray.data.sampler import IdentitySampler
from cityguard_ray.errors import CityGuardError, InputError, some_of
from cityguard_ray.model.backbones.config import RESNET_MODULES, SPECS
from cityguard_ray.model.cpu.winograd import Winograd
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.model.precision import compute_dtype
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.training import distributed
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.hardening import attacked
from cityguard_ray.training.objective import Batch, Extension, Learner, Loss
from cityguard_ray.training.optimizer import make_optimizer, set_rate


class DivergedError(CityGuardError):
    pass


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
        self.cache = ImageCache(manifest, config.model.size, config.cache_mb << 20)
        self._camera_names = manifest.text("camera")
        self._columns = {
            "cameras": torch.tensor(manifest.codes("camera"), device=device),
            "tracks": torch.tensor(manifest.track_codes(), device=device),
            "times": torch.tensor(manifest.times, device=device),
        }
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
        self._convolutions = Winograd if winograd else nullcontext
        self._forward: nn.Module = self.learner
        if distributed.workers() > 1:
            # Other people's modules may hold parameters that no step reaches.
            foreign = loss is not None or network.config.backbone.name not in SPECS
            self._forward = nn.parallel.DistributedDataParallel(
                self.learner, find_unused_parameters=foreign
            )

    def relabel(self, manifest: Manifest) -> None:
        """Go on with the same rows under other identities. Only a `loss` of one's own allows it."""
        config, rank, workers = self.config, distributed.rank(), distributed.workers()
        self.sampler = IdentitySampler(manifest, config.sampler, config.seed, rank, workers)
        self._columns["labels"] = torch.tensor(manifest.codes("identity"), device=self.device)

    def run_epoch(self, epoch: int, on_progress: OnProgress = silent) -> dict[str, float]:
        """Train one epoch, counted from 0, and return the mean of each loss term."""
        config, steps = self.config, self.sampler.steps
        seed = np.random.SeedSequence([config.seed, epoch, distributed.rank()])
        torch.manual_seed(int(seed.generate_state(1)[0]))
        self.learner.train()
        totals: Counter[str] = Counter()
        neighbours = self._neighbours() if epoch and config.sampler.similar > 1 else None
        for step, rows in enumerate(self.sampler.epoch(epoch, neighbours), start=epoch * steps):
            done = (step + 0.5) / (config.epochs * steps)
            self.lr = set_rate(self.optimizer, config.optimizer, done)
            batch = self._batch(rows)
            if config.adversarial:
                batch = attacked(self.learner, batch, config.adversarial, config.attack, done)
            with self._convolutions():
                terms = self._forward(batch)
            values = torch.stack(list(terms.values()))
            means = distributed.gather(values.detach()[None]).mean(dim=0).tolist()
            if not np.isfinite(means).all():
                raise _diverged(epoch)
            self.optimizer.zero_grad()
            self.scaler.scale(values.sum()).backward()
            self.scaler.unscale_(self.optimizer)
            self.learner.extension.correct_gradients()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            totals.update(dict(zip(terms, means, strict=True)))
            on_progress(Progress("Training", step + 1, config.epochs * steps))
        distributed.adopt_first_buffers(self.learner)
        # No loss has yet seen the last step's weights, and they are about to be checkpointed.
        if not all(tensor.sum().isfinite() for tensor in self.learner.state_dict().values()):
            raise _diverged(epoch)
        return {name: total / steps for name, total in totals.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            name: getattr(self, name).state_dict() for name in ("learner", "optimizer", "scaler")
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in state.items():
            getattr(self, name).load_state_dict(part)

    @torch.no_grad()
    def _neighbours(self) -> np.ndarray:
        """By the classifier's prototypes, which all workers and any resumed run share."""
        prototypes = F.normalize(self.learner.prototypes)
        count = min(len(prototypes), 4 * self.config.sampler.similar)
        nearest = [(part @ prototypes.T).topk(count).indices for part in prototypes.split(1024)]
        return torch.cat(nearest).cpu().numpy()

    def _batch(self, rows: np.ndarray) -> Batch:
        images = to_images(torch.from_numpy(self.cache[rows]).to(self.device))
        images = augment(images, self.config.augment)
        columns = {name: column[rows] for name, column in self._columns.items()}
        bias = self.learner.network.bias(self._camera_names[rows].tolist()).to(self.device)
        return Batch(images=images, bias=bias, **columns)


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


def _diverged(epoch: int) -> DivergedError:
    kept = f"The checkpoint of epoch {epoch} is kept." if epoch else "No epoch had finished."
    return DivergedError(
        f"The loss became NaN or infinite in epoch {epoch + 1}. {kept} "
        "Start a run with a lower optimizer.lr, or with precision=float32."
    )
