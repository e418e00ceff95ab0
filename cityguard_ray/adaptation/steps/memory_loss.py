"""In self-training, each image must find its person's tracks among a camera's tracks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cityguard_ray.losses.centring import centre_by_camera
from cityguard_ray.losses.triplet import contrastive_loss, cosine_distances
from cityguard_ray.training.step.distributed import gather
from cityguard_ray.training.step.objective import Batch


class MemoryLoss(nn.Module):
    """This remembers each track's latest features, so that every step has all tracks as negatives.

    Tracks compete within their camera only, so nothing is gained by telling cameras apart, and an
    unpaired partner in another camera is never pushed away by the memory. Finding its own track
    needs no pair. Finding a partner counts as far as the pair's chance.
    """

    cameras: Tensor
    turns: Tensor
    people: Tensor
    chances: Tensor

    def __init__(self, means: Tensor, cameras: Tensor, temperature: float, remembered: int) -> None:
        """`means` is (tracks, dim), on the device to train on. `cameras` is (tracks,)."""
        super().__init__()
        self.temperature = temperature
        # Not a buffer, which DDP would broadcast at every step. All workers write the same values.
        self.latest = means[:, None].repeat(1, remembered, 1)
        self.register_buffer("turns", torch.zeros(len(means), dtype=torch.long))
        self.register_buffer("cameras", cameras.unique(return_inverse=True)[1])
        self.register_buffer("people", torch.arange(len(means)))
        self.register_buffer("chances", torch.ones(len(means)), persistent=False)

    def forward(self, features: Tensor, batch: Batch) -> dict[str, Tensor]:
        features, own_cameras = F.normalize(features), self.cameras[batch.tracks]
        members = F.one_hot(self.cameras).to(features.dtype)  # (tracks, cameras)
        memory = self.latest.mean(dim=1)
        centres = F.normalize(members.T, p=1) @ memory
        remembered = F.normalize(memory - centres[self.cameras])
        centred = centre_by_camera(features, own_cameras, centres[own_cameras])

        logits = centred @ remembered.T / self.temperature
        log_shares = logits - (logits.exp() @ members).log()[:, self.cameras]
        same = self.people[batch.tracks, None] == self.people
        at_home = own_cameras[:, None] == self.cameras
        home, away = (F.normalize((same & s).to(logits.dtype), p=1) for s in (at_home, ~at_home))
        chances = self.chances[batch.tracks, None]
        targets = home + chances * away
        trust = chances.where(own_cameras[:, None] != own_cameras, 1)
        if not batch.view:  # A restyled view is not how its camera sees the track.
            self._remember(gather(features.detach()), gather(batch.tracks))
        return {
            "memory": -(targets * log_shares).sum(dim=1).mean(),
            "batch": contrastive_loss(
                cosine_distances(centred), batch.labels, self.temperature, trust
            ),
        }

    def get_extra_state(self) -> Tensor:
        return self.latest

    def set_extra_state(self, state: Tensor) -> None:
        self.latest.copy_(state)

    def _remember(self, features: Tensor, tracks: Tensor) -> None:
        """Each takes the place of its track's oldest. A batch has at most two of a track."""
        earlier = (tracks[:, None] == tracks).tril(-1).sum(dim=1)
        self.latest[tracks, (self.turns[tracks] + earlier) % self.latest.shape[1]] = features
        self.turns += tracks.bincount(minlength=len(self.turns))
