"""Train at a site under one method, with or without labels."""

from collections import Counter

import torch

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.federated.local.inputs import SiteInputs, reported_as
from cityguard_ray.federated.local.pairs import PairedLoop, SiteTracks
from cityguard_ray.federated.methods import averaging, experts, mixing, snr, styles
from cityguard_ray.federated.methods.anchors import learn_prompts
from cityguard_ray.federated.methods.averaging import FedPav
from cityguard_ray.federated.methods.co_evo import CoEvo
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.card import ModelCard
from cityguard_ray.model.folder import Model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.loop import DivergedError, Loop, freeze
from cityguard_ray.training.validation import raw_features

_WITHOUT_CLASSIFIER: dict[str, type[FedPav]] = {
    "fedprox": averaging.FedProx,
    "scaffold": averaging.Scaffold,
    "moon": averaging.Moon,
    "mixstyle": mixing.MixStyle,
    "crossstyle": mixing.CrossStyle,
}
_WITH_CLASSIFIER = {
    "fedreid": experts.FedReid,
    "dacs": experts.Dacs,
    "sscu": experts.Sscu,
    "snr": snr.Snr,
}


def make_method(inputs: SiteInputs, network: ReidNetwork, bank: torch.Tensor | None) -> FedPav:
    """A site without labels has no classifier and no anchors, and leaves out what needs them."""
    config = inputs.config
    freeze(network, config.optimizer.freeze)
    torch.manual_seed(inputs.seed)
    if config.anchored or config.restyled:
        if config.restyled and config.styles.bank == "local":
            bank = inputs.templates()
        elif config.restyled and config.styles.bank == "random":
            bank = torch.tensor(styles.random_templates(inputs.seed), dtype=torch.float32)
        return CoEvo(network, config, inputs.anchors(), bank)
    if config.method in _WITH_CLASSIFIER and inputs.labelled:
        people = len(inputs.train_rows.distinct("identity"))
        return _WITH_CLASSIFIER[config.method](network, config, people)
    # The two references are FedPav over other arrangements of the sites.
    return _WITHOUT_CLASSIFIER.get(config.method, FedPav)(network, config)


def encoder_of(network: ReidNetwork, device: torch.device) -> Encoder:
    return Encoder(Model(network, ModelCard(model=network.config)), device)


def held_out(inputs: SiteInputs, encoder: Encoder) -> Embeddings:
    return encoder.from_raw(*raw_features(encoder, inputs.data.held_out), tracks=False)


class Trainer:
    """A trainer follows one schedule of so many `epochs`, which may be run a few at a time."""

    def __init__(self, inputs: SiteInputs, method: FedPav, epochs: int) -> None:
        self.inputs, self.method = inputs, method
        config = inputs.config.model_copy(update={"epochs": epochs, "seed": inputs.seed})
        if inputs.labelled:
            self.loop = Loop(method.network, inputs.train_rows, config, inputs.device, method)
        else:
            rows = SiteTracks.of(inputs, self.encoder()).training_rows()
            self.loop = PairedLoop(method.network, rows, config, inputs.device, method)

    def encoder(self) -> Encoder:
        return encoder_of(self.method.network, self.inputs.device)

    def run(self, epochs: range) -> dict[str, float]:
        """Returns the mean of each loss term."""
        config, loop = self.inputs.config, self.loop
        losses: Counter[str] = Counter()
        for epoch in epochs:
            due = epoch % (config.pairing.every * config.epochs) == 0
            if isinstance(loop, PairedLoop) and (due or not loop.paired):
                pairs = loop.pair(self.encoder())
                self.inputs.folder.note(f"Found {pairs} pairs before epoch {epoch + 1}.")
            with reported_as("non-finite", DivergedError):
                losses.update(loop.run_epoch(epoch))
        return {name: total / len(epochs) for name, total in losses.items()}

    def refit_anchors(self, round: int) -> None:
        """Refit the prompts for one epoch to the model's own features, as the ablation does."""
        inputs, method, config = self.inputs, self.method, self.inputs.config.anchors
        if not isinstance(method, CoEvo) or method.anchors is None:
            return
        features = torch.from_numpy(raw_features(self.encoder(), inputs.train_rows)[1])
        method.prompts, method.anchors = learn_prompts(
            method.prompts,
            inputs.towers.embed_prompts,
            features.to(inputs.device) @ method.projection.detach().T,
            inputs.train_rows,
            config,
            inputs.seed,
            [config.epochs + round],
        )
