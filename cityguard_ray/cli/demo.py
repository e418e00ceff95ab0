"""Implement `cityguard demo`: the whole product on a synthetic city."""

import os
import shlex
import statistics
import sys
import threading
import time
import webbrowser
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cityguard_ray.cli import output
from cityguard_ray.cli.galleries.service import show_matches
from cityguard_ray.cli.options import Json, Overrides

if TYPE_CHECKING:
    from cityguard_ray.data.manifest import Manifest
    from cityguard_ray.serving.client import Client
    from cityguard_ray.training.config import TrainConfig

_STATION = {
    "cameras": 4,
    "visits": 3,
    "colour_cast": 0.4,
    "test_share": 1,
    "recordings": True,
    "seed": 1,
}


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
    """Train in a drawn city, adapt to another site's video, fill a private gallery and search."""
    started = time.monotonic()
    from cityguard_ray.adaptation.config import load_adapt_config
    from cityguard_ray.adaptation.job import adapt
    from cityguard_ray.data.load import load_data
    from cityguard_ray.data.synth.city import CityConfig, synthesize
    from cityguard_ray.evaluation.retrieval import evaluate
    from cityguard_ray.files import require_free
    from cityguard_ray.gallery.config import Policy
    from cityguard_ray.gallery.governance.keys import create_key
    from cityguard_ray.inference.encoder import Encoder
    from cityguard_ray.ingest.add_recordings import add_recordings
    from cityguard_ray.ingest.recordings import find_recordings
    from cityguard_ray.ingest.tracked import load_tracks
    from cityguard_ray.library.gallery import create_gallery
    from cityguard_ray.reports.adaptation import write_adaptation_report
    from cityguard_ray.runtime import cluster
    from cityguard_ray.serving import server
    from cityguard_ray.serving.client import Client
    from cityguard_ray.settings import parse_overrides
    from cityguard_ray.training.config import load_config
    from cityguard_ray.training.runs.job import train

    names = (Path("cityguard-demo" + (f"-{n}" if n > 1 else "")) for n in count(1))
    folder = out or next(name for name in names if not name.exists())
    require_free(folder)
    policy = Policy.checked(epsilon=epsilon)
    config = _with_available_weights(load_config("demo", None, parse_overrides(overrides or [])))
    past, today = folder / "yesterday", folder / "today"
    with cluster.connect("local"):
        with output.progress() as on_progress:
            output.note(f"1/5 Drawing a city of {people} people, and two days of a station's video")
            synthesize(folder / "city", CityConfig.checked(people=people), on_progress)
            for crowd, day in enumerate((past, today)):
                station = CityConfig.checked(people=people // 4, crowd=crowd, **_STATION)
                synthesize(day, station, on_progress)
            output.note("2/5 Training on the city's labels, on Ray Train")
            first = train([folder / "city"], folder / "run", config, on_progress=on_progress).model
            output.note("3/5 Adapting to yesterday's video of the station, without labels")
            tracks = load_tracks(past / "recordings.csv")
            site = adapt(tracks, first, folder / "site", load_adapt_config("demo")).model
            write_adaptation_report(site)
            output.note(f"4/5 Tracking today's video into a gallery, noised at ε = {epsilon:g}")
            gallery = create_gallery(folder / "gallery", site, policy)
            encoder, videos = gallery.encoder, find_recordings(today / "recordings.csv")
            added = add_recordings(gallery, encoder, videos, on_progress=on_progress)
        truth = load_data(today)
        before, clean = (
            evaluate(each.embed(truth, tracks=True, zero_shot=each is not encoder)).scores.means()
            for each in (Encoder(first), encoder)
        )
        key = create_key(gallery, "demo", "admin" if keep_running else "search")
        output.note("5/5 Searching it over HTTP, through Ray Serve")
        with server.running(gallery.path, port=0) as url, Client(url, key) as client:
            result: dict[str, Any] = _search_for_everyone(client, truth, folder / "query.png") | {
                "folder": folder,
                "records": added.added,
                "epsilon": epsilon,
                "rank1_before_adapting": before["rank1"],
                "rank1_without_noise": clean["rank1"],
                "pretrained": config.model.backbone.pretrained,
                "seconds": time.monotonic() - started,
                "console": f"{url}/#key={key}" if keep_running else None,
            }
            output.print_json(result) if as_json else _show(result)
            if keep_running:
                _keep_running(result["console"], result["example"], browser=not as_json)


def _keep_running(console: str, example: dict[str, Any], browser: bool) -> None:
    with suppress(KeyboardInterrupt):
        advice = "Drop {image} on it, and say that it was taken in {camera} at {time}."
        output.note(f"The console is at {console}\n{advice.format(**example)} Ctrl-C stops it.")
        # Without a screen, `webbrowser` would take over the terminal with a text browser.
        screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
        if browser and screen:
            webbrowser.open(console)
        threading.Event().wait()


def _with_available_weights(config: "TrainConfig") -> "TrainConfig":
    from cityguard_ray.model.backbones.backbone import Backbone
    from cityguard_ray.model.downloads import WeightsUnavailableError

    try:
        Backbone(config.model.backbone, config.model.size, config.model.backbone.pretrained)
    except WeightsUnavailableError:
        output.note("Pretrained weights cannot be downloaded, so training starts from random ones.")
        return config.updated({"model.backbone.pretrained": False, "optimizer.freeze": []})
    return config


def _search_for_everyone(client: "Client", truth: "Manifest", picture: Path) -> dict[str, Any]:
    """Search the other cameras: with one picture alone, by appearance, and with times too."""
    from PIL import Image

    from cityguard_ray.data.imaging.pixels import ImageCache
    from cityguard_ray.data.parsing.times import format_time, parse_time

    def person_in(match: Mapping[str, Any]) -> str:
        """The tracker names its own tracks, so the truth is whoever was there then."""
        there = truth.take(truth.text("camera") == match["camera"])
        return there.text("identity")[abs(there.times - parse_time(match["time"])).argmin()]

    def listed(reply: Mapping[str, Any]) -> set[str]:
        return set(map(person_in, reply["matches"][: reply["shortlist"]]))

    queries = truth.split("query")
    crops = ImageCache(queries, (128, 64), 1 << 30)
    outcomes: list[dict[str, bool]] = []
    lengths: list[int] = []
    for rows in queries.tracks():
        person, camera = queries.text("identity")[rows[0]], queries.text("camera")[rows[0]]
        others = [name for name in truth.distinct("camera") if name != camera]
        images = list(crops[rows])
        image = images[len(images) // 2]
        alone, elsewhere = (client.search(image, "demo", cameras=only) for only in (None, others))
        plain, timed = (
            client.search(images, "demo", camera=camera, time=seen_at, cameras=others)
            for seen_at in (None, queries.times[rows[0]])
        )
        lengths.append(alone["shortlist"])
        outcomes.append(
            {
                "shortlisted": person in listed(alone),
                "shortlisted_elsewhere": person in listed(elsewhere),
                "rank1": person_in(plain["matches"][0]) == person,
                "rank1_with_times": person_in(timed["matches"][0]) == person,
            }
        )
    Image.fromarray(image).save(picture)
    true_tracks = [match["track"] for match in alone["matches"] if person_in(match) == person]
    example = {"image": picture, "camera": camera, "reply": alone, "true_tracks": true_tracks}
    example["time"] = format_time(queries.times[rows[0]])
    rates = {name: statistics.fmean(each[name] for each in outcomes) for name in outcomes[0]}
    median = statistics.median(lengths)
    return rates | {"shortlist_median": median, "queries": len(outcomes), "example": example}


def _show(result: dict[str, Any]) -> None:
    example, folder = result["example"], shlex.quote(str(result["folder"]))
    show_matches(
        example["reply"], "The last search, with one picture alone", set(example["true_tracks"])
    )
    output.table(
        ["search", "Rank-1"],
        [
            ["before adapting, without noise", f"{result['rank1_before_adapting']:.1%}"],
            ["after adapting, without noise", f"{result['rank1_without_noise']:.1%}"],
            [
                f"over HTTP at ε = {result['epsilon']:g}, in the other cameras only",
                f"{result['rank1']:.1%}",
            ],
            ["and with the query's time", f"{result['rank1_with_times']:.1%}"],
        ],
        f"Synthetic: {result['queries']} queries, {result['records']} tracks",
    )
    output.say(
        "With one picture and a purpose alone, the person was on the shortlist in "
        "{shortlisted:.0%} of searches, and its median length was {shortlist_median:g}. In the "
        "other cameras only, they were on it in {shortlisted_elsewhere:.0%}.".format(**result)
    )
    command = shlex.quote(sys.argv[0]) if Path(sys.argv[0]).name == "cityguard" else "cityguard"
    output.say(
        f"Done in {result['seconds']:.0f} s. Open {folder}/site/report/index.html, or try:\n"
        f"  {command} gallery info {folder}/gallery    # what this ε does and does not promise\n"
        f"  {command} report {folder}/run --out {folder}/report.html\n"
        f"  {command} keys create {folder}/gallery --name me --role admin\n"
        f"  {command} serve {folder}/gallery    # with the console at its address\n"
        f"  {command} search {shlex.quote(str(example['image']))} --purpose test --key KEY "
        f"--camera {example['camera']} --time {example['time']}\n"
        f"  {command} data inspect YOUR_CROPS"
    )
