"""Figures and maps that describe a model rather than score it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from cityguard_ray.data.augment import to_images
from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.evaluation.metrics import cosine_rows
from cityguard_ray.inference.encoder import Encoder


def compactness(embeddings: Embeddings) -> float | None:
    """Eq. 24: a person's mean spread less the distance to the nearest other. Lower is tighter."""
    labels, vectors = embeddings.manifest.codes("identity"), embeddings.vectors
    if (people := labels.max(initial=-1) + 1) < 2:
        return None
    centres, spread = np.zeros((people, vectors.shape[1])), np.zeros(people)
    order = np.argsort(labels, kind="stable")
    for person, rows in enumerate(np.split(order, labels[order].searchsorted(range(people)))[1:]):
        centres[person] = vectors[rows].mean(axis=0, dtype=float)
        spread[person] = np.linalg.norm(vectors[rows] - centres[person], axis=1).mean()
    lengths = (centres**2).sum(axis=1)
    nearest = [
        np.delete(lengths[person] + lengths - 2 * products, person).min()
        for person, products in enumerate(cosine_rows(centres, centres))
    ]
    return float((spread - np.sqrt(np.maximum(nearest, 0))).mean())


def cost(encoder: Encoder) -> dict[str, int]:
    """Parameters, and FLOPs per image with a multiply and an add counted as two."""
    network = encoder.network
    image = torch.zeros(1, 3, *encoder.size, device=encoder.device)
    with FlopCounterMode(display=False) as counter:
        network.finish(network(image, network.bias([""]).to(encoder.device)), [""])
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return {"parameters": parameters, "flops": counter.get_total_flops()}


def saliency(
    encoder: Encoder, pixels: np.ndarray, cameras: list[str], targets: np.ndarray
) -> np.ndarray:
    """Eq. 23 on the last feature map: where each image supports its cosine with its target.

    Returns (B, H, W) in [0, 1]. Gradients are not averaged over positions as in the paper, since
    each stripe has its own weights.
    """
    network = encoder.network
    with torch.no_grad():
        fine, coarse = network.backbone(to_images(torch.from_numpy(pixels).to(encoder.device)))
    features = network.head([fine, coarse.requires_grad_()], network.bias(cameras).to(fine))
    score = (network.finish(features, cameras) * torch.from_numpy(targets).to(fine)).sum()
    (gradient,) = torch.autograd.grad(score, coarse)
    heat = F.relu((gradient * coarse.detach()).sum(dim=1, keepdim=True))
    heat = F.interpolate(heat, encoder.size, mode="bilinear")[:, 0]
    return (heat / heat.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12)).cpu().numpy()


@torch.no_grad()
def mean_attention(encoder: Encoder, pixels: np.ndarray, camera: str) -> np.ndarray:
    """How one camera's images share their attention over the camera tokens."""
    network = encoder.network
    maps = network.backbone(to_images(torch.from_numpy(pixels).to(encoder.device)))
    bias = network.bias([camera] * len(pixels)).to(encoder.device)
    tokens, weights = network.camera_attention.attend(network.projection(network.pool(maps)), bias)
    return torch.zeros_like(bias).scatter(1, tokens, weights).mean(dim=0).cpu().numpy()
