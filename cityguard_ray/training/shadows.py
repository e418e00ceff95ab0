"""Train the membership attack's shadow models, without what only serving needs."""

from dataclasses import replace
from pathlib import Path

from cityguard_ray.data.manifest import Manifest
from cityguard_ray.errors import InputError
from cityguard_ray.model.folder import Model, load_model
from cityguard_ray.model.precision import default_device
from cityguard_ray.progress import OnProgress
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import plan_for
from cityguard_ray.training.runs.run_folder import RunFolder

_LEAN = {"validation": 0, "workers": 1, "calibration.release_dims": [], "calibration.images": 256}


class ShadowRecipe:
    """This trains as a run did, and from where it began.

    Args:
        config: The run's settings.
        audited: The model that the run made.
        start_from: The folder of the model that the run started from, if it had one.

    Raises:
        InputError: The run started from a model other than `start_from`.
    """

    def __init__(
        self, config: TrainConfig, audited: Model | None = None, start_from: Path | None = None
    ) -> None:
        self.config, self.start_from = config.updated(_LEAN), None
        if audited and config.private.method == "whitening":  # Its network is still the public one.
            public = audited.card.model_copy(update={"sources": (), "privacy": None})
            self.start_from = replace(audited, card=public)
        elif parent := _parent(audited, start_from):
            parent.require_trainable()
            self.start_from = parent
            self.config = self.config.model_copy(update={"model": parent.card.model})
        self.seed, self.private = config.seed, config.private.epsilon is not None

    def train(self, members: Manifest, seed: int, on_progress: OnProgress) -> tuple[Model, Model]:
        plan = plan_for(members, self.config.updated({"seed": seed}), (), self.start_from)
        untrained = Model(plan.network(), plan.card)
        device = default_device(self.config.device)
        return untrained, fit(plan, device, on_progress=on_progress).model


def _parent(audited: Model | None, start_from: Path | None) -> Model | None:
    """Load the run's start. From any other, shadows would measure a training that never was."""
    given = load_model(start_from) if start_from else None
    run = RunFolder(audited.folder.parent) if audited and audited.folder else None
    wanted = run.description()["parent"] if run and run.started else None
    if wanted and not (given and given.fingerprint == wanted):
        raise InputError(
            f"This model was trained from another, whose fingerprint begins {wanted[:12]}. Give "
            "that one as `start_from=...`, or skip the membership attack with `shadows=0`."
        )
    return given
