"""Accuracy before and after adapting, without noise and with it."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics.cluster import pair_confusion_matrix

from benchmarks.study import Study, print_table
from cityguard_ray.adaptation.config import AdaptConfig
from cityguard_ray.adaptation.fit import fit_site
from cityguard_ray.adaptation.linking import link
from cityguard_ray.adaptation.reading import site_rows
from cityguard_ray.data.embeddings import Embeddings, read_embeddings, write_embeddings
from cityguard_ray.data.load import load_data
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.splits import shuffled
from cityguard_ray.evaluation import privacy_curve
from cityguard_ray.evaluation.assessment import is_foreign
from cityguard_ray.evaluation.metrics import cosine_rows, score_queries
from cityguard_ray.evaluation.retrieval import evaluate, leave_one_out
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.export import add_float32
from cityguard_ray.model.folder import load_model, save_model
from cityguard_ray.model.precision import default_device
from cityguard_ray.training.config import load_config
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import make_plan

_EPSILONS = (5, 10, 20, 30, 50, 100, 200, 500)
_ONE_CAMERA = {"half": 0.5, "most": 0.8}


@dataclass(frozen=True)
class Experiment:
    """One data set, whose training people are the site and whose test people are scored."""

    study: Study
    ready: Path
    data: Path

    @cached_property
    def manifest(self) -> Manifest:
        manifest = load_data(self.data)
        first = tuple(trial for trial in manifest.protocol.trials if trial.fold == 1)
        return replace(manifest, protocol=replace(manifest.protocol, trials=first))

    @cached_property
    def test(self) -> Manifest:
        return self.manifest.split("query", "gallery")

    def model(self, name: str) -> Path:
        """`ready`, `labelled`, or `linear` or `default` with `-half` or `-labelled` after it."""
        kind, _, variant = name.partition("-")
        if kind == "ready":
            return self.ready
        folder = self.study.folder / "models" / f"{self.data.name} {name}"
        if folder.exists():
            return folder
        if kind == "labelled":
            config = load_config("accurate")
            plan = make_plan([self.data], config, start_from=load_model(self.ready))
            save_model(fit(plan, default_device()).model, folder)
            return folder
        start = load_model(self.model("labelled" if variant == "labelled" else "ready"))
        rows = site_rows(self.manifest)
        rows = in_one_camera(rows, _ONE_CAMERA.get(variant, 0))
        config = AdaptConfig(epochs=0 if kind == "linear" else None)
        adapted = fit_site(start, rows, config)
        add_float32(replace(save_model(adapted.model, folder), folder=folder))
        return folder

    def embeddings(self, name: str) -> Embeddings:
        file = self.study.folder / "embeddings" / f"{self.data.name} {name}.parquet"
        if not file.exists():
            encoder = Encoder(load_model(self.model(name)))
            unseen = is_foreign(self.test, encoder.model.card)
            write_embeddings(encoder.embed(self.test, zero_shot=unseen), file)
        return Embeddings(self.test, read_embeddings(file).vectors)

    def scores(self, name: str) -> dict[str, Any]:
        """By the set's own protocol, and with every image searching all the others."""

        def compute() -> dict[str, Any]:
            embeddings = self.embeddings(name)
            query, judge = leave_one_out(embeddings)
            everyone = score_queries(cosine_rows(query.vectors, embeddings.vectors), judge)
            sites = load_model(self.model(name)).card.adaptations
            kept = list(sites[-1].kept) if sites else []
            return evaluate(embeddings).scores.means() | {
                "all": everyone.means()["mAP"],
                "kept": kept,
            }

        return self.study.result(f"{self.data.name} {name}", compute)


def gains(sites: Sequence[Experiment]) -> None:
    names = ("ready", "linear", "default")
    rows = (
        [site.data.name, *(_cell(site.scores(n)) for n in names), site.scores("default")["kept"]]
        for site in sites
    )
    print_table(["Rank-1 / mAP (mAP, all against all)", *names, "kept"], rows)


def one_camera_people(sites: Sequence[Experiment]) -> None:
    def remaining(site: Experiment, name: str) -> float:
        start, whole, part = (site.scores(n)["mAP"] for n in ("ready", "default", name))
        return (part - start) / (whole - start)

    names = [f"default-{variant}" for variant in _ONE_CAMERA]
    rows = [
        [site.data.name, *(f"{_cell(site.scores(n))}, {remaining(site, n):.0%}" for n in names)]
        for site in sites
    ]
    means = [f"{np.mean([remaining(site, name) for site in sites]):.0%}" for name in names]
    print_table(
        ["with the share of the gain in mAP that remains", *names], [*rows, ["mean", *means]]
    )


def from_a_trained_start(sites: Sequence[Experiment]) -> None:
    names = ("labelled", "default-labelled")
    rows = (
        [site.data.name, *(_cell(site.scores(n)) for n in names), site.scores(names[1])["kept"]]
        for site in sites
    )
    print_table(["", *names, "kept"], rows)


def smallest_epsilons(sites: Sequence[Experiment]) -> None:
    def measure(site: Experiment) -> dict[str, Any]:
        model, embeddings = load_model(site.model("default")), site.embeddings("default")
        return privacy_curve.measure(model, embeddings, _EPSILONS, draws=2)

    results = ((s, s.study.result(f"{s.data.name} privacy", partial(measure, s))) for s in sites)
    rows = ([s.data.name, f"{100 * r['clean']['rank1']:.1f}", r["recommended"]] for s, r in results)
    print_table(["", "noise-free Rank-1", "keeps 90% of it"], rows)


def linking(sites: Sequence[Experiment]) -> None:
    def measure(site: Experiment) -> dict[str, float]:
        linked = link(site.test, site.model("default")).manifest
        tracks = np.unique(linked.text("identity") + "/" + linked.text("camera"), True)[1]
        columns = (linked.text(column)[tracks].astype(str) for column in ("identity", "person"))
        (_, wrong), (missed, right) = pair_confusion_matrix(*columns).tolist()
        f1 = 2 * right / (2 * right + wrong + missed)
        return {"precision": right / (right + wrong), "recall": right / (right + missed), "f1": f1}

    results = ((s, s.study.result(f"{s.data.name} link", partial(measure, s))) for s in sites)
    rows = ([site.data.name, *(f"{v:.2f}" for v in result.values())] for site, result in results)
    print_table(["", "pairwise precision", "recall", "F1"], rows)


def timed_command(site: Experiment) -> None:
    """The command itself, with Ray. Run nothing beside it."""

    def run() -> dict[str, Any]:
        out, started = site.study.folder / "models" / f"{site.data.name} accurate", time.monotonic()
        command = ["adapt", site.data, "--model", site.ready, "--out", out, "--recipe", "accurate"]
        printed = subprocess.check_output(
            [sys.executable, "-m", "cityguard_ray", *command, "--json"]
        )
        return json.loads(printed) | {"minutes": (time.monotonic() - started) / 60}

    minutes = site.study.result(f"{site.data.name} accurate command", run)["minutes"]
    print(f"accurate on {site.data.name}: {_cell(site.scores('accurate'))} in {minutes:.1f} min")


def in_one_camera(rows: Manifest, share: float) -> Manifest:
    """Keep only one camera's images of this share of the people."""
    people, cameras = shuffled(rows.distinct("identity"), "half"), rows.text("camera")
    identities, kept = rows.text("identity"), np.ones(len(rows), bool)
    for person in people[: round(share * len(people))]:
        own = identities == person
        kept &= ~own | (cameras == shuffled(set(cameras[own]), person)[0])
    return rows.take(kept)


def _cell(scores: dict[str, Any]) -> str:
    return "{:.1f} / {:.1f} ({:.1f})".format(*(100 * scores[m] for m in ("rank1", "mAP", "all")))
