"""Prepare a site's rows for training, and derive its anchors and templates from them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from cityguard_ray.adaptation.reading import site_rows
from cityguard_ray.adaptation.tracks import thinned
from cityguard_ray.data.imaging.pixels import drop_unreadable
from cityguard_ray.data.load import load_data
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.sampler import IdentitySampler
from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.evaluation.assessment import load_test_data
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.methods import styles
from cityguard_ray.federated.methods.anchors import first_prompts, learn_prompts
from cityguard_ray.federated.methods.towers import Towers, load_towers
from cityguard_ray.federated.site import Site, SiteData, image_styles, map_images, with_cameras
from cityguard_ray.federated.site_folder import SiteFolder
from cityguard_ray.federated.transport.messages import Problem, Tensors
from cityguard_ray.model.card import ModelCard, Source
from cityguard_ray.training.plan import training_rows

_MIN_TRACKS = 16


class ProblemError(Exception):
    """This carries the code that is sent in place of its cause."""


@contextmanager
def reported_as(problem: Problem, kind: type[Exception] = CityGuardError) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise ProblemError(problem) from error


class SiteInputs:
    """Each is read or computed at its first use. What is dear is also kept in the folder."""

    def __init__(
        self, site: Site, config: FederationConfig, folder: SiteFolder, device: torch.device
    ) -> None:
        self.site, self.config, self.folder, self.device = site, config, folder, device
        self.seed = site.seed(config.seed)

    @cached_property
    def paths(self) -> list[Path]:
        return [location.fetch() for location in self.site.data]

    @cached_property
    def sets(self) -> list[Manifest]:
        with reported_as("no data"):
            return [drop_unreadable(self._rows_of(path)) for path in self.paths]

    @cached_property
    def labelled(self) -> bool:
        return bool(self.sets[0].distinct("identity"))

    @cached_property
    def data(self) -> SiteData:
        config, first = self.config, self.sets[0]
        data = SiteData(first, first.take([]))
        if self.labelled:
            with reported_as("no data"):
                data = SiteData.of(self.sets, config.validation, config.cap)
                IdentitySampler(data.train, config.sampler, self.seed)
        # Without this, a resumed run would give the classifier's rows to other people.
        if self.folder.once("data", self.folder.run, lambda: data.digest) != data.digest:
            raise ProblemError("data changed")
        return data

    @cached_property
    def train_rows(self) -> Manifest:
        return with_cameras(self.data.train, lambda: self._styles, self.config.cameras, self.seed)

    def test_rows(self) -> Manifest:
        source = Source(name=self.site.name, layout=self.sets[0].layout, fold=self.config.fold)
        with reported_as("no test people"):
            card = ModelCard(model=self.config.model, sources=(source,))
            return load_test_data(self.paths[0], card)

    @cached_property
    def towers(self) -> Towers:
        with reported_as("no towers"):
            config = self.config.anchors
            return load_towers(config.towers, config.tokens).to(self.device)

    def anchors(self) -> Tensors:
        """Return the prompts and their anchors, if the method has them and the site has labels."""
        if not (self.config.anchored and self.labelled):
            return {}
        config = self.config.anchors

        def learn() -> Tensors:
            towers, rows = self.towers, self.train_rows
            features = map_images(towers.embed_images, rows, config.towers.size, self.device)
            people, width = len(rows.distinct("identity")), towers.template.shape[1]
            first = first_prompts(people, width, config.tokens, self.seed)
            prompts, anchors = learn_prompts(
                first, towers.embed_prompts, features, rows, config, self.seed, range(config.epochs)
            )
            del self.towers  # Hundreds of megabytes that static anchors never need again.
            return {"prompts": prompts, "anchors": anchors}

        settings = config.model_dump(exclude={"weight", "dynamic"})
        cameras = self.train_rows.text("camera").tolist()
        return self.folder.once("anchors", (self.data.digest, cameras, settings, self.seed), learn)

    def templates(self) -> torch.Tensor | None:
        config, train = self.config, self.data.train
        if config.styles.epsilon is None:
            cameras = self.train_rows.codes("camera")
            if config.styles.bank == "local":
                found = styles.camera_templates(self._styles, cameras)
            else:
                people = train.codes("identity") if self.labelled else train.track_codes()
                found = styles.shared_templates(self._styles, cameras, people)
            return torch.tensor(found, dtype=torch.float32) if len(found) else None
        if not self.labelled:
            return None  # Without identities, one person's share of a template has no bound.

        def release() -> torch.Tensor:
            # Pseudo-cameras depend on everybody's images, so unlabelled images are one group.
            cameras = train.codes("camera") * (not config.cameras.ignore)
            people = train.codes("identity")
            found = styles.private_templates(self._styles, cameras, people, config.styles)
            return torch.tensor(found, dtype=torch.float32)

        # Fresh noise for each attempt or run would spend ε again.
        inputs = (self.data.digest, config.styles, config.cameras.ignore, config.model.size)
        return self.folder.once("templates", inputs, release)

    @cached_property
    def _styles(self) -> np.ndarray:
        return image_styles(self.data.train, self.config.model.size)

    def _rows_of(self, path: Path) -> Manifest:
        manifest = load_data(path, None, self.config.fold)
        if len(self.paths) > 1 or (rows := site_rows(manifest)).distinct("identity"):
            return training_rows(manifest, None, self.config.fold)
        if len(rows.distinct("camera")) < 2 or len(rows.tracks()) < _MIN_TRACKS:
            raise InputError(
                f"{path} has no identities. To be paired instead, it needs {_MIN_TRACKS} or more "
                "tracks, and a `camera` column with two or more cameras."
            )
        return thinned(rows, self.config.pairing.frames)
