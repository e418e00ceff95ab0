"""From JPEG files to vectors, in each runtime."""

import shutil
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.speed.measuring import Peer, alternate, ratio, seconds_of, spread
from benchmarks.speed.training import our_model
from benchmarks.study import Study, print_table
from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.load import load_data
from cityguard_ray.evaluation.retrieval import evaluate, scored_rows
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.export import export_model
from cityguard_ray.inference.runtimes import read_exported
from cityguard_ray.model.folder import load_model

IMAGES = 1024
PEER_SETTINGS = {"batch": 32, "workers": 1}


def rates(study: Study, peer: Peer, data: Path, rounds: int) -> None:
    """The peer's ResNet-18 loses its last stage too, so that both run the same convolutions."""
    folder = study.folder / "models" / "exported"
    if not folder.exists():
        shutil.copytree(our_model(study, data)[0], folder)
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
        return IMAGES / peer("embed", data=data, images=IMAGES, **PEER_SETTINGS)

    def accuracy() -> dict[str, list[float]]:
        """Alone, and with its queries against the gallery that PyTorch made."""
        vectors = {name: encoder.embed(manifest).vectors for name, encoder in encoders.items()}
        is_query, scores = manifest.text("split") == "query", {}
        for name, own in vectors.items():
            mixed = vectors["torch"].copy()
            mixed[is_query] = own[is_query]
            scores[name] = [
                evaluate(Embeddings(manifest, each)).scores.means()["mAP"] for each in (own, mixed)
            ]
        return scores

    found = study.result(
        "embedding rates",
        lambda: alternate(
            {"torchreid": peer_rate} | {name: our_rate(each) for name, each in encoders.items()},
            rounds,
        ),
    )
    scores = study.result("embedding accuracy", accuracy)
    print_table(
        ["embedding", "images/s", "over torchreid", "mAP", "mAP on PyTorch's gallery"],
        (
            [
                name,
                spread(rate),
                ratio(rate, found["torchreid"]),
                *([f"{100 * value:.2f}" for value in scores[name]] if name in scores else ["", ""]),
            ]
            for name, rate in found.items()
        ),
    )
