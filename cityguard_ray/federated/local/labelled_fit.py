"""The linear fit of `adapt` at a site with labels, where true matches take the place of pairs."""

from dataclasses import replace

import numpy as np
import torch

from cityguard_ray.adaptation.linear import whitening_of
from cityguard_ray.data.embeddings import unit
from cityguard_ray.federated.local.inputs import SiteInputs
from cityguard_ray.federated.local.pairs import adapt_settings
from cityguard_ray.federated.local.trainer import held_out
from cityguard_ray.federated.site import CapConfig, capped
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model
from cityguard_ray.model.site import Adaptation
from cityguard_ray.training.calibration import calibrate, validate


def fit_to_labels(inputs: SiteInputs, model: Model) -> Model:
    """Centres, whitening where it helps, release heads, a threshold and the transit prior."""
    data = inputs.data
    settings = inputs.config.calibration.model_copy(update={"per_camera": True})
    adaptation = Adaptation(
        site=data.train.root.name,
        layout=data.train.layout,
        fold=inputs.config.fold,
        tracks=len(data.train.tracks()),
        pairs=0,
        kept=("centring",),
    )
    encoder = Encoder(_marked(model, adaptation), inputs.device)
    fitted = calibrate(encoder, data.train, data.held_out, settings)
    if (whitening := _helpful_whitening(inputs, encoder)) is None:
        return fitted
    encoder.network.whitening = torch.from_numpy(whitening).to(inputs.device)
    fitted = calibrate(encoder, data.train, data.held_out, settings)
    return _marked(fitted, adaptation.model_copy(update={"kept": ("centring", "whitening")}))


def _marked(model: Model, adaptation: Adaptation) -> Model:
    return replace(model, card=model.card.model_copy(update={"adaptations": (adaptation,)}))


def _helpful_whitening(inputs: SiteInputs, encoder: Encoder) -> np.ndarray | None:
    """Of what varies within a person, if the held-out people are then ranked better."""
    train, held = inputs.data.train, held_out(inputs, encoder)
    if not (before := validate(held)):
        return None
    count = len(train.distinct("identity")) * inputs.config.calibration.images // len(train)
    sample = encoder.embed(capped(train, CapConfig(people=max(2, count))))
    people = sample.manifest.codes("identity")
    sums = np.zeros((people.max() + 1, encoder.network.dim))
    np.add.at(sums, people, sample.vectors)
    within = sample.vectors - (sums / np.bincount(people)[:, None])[people]
    whitening = whitening_of(within.T @ within, adapt_settings(inputs.config).whitening)
    if whitening is None:
        return None
    after = validate(replace(held, vectors=unit(held.vectors @ whitening)))
    return whitening if after["mAP"] > before["mAP"] else None
