"""`cityguard demo`: the whole product on a synthetic city."""

import os
import shlex
import sys
import threading
import time
import webbrowser
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cityguard_ray.cli import output
from cityguard_ray.cli.options import Json, Overrides
from cityguard_ray.cli.service import show_matches

if TYPE_CHECKING:
    from cityguard_ray.data.manifest import Manifest
    from cityguard_ray.serving.client import Client
    from cityguard_ray.training.config import TrainConfig


def demo(
    out: Annotated[Path | None, Option(help="A new folder (default: cityguard-demo).")] = None,
    epsilon: Annotated[float, Option(help="ε for each stored track.")] = 50.0,
    people: Annotated[int, Option(min=20)] = 300,
    keep_running: Annotated[
        bool, Option("--keep-running", help="Then leave the service up, and open its console.")
    ] = False,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Draw a city, train, fill a private gallery, serve it and search it."""
    started = time.monotonic()
    from cityguard_ray.data.load import load_data
    from cityguard_ray.data.synth.city import CityConfig, synthesize
    from cityguard_ray.evaluation.retrieval import evaluate, scored_rows
    from cityguard_ray.files import require_free
    from cityguard_ray.gallery.config import Policy
    from cityguard_ray.gallery.governance.keys import create_key
    from cityguard_ray.ingest import add as ingest
    from cityguard_ray.ingest import provision
    from cityguard_ray.runtime import cluster
    from cityguard_ray.serving import server
    from cityguard_ray.serving.client import Client
    from cityguard_ray.settings import parse_overrides
    from cityguard_ray.training.config import load_config
    from cityguard_ray.training.job import train

    names = (Path("cityguard-demo" + (f"-{n}" if n > 1 else "")) for n in count(1))
    folder = out or next(name for name in names if not name.exists())
    require_free(folder)
    policy = Policy.checked(epsilon=epsilon)
    config = _with_available_weights(load_config("demo", None, parse_overrides(overrides or [])))
    with cluster.connect("local"):
        with output.progress() as on_progress:
            output.note(f"1/4 Drawing a synthetic city of {people} people in {folder}")
            synthesize(folder / "city", CityConfig.checked(people=people), on_progress)
            city = load_data(folder / "city")
            output.note("2/4 Training on Ray Train")
            model = train([folder / "city"], folder / "run", config, on_progress=on_progress).model
            output.note(f"3/4 Filling a gallery with other people, noised at ε = {epsilon:g}")
            gallery = provision.create_gallery(folder / "gallery", model, policy)
            encoder = provision.open_encoder(gallery)
            added = ingest.add_data(
                gallery, encoder, city.split("gallery"), on_progress=on_progress
            )
        clean = evaluate(encoder.embed(scored_rows(city), tracks=True)).scores.means()["rank1"]
        key = create_key(gallery, "demo", "admin" if keep_running else "search")
        output.note("4/4 Searching it over HTTP, through Ray Serve")
        with server.running(gallery.path, port=0) as url, Client(url, key) as client:
            result: dict[str, Any] = _search_for_everyone(client, city) | {
                "folder": folder,
                "records": added.added,
                "epsilon": epsilon,
                "rank1_without_noise": clean,
                "pretrained": config.model.backbone.pretrained,
                "seconds": time.monotonic() - started,
                "console": f"{url}/#key={key}" if keep_running else None,
            }
            output.print_json(result) if as_json else _show(result)
            if keep_running:
                _keep_running(result["console"], result["example"]["image"], browser=not as_json)


def _keep_running(console: str, picture: Path, browser: bool) -> None:
    with suppress(KeyboardInterrupt):
        output.note(f"The console is at {console}\nDrop {picture} on it. Ctrl-C stops it.")
        # Without a screen, `webbrowser` would take over the terminal with a text browser.
        screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
        if browser and screen:
            webbrowser.open(console)
        threading.Event().wait()


def _with_available_weights(config: "TrainConfig") -> "TrainConfig":
    from cityguard_ray.model.backbones.backbone import Backbone, WeightsUnavailableError

    try:
        Backbone(config.model.backbone, config.model.size, config.model.backbone.pretrained)
    except WeightsUnavailableError:
        output.note("Pretrained weights cannot be downloaded, so training starts from random ones.")
        return config.updated({"model.backbone.pretrained": False, "optimizer.freeze": []})
    return config


def _search_for_everyone(client: "Client", city: "Manifest") -> dict[str, Any]:
    """Search as `evaluate` scores: in the other cameras, by appearance and then with times too."""
    queries, stored = city.split("query"), city.split("gallery")
    hits: dict[str, list[bool]] = {"rank1": [], "rank1_with_times": []}
    examples = []
    for rows in queries.tracks():
        images = [queries.source(row)[0] for row in rows]
        person, camera = queries.text("identity")[rows[0]], queries.text("camera")[rows[0]]
        truth = set(stored.text("track")[stored.text("identity") == person])
        others = [name for name in city.distinct("camera") if name != camera]
        for name, seen_at in zip(hits, (None, queries.times[rows[0]]), strict=True):
            reply = client.search(images, "demo", k=5, camera=camera, time=seen_at, cameras=others)
            hits[name].append(reply["matches"][0]["track"] in truth)
        examples.append({"image": images[0], "reply": reply, "true_tracks": sorted(truth)})
    rates = {name: sum(found) / len(found) for name, found in hits.items()}
    return rates | {"queries": len(examples), "example": examples[0]}


def _show(result: dict[str, Any]) -> None:
    example, folder = result["example"], shlex.quote(str(result["folder"]))
    show_matches(example["reply"], "The first search", set(example["true_tracks"]))
    output.table(
        ["search", "Rank-1"],
        [
            ["without noise, offline", f"{result['rank1_without_noise']:.1%}"],
            [f"over HTTP at ε = {result['epsilon']:g}", f"{result['rank1']:.1%}"],
            ["and with the query's time", f"{result['rank1_with_times']:.1%}"],
        ],
        f"Synthetic: {result['queries']} queries, {result['records']} tracks",
    )
    command = shlex.quote(sys.argv[0]) if Path(sys.argv[0]).name == "cityguard" else "cityguard"
    output.say(
        f"Done in {result['seconds']:.0f} s. Try next:\n"
        f"  {command} gallery info {folder}/gallery    # what this ε does and does not promise\n"
        f"  {command} report {folder}/run --out {folder}/report.html\n"
        f"  {command} keys create {folder}/gallery --name me --role admin\n"
        f"  {command} serve {folder}/gallery    # with the console at its address\n"
        f"  {command} search {shlex.quote(str(example['image']))} --purpose test --key KEY\n"
        f"  {command} data inspect YOUR_CROPS"
    )
