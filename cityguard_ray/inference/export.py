"""Implement `export`: write a model's ONNX files, and check each runtime against PyTorch."""

import logging
import timeit
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, get_args

import numpy as np
import torch

from cityguard_ray.data.imaging.images import Size
from cityguard_ray.data.imaging.pixels import decode_batches, without_failures
from cityguard_ray.data.load import Data, load_data
from cityguard_ray.data.manifest import JUNK, Manifest
from cityguard_ray.data.splits import validation_order
from cityguard_ray.data.synth.scenes import drawn_crops
from cityguard_ray.errors import CityGuardError
from cityguard_ray.files import atomic, read_json, require_output_file, sha256_of
from cityguard_ray.inference import runtimes
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.onnx_graph import write_float32, write_int8
from cityguard_ray.inference.runtimes import Check, Exported, OnnxRuntime, RuntimeName, onnx_file
from cityguard_ray.model.backbones.custom import ModuleSource
from cityguard_ray.model.folder import Model, load_model
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.runtime import storage
from cityguard_ray.runtime.objects import is_uri

MAX_MAP_LOSS = 0.005
MIN_MEAN_COSINE = 0.98
MIN_COSINE = 0.9
_CHECKED_IMAGES = 512
_CALIBRATION_IMAGES = 64
_DRAWN_IMAGES = 5
_IMAGES_PER_PERSON = 16
_RUNTIMES: tuple[RuntimeName, ...] = get_args(RuntimeName)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sample:
    """A sample holds the crops to check on and to calibrate on.

    Without a manifest they are drawn people.
    """

    pixels: np.ndarray
    calibration: np.ndarray
    manifest: Manifest | None = None

    @classmethod
    def of(cls, data: Manifest | None, size: Size) -> Self:
        """Check on the people whom training holds out first, and calibrates on the last."""
        if data is None:
            drawn = drawn_crops(_CALIBRATION_IMAGES, size)
            return cls(drawn, drawn)
        order = _in_validation_order(data.split("train") or data)
        manifest, pixels = _decoded(order.take(np.arange(len(order))[:_CHECKED_IMAGES]), size)
        rest = np.arange(_CHECKED_IMAGES * (len(order) > 2 * _CHECKED_IMAGES), len(order))
        spread = rest[:: -(-len(rest) // _CALIBRATION_IMAGES)]
        return cls(pixels, _decoded(order.take(spread), size)[1], manifest)


def export_model(
    path: storage.Place,
    data: Data | None = None,
    *,
    backbone: ModuleSource | None = None,
    overwrite: bool = False,
    on_progress: OnProgress = silent,
) -> Exported:
    """Add ONNX runtimes in float32 and int8 to a model folder, and check them against PyTorch.

    Args:
        path: The model folder, or the run that holds it.
        data: Crops to calibrate and check on, by default the run's. Without any, int8 is
            calibrated on drawn people, and is never chosen.
        backbone: As for `load_model`.
        overwrite: Whether to replace an earlier export.
        on_progress: Is told of each step.

    Returns:
        Each runtime's speed and agreement, and whether it passed.

    Raises:
        InputError: The model is only ONNX, or has been exported already.
    """
    model = load_model((location := storage.locate(path)).fetch(), backbone=backbone)
    model.require_trainable("be exported")
    assert model.folder is not None and model.fingerprint is not None
    files = [onnx_file(model.folder, name) for name in _RUNTIMES[1:]]
    require_output_file(files[1], overwrite)
    for file in (files[0], record := model.folder / runtimes.RECORD):
        require_output_file(file, overwrite or record.exists())  # Those of `add_float32`.
    manifest = data_of_run(model) if data is None else load_data(data)
    sample = Sample.of(manifest, model.card.model.size)
    # The record holds each file's digest, so a reader ignores a half-replaced export.
    with atomic(files[0]) as float32, atomic(files[1]) as int8:
        try:
            on_progress(Progress("Writing ONNX"))
            write_float32(model.network, float32)
            write_int8(float32, int8, sample.calibration)
            on_progress(Progress(f"Checking each runtime on {len(sample.pixels)} images"))
            checks = check_runtimes(model, sample, (float32, int8))
        except Exception as error:  # The exporter's and ONNX Runtime's errors share no base class.
            raise CityGuardError(
                f"The model cannot be exported. It still runs in PyTorch. The cause: {error}"
            ) from error
    exported = Exported(
        fingerprint=model.fingerprint, checked_images=len(sample.pixels), checks=checks
    )
    exported.save(model.folder)
    for file in (*files, record):
        location.at(file).upload()
    return exported


def add_float32(model: Model) -> None:
    """Give a model that was just stored a checked float32 runtime, which takes seconds.

    A model that cannot be traced stays in PyTorch, as all do under CITYGUARD_RUNTIME=torch.
    """
    assert model.folder is not None and model.fingerprint is not None
    if not model.trainable or runtimes.requested_runtime() == "torch":
        return
    file, fingerprint = onnx_file(model.folder, "float32"), model.fingerprint
    model = replace(model, network=model.network.for_inference(torch.device("cpu")))
    pixels = drawn_crops(_DRAWN_IMAGES, model.card.model.size)
    try:
        with atomic(file) as scratch:
            write_float32(model.network, scratch, traced=True)
            checks = check_runtimes(model, Sample(pixels, pixels), [scratch])
    except Exception as error:  # As in `export_model`.
        cause = str(error).partition("\n")[0]
        logger.warning("The model runs in PyTorch until `cityguard export` is run: %s", cause)
        return
    Exported(fingerprint=fingerprint, checked_images=len(pixels), checks=checks).save(file.parent)


def data_of_run(model: Model) -> Manifest | None:
    """Never a private model's: ranges that were measured on it would lie outside its ε."""
    run = model.folder and model.folder.parent / "run.json"
    if model.card.privacy or not (run and run.is_file()):
        return None
    description = read_json(run)
    for data in description["data"]:
        if is_uri(data) or Path(data).exists():
            return load_data(data, levels=description.get("levels"))
    return None


def check_runtimes(model: Model, sample: Sample, files: Sequence[Path]) -> tuple[Check, ...]:
    encoder = Encoder(model, torch.device("cpu"), "torch")
    manifest = sample.manifest
    cameras = encoder.camera_names(manifest) if manifest else [""] * len(sample.pixels)
    checks, exact, exact_map = [], None, None
    for name, file in zip(_RUNTIMES, (None, *files), strict=False):
        encoder.onnx = OnnxRuntime(name, file) if file else None
        vectors = encoder.finish(encoder.features(sample.pixels, cameras), cameras)
        if exact is None:
            exact, exact_map = vectors, _mean_ap(manifest, vectors, vectors)
        cosines = np.nan_to_num((vectors * exact).sum(axis=1), nan=-1)
        own, mixed = (_mean_ap(manifest, vectors, gallery) for gallery in (vectors, exact))
        refusal = None
        if name == "int8" and manifest is None:
            refusal = "it was checked on drawn people only. Pass `data=...` and `overwrite=True`."
        elif file and (cosines.mean() < MIN_MEAN_COSINE or cosines.min() < MIN_COSINE):
            refusal = "its embeddings are too far from PyTorch's."
        elif file and exact_map and own and mixed and exact_map - min(own, mixed) > MAX_MAP_LOSS:
            refusal = f"it loses more than {100 * MAX_MAP_LOSS:g} points of mAP."
        elif encoder.onnx and not runtimes.agrees_on_probe(model, encoder.onnx):
            refusal = "it fails the probe that is repeated whenever it is loaded."
        checks.append(
            Check(
                runtime=name,
                sha256=sha256_of(file) if file else None,
                images_per_second=_speed(encoder, sample.pixels[:32]),
                mean_cosine=cosines.mean(),
                min_cosine=cosines.min(),
                mAP=own,
                mixed_mAP=mixed,
                refusal=refusal,
            )
        )
    return tuple(checks)


def _speed(encoder: Encoder, pixels: np.ndarray) -> float:
    """Take the best of three, since other work on the machine can only slow one down."""
    cameras = [""] * len(pixels)
    seconds = timeit.repeat(lambda: encoder.features(pixels, cameras), number=1, repeat=3)
    return len(pixels) / min(seconds)


def _mean_ap(manifest: Manifest | None, queries: np.ndarray, gallery: np.ndarray) -> float | None:
    """Return each image searches all the others. None when nobody has a true match."""
    if manifest is None:
        return None
    people, cameras = manifest.codes("identity"), manifest.codes("camera")
    same = (people[:, None] == people) & (people >= 0) & (manifest.text("identity") != JUNK)
    same_view = (cameras[:, None] == cameras) & (cameras >= 0) & (cameras.max() > 0)
    matches = same & ~same_view & ~np.eye(len(people), dtype=bool)
    if not (scored := matches.any(axis=1)).any():
        return None
    from sklearn.metrics import label_ranking_average_precision_score

    cosines = np.where(same & ~matches, -2, np.nan_to_num(queries @ gallery.T))
    return float(label_ranking_average_precision_score(matches[scored], cosines[scored]))


def _in_validation_order(data: Manifest) -> Manifest:
    """Order a few images of each person, person by person. Unlabelled rows follow, shuffled."""
    people = validation_order(set(data.distinct("identity")) - {JUNK})
    rows: dict[str, list[int]] = {person: [] for person in people}
    unlabelled: list[int] = []
    identities = data.text("identity")
    for row in np.random.default_rng(0).permutation(len(data)).tolist():
        rows.get(identities[row], unlabelled).append(row)
    chosen = [row for own in rows.values() for row in own[:_IMAGES_PER_PERSON]]
    return data.take(chosen + unlabelled)


def _decoded(manifest: Manifest, size: Size) -> tuple[Manifest, np.ndarray]:
    failures: dict[int, str] = {}
    batches = list(decode_batches(manifest, size, failures))
    readable = without_failures(manifest, failures)
    rows, pixels = map(np.concatenate, zip(*batches, strict=True))
    return readable, pixels[np.argsort(rows)]
