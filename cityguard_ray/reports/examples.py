"""Show ranked examples and saliency maps.

They show people, so a report has them only on request.
"""

from typing import Any

import matplotlib
import numpy as np
from PIL import Image

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.imaging.pixels import ImageCache
from cityguard_ray.evaluation.diagnostics import saliency
from cityguard_ray.evaluation.metrics import Judge
from cityguard_ray.evaluation.retrieval import trial_sets
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.reports.html import picture_url

_QUERIES, _MATCHES = 6, 8
_SHOWN_SIZE = (128, 64)


def ranked_examples(
    encoder: Encoder, embeddings: Embeddings, zero_shot: bool
) -> list[dict[str, Any]]:
    """Choose evenly spaced queries, so that the page shows failures as often as they happen."""
    _, query, gallery = next(trial_sets(embeddings))
    judge = Judge(query.manifest, gallery.manifest)
    cameras = encoder.camera_names(query.manifest, zero_shot)
    inputs = ImageCache(query.manifest, encoder.size, 0)
    queries, stored = (ImageCache(side.manifest, _SHOWN_SIZE, 0) for side in (query, gallery))
    examples = []
    for row in np.unique(np.linspace(0, len(cameras) - 1, _QUERIES).astype(int)):
        matches, eligible = judge(row)
        eligible[matches] = True
        order = np.argsort(-(gallery.vectors @ query.vectors[row]))
        if not len(best := order[eligible[order]][:_MATCHES]):
            continue
        heat = saliency(encoder, inputs[[row]], [cameras[row]], gallery.vectors[best[:1]])[0]
        colours = Image.fromarray(matplotlib.colormaps["inferno"](heat, bytes=True)[..., :3])
        picture = Image.fromarray(queries[[row]][0])
        examples.append(
            {
                "query": picture_url(picture),
                "saliency": picture_url(Image.blend(picture, colours.resize(picture.size), 0.6)),
                "matches": [
                    {"image": picture_url(Image.fromarray(pixels)), "true": item in matches}
                    for item, pixels in zip(best, stored[best], strict=True)
                ],
            }
        )
    return examples
