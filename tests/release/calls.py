"""What is asked of the release and of today's code alike, from the folder of the stored files."""

import asyncio
import io
import json
import tarfile
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path

import torch
from fastapi.testclient import TestClient

from cityguard_ray import Gallery, load_config, open_encoder
from cityguard_ray.cli.main import run
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.serving.service import Service
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import make_plan

HERE = Path(__file__).parent
ARCHIVE = HERE / "stored.tar.xz"
ROOT = b"{unpacked here}"  # Stands for the folder, where a file records a path.
DAY = "--since 2026-05-04 --until 2026-05-05"
_BY_THE_PRIOR = ("rank1", "rank5", "rank10", "mAP", "mINP", "intervals", "cmc")

# These print the same values each time, and leave the stored files as they are.
REPEATABLE = [
    "data inspect city",
    "embed city --model run --out out/embeddings.parquet",
    "evaluate city --model run --group-by camera --out out/evaluation.json",
    "evaluate city --model run/model --tracks --zero-shot",
    "evaluate city --model federation/model",
    "evaluate city --model sweep/trials/2/model --no-transit",
    "evaluate --embeddings embeddings.parquet --rerank",
    "compare evaluation.json --against federation/evaluation.json",
    "train city --out run --resume --no-export",
    "sweep city --out sweep --from run --resume",
    "federate north.csv south.csv --target city --out federation --resume",
    "export run",
    "privacy calibrate --epsilon 1 --delta 1e-5 --sensitivity 2",
    "gallery info gallery",
    "gallery audit gallery",
    "gallery verify gallery",
    "keys list gallery",
    "gallery info gallery-1",
    "gallery audit gallery-1",
    "gallery verify gallery-1",
    "keys list gallery-1",
]
# Of these only the fields are held, since they draw noise or read the clock.
OTHERS = [
    "data synth out/city --people 4",
    "evaluate city --model run --under blur",
    "privacy curve city --model run --epsilon 200 --draws 1 --rank1 0",
    "privacy audit city --model run --shadows 0",
    "gallery create out/gallery --model run --mechanism none",
    "gallery add out/gallery embeddings.parquet",
    "gallery configure out/gallery --shards 3",
    f"gallery flows out/gallery {DAY} --epsilon 1",
    "keys create out/gallery --name desk --role search",
    "keys revoke out/gallery --name desk",
    "gallery audit out/gallery --csv out/audit.csv",
    "gallery export out/gallery --to out/vectors.parquet",
    "gallery backup out/gallery --out out/backup",
    "gallery erase out/gallery --camera cam01",
    "gallery restore out/backup out/restored --journal out/gallery/journal",
    "report run sweep federation --out out/report.html",
]
EVERY_PART = {
    "model.backbone.pretrained": False,
    "model.backbone.drop_stages": 3,
    "model.height": 32,
    "model.width": 16,
    "model.stripes": 2,
    "model.dim": 16,
    "model.temporal.enabled": True,
    "sampler.identities": 4,
    "sampler.images": 4,
    "sampler.clip": 2,
    "loss.auxiliary_weight": 0.2,
    "optimizer.freeze": ["layer1"],  # Most of the weights, which keeps the stored files small.
    "calibration.release_dims": [8],
    "calibration.release_steps": 5,
    "validation": 0.3,
    "epochs": 3,
    "precision": "float32",
}


def unpack(folder, file=ARCHIVE):
    with tarfile.open(file) as archive:
        archive.extractall(folder, filter="data")
    for each in folder.rglob("*.json"):
        each.write_bytes(each.read_bytes().replace(ROOT, bytes(folder)))


def command(line, status=0):
    with redirect_stdout(io.StringIO()) as printed:
        try:
            run([*line.split(), "--json"])
        except SystemExit as stop:
            assert stop.code == status, f"{line}: {printed.getvalue()}"
    return json.loads(printed.getvalue().replace(str(Path.cwd()), "."))


@contextmanager
def serving(create_app, folder):
    """A client of the gallery's routes, with the key that was made for it."""
    gallery = Gallery.open(folder)
    shards = [partial(asyncio.to_thread, Shard(gallery, n, 2).answer) for n in range(2)]
    key = json.loads(Path("keys.json").read_text())[folder]
    app = create_app(Service(gallery, open_encoder(gallery), shards))
    with TestClient(app, headers={"Authorization": f"Bearer {key}"}) as http:
        yield http
    gallery.store.close()


def post(http, route, **fields):
    image = min(Path("city/images/cam02").iterdir())
    return http.post(f"/v1/{route}", files={"image": image.read_bytes()}, data=fields)


def replies(http):
    """Every stored vector counts in the searches, and every balance is read."""
    seen = {"camera": "cam02", "time": "2026-05-04T09:00:00Z"}
    return {
        "budget": http.get("/v1/budget").json(),
        "site": http.get("/v1/site").json(),
        # A camera that is not given is now inferred. A new one is embedded as none used to be.
        "search": comparable(post(http, "search", purpose="test", k=50, camera="new").json()),
        "search with the transit prior": post(http, "search", purpose="test", k=3, **seen).json(),
    }


def loss_curve():
    """Three epochs of a network with every part on, and nothing frozen."""
    larger = {"model.backbone.drop_stages": 1, "model.height": 64, "model.width": 32}
    config = load_config("demo", None, EVERY_PART | larger | {"optimizer.freeze": []})
    fitted = fit(make_plan(["city"], config), torch.device("cpu"))
    return [epoch["losses"] for epoch in fitted.epochs]


def fields(answer):
    """The names in a JSON answer, as `a.b` and `a[].b`."""
    if isinstance(answer, dict):
        inner = [f".{name}{field}" for name, part in answer.items() for field in fields(part)]
        return sorted({*inner, *(f".{name}" for name in answer)})
    if isinstance(answer, list):
        return sorted({f"[]{field}" for part in answer for field in fields(part)})
    return []


def comparable(answer):
    """A released answer, or today's, without what was changed on purpose since.

    Scores are now normalised, which reorders a search and moves its threshold. The gallery has no
    rate per comparison, and `evaluate` weighs the transit prior as the service does.
    """
    if isinstance(answer, list):
        return [comparable(part) for part in answer if part != ".false_match_rate"]
    if not isinstance(answer, dict):
        return answer
    if "matches" in answer:
        kept = ("track", "camera", "time", "similarity", "link")
        matches = sorted(answer["matches"], key=lambda match: -match["similarity"])
        return {"matches": [{name: match[name] for name in kept} for match in matches]}
    if answer.get("transit") is True:
        answer = {name: part for name, part in answer.items() if name not in _BY_THE_PRIOR}
    return {name: comparable(part) for name, part in answer.items() if name != "false_match_rate"}
