"""Run one federation from start to end (CO-EVO Algorithm 1), over any link."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cityguard_ray.federated import problems
from cityguard_ray.federated.aggregation import outliers
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.protocols import Split
from cityguard_ray.federated.run_folder import FederationFolder
from cityguard_ray.federated.server import Server, final_model
from cityguard_ray.federated.site import Samples
from cityguard_ray.federated.site_folder import SiteFolder
from cityguard_ray.federated.start import Start
from cityguard_ray.federated.transport.exchange import Exchange
from cityguard_ray.federated.transport.links import Link
from cityguard_ray.federated.transport.messages import Broadcast, Request, Step
from cityguard_ray.model.card import Source
from cityguard_ray.model.folder import load_model, save_model
from cityguard_ray.progress import OnProgress, Progress, silent


@dataclass
class Coordinator:
    """It holds no site's data, and sees only what the server sees."""

    split: Split
    start: Start
    run: FederationFolder
    folders: Mapping[str, SiteFolder]
    link: Link
    on_progress: OnProgress = silent

    @property
    def config(self) -> FederationConfig:
        return self.start.config

    def federate(self, target: Samples) -> None:
        """Train from the first weights or the last checkpoint, and write all the models."""
        self._history = self.run.history() if self.run.started else {"rounds": []}
        if not self.run.finished:
            self._open(target)
            self._finish(self._train())
        if self._history.get("owed"):
            self._own_models()

    def _train(self) -> bytes:
        images = {site: facts["images"] for site, facts in self._history["sites"].items()}
        if self.run.started:
            shared = self.run.checkpoint(len(self._rounds))
            self.link.serve(Server.load, shared, images)
        else:
            self.link.serve(Server.load, Broadcast(weights=self.start.weights).encode(), images)
            shared = self._prepare()
        for number in range(len(self._rounds) + 1, self.config.rounds + 1):
            self.on_progress(Progress("Rounds", number - 1, self.config.rounds))
            shared = self._round(number, shared)
        self.on_progress(Progress("Rounds", self.config.rounds, self.config.rounds))
        return shared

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
        self.run.start(self.split, self.start)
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
            "bytes_up": updates.total("bytes_up"),
            "bytes_down": updates.total("bytes_down"),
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
        if self.config.blend < 1:
            shared = self.link.serve(Server.blend, self.run.checkpoint(0))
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
        if self.config.own.enabled and self.config.method != "pooled":
            self._history["owed"] = list(self.folders)
        self.run.save_history(self._history)
        card = self.run.first_card()
        card = card.model_copy(update={"sources": (*card.sources, *self._sources())})
        model = final_model(card, Broadcast.decode(shared), scored.messages)
        self.run.write_model(lambda folder: save_model(model, folder))

    def _sources(self) -> list[Source]:
        return [
            Source(name=site, layout=layout, fold=self.config.fold)
            for site, facts in self._history["sites"].items()
            for layout in facts["layouts"]
        ]

    def _own_models(self) -> None:
        """No quorum is needed. A site that fails stays owed, and is asked again by a resume."""
        config, model, owed = self.config, load_model(self.run.model), self._history["owed"]
        compared = config.own.compare and len(self.folders) > 1
        first = self.run.first_weights() if compared else {}
        self._say(f"Each site makes its own model{', and trains one alone' if first else ''}.")
        shared = Broadcast(weights=model.network.state_dict(), first=first).encode()
        request = Request("own", cards=(model.card, self.run.first_card()))
        rounds = 1 + config.rounds + 2 * config.own.epochs / config.epochs
        found = self._ask(dict.fromkeys(owed, request), shared, rounds * config.timeout)
        done = {site: str(self.folders[site].own) for site in found.messages}
        self._history["own"] = self._history.get("own", {}) | done
        self._history["owed"] = list(found.left_out)
        self.run.save_history(self._history)
        if found.left_out:
            why = f"The shared model is in {self.run}. `resume=True` asks again for a site's own."
            raise problems.stop(found.left_out, self.folders, why)

    def _exchange(
        self,
        step: Step,
        shared: bytes | None = None,
        number: int = 0,
        everyone: bool = False,
        target: Samples | None = None,
    ) -> Exchange:
        """Ask every site, and stop unless enough of the answers are usable."""
        tested, from_model = self.split.tested, self.start.parent is not None
        requests = {
            site: Request(
                step, number, self._accepted(site), site in tested, target or {}, from_model
            )
            for site in self.folders
        }
        # The first steps may wait for a node to boot, and then learn anchors for hours.
        found = self._ask(requests, shared, None if everyone else self.config.timeout)
        self._require_enough(found, step, number, everyone)
        return found

    def _ask(
        self, requests: Mapping[str, Request], shared: bytes | None, timeout: float | None
    ) -> Exchange:
        """Refuse outliers among the updates, and logs all that passed."""
        found = Exchange.of(self.link.ask(requests, shared, timeout), len(shared or b""))
        request, limit = next(iter(requests.values())), self.config.aggregation.limit
        if shared and limit and request.step == "train":
            sites = self._history["sites"]
            steps = {site: self.config.steps(facts["images"]) for site, facts in sites.items()}
            for site in outliers(Broadcast.decode(shared), found.messages, steps, limit):
                found.leave_out(site, "outlier")
        when = {"step": request.step, "round": request.round}
        self.run.log(when | entry for entry in found.entries.values())
        return found

    def _require_enough(self, found: Exchange, step: Step, number: int, everyone: bool) -> None:
        refused = step == "open" and set(found.left_out.values()) - set(problems.FAULTS)
        if found.left_out and (everyone or refused):
            raise problems.stop(found.left_out, self.folders)
        stage = f"round {number}" if number else f"the step {step!r}"
        if len(found.messages) < (needed := self.config.needed(len(self.folders))):
            raise problems.stop(
                found.left_out,
                self.folders,
                f"So {stage} has {len(found.messages)} of the {needed} sites that it needs. "
                "`resume=True` tries it again, and may change quorum, timeout and "
                "aggregation.limit.",
            )
        for site, problem in found.left_out.items():
            cause = problems.describe(site, problem, self.folders[site])
            self._say(f"{cause} It is left out of {stage}.")
        for site, message in found.messages.items():
            if message.restarted:
                self._say(f"Site {site!r} died in {stage}, and was restarted with its own state.")

    def _accepted(self, site: str) -> int:
        return max((each["round"] for each in self._rounds if site in each["losses"]), default=0)

    def _keep_validation(self, found: Exchange) -> None:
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
