"""Inference: pixels or manifests to embeddings, for single images and for tracks."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from cityguard_ray.data.augment import to_images
from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.pixels import decode_batches, without_failures
from cityguard_ray.inference.runtimes import OnnxRuntime, choose_runtime, requested_runtime
from cityguard_ray.model.folder import Model
from cityguard_ray.model.precision import default_device
from cityguard_ray.progress import OnProgress, Progress, silent

MAX_TRACK_FRAMES = 128  # Longer tracks are thinned evenly.
_BATCH = 32
_DECODED = 128  # After each, PyTorch's idle threads spin for a while on the runtime's cores.


class Encoder:
    """On a CPU, runs the fastest runtime that `export` has checked; otherwise PyTorch, in float32.

    `runtime` is auto, torch, float32 or int8, and defaults to CITYGUARD_RUNTIME.
    """

    def __init__(
        self, model: Model, device: torch.device | None = None, runtime: str | None = None
    ) -> None:
        self.model, self.device = model, device or default_device()
        self.network = model.network.to(self.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self.size = model.card.model.size
        self._requested = requested_runtime(runtime)

    @cached_property
    def onnx(self) -> OnnxRuntime | None:
        """Opened at first use, so with the thread count of the process that does the work."""
        return choose_runtime(self.model, self._requested) if self.device.type == "cpu" else None

    @property
    def runtime(self) -> str:
        return self.onnx.name if self.onnx else "torch"

    @torch.inference_mode()
    def features(self, pixels: np.ndarray, cameras: Sequence[str]) -> np.ndarray:
        """uint8 (B, H, W, 3) to raw features. An unknown camera is "" or any other name."""
        starts = range(0, len(pixels), _BATCH)
        appearance = torch.cat([self._appearance(pixels[n : n + _BATCH]) for n in starts])
        bias = self.network.bias(cameras).to(self.device)
        return self.network.with_camera(appearance, bias).cpu().numpy()

    def _appearance(self, pixels: np.ndarray) -> torch.Tensor:
        if self.onnx:
            return self.onnx.appearance(pixels)
        return self.network.appearance(to_images(torch.tensor(pixels, device=self.device)))

    @torch.inference_mode()
    def finish(self, features: np.ndarray, cameras: Sequence[str]) -> np.ndarray:
        return (
            self.network.finish(torch.from_numpy(features).to(self.device), cameras).cpu().numpy()
        )

    @torch.inference_mode()
    def pool(self, features: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        """The raw features of one track's frames to one raw feature."""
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
        """The readable rows, and their raw features."""
        self.adopt_map(manifest.camera_map)
        cameras = self.camera_names(manifest, zero_shot)
        failures: dict[int, str] = {}
        features = [np.empty((0, self.network.dim), np.float32)]
        for rows, pixels in decode_batches(manifest, self.size, failures, _DECODED):
            features.append(self.features(pixels, [cameras[row] for row in rows]))
            on_progress(Progress("Embedding", int(rows[-1]) + 1, len(manifest)))
        readable = (
            manifest.without(failures) if allow_none else without_failures(manifest, failures)
        )
        return readable, np.concatenate(features)

    def embed(
        self,
        manifest: Manifest,
        *,
        tracks: bool = False,
        zero_shot: bool = False,
        on_progress: OnProgress = silent,
    ) -> Embeddings:
        """One row per image, or per track. Unreadable images join the manifest's `skipped`."""
        return self.from_raw(*self.raw(manifest, zero_shot, on_progress), tracks, zero_shot)

    def from_raw(
        self, manifest: Manifest, features: np.ndarray, tracks: bool, zero_shot: bool = False
    ) -> Embeddings:
        if tracks and (groups := manifest.tracks()):
            features = np.stack([self.pool(features[g], manifest.times[g]) for g in groups])
            manifest = manifest.take([rows[0] for rows in groups])
        vectors = self.finish(features, self.camera_names(manifest, zero_shot))
        return Embeddings(manifest, vectors, self.model.fingerprint)

    def camera_names(self, manifest: Manifest, zero_shot: bool = False) -> list[str]:
        """The model's names for the rows' cameras. `zero_shot`: none is a camera it knows."""
        names = manifest.text("camera").tolist()
        if zero_shot:
            return [""] * len(names)
        sources = [source.name for source in self.model.card.sources]
        if len(sources) > 1 and manifest.root.name in sources and not self.model.card.adaptations:
            return [f"{manifest.root.name}/{name}" for name in names]
        return names

    def adopt_map(self, given: CameraMap | None) -> None:
        """A map that extends the model's own gives positions to cameras that were added later."""
        own = self.model.card.camera_map
        if given and own and given.cameras.keys() > own.cameras.keys():
            self.network.camera_map = given
