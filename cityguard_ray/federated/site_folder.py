"""A client keeps its log, its anchors, its state and its own model on its own node."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from cityguard_ray.files import atomic


@dataclass(frozen=True)
class SiteFolder:
    path: Path
    run: str  # Runs may share the folder, and then share its anchors.

    @property
    def log(self) -> Path:
        return self.path / "site.log"

    @property
    def own(self) -> Path:
        """Name the folder of the site's own models and its report."""
        return self.path / f"own-{self.run}"

    def note(self, text: str) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.log.open("a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {text}\n")

    def once(self, name: str, inputs: object, compute: Callable[[], Any]) -> Any:
        """Compute once for the same `inputs`, over restarts and over runs."""
        file = self.path / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}.pt"
        if not file.is_file():
            self._write(file, compute())
        return torch.load(file, "cpu", weights_only=True)

    def load(self, round: int) -> dict[str, Any] | None:
        file = self._state(round)
        return torch.load(file, "cpu", weights_only=True) if file.is_file() else None

    def save(self, round: int, state: dict[str, Any], accepted: int) -> None:
        """The state of round `accepted` stays too, since this round's may yet be left out."""
        self._write(self._state(round), state)
        for file in set(self._state(round).parent.iterdir()) - {
            *map(self._state, (round, accepted))
        }:
            file.unlink()

    def _state(self, round: int) -> Path:
        return self.path / self.run / f"round-{round}.pt"

    def _write(self, file: Path, value: object) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic(file) as scratch:
            torch.save(value, scratch)
