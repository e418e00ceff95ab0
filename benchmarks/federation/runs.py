"""Running a federation without Ray and scoring a model, each only once."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from benchmarks.study import Study, Summary
from cityguard_ray.adaptation.config import AdaptConfig
from cityguard_ray.adaptation.fit import fit_site
from cityguard_ray.adaptation.reading import site_rows
from cityguard_ray.data.load import load_data
from cityguard_ray.evaluation.retrieval import evaluate, scored_rows
from cityguard_ray.federated.config import FederationConfig, load_federation_config
from cityguard_ray.federated.job import Outcome, federate
from cityguard_ray.federated.local.inputs import SiteInputs
from cityguard_ray.federated.local.own_model import write_own_model
from cityguard_ray.federated.site import Site
from cityguard_ray.federated.site_folder import SiteFolder
from cityguard_ray.federated.start import Start
from cityguard_ray.federated.transport.messages import Broadcast
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model, load_model
from cityguard_ray.runtime.storage import Location

# What only costs time here: scores along the way, projection heads, and the sites' own models.
_LEAN = {
    "validate_every": 1000,
    "calibration": {"images": 200, "release_dims": []},
    "own.enabled": False,
}
_CPU = torch.device("cpu")
_LINEAR = AdaptConfig(epochs=0, release_dims=())


@dataclass(frozen=True)
class Runs:
    """With `only_read`, a result that is missing is None, and nothing is computed."""

    out: Path
    start: Model
    settings: Mapping[str, Any]
    only_read: bool = False

    def result(self, name: str, compute: Callable[[], Any]) -> Any:
        if self.only_read and not (self.out / "results" / f"{name}.json").exists():
            return None

        def timed() -> Any:
            started, found = time.process_time(), compute()
            print(f"{name}: {time.process_time() - started:.0f} CPU-seconds", file=sys.stderr)
            return found

        return Study(self.out / "results").result(name, timed)

    def federate(self, name: str, sites: Sequence[Path], changes: Mapping[str, Any]) -> Outcome:
        """All runs share the sites' folders, and so their anchors."""
        return federate(
            sites,
            self.out / "runs" / name,
            self.config(_LEAN).updated(changes),
            start_from=self.start,
            site_state=self.out / "sites",
            resume=True,
            in_process=True,
        ).runs[0]

    def config(self, changes: Mapping[str, Any]) -> FederationConfig:
        return load_federation_config("fine-tune", overrides=self.settings).updated(changes)

    def own_models(self, run: Outcome, site: Path, name: str, changes: Mapping[str, Any]) -> Path:
        """Do the last step of a federation at one site, and return the folder of its models."""
        config = self.config({"calibration.release_dims": []}).updated(changes)
        start, shared = Start.of(config, self.start), load_model(run.model)
        folder = SiteFolder(self.out / "own" / name, "run")
        inputs = SiteInputs(Site(site.name, (Location(site),)), start.config, folder, _CPU)
        first = start.weights if config.own.compare else {}
        weights = Broadcast(weights=shared.network.state_dict(), first=first)
        write_own_model(inputs, weights, shared.card, start.card)
        return folder.own


def scores(model: Model, data: Path, adapted: bool = False) -> dict[str, Summary]:
    """On the test people. The linear fit leaves the network alone, so one embedding serves both."""
    manifest, models = load_data(data), {"plain": model}
    features = Encoder(model).raw(scored_rows(manifest))
    if adapted:
        models["adapted"] = fit_site(model, site_rows(manifest), _LINEAR).model
    return {
        name: evaluate(Encoder(each).from_raw(*features, tracks=False)).summary()
        for name, each in models.items()
    }
