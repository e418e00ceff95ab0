"""torchreid's side of the benchmark. It runs in the peer's own environment, without CityGuard.

Each line of standard input names a job and its arguments, and is answered by one line of JSON.
"""

import contextlib
import json
import sys
import time
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchreid
from torchreid.reid.models.osnet import osnet_x0_5
from torchreid.reid.models.resnet import BasicBlock, ResNet

SPLITS = ("bounding_box_train", "query", "bounding_box_test")


class MarketStyle(torchreid.data.ImageDataset):
    def __init__(self, root: str, **options: Any) -> None:
        train, query, gallery = (self._rows(Path(root) / split) for split in SPLITS)
        labels = {person: label for label, person in enumerate(sorted({row[1] for row in train}))}
        train = [(path, labels[person], camera) for path, person, camera in train]
        super().__init__(train, query, gallery, **options)

    @staticmethod
    def _rows(folder: Path) -> list[tuple[str, int, int]]:
        fields = {str(file): file.name.split("_") for file in sorted(folder.glob("*.jpg"))}
        return [(file, int(name[0]), int(name[1][1]) - 1) for file, name in fields.items()]


torchreid.data.register_image_dataset("market-style", MarketStyle)


def make_engine(data: str, loss: str, batch: int, workers: int, osnet: bool = False) -> Any:
    """The head of its better ResNet configuration, and the optimizer of its strongest one."""
    torchreid.utils.set_random_seed(0)
    manager = torchreid.data.ImageDataManager(
        root=data,
        sources="market-style",
        height=256 if osnet else 128,
        width=128 if osnet else 64,
        transforms=["random_flip", "random_crop"],
        batch_size_train=batch,
        batch_size_test=100,
        train_sampler="RandomIdentitySampler" if loss == "triplet" else "RandomSampler",
        workers=workers,
        use_gpu=False,
    )
    people = manager.num_train_pids
    model = osnet_x0_5(people, pretrained=False, loss=loss) if osnet else _resnet18(people, loss)
    optimizer = torchreid.optim.build_optimizer(model, optim="amsgrad", lr=0.0015)
    engines = torchreid.engine
    engine = engines.ImageTripletEngine if loss == "triplet" else engines.ImageSoftmaxEngine
    return engine(manager, model, optimizer, use_gpu=False)


def _resnet18(people: int, loss: str) -> Any:
    head = [512] if loss == "softmax" else None
    model = ResNet(people, loss, BasicBlock, [2, 2, 2, 2], fc_dims=head)
    weights = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).state_dict()
    missing, unused = model.load_state_dict(weights, strict=False)
    assert not unused and all(name.startswith(("fc.", "classifier.")) for name in missing)
    return model


def train(engine: Any, steps: int) -> list[float]:
    """Returns the time at which each step ended. The cosine moves by step, as epochs are few."""
    schedule = torchreid.optim.build_lr_scheduler(engine.optimizer, "cosine", max_epoch=steps)
    engine.set_model_mode("train")
    ends = []
    for rows in islice(chain.from_iterable(repeat(engine.train_loader)), steps):
        print(len(ends), engine.forward_backward(rows))
        schedule.step()
        ends.append(time.perf_counter())
    return ends


def pace(data: str, steps: int, batch: int, **options: Any) -> float:
    """Images per second, after two steps to warm up."""
    ends = train(make_engine(data, batch=batch, **options), 2 + steps)
    return batch * steps / (ends[-1] - ends[1])


def accuracy(data: str, images: int, loss: str, batch: int, workers: int) -> dict[str, Any]:
    """After so many images, by the better of its two distances. This is not timed."""
    engine = make_engine(data, loss, batch, workers)
    engine.model.to(memory_format=torch.channels_last)  # The same sums, with less waiting.
    train(engine, images // batch)
    engine.set_model_mode("eval")
    sides = []
    with torch.no_grad():
        for loader in engine.test_loader["market-style"].values():
            parts = [(engine.model(rows["img"]), rows["pid"], rows["camid"]) for rows in loader]
            sides.append([torch.cat(column) for column in zip(*parts, strict=True)])
    (queries, query_people, query_cameras), (gallery, people, cameras) = sides
    labels = [column.numpy() for column in (query_people, people, query_cameras, cameras)]
    scores = [
        {"distance": distance, **_score(queries, gallery, labels, distance)}
        for distance in ("euclidean", "cosine")
    ]
    return max(scores, key=lambda score: score["mAP"])


def embed(data: str, images: int, batch: int, workers: int, osnet: bool) -> float:
    """Seconds from the first gallery files to their vectors, through its own test loader."""
    engine = make_engine(data, "triplet", batch, workers, osnet)
    engine.model.layer4 = torch.nn.Identity()
    engine.set_model_mode("eval")
    gallery = engine.test_loader["market-style"]["gallery"].dataset
    chosen = torch.utils.data.Subset(gallery, range(images))
    loader = torch.utils.data.DataLoader(chosen, batch, num_workers=workers)
    with torch.no_grad():
        engine.extract_features(torch.stack([gallery[0]["img"]] * batch))
        start = time.perf_counter()
        torch.cat([engine.extract_features(rows["img"]) for rows in loader])
    return time.perf_counter() - start


def evaluate(file: str) -> dict[str, Any]:
    arrays = np.load(file)
    queries, gallery = (torch.from_numpy(arrays[name]) for name in ("queries", "gallery"))
    labels = [arrays[name] for name in ("query_people", "people", "query_cameras", "cameras")]
    start = time.perf_counter()
    return _score(queries, gallery, labels, "cosine") | {"seconds": time.perf_counter() - start}


def _score(queries: Any, gallery: Any, labels: list[Any], distance: str) -> dict[str, Any]:
    distances = torchreid.metrics.compute_distance_matrix(queries, gallery, distance).numpy()
    cmc, mean_ap = torchreid.metrics.evaluate_rank(distances, *labels)
    return {"mAP": float(mean_ap), "cmc": np.asarray(cmc, float).tolist()}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        with contextlib.redirect_stdout(sys.stderr):
            answer = globals()[request.pop("job")](**request)
        print(json.dumps(answer), flush=True)
