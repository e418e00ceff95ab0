"""A run's epochs, for callbacks and for TensorBoard."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

from cityguard_ray.files import atomic


@dataclass(frozen=True)
class Epoch:
    """A callback is given each finished epoch, once its checkpoint is written."""

    number: int  # From 1.
    losses: dict[str, float]  # The mean of each weighted term.
    validation: dict[str, float]  # rank1, mAP, … on the held-out people; empty if not scored.
    lr: float | None  # `optimizer.lr` as scheduled at its last step. Older runs did not record it.
    seconds: float

    @classmethod
    def of(cls, record: dict[str, Any]) -> Self:
        """Read an entry of `history.json`."""
        losses, scores = dict(record["losses"]), dict(record.get("validation") or {})
        return cls(record["epoch"], losses, scores, record.get("lr"), record["seconds"])

    @property
    def loss(self) -> float:
        return sum(self.losses.values())

    def scalars(self) -> dict[str, float]:
        return (
            {"loss": self.loss}
            | {f"losses/{name}": value for name, value in self.losses.items()}
            | {f"validation/{name}": value for name, value in self.validation.items()}
            | ({} if self.lr is None else {"lr": self.lr})
        )


Callback: TypeAlias = Callable[[Epoch], object]


def each_new_epoch(
    callbacks: Sequence[Callback], seen: int
) -> Callable[[list[dict[str, Any]]], None]:
    """Workers send the whole history each time. Callbacks get what follows the `seen` epochs."""

    def on_history(records: list[dict[str, Any]]) -> None:
        nonlocal seen
        for record in records[seen:]:
            for callback in callbacks:
                callback(Epoch.of(record))
        seen = max(seen, len(records))

    return on_history


def write_curves(folder: Path, epochs: Sequence[Epoch]) -> list[Path]:
    """Write and list an event file for each new epoch, so that a resume cannot repeat a point."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter
    from tensorboardX.summary import scalar

    written = []
    for epoch in epochs:
        file = folder / f"events.out.tfevents.{epoch.number:06d}"
        if file.exists() and epoch is not epochs[-1]:  # The last may have been trained again.
            continue
        with atomic(file, durable=False) as scratch:
            writer = RecordWriter(str(scratch))
            for tag, value in epoch.scalars().items():
                event = Event(wall_time=time.time(), step=epoch.number, summary=scalar(tag, value))
                writer.write(event.SerializeToString())
            writer.close()
        written.append(file)
    return written
