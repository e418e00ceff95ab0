"""A federation keeps `federation.json`, `rounds.json`, `messages.jsonl` and `model/`."""

import json
import secrets
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from cityguard_ray.errors import InputError
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.protocols import Split
from cityguard_ray.federated.start import Start
from cityguard_ray.federated.transport.messages import Broadcast, Tensors
from cityguard_ray.files import atomic, read_versioned
from cityguard_ray.model.card import ModelCard
from cityguard_ray.runtime.storage import CHECKPOINTS, Location
from cityguard_ray.training.runs.job_folder import JobFolder, require_new_or_resumed
from cityguard_ray.training.runs.run_folder import changed_settings

SITES = "sites"
_MAY_CHANGE = ("quorum", "timeout", "aggregation.limit", "own.")
# What a run that was refused leaves behind, and which does not keep the next from starting.
_BEFORE_START = (".lock", "messages.jsonl", "rounds.json", CHECKPOINTS)


class FederationFolder(JobFolder):
    KIND, VERSION = "federation", 2  # Version 1 has no parent and no first card.

    @property
    def complete(self) -> bool:
        """Tell whether it has finished, and no site is still to make its own model."""
        return self.finished and not self.history().get("owed")

    @cached_property
    def id(self) -> str:
        """Names this run's state at the sites."""
        return self.description()["id"] if self.started else secrets.token_hex(6)

    def config(self) -> FederationConfig:
        return FederationConfig.checked(**self.description()["config"])

    def first_card(self) -> ModelCard:
        stored = self.description().get("card")
        return ModelCard.checked(**stored) if stored else Start(self.config()).card

    def history(self) -> dict[str, Any]:
        return read_versioned(self.path / "rounds.json", self.KIND, self.VERSION)

    def require_same(self, split: Split, start: Start, resume: bool) -> None:
        """Refuse a folder that is taken, unless this very federation is to be resumed in it."""
        if not self.started:
            return require_only(self.location, _BEFORE_START)
        self.require_usable(resume)
        settings = changed_settings(self.config(), start.config)
        changed = [name for name in settings if not name.startswith(_MAY_CHANGE)]
        stored = self.description()
        changed += [name for name, who in _parties(split).items() if stored[name] != who]
        if stored.get("parent") != start.fingerprint:
            changed.insert(0, "the model to start from")
        return self.require_unchanged(changed)

    def start(self, split: Split, start: Start) -> None:
        settings = {
            "id": self.id,
            **_parties(split),
            "config": start.config.model_dump(mode="json"),
            "parent": start.fingerprint,
            "card": start.card.model_dump(mode="json"),
        }
        self.describe(settings)

    def save_history(self, history: dict[str, Any]) -> None:
        """This commits a round: the server's and the sites' states are looked up by it."""
        self.write_json("rounds.json", {**history, "format_version": self.VERSION})

    def save_checkpoint(self, round: int, shared: bytes) -> None:
        with atomic(self._checkpoint(round).path) as scratch:
            scratch.write_bytes(shared)
        self._checkpoint(round).upload()

    def drop_checkpoint(self, round: int) -> None:
        """That of round 0 stays: sites train alone from it at the end."""
        if round:
            self._checkpoint(round).remove()

    def first_weights(self) -> Tensors:
        """Empty for a run of version 1, which did not keep them."""
        kept = self._checkpoint(0).fetch(missing_ok=True).is_file()
        return Broadcast.decode(self.checkpoint(0)).weights if kept else {}

    def checkpoint(self, round: int) -> bytes:
        if not (file := self._checkpoint(round)).fetch(missing_ok=True).is_file():
            raise InputError(f"{file} is missing. Restore it, or start anew in another `out=...`.")
        return file.path.read_bytes()

    def log(self, entries: Iterable[dict[str, Any]]) -> None:
        file = self.path / "messages.jsonl"
        with file.open("a", encoding="utf-8") as stream:
            stream.writelines(json.dumps(entry) + "\n" for entry in entries)
        self.location.at(file).upload()

    def _checkpoint(self, round: int) -> Location:
        return self.checkpoints / f"round-{round}.safetensors"


def stored_config(out: Path) -> FederationConfig | None:
    """Read the settings of the federation in `out`, or of the first of several."""
    found = [*out.glob("federation.json"), *sorted(out.glob("*/federation.json"))]
    return FederationFolder(found[0].parent).config() if found else None


def require_only(folder: Location, names: Iterable[str]) -> None:
    """Refuse a folder that holds anything but `names` and the sites' state, or cannot be made."""
    held = {child.name for child in folder.path.glob("*")} - {SITES}  # Alone, it may be the user's.
    if not held or held - set(names):
        require_new_or_resumed(folder, False, False)


def _parties(split: Split) -> dict[str, Any]:
    return {
        "sites": [site.name for site in split.sites],
        "target": split.target and str(split.target.data[0]),
        "tested": list(split.tested),
    }
