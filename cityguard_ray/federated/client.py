"""A client: the only code that reads a site's data. It knows nothing about Ray."""

import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cityguard_ray.data.embeddings import Embeddings, unit
from cityguard_ray.data.load import load_data
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.pixels import drop_unreadable
from cityguard_ray.data.sampler import IdentitySampler
from cityguard_ray.errors import CityGuardError
from cityguard_ray.evaluation.assessment import load_test_data
from cityguard_ray.evaluation.retrieval import evaluate
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.methods import styles
from cityguard_ray.federated.methods.anchors import first_prompts, learn_prompts
from cityguard_ray.federated.methods.local import BASELINES, CoEvo, FedPav
from cityguard_ray.federated.methods.towers import Towers, load_towers
from cityguard_ray.federated.site import (
    Site,
    SiteData,
    holds_any,
    image_styles,
    map_images,
    with_cameras,
)
from cityguard_ray.federated.site_folder import SiteFolder
from cityguard_ray.federated.transport.messages import Broadcast, Message, Problem, Request, Tensors
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.card import ModelCard, Source
from cityguard_ray.model.folder import Model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.calibration import raw_features, score_histograms, validate
from cityguard_ray.training.loop import DivergedError, Loop, freeze
from cityguard_ray.training.plan import training_rows


class _ProblemError(Exception):
    """Carries the code that is sent in place of its cause."""


@contextmanager
def _reported_as(problem: Problem, kind: type[Exception] = CityGuardError) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise _ProblemError(problem) from error


class Client:
    """All that it holds follows from its folder and the request, so it may die at any time."""

    def __init__(
        self, site: Site, config: FederationConfig, folder: SiteFolder, device: torch.device
    ) -> None:
        self.site, self.config, self.folder, self.device = site, config, folder, device
        self.seed = site.seed(config.seed)
        self._network: ReidNetwork | None = None
        self._round: int | None = None  # That the loop's state belongs to.

    def answer(self, request: Request, shared: bytes | None = None) -> Message:
        """Never raises: the cause of a failure goes to the site's own log."""
        try:
            return Message(step=request.step, **self._fields(request, shared))
        except Exception as error:
            return Message(step=request.step, problem=self._logged(error))

    def _logged(self, error: Exception) -> Problem:
        known = isinstance(error, _ProblemError)
        try:
            self.folder.note(str(error.__cause__ or error) if known else traceback.format_exc())
        except OSError:
            return "cannot write"
        return error.args[0] if known else "failed"

    def _fields(self, request: Request, shared: bytes | None) -> dict[str, Any]:
        if shared is None:
            return self._open(request) if request.step == "open" else self._prepare()
        step = {"train": self._train, "calibrate": self._calibrate, "score": self._score}
        return step[request.step](request, Broadcast.decode(shared))

    @cached_property
    def _paths(self) -> list[Path]:
        return [location.fetch() for location in self.site.data]

    @cached_property
    def _sets(self) -> list[Manifest]:
        with _reported_as("no data"):
            fold = self.config.fold
            return [drop_unreadable(training_rows(data, None, fold)) for data in self._paths]

    @cached_property
    def _data(self) -> SiteData:
        with _reported_as("no data"):
            data = SiteData.of(self._sets, self.config.validation, self.config.cap)
            IdentitySampler(data.train, self.config.sampler, self.seed)
        # Without this, a resumed run would give the classifier's rows to other people.
        if self.folder.once("data", self.folder.run, lambda: data.digest) != data.digest:
            raise _ProblemError("data changed")
        return data

    @cached_property
    def _styles(self) -> np.ndarray:
        return image_styles(self._data.train, self.config.model.size)

    @cached_property
    def _train_rows(self) -> Manifest:
        return with_cameras(self._data.train, lambda: self._styles, self.config.cameras, self.seed)

    @cached_property
    def _towers(self) -> Towers:
        with _reported_as("no towers"):
            config = self.config.anchors
            return load_towers(config.towers, config.tokens).to(self.device)

    def _open(self, request: Request) -> dict[str, Any]:
        train = self._data.train
        if request.target and any(holds_any(load_data(p), request.target) for p in self._paths):
            raise _ProblemError("holds target")
        if request.tested:
            self._test_rows()
        if request.accepted:
            self._saved(request.accepted)
        for entry in train.skipped:
            self.folder.note(f"Skipped {entry.path}: {entry.reason}.")
        layouts = [manifest.layout for manifest in self._sets]
        return {"images": len(train), "skipped": len(train.skipped), "layouts": layouts}

    def _prepare(self) -> dict[str, Any]:
        """Algorithm 1, phase I."""
        fields: dict[str, Any] = {}
        if self.config.anchored:
            fields["anchor_dim"] = self._anchors()["anchors"].shape[1]
        if self.config.restyled and self.config.styles.bank == "global":
            fields["templates"] = self._templates()
        return fields

    def _anchors(self) -> Tensors:
        config = self.config.anchors

        def learn() -> Tensors:
            towers, rows = self._towers, self._train_rows
            features = map_images(towers.embed_images, rows, config.towers.size, self.device)
            people, width = len(rows.distinct("identity")), towers.template.shape[1]
            first = first_prompts(people, width, config.tokens, self.seed)
            prompts, anchors = learn_prompts(
                first, towers.embed_prompts, features, rows, config, self.seed, range(config.epochs)
            )
            del self._towers  # Hundreds of megabytes that static anchors never need again.
            return {"prompts": prompts, "anchors": anchors}

        settings = config.model_dump(exclude={"weight", "dynamic"})
        cameras = self._train_rows.text("camera").tolist()
        return self.folder.once("anchors", (self._data.digest, cameras, settings, self.seed), learn)

    def _templates(self) -> torch.Tensor:
        config, train = self.config, self._data.train
        if config.styles.epsilon is None:
            found = styles.camera_templates(self._styles, self._train_rows.codes("camera"))
            return torch.tensor(found, dtype=torch.float32)

        def release() -> torch.Tensor:
            # Pseudo-cameras depend on everybody's images, so unlabelled images are one group.
            cameras = train.codes("camera") * (not config.cameras.ignore)
            people = train.codes("identity")
            found = styles.private_templates(self._styles, cameras, people, config.styles)
            return torch.tensor(found, dtype=torch.float32)

        # Fresh noise for each attempt or run would spend ε again.
        inputs = (self._data.digest, config.styles, config.cameras.ignore, config.model.size)
        return self.folder.once("templates", inputs, release)

    def _train(self, request: Request, shared: Broadcast) -> dict[str, Any]:
        config = self.config
        if self._round != request.accepted:
            self._rebuild(shared, request.accepted)
        self._round = None
        self._method.begin(shared)
        started = time.monotonic()
        encoder = self._encoder(self._method.network)
        due = (request.round - 1) % config.validate_every == 0
        validation = validate(self._held_out(encoder)) if due else {}
        if isinstance(self._method, CoEvo) and config.anchored and config.anchors.dynamic:
            self._refit_anchors(self._method, encoder, request.round)
        losses: Counter[str] = Counter()
        with _reported_as("non-finite", DivergedError):
            for epoch in range((request.round - 1) * config.epochs, request.round * config.epochs):
                losses.update(self._loop.run_epoch(epoch))
        fields = self._method.finish() | {
            "losses": {name: total / config.epochs for name, total in losses.items()},
            "validation": validation,
            "seconds": time.monotonic() - started,
        }
        self.folder.save(request.round, self._loop.state_dict(), request.accepted)
        self._round = request.round
        return fields

    def _rebuild(self, shared: Broadcast, accepted: int) -> None:
        """Go back to the last round that counted: after a start, a restart or being left out."""
        config, self._network = self.config, None  # The last method may have hooks on it.
        network = self._loaded(shared)
        freeze(network, config.optimizer.freeze)
        self._method: FedPav
        if config.method in BASELINES:
            self._method = BASELINES[config.method](network, config)
        else:
            anchors = self._anchors() if config.anchored else {}
            self._method = CoEvo(network, config, anchors, self._bank(shared))
        whole = config.model_copy(
            update={"epochs": config.rounds * config.epochs, "seed": self.seed}
        )
        self._loop = Loop(network, self._train_rows, whole, self.device, self._method)
        if accepted:
            self._loop.load_state_dict(self._saved(accepted))

    def _saved(self, accepted: int) -> dict[str, Any]:
        if (state := self.folder.load(accepted)) is None:
            raise _ProblemError("no state")
        return state

    def _bank(self, shared: Broadcast) -> torch.Tensor | None:
        match self.config.restyled and self.config.styles.bank:
            case "local":
                return self._templates()
            case "random":
                return torch.tensor(styles.random_templates(self.seed), dtype=torch.float32)
        return shared.bank

    def _refit_anchors(self, method: CoEvo, encoder: Encoder, round: int) -> None:
        """The dynamic ablation: one more epoch for the prompts, on the model's own features."""
        rows, config = self._train_rows, self.config.anchors
        features = torch.from_numpy(raw_features(encoder, rows)[1]).to(self.device)
        method.prompts, method.anchors = learn_prompts(
            method.prompts,
            self._towers.embed_prompts,
            features @ method.projection.detach().T,
            rows,
            config,
            self.seed,
            [config.epochs + round],
        )

    def _calibrate(self, _: Request, shared: Broadcast) -> dict[str, Any]:
        encoder, config = self._encoder(self._loaded(shared)), self.config.calibration
        train = self._data.train
        sample = train.take(np.arange(0, len(train), -(-len(train) // config.images)))
        directions = torch.from_numpy(unit(raw_features(encoder, sample)[1]))
        return {
            "mean": directions.mean(dim=0),
            "moment": directions.T @ directions / len(directions) if config.release_dims else None,
            "validation": validate(self._held_out(encoder)),
        }

    def _score(self, request: Request, shared: Broadcast) -> dict[str, Any]:
        encoder = self._encoder(self._loaded(shared), shared.heads)
        found = score_histograms(encoder.model, self._held_out(encoder))
        fields: dict[str, Any] = {
            "histograms": {str(d): torch.tensor([h.same, h.different]) for d, h in found.items()}
        }
        if request.tested:
            rows = self._test_rows()
            summary = evaluate(encoder.embed(rows, tracks=rows.protocol.by_track)).summary()
            fields["intervals"] = summary["intervals"]
            fields["scores"] = {name: summary[name] for name in summary["intervals"]}
        return fields

    def _test_rows(self) -> Manifest:
        source = Source(name=self.site.name, layout=self._sets[0].layout, fold=self.config.fold)
        with _reported_as("no test people"):
            card = ModelCard(model=self.config.model, sources=(source,))
            return load_test_data(self._paths[0], card)

    def _loaded(self, shared: Broadcast) -> ReidNetwork:
        self._network = self._network or ReidNetwork(self.config.model)
        self._network.load_state_dict(shared.weights)
        return self._network

    def _encoder(self, network: ReidNetwork, heads: Tensors | None = None) -> Encoder:
        by_dim = {int(dim): head.numpy() for dim, head in (heads or {}).items()}
        return Encoder(Model(network, ModelCard(model=self.config.model), by_dim), self.device)

    def _held_out(self, encoder: Encoder) -> Embeddings:
        return encoder.from_raw(*raw_features(encoder, self._data.held_out), tracks=False)
