"""Training: images per second, and the time to the peer's accuracy."""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import timm
import torch
import torch.nn.functional as F

from benchmarks.speed.measuring import Peer, alternate, ratio, seconds_of, spread
from benchmarks.study import Study, print_table, with_interval
from cityguard_ray.losses.triplet import cosine_distances, triplet_loss
from cityguard_ray.model.cpu.allocator import keep_freed_memory
from cityguard_ray.model.cpu.winograd import Winograd
from cityguard_ray.model.precision import autocast, compute_dtype
from cityguard_ray.training.config import TrainConfig, load_config
from cityguard_ray.training.loop import Loop
from cityguard_ray.training.plan import make_plan
from cityguard_ray.training.step.optimizer import OptimizerConfig, make_optimizer

CPU = torch.device("cpu")
BATCH, STEPS = 32, 10
# One loader process is its fastest on two cores.
PEER_LIKE_US = {"loss": "triplet", "batch": BATCH, "workers": 1}
PEER_AT_ITS_BEST = {"loss": "softmax", "batch": 64, "workers": 1}
PEER_SECONDS = 1200
LIKE_THE_PEER = {
    "model": {"backbone": {"name": "resnet18", "last_stride": 2}, "height": 128, "width": 64},
    "sampler": {"identities": BATCH // 4, "images": 4, "steps": STEPS},
    "augment.erase": 0,
    "winograd": True,
}
OSNET = {
    "model": {"backbone": {"name": "osnet-x0.5", "pretrained": False}, "height": 256, "width": 128},
    "sampler.steps": 4,
}
EVERY_PART = {
    "model": {"fusion": True, "camera_attention.enabled": True, "temporal.enabled": True},
    "loss": {"act.enabled": True, "transport.weight": 0.1, "auxiliary_weight": 0.2},
    "sampler.clip": 2,
}
SHORT_SCHEDULE = {"epochs": 5, "calibration.images": 2000}


def rates(study: Study, peer: Peer, data: Path, rounds: int) -> None:
    def measure(osnet: bool) -> dict[str, list[float]]:
        keep_freed_memory()  # As in a worker.
        baseline = load_config("baseline", overrides=LIKE_THE_PEER).updated(OSNET if osnet else {})
        steps = baseline.sampler.steps
        runs = {
            "torchreid": lambda: peer("pace", data=data, steps=steps, osnet=osnet, **PEER_LIKE_US),
            "CityGuard, float32": _our_rate(data, baseline.updated({"precision": "float32"})),
        }
        if compute_dtype(CPU) != torch.float32:
            runs["CityGuard, bfloat16"] = _our_rate(data, baseline)
        if not osnet:
            runs["a bare loop"] = _bare_rate()
            runs["CityGuard, every part on"] = _our_rate(data, baseline.updated(EVERY_PART))
        return alternate(runs, rounds)

    for name in ("ResNet-18", "OSNet"):
        found = study.result(f"training {name}", partial(measure, name == "OSNet"))
        print_table(
            [f"training {name}", "images/s", "over torchreid"],
            ([who, spread(rate), ratio(rate, found["torchreid"])] for who, rate in found.items()),
        )


def our_model(study: Study, data: Path) -> tuple[Path, float]:
    """The clock runs from reading the folder to the calibrated model on disk."""
    config = load_config("cpu", overrides=SHORT_SCHEDULE)
    keep_freed_memory()  # As in a worker.
    train = partial(study.model, "short", data, config)
    seconds = study.result("our seconds", lambda: seconds_of(train))
    return train(), seconds


def time_to_accuracy(study: Study, peer: Peer, data: Path, rounds: int) -> None:
    """The peer's schedule must know its length, so its pace is timed first."""
    on_data = partial(peer, data=data, **PEER_AT_ITS_BEST)
    pace = study.result("peer's pace", lambda: on_data("pace", steps=100))
    images = round(pace * PEER_SECONDS)
    theirs = study.result("peer's accuracy", lambda: on_data("accuracy", images=images))
    model, seconds = our_model(study, data)
    ours = study.score("our accuracy", model, data)
    print_table(
        ["one run each", "minutes", "Rank-1", "mAP"],
        [
            [
                "torchreid",
                f"{PEER_SECONDS / 60:.1f}",
                *(f"{100 * value:.1f}" for value in (theirs["cmc"][0], theirs["mAP"])),
            ],
            [
                "CityGuard",
                f"{seconds / 60:.1f}",
                *(with_interval(ours, m) for m in ("rank1", "mAP")),
            ],
        ],
    )


def _our_rate(data: Path, config: TrainConfig) -> Callable[[], float]:
    """From JPEG files: so few steps leave the cache nearly cold."""
    plan, epochs = make_plan([data], config), count()
    loop = Loop(plan.network(), plan.train, config, CPU)
    return _warmed_up(lambda: loop.run_epoch(next(epochs)), config.sampler.steps)


def _bare_rate() -> Callable[[], float]:
    """Our network, losses and optimizer on one batch in memory, and nothing else."""
    backbone = timm.create_model("resnet18", num_classes=0).to(memory_format=torch.channels_last)
    classifier = torch.nn.Linear(backbone.num_features, 767)
    optimizer = make_optimizer(torch.nn.Sequential(backbone, classifier), OptimizerConfig())
    images = torch.rand(BATCH, 128, 64, 3).permute(0, 3, 1, 2)
    labels = torch.arange(BATCH) // 4

    def steps() -> None:
        for _ in range(STEPS):
            with autocast(CPU, compute_dtype(CPU)), Winograd():
                features = backbone(images).float()
            loss = F.cross_entropy(classifier(features), labels, label_smoothing=0.1)
            optimizer.zero_grad()
            (loss + triplet_loss(cosine_distances(features), labels, 0.3)).backward()
            optimizer.step()

    return _warmed_up(steps, STEPS)


def _warmed_up(run: Callable[[], object], steps: int) -> Callable[[], float]:
    run()
    return lambda: BATCH * steps / seconds_of(run)
