"""Implement `cityguard model`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from cityguard_ray.cli import output
from cityguard_ray.cli.options import READS, WRITES, Json
from cityguard_ray.files import require_free
from cityguard_ray.runtime import storage
from cityguard_ray.runtime.storage import Location

if TYPE_CHECKING:
    from cityguard_ray.evaluation.expected import ExpectedErrors

app = Typer(help="List public models, import one, and read a model's card.", no_args_is_help=True)


def _checkpoint(text: str) -> Any:
    return Option(help=text, rich_help_panel="A checkpoint")


def _onnx(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="An ONNX file")


@app.command("list")
def list_(as_json: Json = False) -> None:
    """List the public models that `model import` takes by name."""
    from cityguard_ray.model.backbones.public import READY_MODELS

    models = [
        {
            "name": name,
            "source": public.publisher,
            "megabytes": public.megabytes,
            "trained_on": public.trained_on,
            "terms": public.terms,
            "architecture": public.architecture,
            "url": public.file.url,
        }
        for name, public in READY_MODELS.items()
    ]
    if as_json:
        return output.print_json({"models": models})
    headers = ["name", "publisher", "MB", "trained on", "terms"]
    return output.table(headers, (list(model.values())[: len(headers)] for model in models))


@app.command("import")
def import_(
    source: Annotated[str, Argument(help="A listed name, a checkpoint or an ONNX file.")],
    out: Annotated[Location, Option(help="The model folder to write.", **WRITES)],
    preset: Annotated[
        Literal["torchreid", "fast-reid"] | None, Option(help="The library that wrote the file.")
    ] = None,
    height: Annotated[int | None, Option(help="Of the input, if the file leaves it open.")] = None,
    width: Annotated[int | None, Option(help="Likewise.")] = None,
    trained_on: Annotated[str | None, Option(help="The file's data, for the card.")] = None,
    terms: Annotated[str | None, Option(help="The file's licence, for the card.")] = None,
    architecture: Annotated[str | None, _checkpoint("osnet-x0.25, resnet50, ….")] = None,
    last_stride: Annotated[int | None, _checkpoint("Of a ResNet: 1 or 2.")] = None,
    pooling: Annotated[str | None, _checkpoint("mean, mean+max or gem.")] = None,
    pixel_range: Annotated[int | None, _onnx("White's value: 1 (default) or 255.")] = None,
    mean: Annotated[str | None, _onnx("To subtract, as 0.485,0.456,0.406.")] = None,
    std: Annotated[str | None, _onnx("To divide by, as 0.229,0.224,0.225.")] = None,
    bgr: Annotated[
        bool | None, _onnx("Its order of colours (default: RGB).", "--bgr/--rgb")
    ] = None,
    output_name: Annotated[str | None, _onnx("The embedding, among several.", "--output")] = None,
    batch: Annotated[int | None, _onnx("The only batch size that it can run.")] = None,
    as_json: Json = False,
) -> None:
    """Make a model folder from public weights, or from your own."""
    from cityguard_ray.model.backbones.public import require_path_or_name

    require_path_or_name(storage.fetch(source), "file")
    require_free(out)

    from cityguard_ray.inference.importing import import_model
    from cityguard_ray.model.importing.sources import weak_start_warning

    model = import_model(
        source,
        out,
        preset=preset,
        height=height,
        width=width,
        trained_on=trained_on,
        terms=terms,
        architecture=architecture,
        last_stride=last_stride,
        pooling=pooling,
        pixel_range=pixel_range,
        mean=mean and mean.split(","),
        std=std and std.split(","),
        bgr=bgr,
        output=output_name,
        batch=batch,
    )
    config, origin, dim = model.card.model, model.card.origin, model.network.dim
    assert origin is not None
    warnings = [warning] if (warning := weak_start_warning(model.card)) else []
    output.warn(warnings)
    result = {
        "model": out,
        "dim": dim,
        "trainable": model.trainable,
        "fingerprint": model.fingerprint,
        "origin": origin.model_dump(),
        "settings": config.model_dump(),
        "warnings": warnings,
    }
    # A checkpoint does not hold these, so its owner should see what was taken.
    taken = [f"{config.backbone.name} at {config.height}×{config.width}"]
    if config.backbone.name.startswith("resnet"):
        taken += [f"last stride {config.backbone.last_stride}"]
    if model.trainable and not (config.backbone.class_token or "lct" in config.backbone.name):
        taken += [f"{config.pooling} pooling"]
    lines = [
        f"Wrote {out}: {', '.join(taken)}, {dim} values.",
        f"Terms: {origin.terms}."
        if origin.terms
        else "Its terms are unknown; --terms records them.",
        "It has no match threshold or projection heads until it is fitted to your cameras: "
        f"cityguard adapt TRACKS --model {out} --out SITE",
    ]
    output.finish(result, as_json, "\n".join(lines))


@app.command()
def card(
    model: Annotated[Path, Argument(help="A model folder, or a run.", **READS)],
    epsilon: Annotated[float, Option(help="Of the gallery that the errors are for.")] = 50.0,
    as_json: Json = False,
) -> None:
    """Say where a model comes from, and what share of misses and false alarms to expect."""
    from cityguard_ray.evaluation.expected import expected_errors
    from cityguard_ray.model.folder import load_model
    from cityguard_ray.privacy.checks import require_epsilon

    require_epsilon(epsilon)
    loaded = load_model(model)
    held, errors = loaded.card, expected_errors(loaded, epsilon)
    if as_json:
        facts = held.model_dump(mode="json", exclude={"scores"})
        return output.print_json(
            {"fingerprint": loaded.fingerprint, **facts, "expected_errors": errors}
        )
    rows = {
        "fingerprint": loaded.fingerprint,
        "backbone": held.model.backbone.name,
        "began as": held.origin and held.origin.source,
        "terms": held.origin and held.origin.terms,
        "trained on": ", ".join(source.name for source in held.sources),
        "adapted to": ", ".join(each.site for each in held.adaptations),
        "cameras": len(held.cameras),
    }
    output.say("\n".join(f"{name}: {value}" for name, value in rows.items() if value))
    if not errors:
        output.say("It has no threshold, and so no expected errors. `cityguard adapt` fits one.")
    return show_expected_errors(errors)


def show_expected_errors(errors: list["ExpectedErrors"]) -> None:
    from cityguard_ray.evaluation.expected import CAVEAT

    if errors:
        rows = (
            [f"{e['records']:,}", f"{e['false_alarms']:.0%}", f"{e['misses']:.0%}"] for e in errors
        )
        title = f"Expected at ε = {errors[0]['epsilon']:g}"
        output.table(["tracks searched", "false alarms", "misses"], rows, title)
        output.say(CAVEAT)
