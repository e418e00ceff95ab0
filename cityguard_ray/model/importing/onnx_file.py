"""Wrap anybody's ONNX file, once it has shown that it embeds each image on its own."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from cityguard_ray.data.imaging.augment import to_images
from cityguard_ray.data.synth.scenes import drawn_crops
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.model.backbones.config import IMAGENET_MEAN, IMAGENET_STD
from cityguard_ray.model.backbones.onnx_backbone import (
    Preprocessing,
    open_session,
    parse_graph,
)
from cityguard_ray.model.importing.options import ImportOptions, Preset
from cityguard_ray.model.network import ModelConfig, ReidNetwork

_OPTIONS = ("preset", "trained_on", "terms", "output", "batch", *Preprocessing.model_fields)
_PRESETS: dict[Preset, dict[str, Any]] = {
    "torchreid": {"mean": IMAGENET_MEAN, "std": IMAGENET_STD},
    "fast-reid": {"pixel_range": 255},  # Its exported graphs normalise for themselves.
}
_DTYPES = {"float": "float32", "float16": "float16", "double": "float64", "uint8": "uint8"}
_TOLERANCE = 1e-3  # Of a feature's length.


def from_onnx(file: Path, options: ImportOptions) -> ReidNetwork:
    graph = file.read_bytes()
    parse_graph(graph, str(file))
    options.refuse_all_but(_OPTIONS, f"The ONNX file {file}")
    preprocessing = _preprocessing(file, options)
    try:
        session = open_session(graph)
        size, layout = _input(file, session.get_inputs(), options)
        if layout["dtype"] == "uint8" and preprocessing != Preprocessing(
            pixel_range=255, bgr=preprocessing.bgr
        ):
            raise InputError(
                f"{file} takes uint8 pixels. Give pixel range 255, and no mean or std."
            )
        output = _output(file, session.get_outputs(), options.output)
        dim = _dim(file, session, output, size, layout)
        onnx = {**layout, "output": output, "dim": dim, "preprocessing": preprocessing}
        backbone = {"name": "onnx", "onnx": onnx}
        network = ReidNetwork(
            ModelConfig.checked(backbone=backbone, height=size[0], width=size[1], neck="none")
        )
        network.backbone.graph = graph
        _probe(file, network.eval())
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise InputError(
            f"ONNX Runtime cannot run {file}. If it was exported for one size or batch without "
            f"saying so, give its height, width and batch. The cause: {error}"
        ) from error
    return network


def _preprocessing(file: Path, options: ImportOptions) -> Preprocessing:
    given = options.model_dump(include=set(Preprocessing.model_fields), exclude_none=True)
    if not (given or options.preset):
        raise InputError(
            f"{file} is ONNX, which does not say how its pixels are prepared. Give the preset "
            "torchreid or fast-reid, or its pixel range, mean, std and order of colours."
        )
    steps = Preprocessing.checked(**(_PRESETS[options.preset] if options.preset else {}) | given)
    if any(steps.mean) and (max(steps.mean) > 1) != (steps.pixel_range == 255):
        raise InputError(
            f"The mean {steps.mean} does not suit pixels from 0 to {steps.pixel_range}. "
            "Give the mean and the std in the units of the pixel range."
        )
    return steps


def _input(
    file: Path, inputs: list[Any], options: ImportOptions
) -> tuple[tuple[int, int], dict[str, Any]]:
    """Return the size of the images, and the part of `OnnxConfig` that describes their tensor."""
    shape = [n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape] if inputs else []
    dtype = _DTYPES.get(inputs[0].type.removeprefix("tensor(")[:-1]) if inputs else None
    if len(inputs) != 1 or len(shape) != 4 or not {3, None} & {shape[1], shape[3]} or not dtype:
        found = some_of(f"{each.name}: {each.type} {each.shape}" for each in inputs)
        raise InputError(
            f"{file} must take one batch of colour images, and it takes {found or 'nothing'}. "
            "Export the model with the images as its only input."
        )
    channels_last = shape[3] == 3
    declared = [shape[0], *(shape[1:3] if channels_last else shape[2:])]
    chosen = {}
    for name, fixed in zip(("batch", "height", "width"), declared, strict=True):
        given = getattr(options, name)
        if fixed and given and given != fixed:
            raise InputError(f"{file} has a fixed {name} of {fixed}, not {given}. Leave that out.")
        chosen[name] = fixed or given
    layout = {"input": inputs[0].name, "dtype": dtype, "channels_last": channels_last}
    return (chosen["height"] or 256, chosen["width"] or 128), layout | {"batch": chosen["batch"]}


def _output(file: Path, outputs: list[Any], wanted: str | None) -> str:
    names = [output.name for output in outputs]
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    raise InputError(f"{file} has the outputs {some_of(names, 20)}. Name the embedding's output.")


def _dim(
    file: Path, session: Any, output: str, size: tuple[int, int], layout: dict[str, Any]
) -> int:
    """From a run, since a graph need not declare its output's shape."""
    count = layout["batch"] or 2
    shape = (count, *size, 3) if layout["channels_last"] else (count, 3, *size)
    (found,) = session.run([output], {layout["input"]: np.zeros(shape, layout["dtype"])})
    if found.ndim < 2 or found.size != count * max(found.shape[1:]) or len(found) != count:
        raise InputError(
            f"{file} must give one vector for each image, and for {count} it gives the shape "
            f"{found.shape}. Export the re-identification model with its embedding as the output."
        )
    return found.size // count


def _probe(file: Path, network: ReidNetwork) -> None:
    images = to_images(torch.from_numpy(drawn_crops(3, network.config.size)))
    together, alone = network.appearance(images), network.appearance(images[:1])[0]
    if not together.isfinite().all() or (together == together[0]).all():
        raise InputError(
            f"{file} gives NaN, or one vector for all images. Check its preprocessing and output."
        )
    if (together[0] - alone).norm() > _TOLERANCE * alone.norm():
        raise InputError(
            f"In {file}, an image's vector depends on the rest of its batch. Export the model in "
            "evaluation mode. If it is quantised dynamically, import it with a batch of 1."
        )
