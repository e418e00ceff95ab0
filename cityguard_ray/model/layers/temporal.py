"""Pool the frames of one track through the temporal graph (CityGuard Eq. 9-11)."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from cityguard_ray.settings import Settings

_WIDTH = 64


class TemporalConfig(Settings):
    enabled: bool = False
    tau: float = Field(1.0, gt=0, description="Seconds over which a neighbour's weight falls by e")


class TemporalGraph(nn.Module):
    """Messages correct each frame and decide its weight. Untrained, this is the plain mean."""

    def __init__(self, dim: int, config: TemporalConfig) -> None:
        super().__init__()
        self.tau = config.tau
        self.ends = nn.Linear(dim, 2 * _WIDTH)
        self.edge = nn.Linear(2, _WIDTH, bias=False)
        self.update = nn.Linear(_WIDTH, dim + 1, bias=False)
        nn.init.zeros_(self.update.weight)

    def forward(self, frames: Tensor, times: Tensor, membership: Tensor) -> Tensor:
        """Pool unit frames (T, D), by float64 times (T,) and a mask (tracks, T), to (tracks, D)."""
        scale = frames.shape[1] ** 0.5
        lag = (times[:, None] - times).abs() / self.tau
        lag = lag.nan_to_num(1).clamp(max=30).float()  # Frames without times are τ apart.
        linked = (membership[:, :, None] & membership[:, None]).any(dim=0).fill_diagonal_(False)
        receiver, sender = self.ends(frames * scale).chunk(2, dim=1)
        edges = self.edge(torch.stack([(-lag).exp(), (frames @ frames.T).float()], dim=2))
        messages = F.relu(receiver[:, None] + sender + edges)
        weights = (-lag).masked_fill(~linked, -1e4).softmax(dim=1) * linked
        update = self.update((weights[:, :, None] * messages).sum(dim=1))
        shares = update[:, 0].expand_as(membership).masked_fill(~membership, -1e4).softmax(dim=1)
        return shares @ (frames + update[:, 1:] / scale)
