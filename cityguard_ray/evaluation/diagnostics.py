"""These figures and maps describe a model rather than score it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.imaging.augment import to_images
from cityguard_ray.evaluation.metrics import cosine_rows
from cityguard_ray.inference.encoder import Encoder

_OCCLUSION_GRID = (8, 4)


def compactness(embeddings: Embeddings) -> float | None:
    """Compute Eq. 24: a person's mean spread less the distance to the nearest other."""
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
    """Return parameters, and FLOPs per image with a multiply and an add counted as two."""
    network = encoder.network
    if not encoder.model.trainable:
        return network.backbone.cost(encoder.size)
    image = torch.zeros(1, 3, *encoder.size, device=encoder.device)
    with FlopCounterMode(display=False) as counter:
        network.finish(network(image, encoder.bias([""])), [""])
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return {"parameters": parameters, "flops": counter.get_total_flops()}


def saliency(
    encoder: Encoder, pixels: np.ndarray, cameras: list[str], targets: np.ndarray
) -> np.ndarray:
    """Compute Eq. 23: where on its last feature map each image supports its target's cosine.

    Returns (B, H, W) in [0, 1]. Gradients are not averaged over positions as in the paper, since
    each stripe has its own weights. A network whose last map has no positions, such as an ONNX
    graph, is measured by occlusion instead.
    """
    backbone = encoder.model.card.model.backbone
    measure = _by_occlusion if backbone.onnx or backbone.class_token else _by_gradient
    heat = F.relu(measure(encoder, pixels, cameras, targets))
    heat = F.interpolate(heat, encoder.size, mode="bilinear")[:, 0]
    return (heat / heat.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12)).cpu().numpy()


def _by_gradient(
    encoder: Encoder, pixels: np.ndarray, cameras: list[str], targets: np.ndarray
) -> torch.Tensor:
    network = encoder.network
    with torch.no_grad():
        fine, coarse = network.backbone(to_images(torch.from_numpy(pixels).to(encoder.device)))
    features = network.head([fine, coarse.requires_grad_()], encoder.bias(cameras))
    score = (network.finish(features, cameras) * torch.from_numpy(targets).to(fine)).sum()
    (gradient,) = torch.autograd.grad(score, coarse)
    return (gradient * coarse.detach()).sum(dim=1, keepdim=True)


def _by_occlusion(
    encoder: Encoder, pixels: np.ndarray, cameras: list[str], targets: np.ndarray
) -> torch.Tensor:
    """Return how far the cosine falls when each cell of a grid is grey."""

    def cosines(shown: np.ndarray) -> np.ndarray:
        return (encoder.finish(encoder.features(shown, cameras), cameras) * targets).sum(axis=1)

    (height, width), (rows, columns) = encoder.size, _OCCLUSION_GRID
    cells = (
        np.arange(height)[:, None] * rows // height * columns + np.arange(width) * columns // width
    )
    hidden = [cosines(np.where(cells[..., None] == n, 128, pixels)) for n in range(rows * columns)]
    falls = cosines(pixels)[:, None] - np.stack(hidden, axis=1)
    return torch.from_numpy(falls).view(-1, 1, rows, columns)


@torch.no_grad()
def mean_attention(encoder: Encoder, pixels: np.ndarray, camera: str) -> np.ndarray:
    """Return how one camera's images share their attention over the camera tokens."""
    network = encoder.network
    assert network.camera_attention is not None
    appearance = network.appearance(to_images(torch.from_numpy(pixels).to(encoder.device)))
    bias = encoder.bias([camera] * len(pixels))
    tokens, weights = network.camera_attention.attend(appearance, bias)
    return torch.zeros_like(bias).scatter(1, tokens, weights).mean(dim=0).cpu().numpy()
