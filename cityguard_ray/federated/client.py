"""A client answers for a site. It and `local/` are the only code that reads the site's data."""

import time
import traceback
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from cityguard_ray.data.embeddings import unit
from cityguard_ray.data.load import load_data
from cityguard_ray.evaluation.retrieval import evaluate
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.local.inputs import ProblemError, SiteInputs
from cityguard_ray.federated.local.own_model import write_own_model
from cityguard_ray.federated.local.trainer import Trainer, encoder_of, held_out, make_method
from cityguard_ray.federated.site import Site, holds_any
from cityguard_ray.federated.site_folder import SiteFolder
from cityguard_ray.federated.transport.messages import Broadcast, Message, Problem, Request
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.calibration.labelled import score_histograms
from cityguard_ray.training.validation import raw_features, validate


class Client:
    """All that it holds follows from its folder and the request, so it may die at any time."""

    def __init__(
        self, site: Site, config: FederationConfig, folder: SiteFolder, device: torch.device
    ) -> None:
        self.site, self.config, self.folder, self.device = site, config, folder, device
        self.inputs = SiteInputs(site, config, folder, device)
        self._round: int | None = None  # That the trainer's state belongs to.

    def answer(self, request: Request, shared: bytes | None = None) -> Message:
        """Never raises: the cause of a failure goes to the site's own log."""
        try:
            return Message(step=request.step, **self._fields(request, shared))
        except Exception as error:
            return Message(step=request.step, problem=self._logged(error))

    def _logged(self, error: Exception) -> Problem:
        known = isinstance(error, ProblemError)
        try:
            self.folder.note(str(error.__cause__ or error) if known else traceback.format_exc())
        except OSError:
            return "cannot write"
        return error.args[0] if known else "failed"

    def _fields(self, request: Request, shared: bytes | None) -> dict[str, Any]:
        if shared is None:
            return self._open(request) if request.step == "open" else self._prepare()
        steps = {
            "train": self._train,
            "calibrate": self._calibrate,
            "score": self._score,
            "own": self._own,
        }
        return steps[request.step](request, Broadcast.decode(shared))

    def _open(self, request: Request) -> dict[str, Any]:
        inputs, train = self.inputs, self.inputs.data.train
        if not (inputs.labelled or request.from_model):
            raise ProblemError("no labels")
        if request.target and any(holds_any(load_data(p), request.target) for p in inputs.paths):
            raise ProblemError("holds target")
        if request.tested:
            inputs.test_rows()
        if request.accepted:
            self._saved(request.accepted)
        for entry in train.skipped:
            self.folder.note(f"Skipped {entry.path}: {entry.reason}.")
        layouts = [manifest.layout for manifest in inputs.sets]
        return {"images": len(train), "skipped": len(train.skipped), "layouts": layouts}

    def _prepare(self) -> dict[str, Any]:
        """Run phase I of Algorithm 1."""
        fields: dict[str, Any] = {}
        if prepared := self.inputs.anchors():
            fields["anchor_dim"] = prepared["anchors"].shape[1]
        if self.config.restyled and self.config.styles.bank == "global":
            fields["templates"] = self.inputs.templates()
        return fields

    def _train(self, request: Request, shared: Broadcast) -> dict[str, Any]:
        config, number = self.config, request.round
        if self._round != request.accepted:
            self._rebuild(shared, request.accepted)
        self._round = None
        trainer, method = self._trainer, self._trainer.method
        method.begin(shared, number)
        started, validation = time.monotonic(), {}
        due = (number - 1) % config.validate_every == 0
        if due or method.judges_rounds:
            validation = validate(held_out(self.inputs, trainer.encoder()))
            method.judge(validation)
        if config.anchors.dynamic:
            trainer.refit_anchors(number)
        losses = trainer.run(range((number - 1) * config.epochs, number * config.epochs))
        fields = method.finish() | {
            "losses": losses,
            "validation": validation if due else {},
            "seconds": time.monotonic() - started,
        }
        self.folder.save(number, trainer.loop.state_dict(), request.accepted)
        self._round = number
        return fields

    def _rebuild(self, shared: Broadcast, accepted: int) -> None:
        """Go back to the last round that counted: after a start, a restart or being left out."""
        method = make_method(self.inputs, self._network(shared), shared.bank)
        self._trainer = Trainer(self.inputs, method, self.config.rounds * self.config.epochs)
        if accepted:
            self._trainer.loop.load_state_dict(self._saved(accepted))

    def _saved(self, accepted: int) -> dict[str, Any]:
        if (state := self.folder.load(accepted)) is None:
            raise ProblemError("no state")
        return state

    def _calibrate(self, _: Request, shared: Broadcast) -> dict[str, Any]:
        encoder, config = encoder_of(self._network(shared), self.device), self.config.calibration
        train = self.inputs.data.train
        sample = train.take(np.arange(0, len(train), -(-len(train) // config.images)))
        directions = torch.from_numpy(unit(raw_features(encoder, sample)[1]))
        return {
            "mean": directions.mean(dim=0),
            "moment": directions.T @ directions / len(directions) if config.release_dims else None,
            "validation": validate(held_out(self.inputs, encoder)),
        }

    def _score(self, request: Request, shared: Broadcast) -> dict[str, Any]:
        encoder = encoder_of(self._network(shared), self.device)
        model = replace(encoder.model, heads={int(d): h.numpy() for d, h in shared.heads.items()})
        found = score_histograms(model, held_out(self.inputs, encoder))
        fields: dict[str, Any] = {
            "histograms": {str(d): torch.tensor([h.same, h.different]) for d, h in found.items()}
        }
        if request.tested:
            rows = self.inputs.test_rows()
            summary = evaluate(encoder.embed(rows, tracks=rows.protocol.by_track)).summary()
            fields["intervals"] = summary["intervals"]
            fields["scores"] = {name: summary[name] for name in summary["intervals"]}
        return fields

    def _own(self, request: Request, shared: Broadcast) -> dict[str, Any]:
        """The answer says only that it is done."""
        write_own_model(self.inputs, shared, *request.cards)
        return {}

    def _network(self, shared: Broadcast) -> ReidNetwork:
        return ReidNetwork.with_weights(self.config.model, shared.weights)
