"""Private training against the frozen backbone, and membership inference."""

from functools import partial
from pathlib import Path

import typer

from benchmarks.ablation import PLAIN
from benchmarks.study import Study, gain, print_table, with_interval
from cityguard_ray.data.load import load_data
from cityguard_ray.evaluation.membership import membership_attack
from cityguard_ray.model.folder import Model, save_model
from cityguard_ray.training.config import load_config
from cityguard_ray.training.plan import make_plan
from cityguard_ray.training.shadows import ShadowRecipe


def main(data: Path, out: Path, people: int = 200) -> None:
    study, private = Study(out), load_config("private")
    if not (untrained := out / "models" / "frozen").exists():
        plan = make_plan([data], private)
        save_model(Model(plan.network(), plan.card), untrained)
    frozen = study.score("frozen", untrained, data)
    trained = study.score("private", study.model("private", data, private), data)
    print_table(
        ["model", "Rank-1", "mAP", "mAP over the frozen backbone"],
        (
            [name, with_interval(s, "rank1"), with_interval(s, "mAP"), gain(s, frozen)]
            for name, s in (("frozen backbone", frozen), ("private, ε = 8", trained))
        ),
    )
    small = {name: PLAIN[name] for name in ("model.height", "model.width", "model.stripes")}
    configs = {"plain": load_config("cpu", overrides=PLAIN), "private": private.updated(small)}
    attacks = {
        name: study.result(
            f"attack on {name}",
            partial(membership_attack, load_data(data), ShadowRecipe(config), 1, people),
        )
        for name, config in configs.items()
    }
    print_table(
        ["recipe", "attack's AUC", "members found at 1% false positives"],
        ([name, f"{a['auc']:.2f}", f"{a['tpr_at_1_fpr']:.1%}"] for name, a in attacks.items()),
    )


if __name__ == "__main__":
    typer.run(main)
