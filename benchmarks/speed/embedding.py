"""From JPEG files to vectors, in each runtime."""

from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.speed.measuring import Peer, alternate, ratio, seconds_of, spread
from benchmarks.study import Study, print_table
from cityguard_ray.data.load import load_data
from cityguard_ray.evaluation.retrieval import scored_rows
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.export import export_model
from cityguard_ray.inference.importing import import_model
from cityguard_ray.inference.runtimes import read_exported
from cityguard_ray.model.backbones.public import DEFAULT_START
from cityguard_ray.model.folder import load_model
from cityguard_ray.training.config import load_config

IMAGES = 512
ONE_EPOCH = {"epochs": 1, "calibration": {"images": 500, "release_dims": []}}
PEER_SETTINGS = {"batch": 32, "workers": 1}


def rates(study: Study, peer: Peer, data: Path, rounds: int) -> None:
    """The peer's ResNet-18 loses its last stage too, so that both run the same convolutions."""
    resnet = study.model("one epoch", data, load_config("cpu", overrides=ONE_EPOCH))
    if not (osnet := study.folder / "models" / "default").exists():
        import_model(DEFAULT_START, osnet)
    for name, folder in (("ResNet-18", resnet), ("OSNet", osnet)):
        _compare(study, peer, data, rounds, name, folder)


def _compare(study: Study, peer: Peer, data: Path, rounds: int, family: str, folder: Path) -> None:
    model, manifest = load_model(folder), scored_rows(load_data(data))
    exported = read_exported(model) or export_model(folder, data)
    encoders = {
        check.runtime: Encoder(model, torch.device("cpu"), check.runtime)
        for check in reversed(exported.passing())
    }
    timed = manifest.split("gallery").take(list(range(IMAGES)))

    def our_rate(encoder: Encoder) -> Callable[[], float]:
        encoder.embed(timed.take(list(range(64))))
        return lambda: IMAGES / seconds_of(lambda: encoder.embed(timed))

    def peer_rate() -> float:
        return IMAGES / peer(
            "embed", data=data, images=IMAGES, osnet=family == "OSNet", **PEER_SETTINGS
        )

    found = study.result(
        f"embedding {family}",
        lambda: alternate(
            {"torchreid": peer_rate} | {name: our_rate(each) for name, each in encoders.items()},
            rounds,
        ),
    )
    print_table(
        [f"embedding with {family}", "images/s", "over torchreid"],
        ([name, spread(rate), ratio(rate, found["torchreid"])] for name, rate in found.items()),
    )
