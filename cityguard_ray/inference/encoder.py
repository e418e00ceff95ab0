"""Embed images or manifests, as single images or as tracks."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.imaging.augment import to_images
from cityguard_ray.data.imaging.images import cut
from cityguard_ray.data.imaging.inputs import ImageInputs, each_image, is_single, open_image
from cityguard_ray.data.imaging.pixels import decode_batches, without_failures
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.inference.execution import Execution
from cityguard_ray.inference.runtimes import OnnxRuntime, choose_runtime
from cityguard_ray.model.folder import Model
from cityguard_ray.model.importing.sources import open_model
from cityguard_ray.model.precision import autocast
from cityguard_ray.progress import OnProgress, Progress, silent

MAX_TRACK_FRAMES = 128  # Longer tracks are thinned evenly.
_DECODED = 128  # After each, PyTorch's idle threads spin for a while on the runtime's cores.
# The maps of more leave a CPU's cache: an OSNet takes a third longer for 32 crops at once.
_PIXELS_A_THREAD = 4 * 256 * 128

logger = logging.getLogger(__name__)


class Encoder:
    """An encoder turns crops into unit vectors, without noise.

    It works on its own copy, `encoder.model`, and never changes the model that it was given. The
    two share the backbone's weights where they can, so make a new encoder after more training.

    Args:
        model: A loaded model, a model folder, a run, or a name from `cityguard model list`.
        device: Where it computes, by default a GPU if there is one.
        runtime: "torch", "float32", "int8", or "auto" for the fastest checked one on a CPU. The
            default is CITYGUARD_RUNTIME. The two ONNX runtimes use the CPU, even beside a GPU.
        precision: "float32", "bfloat16", "float16" or "auto", for the backbone in PyTorch. On a
            GPU the default is CITYGUARD_GPU_PRECISION, or else float32.
        batch_size: On a GPU the default is CITYGUARD_GPU_BATCH_SIZE, or else 128.

    Raises:
        InputError: The model cannot be opened, or does not have this runtime.
    """

    def __init__(
        self,
        model: Model | Path | str,
        device: torch.device | str | None = None,
        runtime: str | None = None,
        *,
        precision: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        given = open_model(model)
        self.execution = Execution.choose(given, device, runtime, precision, batch_size)
        self.device = self.execution.device
        self.network = given.network.for_inference(self.device)
        self.model, self.size = replace(given, network=self.network), given.card.model.size

    @cached_property
    def onnx(self) -> OnnxRuntime | None:
        """Open the runtime at first use, so that it takes the working process's threads."""
        return choose_runtime(self.model, self.execution.runtime)

    @property
    def runtime(self) -> str:
        """Name the runtime that computes the embeddings."""
        if not self.model.trainable:
            return "onnx"
        return self.onnx.name if self.onnx else "torch"

    def encode(self, images: ImageInputs, cameras: str | Sequence[str] = "") -> np.ndarray:
        """Turn crops of any size into unit vectors, without noise.

        Args:
            images: One or several paths, files' bytes, PIL images or uint8 RGB arrays.
            cameras: The camera of all of them, or of each. An adapted model removes its bias.

        Returns:
            An array of (dim,) for one image, and of (N, dim) for several.

        Raises:
            ImageError: An image cannot be read.
        """
        crops = (cut(open_image(image), self.size, None) for image in each_image(images))
        appearance = [torch.empty(0, self.network.dim, device=self.device)]
        while batch := list(islice(crops, self.execution.batch_size)):
            appearance.append(self._appearance(np.stack(batch)))
        count = sum(map(len, appearance))
        names = [cameras] * count if isinstance(cameras, str) else list(map(str, cameras))
        if len(names) != count:
            raise InputError(f"`cameras` has {len(names)} names for {count} images. Give one each.")
        if self.network.cameras and (unknown := set(names) - {"", *self.network.cameras}):
            logger.warning(
                "The model has not seen camera %s, and embeds its images as of no known camera. "
                "It knows %s.",
                some_of(sorted(unknown)),
                some_of(self.network.cameras),
            )
        vectors = self.finish(self._with_camera(torch.cat(appearance), names, None), names)
        return vectors[0] if is_single(images) else vectors

    def features(
        self, pixels: np.ndarray, cameras: Sequence[str], camera_map: CameraMap | None = None
    ) -> np.ndarray:
        """Turn uint8 (B, H, W, 3) into raw features. An unknown camera may have any name."""
        size = self.execution.batch_size
        starts = range(0, len(pixels), size)
        appearance = torch.cat([self._appearance(pixels[n : n + size]) for n in starts])
        return self._with_camera(appearance, cameras, camera_map)

    def bias(self, cameras: Sequence[str], camera_map: CameraMap | None = None) -> torch.Tensor:
        """Return the attention's bias, by `camera_map` if it extends the model's own."""
        return self.network.bias(cameras, self._extending(camera_map)).to(self.device)

    @torch.inference_mode()
    def _with_camera(
        self, appearance: torch.Tensor, cameras: Sequence[str], camera_map: CameraMap | None
    ) -> np.ndarray:
        return self.network.with_camera(appearance, self.bias(cameras, camera_map)).cpu().numpy()

    def _appearance(self, pixels: np.ndarray) -> torch.Tensor:
        if self.device.type != "cpu" or not self.model.trainable:  # A file may fix its batch.
            return self._forward(pixels)
        step = max(1, torch.get_num_threads() * _PIXELS_A_THREAD // math.prod(self.size))
        parts = np.split(pixels, range(step, len(pixels), step))
        return torch.cat([self._forward(part) for part in parts])

    @torch.inference_mode()
    def _forward(self, pixels: np.ndarray) -> torch.Tensor:
        if self.onnx:
            return self.onnx.appearance(pixels)
        network, images = self.network, to_images(torch.tensor(pixels, device=self.device))
        if (dtype := self.execution.dtype) == torch.float32:
            return network.appearance(images)
        with autocast(self.device, dtype):
            maps = network.backbone(images)
        appearance = network.projection(network.pool([scale.float() for scale in maps]))
        if dtype == torch.float16 and not appearance.isfinite().all():
            raise InputError("The model overflows in float16. Use bfloat16 or float32.")
        return appearance

    @torch.inference_mode()
    def finish(self, features: np.ndarray, cameras: Sequence[str]) -> np.ndarray:
        """Centre, whiten and normalise raw features."""
        return (
            self.network.finish(torch.from_numpy(features).to(self.device), cameras).cpu().numpy()
        )

    @torch.inference_mode()
    def pool(self, features: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        """Pool the raw features of one track's frames into one."""
        kept = np.linspace(0, len(features) - 1, min(len(features), MAX_TRACK_FRAMES)).astype(int)
        seconds = np.full(len(features), np.nan) if times is None else times
        pooled = self.network.pool_tracks(
            torch.from_numpy(features[kept]).to(self.device),
            torch.from_numpy(seconds[kept]).to(self.device),
            torch.ones(1, len(kept), dtype=torch.bool, device=self.device),
        )
        return pooled[0].cpu().numpy()

    def raw(
        self,
        manifest: Manifest,
        zero_shot: bool = False,
        on_progress: OnProgress = silent,
        allow_none: bool = False,
    ) -> tuple[Manifest, np.ndarray]:
        """Return the readable rows, and their raw features."""
        cameras = self.camera_names(manifest, zero_shot)
        failures: dict[int, str] = {}
        features = [np.empty((0, self.network.dim), np.float32)]
        order: list[int] = []
        size = self.execution.batch_size
        for rows, pixels in decode_batches(
            manifest, self.size, failures, size * max(1, _DECODED // size)
        ):
            order += rows.tolist()
            names = [cameras[row] for row in rows]
            features.append(self.features(pixels, names, manifest.camera_map))
            on_progress(Progress("Embedding", len(order) + len(failures), len(manifest)))
        readable = (
            manifest.without(failures) if allow_none else without_failures(manifest, failures)
        )
        joined = np.concatenate(features)
        return readable, joined[np.argsort(order)] if manifest.frames.any() else joined

    def embed(
        self,
        manifest: Manifest,
        *,
        tracks: bool = False,
        zero_shot: bool = False,
        on_progress: OnProgress = silent,
    ) -> Embeddings:
        """Embed the rows of a manifest, without noise.

        Args:
            manifest: What `load_data` returns.
            tracks: Whether to pool each track's frames into one vector.
            zero_shot: Whether to treat every camera as one that the model does not know.
            on_progress: Is told how far it has come.

        Returns:
            A vector for each image or track. Unreadable images join the manifest's `skipped`.
        """
        if not isinstance(manifest, Manifest):
            raise InputError("`embed` takes a manifest from `load_data`. `encode` takes images.")
        return self.from_raw(*self.raw(manifest, zero_shot, on_progress), tracks, zero_shot)

    def from_raw(
        self, manifest: Manifest, features: np.ndarray, tracks: bool, zero_shot: bool = False
    ) -> Embeddings:
        """Finish what `raw` returned, as `embed` does."""
        if tracks and (groups := manifest.tracks()):
            features = np.stack([self.pool(features[g], manifest.times[g]) for g in groups])
            manifest = manifest.take([rows[0] for rows in groups])
        vectors = self.finish(features, self.camera_names(manifest, zero_shot))
        return Embeddings(manifest, vectors, self.model.fingerprint)

    def camera_names(self, manifest: Manifest, zero_shot: bool = False) -> list[str]:
        """Return the model's names for the rows' cameras. With `zero_shot` it knows none."""
        names = manifest.text("camera").tolist()
        if zero_shot:
            return [""] * len(names)
        sources = [source.name for source in self.model.card.sources]
        if len(sources) > 1 and manifest.root.name in sources and not self.model.card.adaptations:
            return [f"{manifest.root.name}/{name}" for name in names]
        return names

    def adopt_map(self, given: CameraMap | None) -> None:
        """Use a map that extends the model's own from now on, in this encoder only."""
        self.network.camera_map = self._extending(given) or self.network.camera_map

    def _extending(self, given: CameraMap | None) -> CameraMap | None:
        """Such a map gives positions to cameras that were added after training."""
        own = self.model.card.camera_map
        return given if given and own and given.cameras.keys() > own.cameras.keys() else None
