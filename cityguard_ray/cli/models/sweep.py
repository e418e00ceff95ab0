"""Implement `cityguard sweep`."""

from typing import Annotated, Any

from typer import Option

from cityguard_ray.cli import output
from cityguard_ray.cli.models import long_jobs
from cityguard_ray.cli.options import (
    WRITES,
    Address,
    Cameras,
    Config,
    DataSets,
    Json,
    Levels,
    LogTo,
    Overrides,
    Recipe,
    Seed,
    StartFrom,
)
from cityguard_ray.runtime import storage
from cityguard_ray.runtime.objects import is_uri
from cityguard_ray.runtime.storage import Location


def sweep(
    data: DataSets,
    out: Annotated[Location, Option(help="The sweep's folder. It gets OUT/best.yaml.", **WRITES)],
    space: Annotated[
        str | None,
        Option(help="A YAML file, or default, adapt, private, release, paper-margins, …."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        Option(
            help="'a.b=[1, 2]' or 'a.b={low: 0, high: 1}', in place of the space's. Repeatable."
        ),
    ] = None,
    trials: Annotated[int | None, Option(help="How many settings Optuna tries.")] = None,
    metric: Annotated[str | None, Option(help="mAP (default), rank1, mINP or matched.")] = None,
    early_stopping: Annotated[bool | None, Option(help="ASHA. Default: with Optuna.")] = None,
    parallel: Annotated[int | None, Option(help="Trials at once (default: up to 4).")] = None,
    workers: Annotated[int | None, Option(help="Data-parallel workers of each trial.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue, or add --trials.")] = False,
    start_from: StartFrom = None,
    recipe: Recipe = None,
    config: Config = None,
    overrides: Overrides = None,
    cameras: Cameras = None,
    levels: Levels = None,
    log_to: LogTo = None,
    seed: Seed = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Search settings on held-out training people, and trace accuracy against ε."""
    from cityguard_ray.settings import parse_overrides

    long_jobs.require_new(out, "sweep", resume)
    flags = parse_overrides(overrides or [], workers=workers, seed=seed)

    from cityguard_ray.sweeps import job
    from cityguard_ray.sweeps.base import base_config
    from cityguard_ray.sweeps.folder import SweepFolder
    from cityguard_ray.sweeps.space import Space, load_space

    start_from = long_jobs.start_of(start_from, out.path / "sweep.json")
    folder = SweepFolder(out)
    record = folder.read() if resume and folder.started else None
    search = parse_overrides(
        [], trials=trials, metric=metric, parallel=parallel, early_stopping=early_stopping
    )
    search |= {"vary": parse_overrides(vary)} if vary else {}
    if space:
        chosen = load_space(storage.fetch(space) if is_uri(space) else space, search)
    elif record:
        chosen = Space.parse(record.space.document() | search)
    else:
        chosen = Space.parse(search) if vary else load_space("default", search)

    with output.progress() as on_progress:
        if record and not (recipe or config):
            base = record.base.updated(flags)
        else:
            base = base_config(chosen, recipe, config, flags, start_from, on_progress)
        summary = job.sweep(
            data,
            out,
            base,
            chosen,
            cameras=cameras,
            levels=levels,
            start_from=start_from,
            log_to=log_to,
            resume=resume,
            address=address,
            on_progress=on_progress,
        )
    summary["best"] |= {name: out.at(summary["best"][name]) for name in ("config", "model")}
    output.print_json(summary) if as_json else _show(summary)


def _show(summary: dict[str, Any]) -> None:
    metric, best = summary["metric"], summary["best"]
    label, names = output.AIMS.get(metric, "gain in the check"), list(best["settings"])

    def score(row: dict[str, Any]) -> str:
        return f"{row[metric]:.1%}" if metric in row else ""

    output.table(
        ["trial", *names, "seed", "status", "epochs", label],
        (
            [
                t["trial"],
                *map(str, t["settings"].values()),
                t["seed"],
                t["status"],
                t["epochs"],
                score(t),
            ]
            for t in summary["trials"]
        ),
        f"On {summary['people']} {'tracks' if metric == 'check' else 'held-out training people'}",
    )
    for title, key, columns in (
        ("Accuracy against ε per record", "pareto", ["mechanism", "dim", "trial"]),
        ("Accuracy against the ε of training", "training_pareto", ["trial"]),
    ):
        if summary[key]:
            rows = ([f"{p['epsilon']:g}", score(p), *(p[c] for c in columns)] for p in summary[key])
            output.table(["ε", label, *columns], rows, title)
    spread = f" ± {best['spread']:.1%} over its seeds" if best["spread"] is not None else ""
    lines = [f"Best: trial {best['trial']}, with {label} {score(best)}{spread}."]
    if (epochs := summary["epochs"])["run"] < epochs["to_the_end"]:
        lines.append("Early stopping ran {run} of {to_the_end} epochs.".format(**epochs))
    lines.append(
        f"Its model is {best['model']}, and `{summary['job']} --config` takes {best['config']}."
    )
    output.say("\n".join([*lines, summary["note"]]))
