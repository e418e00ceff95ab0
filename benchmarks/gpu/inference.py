"""Embedding from files beside a bare loop, and a shard's indexes beside exact search."""

from collections.abc import Callable
from functools import partial

import faiss
import numpy as np
import torch

from benchmarks.gpu.bench import Bench, print_header, print_row
from benchmarks.speed.measuring import ratio, spread
from cityguard_ray.data.embeddings import unit
from cityguard_ray.gallery.search.index import Index
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model
from cityguard_ray.model.precision import autocast

_DIM, _QUERIES, _K = 64, 50, 10


def embedding(bench: Bench) -> None:
    names = "a bare loop", "from files", "files over bare", "least cosine to the first row"
    print_header("images/s", "precision", "batch", *names)
    choices = (("float32", 32), ("float32", 128), ("auto", 128))
    for recipe in bench.recipes[:2]:
        plan, first = bench.plan(recipe), None
        model = Model(plan.network(), plan.card)
        rows = plan.train.take(np.arange(2048 if bench.on_gpu else 128) % len(plan.train))
        for precision, batch in choices if bench.on_gpu else choices[:2]:
            encoder = Encoder(model, bench.device, precision=precision, batch_size=batch)
            runs = {"bare": _bare(encoder, len(rows)), "files": partial(encoder.embed, rows)}
            found = bench.rates(len(rows), runs)
            vectors = encoder.embed(rows.take(np.arange(128))).vectors
            first = vectors if first is None else first
            print_row(
                recipe,
                str(encoder.execution.dtype).removeprefix("torch."),
                batch,
                *map(spread, found.values()),
                ratio(found["files"], found["bare"]),
                f"{(vectors * first).sum(axis=1).min():.4f}",
            )


def search(bench: Bench) -> None:
    """One query at a time. Random directions stand for noised vectors."""
    size, rng = 1_000_000 if bench.on_gpu else 5000, np.random.default_rng(0)
    vectors, queries = (unit(rng.standard_normal((n, _DIM), np.float32)) for n in (size, _QUERIES))
    flat = faiss.IndexFlatIP(_DIM)
    flat.add(vectors)
    nearest = flat.search(queries, _K)[1]

    def measure(name: str, candidates: Callable[[np.ndarray], np.ndarray]) -> None:
        found = list(map(candidates, queries))
        recall = np.mean([np.isin(*pair).mean() for pair in zip(nearest, found, strict=True)])
        rates = bench.rates(_QUERIES, {name: lambda: list(map(candidates, queries))})
        print_row(name, spread(rates[name]), f"{recall:.1%}")

    print_header(f"{size:,} vectors of {_DIM} values", "queries/s", f"recall of the best {_K}")
    measure("exact, on the CPU", lambda query: flat.search(query[None], _K)[1][0])
    for kind in ("gpu", "ivf-pq") if bench.on_gpu else ("ivf-pq",):
        index = Index.build(kind, vectors)
        measure(kind, lambda query, i=index: i.candidates(query[None], _K, _K, None)[0])


def _bare(encoder: Encoder, images: int) -> Callable[[], None]:
    """The backbone alone, on one batch that is on the device."""
    device, size = encoder.device, encoder.execution.batch_size
    batch = torch.rand(size, *encoder.size, 3, device=device).permute(0, 3, 1, 2)

    def run() -> None:
        with torch.inference_mode(), autocast(device, encoder.execution.dtype):
            for _ in range(images // size):
                encoder.network.backbone(batch)

    return run
