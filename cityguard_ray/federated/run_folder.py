"""A federation's folder: `federation.json`, `rounds.json`, `messages.jsonl` and `model/`."""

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
from cityguard_ray.files import atomic, read_versioned, write_json
from cityguard_ray.model.card import ModelCard
from cityguard_ray.runtime import storage
from cityguard_ray.training.resuming import require_new_or_resumed
from cityguard_ray.training.run_folder import (
    changed_settings,
    require_unchanged,
)

FORMAT_VERSION = 2  # Version 1 has no parent and no first card.
SITES = "sites"
_MAY_CHANGE = ("quorum", "timeout", "aggregation.limit", "own.")
# What a run that was refused leaves behind, and which does not keep the next from starting.
_BEFORE_START = (".lock", "messages.jsonl", "rounds.json", storage.CHECKPOINTS)


class FederationFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.model = path, path / "model"

    @property
    def started(self) -> bool:
        return (self.path / "federation.json").is_file()

    @property
    def finished(self) -> bool:
        return (self.model / "model.json").is_file()

    @property
    def complete(self) -> bool:
        """Finished, and no site is still to make its own model."""
        return self.finished and not self.history().get("owed")

    @cached_property
    def id(self) -> str:
        """Names this run's state at the sites."""
        return self.description()["id"] if self.started else secrets.token_hex(6)

    def description(self) -> dict[str, Any]:
        return self._read("federation.json")

    def config(self) -> FederationConfig:
        return FederationConfig.checked(**self.description()["config"])

    def first_card(self) -> ModelCard:
        stored = self.description().get("card")
        return ModelCard.checked(**stored) if stored else Start(self.config()).card

    def history(self) -> dict[str, Any]:
        return self._read("rounds.json")

    def require_usable(self, split: Split, start: Start, resume: bool) -> None:
        if not self.started:
            return require_only(self.path, _BEFORE_START)
        require_new_or_resumed(self.path, True, resume)
        settings = changed_settings(self.config(), start.config)
        changed = [name for name in settings if not name.startswith(_MAY_CHANGE)]
        stored = self.description()
        changed += [name for name, who in _parties(split).items() if stored[name] != who]
        if stored.get("parent") != start.fingerprint:
            changed.insert(0, "the model to start from")
        return require_unchanged(self.path, changed)

    def start(self, split: Split, start: Start) -> None:
        settings = {
            "id": self.id,
            **_parties(split),
            "config": start.config.model_dump(mode="json"),
            "parent": start.fingerprint,
            "card": start.card.model_dump(mode="json"),
        }
        write_json(self.path / "federation.json", {"format_version": FORMAT_VERSION, **settings})

    def save_history(self, history: dict[str, Any]) -> None:
        """This commits a round: the server's and the sites' states are looked up by it."""
        write_json(self.path / "rounds.json", {**history, "format_version": FORMAT_VERSION})

    def save_checkpoint(self, round: int, shared: bytes) -> None:
        with atomic(self._checkpoint(round)) as scratch:
            scratch.write_bytes(shared)

    def drop_checkpoint(self, round: int) -> None:
        """That of round 0 stays: sites train alone from it at the end."""
        if round:
            storage.remove(self._checkpoint(round))

    def first_weights(self) -> Tensors:
        """Empty for a run of version 1, which did not keep them."""
        kept = storage.fetch(self._checkpoint(0)).is_file()
        return Broadcast.decode(self.checkpoint(0)).weights if kept else {}

    def checkpoint(self, round: int) -> bytes:
        if not (file := storage.fetch(self._checkpoint(round))).is_file():
            raise InputError(f"{file} is missing. Restore it, or start anew in another `out=...`.")
        return file.read_bytes()

    def log(self, entries: Iterable[dict[str, Any]]) -> None:
        file = self.path / "messages.jsonl"
        with file.open("a", encoding="utf-8") as stream:
            stream.writelines(json.dumps(entry) + "\n" for entry in entries)
        storage.publish(file)

    def _checkpoint(self, round: int) -> Path:
        return self.path / storage.CHECKPOINTS / f"round-{round}.safetensors"

    def _read(self, name: str) -> dict[str, Any]:
        return read_versioned(self.path / name, "federation", FORMAT_VERSION)


def stored_config(out: Path) -> FederationConfig | None:
    """Of the federation in `out`, or of the first of several."""
    found = [*out.glob("federation.json"), *sorted(out.glob("*/federation.json"))]
    return FederationFolder(found[0].parent).config() if found else None


def require_only(folder: Path, names: Iterable[str]) -> None:
    """Refuse a folder that holds anything but `names` and the sites' state, or cannot be made."""
    held = {child.name for child in folder.glob("*")} - {SITES}  # Alone, it may be the user's.
    if not held or held - set(names):
        require_new_or_resumed(folder, False, False)


def _parties(split: Split) -> dict[str, Any]:
    return {
        "sites": [site.name for site in split.sites],
        "target": split.target and split.target.data[0].name,
        "tested": list(split.tested),
    }
