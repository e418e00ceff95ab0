"""CityGuard beside torchreid, on the same images, backbone, input size and cores."""

from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks.speed import embedding, evaluation, scaling, training
from benchmarks.speed.measuring import Peer
from benchmarks.study import Study
from cityguard_ray.model.precision import compute_dtype

PARTS = {
    "training": training.rates,
    "accuracy": training.time_to_accuracy,
    "embedding": embedding.rates,
    "evaluation": evaluation.rates,
    "memory": evaluation.memory,
    "scaling": scaling.growth,
}


def main(
    cuhk03: Path,
    out: Path,
    only: Annotated[list[str] | None, typer.Option(help=", ".join(PARTS))] = None,
    rounds: Annotated[int, typer.Option(min=1)] = 11,
) -> None:
    """Needs an idle machine, and installs torchreid from PyPI into OUT/peer."""
    if unknown := set(only or ()) - set(PARTS):
        raise typer.BadParameter(f"Unknown part {unknown.pop()!r}.")
    out.mkdir(parents=True, exist_ok=True)
    study, peer = Study(out), Peer(out.absolute() / "peer")
    print(
        f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}; CityGuard "
        f"trains in {compute_dtype(training.CPU)}. Medians, with the range over the rounds."
    )
    for name in only or PARTS:
        PARTS[name](study, peer, cuhk03.absolute(), rounds)


if __name__ == "__main__":
    typer.run(main)
