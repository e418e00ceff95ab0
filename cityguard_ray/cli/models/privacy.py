"""Implement `cityguard privacy`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option, Typer

from cityguard_ray.cli import output
from cityguard_ray.cli.options import Data, Json, ModelPath, Overrides, Overwrite, Recipe, StartFrom

app = Typer(help="Choose an ε, and test what it gives.", no_args_is_help=True)


@app.command()
def calibrate(
    epsilon: Annotated[float, Option()],
    delta: float = 1e-5,
    sensitivity: Annotated[float, Option(help="In L2. Unit vectors have 2.")] = 2.0,
    releases: Annotated[int, Option(help="How many share the budget.")] = 1,
    as_json: Json = False,
) -> None:
    """Find the least Gaussian noise that gives (ε, δ)."""
    from cityguard_ray.privacy.accounting import calibrate_sigma

    sigma = calibrate_sigma(epsilon, delta, sensitivity, releases)
    result = {"sigma": sigma, "epsilon": epsilon, "delta": delta, "releases": releases}
    sentence = f"σ = {sigma:.6g} makes {releases} release(s) ({epsilon:g}, {delta:g})-private."
    output.finish(result | {"sensitivity": sensitivity}, as_json, sentence)


@app.command()
def curve(
    data: Data,
    model: ModelPath,
    epsilon: Annotated[list[float] | None, Option(help="An ε to try. Repeatable.")] = None,
    rank1: Annotated[
        float | None, Option(min=0, max=1, help="The Rank-1 wanted, from 0 to 1.")
    ] = None,
    mean_ap: Annotated[float | None, Option("--map", min=0, max=1, help="The mAP wanted.")] = None,
    matched: Annotated[
        float | None,
        Option(min=0, max=1, help="The share of present people to match, at 5% false alarms."),
    ] = None,
    tracks: Annotated[bool, Option("--tracks", help="Release one vector per track.")] = False,
    draws: Annotated[int, Option(min=1, help="Of the noise, for each point.")] = 3,
    plot: Annotated[Path | None, Option("--out", help="A .png, .svg or .pdf plot.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Plot accuracy against ε, and find the smallest ε for the accuracy that you want."""
    from cityguard_ray.evaluation import privacy_curve
    from cityguard_ray.evaluation.job import accuracy_by_epsilon
    from cityguard_ray.inference.encoder import Encoder
    from cityguard_ray.reports import plots

    epsilons = privacy_curve.checked_grid(epsilon)
    if plot:
        plots.require_plot_file(plot, overwrite)
    encoder = Encoder(model)
    goals = {"rank1": rank1, "mAP": mean_ap, "matched": matched}
    wanted = {name: value for name, value in goals.items() if value is not None}
    with output.progress() as on_progress:
        result = accuracy_by_epsilon(
            data,
            encoder,
            epsilons=epsilons,
            wanted=wanted,
            tracks=tracks,
            draws=draws,
            on_progress=on_progress,
        )
    if plot:
        plots.save(plots.privacy_curve(result), plot)
    if as_json:
        return output.print_json(result)
    dims, metric = encoder.model.dims, "rank1" if matched is None else "matched"
    for mechanism in privacy_curve.MECHANISMS:
        found = {
            (p["epsilon"], p["dim"]): p for p in result["points"] if p["mechanism"] == mechanism
        }
        rows = (
            [f"{e:g}", *(f"{found[e, d][metric]:.1%}" for d in dims), f"{ceiling:.1%}"]
            for e, ceiling in zip(epsilons, result["ceiling"], strict=True)
        )
        headers = ["ε", *(f"d={d}" for d in dims), "Rank-1's ceiling"]
        output.table(headers, rows, f"{output.AIMS[metric]}, {mechanism}")
    clean = (
        f"{output.AIMS[name]} {result['clean'][name]:.1%}"
        for name in goals
        if name in result["clean"]
    )
    output.say(f"Without noise: {', '.join(clean)}.")
    goal = " and ".join(f"{output.AIMS[name]} {v:.1%}" for name, v in result["wanted"].items())
    if best := result["recommended"]:
        flags = "--mechanism {mechanism} --epsilon {epsilon:g} --dim {dim}".format(**best)
        return output.say(f"For {goal}, create the gallery with {flags}.")
    remedy = "train a better model" if encoder.model.heads else "add projection heads with `adapt`"
    return output.say(f"No ε that was tried gives {goal}. Ask for less, or {remedy}.")


@app.command()
def audit(
    data: Data,
    model: ModelPath,
    epsilon: Annotated[
        float, Option(help="The claim to test. Above about 9 it cannot fail.")
    ] = 2.0,
    mechanism: Literal["privunit", "gaussian"] = "privunit",
    delta: float = 1e-5,
    dim: Annotated[int | None, Option(help="Default: the smallest projection head.")] = None,
    shadows: Annotated[int, Option(min=0, help="Shadow models; 0 skips that attack.")] = 2,
    people: Annotated[int, Option(min=8, help="At most this many are drawn from DATA.")] = 200,
    recipe: Recipe = None,
    start_from: StartFrom = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Attack the noise by linkage, and the model's recipe by membership inference."""
    from cityguard_ray.settings import parse_overrides
    from cityguard_ray.training.audit import audit_privacy
    from cityguard_ray.training.config import load_config
    from cityguard_ray.training.runs.run_folder import config_of_model

    config, changes = None, parse_overrides(overrides or [])
    if recipe or changes:
        config = (load_config(recipe) if recipe else config_of_model(model)).updated(changes)
    with output.progress() as on_progress:
        result = audit_privacy(
            data,
            model,
            epsilon=epsilon,
            mechanism=mechanism,
            delta=delta,
            dim=dim,
            shadows=shadows,
            people=people,
            config=config,
            start_from=start_from,
            on_progress=on_progress,
        )
    linkage, membership = result["linkage"], result["membership"]
    lines = [
        "Linkage: with {confidence:.0%} confidence ε is at least {lower_bound:.2f}, against the "
        "{epsilon:g} claimed. This audit can show up to {detectable:.1f}.".format(**linkage)
    ]
    if membership:
        lines.append(
            "Membership, on {people} people: AUC {auc:.2f} (0.5 is guessing), and "
            "{tpr_at_1_fpr:.0%} of members found at 1% false positives.".format(**membership)
        )
    output.finish(result, as_json, "\n".join(lines))
