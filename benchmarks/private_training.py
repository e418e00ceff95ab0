"""Private training against the public model that it starts from, and membership inference."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer

from benchmarks.study import Study, gain, print_table, with_interval
from cityguard_ray.data.load import load_data
from cityguard_ray.evaluation.assessment import Options, assess_embeddings, load_test_data
from cityguard_ray.evaluation.membership import membership_attack
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import load_model
from cityguard_ray.privacy.impostors import ImpostorScores
from cityguard_ray.training.calibration.private import whiten_privately
from cityguard_ray.training.config import load_config
from cityguard_ray.training.shadows import ShadowRecipe

EPSILONS = (1, 2, 8, 8, 8)  # Each is a new draw of the noise.
RATE, DIM = 0.01, 32
ORDINARY = {"model.height": 64, "model.width": 32, "model.stripes": 4}


def main(data: Path, public: Path, out: Path, people: int = 120) -> None:
    study = Study(out)
    (_, start), *draws = study.result("draws", partial(_draws, data, public))
    print_table(
        ["ε", "Rank-1", "mAP", "mAP gain over the start", f"false matches for a stated {RATE:.0%}"],
        [["start", with_interval(start, "rank1"), with_interval(start, "mAP"), "", ""]]
        + [
            [e, *(with_interval(s, m) for m in ("rank1", "mAP")), gain(s, start), s["passed"]]
            for e, s in draws
        ],
    )
    if not people:
        return
    private = load_config("private", overrides={"private.method": "whitening"})
    recipes = {
        "cpu": ShadowRecipe(load_config("cpu", overrides=ORDINARY)),
        "private": ShadowRecipe(private.updated({"model": _settings(public)}), load_model(public)),
    }
    attacks = {
        name: study.result(name, partial(membership_attack, load_data(data), recipe, 1, people))
        for name, recipe in recipes.items()
    }
    print_table(
        ["recipe", "attack's AUC", "members found at 1% false positives"],
        ([name, f"{a['auc']:.2f}", f"{a['tpr_at_1_fpr']:.1%}"] for name, a in attacks.items()),
    )


def _settings(model: Path) -> dict[str, Any]:
    return load_model(model).card.model.model_dump()


def _draws(data: Path, public: Path) -> list[tuple[float | None, dict[str, Any]]]:
    """The network never changes, so every draw shares one pass over the images."""
    encoder = Encoder(public)
    train = encoder.raw(load_data(data).split("train"))
    test = encoder.raw(load_test_data(data, encoder.model.card))
    found: list[Any] = [(None, assess_embeddings(encoder.from_raw(*test, False), Options()))]
    for epsilon in EPSILONS:
        model = whiten_privately(load_model(public), *train, epsilon, 1e-5)
        embeddings = Encoder(model).from_raw(*test, False)
        vectors, rows = model.project(embeddings.vectors, DIM), embeddings.manifest
        impostors = np.logical_and(
            *(rows.codes(name)[:, None] != rows.codes(name) for name in ("identity", "camera"))
        )
        threshold = ImpostorScores.fit(model.card.scores[DIM].different).threshold(RATE)
        passed = f"{((vectors @ vectors.T)[impostors] > threshold).mean():.1%}"
        found.append((epsilon, assess_embeddings(embeddings, Options()) | {"passed": passed}))
    return found


if __name__ == "__main__":
    typer.run(main)
