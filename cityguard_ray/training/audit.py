"""Attack the noise by linkage, and a model's training by membership inference."""

from pathlib import Path
from typing import Any, Literal

from cityguard_ray.data.load import Data, load_data
from cityguard_ray.errors import CityGuardError
from cityguard_ray.evaluation.membership import membership_attack
from cityguard_ray.evaluation.privacy_curve import audit_release
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.importing import start_folder
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.runs.run_folder import config_of_model
from cityguard_ray.training.shadows import ShadowRecipe


def audit_privacy(
    data: Data,
    model: Path | str,
    *,
    epsilon: float = 2.0,
    mechanism: Literal["privunit", "gaussian"] = "privunit",
    delta: float = 1e-5,
    dim: int | None = None,
    shadows: int = 2,
    people: int = 200,
    config: TrainConfig | None = None,
    start_from: Path | str | None = None,
    on_progress: OnProgress = silent,
) -> dict[str, Any]:
    """Test a claimed ε by linking noised vectors, and test a recipe by membership inference.

    Args:
        data: Labelled crops.
        model: A model folder, or its run.
        epsilon: The claim to test. Above about 9, the test cannot fail.
        mechanism: The noise to attack.
        delta: The δ of the Gaussian mechanism.
        dim: The size of the vectors. By default, that of the smallest projection head.
        shadows: How many shadow models to train. With 0, membership inference is skipped.
        people: At most this many are drawn from the data for the shadow models.
        config: How to train the shadow models. By default, as the model's run did.
        start_from: The model that the run started from, if it had one.
        on_progress: Is told how far the work is.

    Returns:
        The results under `linkage` and `membership`, as `cityguard privacy audit --json` has them.

    Raises:
        CityGuardError: The attack shows a larger ε than was claimed.
    """
    encoder, manifest, recipe = Encoder(model), load_data(data), None
    if shadows and encoder.model.card.imported and not config:
        on_progress(Progress("Membership inference is skipped: an imported model has no recipe."))
    elif shadows:
        config = config or config_of_model(model)
        start = start_from or config.start
        recipe = ShadowRecipe(config, encoder.model, start_folder(start) if start else None)
    linkage = audit_release(encoder, manifest, mechanism, epsilon, delta, dim)
    if linkage["violated"]:
        raise CityGuardError(
            f"The mechanism is broken: its ε is at least {linkage['lower_bound']:.2f}."
        )
    membership = recipe and membership_attack(manifest, recipe, shadows, people, on_progress)
    return {"linkage": linkage, "membership": membership}
