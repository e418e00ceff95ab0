"""A site without labels trains on the pairs that `adapt` finds, and pairs again as it goes."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from cityguard_ray.adaptation.config import AdaptConfig, SelfTrainingConfig
from cityguard_ray.adaptation.pairs.matching import match_site
from cityguard_ray.adaptation.reading import site_tracks
from cityguard_ray.adaptation.steps.memory_loss import MemoryLoss
from cityguard_ray.adaptation.steps.self_training import split_people, with_people
from cityguard_ray.adaptation.tracks import Tracks, embed_tracks, numbered
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.sampler import SamplerConfig
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.local.inputs import ProblemError, SiteInputs
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.loop import Loop
from cityguard_ray.training.step.objective import Extension


def adapt_settings(config: FederationConfig) -> AdaptConfig:
    return AdaptConfig(
        release_dims=config.calibration.release_dims,
        self_training=SelfTrainingConfig(max_tracks=config.pairing.max_tracks),
        fold=config.fold,
        seed=config.seed,
    )


@dataclass(frozen=True)
class SiteTracks:
    """A site's rows come with their tracks' numbers, and masks of the tracks by their role."""

    rows: Manifest
    trained: np.ndarray
    held_out: np.ndarray

    @classmethod
    def of(cls, inputs: SiteInputs, encoder: Encoder) -> Self:
        """The first model that the site sees decides these, once for the whole run."""
        rows, settings = inputs.data.train, adapt_settings(inputs.config)

        def decide() -> list[torch.Tensor]:
            tracks = _whole(site_tracks(encoder, rows, inputs.config.pairing.frames), rows)
            roles = split_people(match_site(tracks, settings.whitening).people, settings)
            return [torch.tensor(each) for each in (tracks.row_tracks, *roles)]

        numbers, *roles = (
            t.numpy() for t in inputs.folder.once("tracks", inputs.folder.run, decide)
        )
        return cls(numbered(rows, numbers), *roles)

    def training_rows(self) -> Manifest:
        """Number the rows anew and in order, since the loop numbers tracks as they first appear."""
        numbers = self.rows.text("track").astype(np.int64)
        rows = np.flatnonzero(self.trained[numbers])
        rows = rows[np.argsort(numbers[rows], kind="stable")]
        return numbered(self.rows.take(rows), (self.trained.cumsum() - 1)[numbers[rows]])


def embedded(encoder: Encoder, rows: Manifest) -> Tracks:
    return _whole(embed_tracks(encoder, rows), rows)


def _whole(tracks: Tracks, rows: Manifest) -> Tracks:
    if len(tracks.manifest) < len(rows):
        raise ProblemError("data changed")
    return tracks


class PairedLoop(Loop):
    """This loop has the loss of self-training, and its state holds the pairs and the memory."""

    def __init__(
        self,
        network: ReidNetwork,
        rows: Manifest,
        config: FederationConfig,
        device: torch.device,
        extension: Extension | None = None,
    ) -> None:
        settings, people = adapt_settings(config), config.batch_size // 2
        self.rows, self.whitening = rows, settings.whitening
        cameras = torch.tensor(rows.codes("camera")[[each[0] for each in rows.tracks()]])
        self.memory = MemoryLoss(
            torch.zeros(len(cameras), network.dim, device=device),
            cameras,
            settings.self_training.temperature,
            settings.self_training.remembered,
        )
        steps = config.sampler.steps or math.ceil(len(rows) / (2 * people))
        sampler = SamplerConfig(identities=people, images=2, balance="paired", steps=steps)
        config = config.model_copy(update={"sampler": sampler, "adversarial": 0.0})
        unpaired = with_people(rows, np.arange(len(cameras)))
        super().__init__(network, unpaired, config, device, extension, self.memory)

    @property
    def paired(self) -> bool:
        return bool(self.memory.latest.any())

    def pair(self, encoder: Encoder) -> int:
        """Embed the tracks anew, since the other sites have moved the model. Counts the pairs."""
        tracks = embedded(encoder, self.rows)
        matching = match_site(tracks, self.whitening)
        self.memory.latest.copy_(torch.from_numpy(tracks.means)[:, None])
        self.memory.people.copy_(torch.from_numpy(matching.people))
        self.relabel(with_people(self.rows, matching.people))
        return len(matching.pairs)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.relabel(with_people(self.rows, self.memory.people.cpu().numpy()))
