"""Measure accuracy when the queries are attacked, or merely bad."""

import io
import re
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.imaging.augment import erase, to_images
from cityguard_ray.data.imaging.pixels import ImageCache
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation.metrics import Judge, QueryScores, cosine_rows, score_queries
from cityguard_ray.evaluation.retrieval import trial_sets
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model
from cityguard_ray.progress import OnProgress, Progress, silent

RADIUS = 4 / 255
ATTACK_STEPS = {"fgsm": 1, "pgd": 20}
CORRUPTIONS = ("blur", "jpeg", "low-light", "occlusion")
CONDITIONS = (*ATTACK_STEPS, *CORRUPTIONS)
_ATTACK = re.compile(r"(fgsm|pgd)(?::([1-9]\d?))?")  # Perhaps with its radius, out of 255.


def attack(
    embed: Callable[[Tensor], Tensor],
    images: Tensor,
    targets: Tensor,
    steps: int,
    radius: float = RADIUS,
    random_start: bool = False,
) -> Tensor:
    """Push each embedding away from its target, within `radius` of each pixel.

    One step is FGSM. More steps are PGD, at a quarter of the radius each or as the distance needs.
    """
    step = radius * max(1 / steps, 0.25)
    moved = images + radius * (2 * torch.rand_like(images) - 1) * random_start
    for _ in range(steps):
        moved = moved.clamp(0, 1).detach().requires_grad_()
        with torch.enable_grad():
            closeness = F.cosine_similarity(embed(moved), targets).sum()
        (gradient,) = torch.autograd.grad(closeness, moved)
        moved = images + (moved.detach() - step * gradient.sign() - images).clamp(-radius, radius)
    return moved.clamp(0, 1)


def corrupt(images: Tensor, kind: str, generator: torch.Generator) -> Tensor:
    match kind:
        case "blur":
            sigma = images.shape[3] / 40
            return gaussian_blur(images, [2 * round(3 * sigma) + 1] * 2, [sigma] * 2)
        case "jpeg":
            pixels = (images * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
            return to_images(torch.from_numpy(np.stack([_jpeg(p) for p in pixels]))).to(images)
        case "low-light":
            grain = 0.02 * torch.randn(images.shape, generator=generator).to(images)
            return (0.4 * images + grain).clamp(0, 1)
    return erase(images, 1.0, generator)


def require_conditions(conditions: list[str], model: Model | None = None) -> None:
    attacks = set(filter(_ATTACK.fullmatch, conditions))
    if unknown := set(conditions) - attacks - set(CORRUPTIONS):
        raise InputError(
            f"Unknown condition {unknown.pop()!r}. Use {', '.join(CONDITIONS)}. "
            "An attack takes a radius from 1 to 99, out of 255, as in pgd:2."
        )
    if model and attacks:
        model.require_trainable("be attacked by gradients, as fgsm and pgd do")


def under_conditions(
    encoder: Encoder,
    embeddings: Embeddings,
    conditions: list[str],
    *,
    max_queries: int = 1000,
    zero_shot: bool = False,
    on_progress: OnProgress = silent,
) -> dict[str, QueryScores]:
    """Score an even sample of the queries against the untouched gallery, `clean` included.

    The attacker has the weights and knows the query's true matches.
    """
    require_conditions(conditions, encoder.model)
    _, query, gallery = next(trial_sets(embeddings))
    total = len(query.manifest)
    query = query.take(np.linspace(0, total - 1, min(total, max_queries)).astype(int))
    judge, network = Judge(query.manifest, gallery.manifest), encoder.network
    rows = np.arange(len(query.manifest))
    targets = torch.from_numpy(
        np.stack([gallery.vectors[judge(r)[0]].sum(axis=0) for r in rows.tolist()])
    )
    names = encoder.camera_names(query.manifest, zero_shot)
    pixels = ImageCache(query.manifest, encoder.size, limit_bytes=1 << 30)

    def embed(images: Tensor, cameras: list[str]) -> Tensor:
        bias = encoder.bias(cameras, query.manifest.camera_map)
        return network.finish(network(images, bias), cameras)

    results = {"clean": score_queries(cosine_rows(query.vectors, gallery.vectors), judge)}
    for condition in conditions:
        generator, vectors = torch.Generator().manual_seed(0), []
        for batch in np.array_split(rows, -(-len(rows) // 32)):
            images = to_images(torch.from_numpy(pixels[batch]).to(encoder.device))
            embed_batch = partial(embed, cameras=[names[row] for row in batch])
            if named := _ATTACK.fullmatch(condition):
                steps, radius = ATTACK_STEPS[named[1]], int(named[2]) / 255 if named[2] else RADIUS
                images = attack(embed_batch, images, targets[batch].to(images), steps, radius)
            else:
                images = corrupt(images, condition, generator)
            with torch.no_grad():
                vectors.append(embed_batch(images).cpu().numpy())
            on_progress(Progress(f"Queries under {condition}", int(batch[-1]) + 1, len(rows)))
        similarities = cosine_rows(np.concatenate(vectors), gallery.vectors)
        results[condition] = score_queries(similarities, judge)
    return results


def _jpeg(pixels: np.ndarray) -> np.ndarray:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=15)
    return np.asarray(Image.open(stream))
