"""One federation from start to end (CO-EVO Algorithm 1), over any link."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from cityguard_ray.federated import problems
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.protocols import Split
from cityguard_ray.federated.run_folder import FederationFolder
from cityguard_ray.federated.server import Server
from cityguard_ray.federated.site import Samples
from cityguard_ray.federated.site_folder import SiteFolder
from cityguard_ray.federated.transport.links import Link
from cityguard_ray.federated.transport.messages import Broadcast, Message, Problem, Request, Step
from cityguard_ray.model.card import ModelCard, ScoreHistogram, Source
from cityguard_ray.model.folder import Model, save_model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.progress import OnProgress, Progress, silent


@dataclass
class _Exchange:
    """The usable answers to one request, and the sites that gave none."""

    payloads: dict[str, bytes] = field(default_factory=dict)
    messages: dict[str, Message] = field(default_factory=dict)
    left_out: dict[str, Problem] = field(default_factory=dict)
    bytes_up: int = 0
    bytes_down: int = 0


@dataclass
class Coordinator:
    """It holds no site's data, and sees only what the server sees."""

    split: Split
    config: FederationConfig
    run: FederationFolder
    folders: Mapping[str, SiteFolder]
    link: Link
    on_progress: OnProgress = silent

    def federate(self, first: Mapping[str, torch.Tensor], target: Samples) -> None:
        """From the `first` weights, or from the last checkpoint, to the run's model folder."""
        self._history = self.run.history() if self.run.started else {"rounds": []}
        self._open(target)
        images = {site: facts["images"] for site, facts in self._history["sites"].items()}
        if self.run.started:
            shared = self.run.checkpoint(len(self._rounds))
            self.link.serve(Server.load, shared, images)
        else:
            self.link.serve(Server.load, Broadcast(weights=dict(first)).encode(), images)
            shared = self._prepare()
        for number in range(len(self._rounds) + 1, self.config.rounds + 1):
            self.on_progress(Progress("Rounds", number - 1, self.config.rounds))
            shared = self._round(number, shared)
        self.on_progress(Progress("Rounds", self.config.rounds, self.config.rounds))
        self._finish(shared)

    @property
    def _rounds(self) -> list[dict[str, Any]]:
        return self._history["rounds"]

    def _open(self, target: Samples) -> None:
        """Every site must be usable at the start. A resumed run goes on with a quorum."""
        opened = self._exchange("open", everyone=not self.run.started, target=target)
        sites = self._history.setdefault("sites", {})
        for site, message in opened.messages.items():
            sites[site] = message.model_dump(include={"images", "skipped", "layouts", "node"})
            line = f"Site {site!r} has {message.images} training images."
            if message.skipped:
                line += f" It skipped {message.skipped}, which {self.folders[site].log} lists."
            self._say(line)

    def _prepare(self) -> bytes:
        if self.config.anchored:
            self._say(f"Learning anchors through the {self.config.anchors.towers.kind} towers.")
        shared = self.link.serve(Server.prepare, self._exchange("prepare", everyone=True).payloads)
        self.run.save_checkpoint(0, shared)
        self.run.save_history(self._history)
        self.run.start(self.split, self.config)
        return shared

    def _round(self, number: int, shared: bytes) -> bytes:
        started = time.monotonic()
        updates = self._exchange("train", shared, number)
        shared = self.link.serve(Server.aggregate, updates.payloads)
        self.run.save_checkpoint(number, shared)
        seconds = time.monotonic() - started
        work = [message.seconds for message in updates.messages.values()]
        record = {
            "round": number,
            "seconds": seconds,
            "coordination": seconds - (max(work) if self.link.parallel else sum(work)),
            "bytes_up": updates.bytes_up,
            "bytes_down": updates.bytes_down,
            "losses": {site: message.losses for site, message in updates.messages.items()},
            "left_out": updates.left_out,
            "restarted": [site for site, message in updates.messages.items() if message.restarted],
        }
        self._keep_validation(updates)
        self._rounds.append(record)
        self.run.save_history(self._history)
        self.run.drop_checkpoint(number - 1)
        self._say(self._describe(record))
        return shared

    def _finish(self, shared: bytes) -> None:
        totals = self._exchange("calibrate", shared)
        self._keep_validation(totals)
        shared = self.link.serve(Server.calibrate, totals.payloads)
        scored = self._exchange("score", shared)
        if missing := {s: p for s, p in scored.left_out.items() if s in self.split.tested}:
            raise problems.stop(missing, self.folders, "`resume=True` tries again.")
        self._history["tests"] = {
            site: message.scores | {"intervals": message.intervals}
            for site, message in scored.messages.items()
            if message.scores
        }
        self.run.save_history(self._history)
        save_model(self._model(Broadcast.decode(shared), scored), self.run.model)

    def _model(self, final: Broadcast, scored: _Exchange) -> Model:
        network = ReidNetwork(self.config.model)
        network.load_state_dict(final.weights)
        counts: dict[int, torch.Tensor] = {}
        for message in scored.messages.values():
            for dim, histogram in message.histograms.items():
                counts[int(dim)] = counts.get(int(dim), 0) + histogram
        card = ModelCard(
            model=self.config.model,
            sources=tuple(
                Source(name=site, layout=layout, fold=self.config.fold)
                for site, facts in self._history["sites"].items()
                for layout in facts["layouts"]
            ),
            scores={
                dim: ScoreHistogram(same=same.tolist(), different=different.tolist())
                for dim, (same, different) in counts.items()
            },
        )
        return Model(network, card, {int(dim): head.numpy() for dim, head in final.heads.items()})

    def _exchange(
        self,
        step: Step,
        shared: bytes | None = None,
        number: int = 0,
        everyone: bool = False,
        target: Samples | None = None,
    ) -> _Exchange:
        """Ask every site, log what passes, and stop unless enough of the answers are usable."""
        requests = {
            site: Request(
                step, number, self._accepted(site), site in self.split.tested, target or {}
            )
            for site in self.folders
        }
        # The first steps may wait for a node to boot, and then learn anchors for hours.
        answers = self.link.ask(requests, shared, None if everyone else self.config.timeout)
        found, entries = _Exchange(), []
        for site, answer in answers.items():
            entry: dict[str, Any] = {"step": step, "round": number, "site": site}
            entry["bytes_down"] = len(shared or b"")
            found.bytes_down += len(shared or b"")
            if isinstance(answer, bytes):
                message = Message.decode(answer)
                problem = message.problem or (None if _finite(message) else "non-finite")
                found.bytes_up += len(answer)
                entry |= {
                    "bytes_up": len(answer),
                    "tensors": message.sizes(),
                    "values": list(message.header()),
                }
                if not problem:
                    found.payloads[site], found.messages[site] = answer, message
            else:
                problem = answer
            if problem:
                found.left_out[site] = entry["problem"] = problem
            entries.append(entry)
        self.run.log(entries)
        self._require_enough(found, step, number, everyone)
        return found

    def _require_enough(self, found: _Exchange, step: Step, number: int, everyone: bool) -> None:
        refused = step == "open" and set(found.left_out.values()) - set(problems.FAULTS)
        if found.left_out and (everyone or refused):
            raise problems.stop(found.left_out, self.folders)
        stage = f"round {number}" if number else f"the step {step!r}"
        if len(found.messages) < (needed := self.config.needed(len(self.folders))):
            raise problems.stop(
                found.left_out,
                self.folders,
                f"So {stage} has {len(found.messages)} of the {needed} sites that it needs. "
                "`resume=True` tries it again, and may change quorum and timeout.",
            )
        for site, problem in found.left_out.items():
            cause = problems.describe(site, problem, self.folders[site])
            self._say(f"{cause} It is left out of {stage}.")
        for site, message in found.messages.items():
            if message.restarted:
                self._say(f"Site {site!r} died in {stage}, and was restarted with its own state.")

    def _accepted(self, site: str) -> int:
        return max((each["round"] for each in self._rounds if site in each["losses"]), default=0)

    def _keep_validation(self, found: _Exchange) -> None:
        """Sites score the model that they receive, which is that of the round before."""
        scores = {site: m.validation for site, m in found.messages.items() if m.validation}
        if scores:
            self._history.setdefault("validation", {})[str(len(self._rounds))] = scores

    def _describe(self, record: Mapping[str, Any]) -> str:
        losses = [sum(terms.values()) for terms in record["losses"].values()]
        line = (
            f"Round {record['round']}/{self.config.rounds}: {len(losses)} of {len(self.folders)} "
            f"sites, loss {sum(losses) / len(losses):.3f}, {record['bytes_up'] / 1e6:.1f} MB sent"
        )
        if scores := self._history.get("validation", {}).get(str(record["round"] - 1)):
            mean = sum(each["mAP"] for each in scores.values()) / len(scores)
            line += f"; held-out mAP before it {mean:.1%}"
        return line

    def _say(self, line: str) -> None:
        self.on_progress(Progress(line))


def _finite(message: Message) -> bool:
    tensors = all(tensor.isfinite().all() for tensor in message.tensors().values())
    return tensors and all(map(math.isfinite, message.losses.values()))
