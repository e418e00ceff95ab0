"""Implement `cityguard serve` and `search`."""

import math
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from cityguard_ray.cli import output
from cityguard_ray.cli.options import Address, GalleryPath, Json
from cityguard_ray.errors import InputError


def serve(
    gallery: GalleryPath,
    host: str = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes a free one.")] = 8000,
    min_replicas: Annotated[int, Option(help="Of the encoder.")] = 1,
    max_replicas: Annotated[
        int | None, Option(help="Default: the cores less one, at least 2.")
    ] = None,
    idle_seconds: Annotated[float, Option(help="Before a spare replica is stopped.")] = 300,
    encoder_cpus: Annotated[float, Option(help="Cores, and threads, per encoder replica.")] = 1,
    shards_in: Annotated[
        Literal["auto", "replicas", "deployments"],
        Option(help="Where records are searched. auto keeps a small gallery in the replicas."),
    ] = "auto",
    shard_replicas: Annotated[int, Option(help="Copies of each shard.")] = 1,
    encoder_gpus: Annotated[float, Option(help="The share of a GPU per encoder replica.")] = 0,
    shard_gpus: Annotated[float, Option(help="The share of a GPU per shard replica.")] = 0,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Serve a gallery, and its console, over HTTP until interrupted."""
    with suppress(KeyboardInterrupt):
        from cityguard_ray.serving.addresses import is_loopback
        from cityguard_ray.serving.server import running

        if not is_loopback(host):
            output.note("Warning: keys and pictures travel in the clear. Put a TLS proxy in front.")
        with running(
            gallery,
            host=host,
            port=port,
            address=address,
            min_replicas=min_replicas,
            max_replicas=max_replicas,
            idle_seconds=idle_seconds,
            shards_in=shards_in,
            shard_replicas=shard_replicas,
            encoder_cpus=encoder_cpus,
            encoder_gpus=encoder_gpus,
            shard_gpus=shard_gpus,
        ) as url:
            output.finish({"url": url}, as_json, f"Serving {gallery} at {url}. Ctrl-C stops it.")
            threading.Event().wait()


def search(
    key: Annotated[str, Option(envvar="CITYGUARD_KEY")],
    purpose: Annotated[str, Option(help="Why you search, for the audit log.")],
    images: Annotated[
        list[Path] | None, Argument(help="Frames of one person.", metavar="IMAGE...")
    ] = None,
    box: Annotated[str | None, Option(help="The person, in pixels.", metavar="X,Y,W,H")] = None,
    track: Annotated[list[str] | None, Option(help="A stored track of them. Repeatable.")] = None,
    record: Annotated[list[str] | None, Option(help="The same, by its id. Repeatable.")] = None,
    url: Annotated[
        str, Option(envvar="CITYGUARD_URL", help="Several may have commas.")
    ] = "http://127.0.0.1:8000",
    k: Annotated[int, Option("-k", help="How many matches.")] = 10,
    camera: Annotated[str | None, Option(help="Where the query was seen.")] = None,
    time: Annotated[str | None, Option(help="When the query was seen.")] = None,
    cameras: Annotated[list[str] | None, Option(help="Search only here. Repeatable.")] = None,
    since: str | None = None,
    until: str | None = None,
    false_alarm_rate: Annotated[
        float | None,
        Option(help="The chance that somebody who is absent gets any match. Default: 0.05."),
    ] = None,
    false_match_rate: Annotated[
        float | None, Option(help="Instead, the share of comparisons with impostors that match.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Search a running service."""
    from cityguard_ray.serving.client import Client

    if len(sides := box.split(",") if box else []) not in (0, 4):
        raise InputError("Write --box as four numbers of pixels: X,Y,W,H.")
    with Client(url, key) as client:
        reply = client.search(
            images or [],
            purpose,
            **dict(zip("xywh", sides, strict=False)),
            track=track,
            record=record,
            k=k,
            camera=camera,
            time=time,
            cameras=cameras,
            since=since,
            until=until,
            false_match_rate=false_match_rate,
            false_alarm_rate=false_alarm_rate,
        )
    output.print_json(reply) if as_json else show_matches(reply)


def show_matches(reply: Mapping[str, Any], title: str = "", truth: set[str] | None = None) -> None:
    judged = reply["threshold"] is not None

    def number(match: Mapping[str, Any]) -> str:
        if match["confidence"] is None:
            return "" if judged else f"{match['score']:.3f}"
        # Rounded down, so that 50% is always a match and nothing is ever certain.
        return f"{min(math.floor(100 * match['confidence']), 99)}%"

    def verdict(rank: int, match: Mapping[str, Any]) -> str:
        return "match" if match["match"] else "check" if rank <= reply["shortlist"] else ""

    rows = (
        [rank, m["id"], m["track"], m["camera"], m["time"], number(m), verdict(rank, m)]
        + ([] if truth is None else ["yes" if m["track"] in truth else "no"])
        for rank, m in enumerate(reply["matches"], start=1)
    )
    headers = ["", "record", "track", "camera", "time", "confidence" if judged else "score", ""]
    if not reply["matches"]:
        output.say(f"{reply['summary']}: none meets the filters, or the gallery is empty.")
    else:
        output.say(f"{reply['summary']}.")
        output.table(headers + ([] if truth is None else ["same person"]), rows, title)
        output.say(f"Searched {reply['searched']:,} tracks. {_reliability(reply)}".strip())
    for sentence in reply["advice"]:
        output.say(sentence)
    if reply["partial"]:
        output.say("Part of the gallery did not answer, so matches may be missing. Search again.")
    for warning in reply["warnings"]:
        output.say(f"Warning: {warning}")


def _reliability(reply: Mapping[str, Any]) -> str:
    sentences = []
    if reply["shortlist_status"] == "complete":
        sentences.append("A person who is present is on such a shortlist about nine times in ten.")
    if any(match["match"] for match in reply["matches"]):
        share = f"{100 * reply['false_alarm_rate']:.3g}%"
        sentences.append(f"An impostor matches in {share} of such searches, so check the video.")
    return " ".join(sentences)
