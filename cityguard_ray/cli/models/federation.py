"""Implement `cityguard federate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cityguard_ray.cli import output
from cityguard_ray.cli.models import long_jobs
from cityguard_ray.cli.options import WRITES, Address, Config, Json, Overrides, Seed, StartFrom
from cityguard_ray.errors import InputError
from cityguard_ray.runtime.storage import Location

_PEOPLE = {"unseen": "unseen target", "test": "its test people", "held-out": "its held-out people"}


def federate(
    data: Annotated[list[str], Argument(help="One data set for each site.", metavar="DATA...")],
    out: Annotated[
        Location, Option(help="The run's folder. The model goes to OUT/model.", **WRITES)
    ],
    target: Annotated[str | None, Option(help="An unseen data set to score the model on.")] = None,
    start_from: StartFrom = None,
    method: Annotated[
        str | None,
        Option(
            help="co-evo (default); its halves anchors and styles; fedpav, fedprox, scaffold, "
            "moon, mixstyle, crossstyle, fedreid, snr, dacs or sscu; or the references alone and "
            "pooled."
        ),
    ] = None,
    protocol: Annotated[
        str | None,
        Option(help="I leaves each DATA out; II also drops a source; III scores on the sources."),
    ] = None,
    pins: Annotated[
        list[str] | None,
        Option("--pin", help="The custom resource of a site's node. Once for each DATA, in order."),
    ] = None,
    site_state: Annotated[
        Path | None,
        Option(help="Where each site keeps its state and its own model (default: OUT/sites)."),
    ] = None,
    recipe: Annotated[
        str | None,
        Option(help="fine-tune (default with --from), cpu (default), demo, paper or paper-vit."),
    ] = None,
    config: Config = None,
    overrides: Overrides = None,
    resume: Annotated[bool, Option("--resume", help="Continue from the last round.")] = False,
    seed: Seed = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Train one model over sites that do not share their images."""
    long_jobs.check_arguments("federated", recipe, config, overrides)
    long_jobs.require_new(out, "federation", resume)

    from cityguard_ray.federated import job
    from cityguard_ray.federated.config import load_federation_config
    from cityguard_ray.federated.run_folder import stored_config
    from cityguard_ray.settings import parse_overrides, read_yaml

    changes = parse_overrides(overrides or [], method=method, protocol=protocol, seed=seed)
    start_from = long_jobs.start_of(start_from, out.path / "federation.json")
    if start_from and (given := [name for name in changes if name.split(".")[0] == "model"]):
        raise InputError(f"The model of `start_from=...` has its own {given[0]}. Leave that out.")
    if resume and not (recipe or config) and (stored := stored_config(out.path)):
        settings = stored.updated(changes)
    else:
        if start_from and not (recipe or (config and "recipe" in read_yaml(config))):
            recipe = "fine-tune"
        settings = load_federation_config(recipe, config, changes)
    with output.progress() as on_progress:
        result = job.federate(
            data,
            out,
            settings,
            target=target,
            start_from=start_from,
            pins=pins or (),
            site_state=site_state,
            resume=resume,
            address=address,
            on_progress=on_progress,
        )
    for run in result.runs:
        if run.left_out:
            output.note(
                f"Updates left out of {out.at(run.model)}: {len(run.left_out)}; see rounds.json."
            )
        for site, folder in run.own.items():
            output.note(f"On its node, site {site!r} has its model and report.md in {folder}.")
    rows = [
        [
            " + ".join(run.sites),
            f"{name} ({_PEOPLE[run.scored_on]})",
            f"{s['rank1']:.1%}",
            f"{s['mAP']:.1%}",
        ]
        for run in result.runs
        for name, s in run.scores.items()
    ]
    if len(rows) > 1:
        rows.append(["mean", "", f"{result.rank1:.1%}", f"{result.mAP:.1%}"])
    if rows and not as_json:
        output.table(["sites", "scored on", "Rank-1", "mAP"], rows)
    summary = asdict(result)
    for each in (summary, *summary["runs"]):
        each["model"] = each["model"] and out.at(each["model"])
    model = summary["model"]
    models = f"The model is {model}." if model else f"The models are {out}/*/model."
    output.finish(summary, as_json, f"Federated in {result.seconds:.0f} s. {models}")
