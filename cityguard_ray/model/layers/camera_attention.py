"""Attend from one image to learned camera tokens, by their geometry (CityGuard Eq. 7-8)."""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from cityguard_ray.data.cameras import LOG_AFFINITY_FLOOR, CameraMap
from cityguard_ray.settings import Settings

_WIDTH = 64
_UNMAPPED_BIAS = -4.0  # Without geometry, all other cameras are equally far.


class CameraAttentionConfig(Settings):
    enabled: bool = False
    geometry: bool = Field(True, description="Bias by the camera map, where there is one")
    heading_weight: float = Field(0.5, ge=0, description="κ")
    top_k: int | None = Field(None, ge=1, description="Attend to this many cameras only")
    dropout: float = Field(0.1, ge=0, le=1, description="Share of images trained as unknown")


def camera_bias(
    names: Sequence[str],
    known: Sequence[str],
    camera_map: CameraMap | None,
    config: CameraAttentionConfig,
) -> Tensor:
    """Each name's row of log A over the known cameras, and a last column for the unknown one.

    A camera that is mapped but was never trained on borrows from its neighbours.
    """
    rows = np.full((len(names), len(known) + 1), LOG_AFFINITY_FLOOR, np.float32)
    mapped = camera_map.cameras if camera_map and config.geometry and known else {}
    for name in set(names):
        selected = [other == name for other in names]
        if camera_map and name in mapped:
            rows[selected, :-1] = camera_map.log_affinity([name], known, config.heading_weight)
        elif name in known:
            rows[selected, :-1] = [0 if other == name else _UNMAPPED_BIAS for other in known]
        else:
            rows[selected, -1] = 0
    return torch.from_numpy(rows)


class CameraAttention(nn.Module):
    """It multiplies and sums where an einsum would do, whose backward is a batched outer product.

    On CUDA, PyTorch builds that kernel with Triton at first use, and so needs a C compiler.
    """

    graph: Tensor

    def __init__(self, dim: int, graph: Tensor, config: CameraAttentionConfig) -> None:
        """`graph` is `camera_bias` of the known cameras and then the unknown one."""
        super().__init__()
        self.config = config
        self.register_buffer("graph", graph)
        self.tokens = nn.Parameter(torch.randn(len(graph), _WIDTH))
        self.query = nn.Linear(dim, _WIDTH, bias=False)
        self.key = nn.Linear(_WIDTH, _WIDTH, bias=False)
        self.value = nn.Linear(_WIDTH, dim, bias=False)
        nn.init.zeros_(self.value.weight)

    def attend(self, features: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Return the chosen tokens and their weights, both (B, k), from (B, D) and (B, N + 1)."""
        keys = self.key(self.graph.softmax(dim=1) @ self.tokens)
        queries = self.query(features) / _WIDTH**0.5
        if self.config.top_k is None or self.config.top_k >= len(keys):
            nearest = torch.arange(len(keys), device=bias.device).expand_as(bias)
            return nearest, (queries @ keys.T + bias).softmax(dim=1)
        # Ties go to the earlier camera, since topk may break them differently in each batch.
        order = torch.arange(len(keys), dtype=torch.float64, device=bias.device)
        nearest = (bias.double() - 1e-14 * order).topk(self.config.top_k, dim=1).indices
        logits = (queries[:, None] * keys[nearest]).sum(dim=2) + bias.gather(1, nearest)
        return nearest, logits.softmax(dim=1)

    def forward(self, features: Tensor, bias: Tensor) -> Tensor:
        if self.training:
            dropped = torch.rand(len(bias), 1, device=bias.device) < self.config.dropout
            bias = torch.where(dropped, self.graph[-1], bias)
        nearest, weights = self.attend(features, bias)
        return features + self.value((weights[:, :, None] * self.tokens[nearest]).sum(dim=1))
