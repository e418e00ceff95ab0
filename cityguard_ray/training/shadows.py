"""Shadow models for the membership attack: a run's recipe, without what only serving needs."""

from dataclasses import replace

from cityguard_ray.data.manifest import Manifest
from cityguard_ray.model.folder import Model
from cityguard_ray.model.precision import default_device
from cityguard_ray.progress import OnProgress
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import plan_for

_LEAN = {"validation": 0, "workers": 1, "calibration.release_dims": [], "calibration.images": 256}


class ShadowRecipe:
    def __init__(self, config: TrainConfig, audited: Model | None = None) -> None:
        self.config, self.start_from = config.updated(_LEAN), None
        if audited and config.private.method == "whitening":  # Its network is still the public one.
            public = audited.card.model_copy(update={"sources": (), "privacy": None})
            self.start_from = replace(audited, card=public)
        self.seed, self.private = config.seed, config.private.epsilon is not None

    def train(self, members: Manifest, seed: int, on_progress: OnProgress) -> tuple[Model, Model]:
        plan = plan_for(members, self.config.updated({"seed": seed}), (), self.start_from)
        untrained = Model(plan.network(), plan.card)
        device = default_device(self.config.device)
        return untrained, fit(plan, device, on_progress=on_progress).model
