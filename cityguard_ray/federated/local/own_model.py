"""A site makes its own model by training the shared one and fitting it to its cameras."""

from dataclasses import dataclass, replace

from cityguard_ray.adaptation.fit import finished_model
from cityguard_ray.adaptation.pairs.matching import match_site
from cityguard_ray.adaptation.steps.selection import Selection, Site, select_after_training
from cityguard_ray.evaluation.intervals import IdentityTotals, compare
from cityguard_ray.evaluation.metrics import cosine_rows, score_queries
from cityguard_ray.evaluation.retrieval import leave_one_out
from cityguard_ray.federated.local.inputs import SiteInputs
from cityguard_ray.federated.local.pairs import SiteTracks, adapt_settings, embedded
from cityguard_ray.federated.local.report import Comparison, write_report
from cityguard_ray.federated.local.trainer import Trainer, encoder_of, held_out
from cityguard_ray.federated.methods.averaging import FedPav
from cityguard_ray.federated.transport.messages import Broadcast, Tensors
from cityguard_ray.files import atomic
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.card import ModelCard, Source
from cityguard_ray.model.folder import Model, save_model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.model.site import Adaptation
from cityguard_ray.training.blending import blended
from cityguard_ray.training.calibration.labelled import calibrate


@dataclass(frozen=True)
class _Fitted:
    model: Model
    selection: Selection | None = None  # At a site without labels.


def write_own_model(
    inputs: SiteInputs, shared: Broadcast, card: ModelCard, first_card: ModelCard
) -> None:
    """Write the site's models and its report into its folder. Nothing of them is sent.

    `model/` is the better of `federated/` and `alone/` on the site's held-out people.
    """
    if inputs.folder.own.is_dir():
        return
    config = inputs.config
    weights, alone = _trained(inputs, shared.weights, config.own.epochs), None
    if shared.first:
        solitary = _trained(inputs, shared.first, config.rounds * config.epochs + config.own.epochs)
        source = Source(name=inputs.site.name, layout=inputs.sets[0].layout, fold=config.fold)
        sources = (*first_card.sources, source)
        alone = _fit(inputs, solitary, first_card.model_copy(update={"sources": sources}))
        # A small site cannot undo by itself what the others' data has pulled out of the start.
        weights = blended(weights, solitary, config.own.mix)
    federated = _fit(inputs, weights, card)
    judge = _by_labels if inputs.labelled else _by_pairs
    comparison = judge(inputs, federated, alone) if alone else None
    kept = comparison.kept if comparison else "federated"
    with atomic(inputs.folder.own) as scratch:
        models = {"federated": federated.model} | ({"alone": alone.model} if alone else {})
        for name, model in (models | {"model": models[kept]}).items():
            save_model(model, scratch / name)
        write_report(scratch, inputs.site.name, models[kept].card, alone is not None, comparison)


def _trained(inputs: SiteInputs, weights: Tensors, epochs: int) -> Tensors:
    if not epochs:
        return weights
    network = ReidNetwork.with_weights(inputs.config.model, weights)
    Trainer(inputs, FedPav(network, inputs.config), epochs).run(range(epochs))
    return blended(weights, network.cpu().state_dict(), inputs.config.blend)


def _fit(inputs: SiteInputs, weights: Tensors, card: ModelCard) -> _Fitted:
    config, train = inputs.config, inputs.data.train
    network = ReidNetwork.with_weights(config.model, weights)
    general = Model(network, card)
    model = general.for_cameras(train.distinct("camera"), train.camera_map)
    if inputs.labelled:
        return _Fitted(_calibrated(inputs, model))
    encoder, settings = encoder_of(network, inputs.device), adapt_settings(config)
    roles = SiteTracks.of(inputs, encoder)
    tracks = embedded(encoder, roles.rows)
    site = Site.of(tracks, match_site(tracks, settings.whitening), roles.held_out)
    selection = select_after_training(site, settings.whitening)
    return _Fitted(finished_model(model, general, selection, settings), selection)


def _calibrated(inputs: SiteInputs, model: Model) -> Model:
    """Do the linear fit of `adapt`, with true matches in place of its pairs."""
    config, train = inputs.config, inputs.data.train
    changes = {"per_camera": True, "whitening": adapt_settings(config).whitening}
    adaptation = Adaptation(
        site=train.root.name,
        layout=train.layout,
        fold=config.fold,
        tracks=len(train.tracks()),
        pairs=0,
        kept=("centring",),
    )

    def marked(model: Model, **more: object) -> Model:
        adaptations = (adaptation.model_copy(update=more),)
        return replace(model, card=model.card.model_copy(update={"adaptations": adaptations}))

    encoder = Encoder(marked(model), inputs.device)
    fitted = calibrate(encoder, train, inputs.data.held_out, config.calibration.updated(changes))
    whitened = fitted.network.whitening is not None
    return marked(fitted, kept=("centring", "whitening")) if whitened else fitted


def _by_labels(inputs: SiteInputs, *rivals: _Fitted) -> Comparison | None:
    if not len(inputs.data.held_out):
        return None
    totals = []
    for rival in rivals:
        embeddings = held_out(inputs, Encoder(rival.model, inputs.device))
        query, judge = leave_one_out(embeddings)
        scores = score_queries(cosine_rows(query.vectors, embeddings.vectors), judge)
        if not len(scores.ap):
            return None
        totals.append(IdentityTotals.of(scores))
    found = compare(totals[:1], totals[1:])["mAP"]
    return Comparison(
        measure="mAP",
        count=len(totals[0].identities),
        federated=found["value"],
        alone=found["baseline"],
        interval=found["interval"],
    )


def _by_pairs(_: SiteInputs, federated: _Fitted, alone: _Fitted) -> Comparison | None:
    """Return the check of `adapt`, on the tracks that neither model was trained on."""
    assert federated.selection and alone.selection
    site, rival = federated.selection.site, alone.selection
    check = site.compare(
        site.seen_as(rival.site).candidate(rival.fit), federated.selection.candidate
    )
    if check is None:
        return None
    return Comparison(measure="check", count=check.pairs, federated=check.after, alone=check.before)
