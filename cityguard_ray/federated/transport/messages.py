"""These messages are what passes between a client and the rest.

A `Message` is all that ever leaves a client.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from cityguard_ray.federated.site import Samples
from cityguard_ray.model.card import ModelCard

Step = Literal["open", "prepare", "train", "calibrate", "score", "own"]
Tensors = dict[str, Tensor]
# Codes, because an exception's own text may name a file or a person.
Problem = Literal[
    "no data",
    "no labels",
    "holds target",
    "no test people",
    "data changed",
    "no state",
    "no towers",
    "cannot write",
    "non-finite",
    "outlier",
    "failed",
    "timed out",
    "died",
]
_HEADER = "header"


@dataclass(frozen=True)
class Request:
    step: Step
    round: int = 0
    accepted: int = 0  # The last round in which this client's update was averaged.
    tested: bool = False  # The model is to be scored on this site's own test people.
    target: Samples = field(default_factory=dict)  # Files that this site must not hold.
    from_model: bool = False  # The first weights are a model's, and so can pair tracks.
    cards: tuple[ModelCard, ...] = ()  # For a site's own model: the final and the first model's.


class Packet(BaseModel):
    """This travels as one safetensors file, so that reading it never unpickles."""

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)

    def tensors(self) -> Tensors:
        """Return all of them, named `field` or `field/key`."""
        found = {}
        for name, value in self:
            if isinstance(value, Tensor):
                found[name] = value
            elif isinstance(value, Mapping):
                found |= {f"{name}/{k}": v for k, v in value.items() if isinstance(v, Tensor)}
        return found

    def sizes(self) -> dict[str, int]:
        """Return the bytes in each field that holds tensors."""
        sizes: dict[str, int] = {}
        for name, tensor in self.tensors().items():
            group = name.partition("/")[0]
            sizes[group] = sizes.get(group, 0) + tensor.nbytes
        return sizes

    def header(self) -> dict[str, Any]:
        """Return the other fields that are set."""
        return self.model_dump(exclude=set(self.sizes()), exclude_defaults=True)

    def encode(self) -> bytes:
        header = torch.frombuffer(bytearray(json.dumps(self.header()).encode()), dtype=torch.uint8)
        tensors = {name: t.detach().cpu().contiguous() for name, t in self.tensors().items()}
        return safetensors.torch.save(tensors | {_HEADER: header})

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        tensors = safetensors.torch.load(payload)
        fields = json.loads(tensors.pop(_HEADER).numpy().tobytes())
        for path in sorted(tensors):
            name, _, key = path.partition("/")
            if key:
                fields.setdefault(name, {})[key] = tensors[path]
            else:
                fields[name] = tensors[path]
        return cls(**fields)


class Broadcast(Packet):
    """Every client receives the same broadcast.

    It is also the server's whole state, and so its checkpoint.
    """

    weights: Tensors
    projection: Tensor | None = None  # From the model's features to the anchors' space.
    bank: Tensor | None = None
    control: Tensors = {}  # SCAFFOLD's mean gradient over all sites.
    heads: Tensors = {}  # Projection heads, by dimension.
    first: Tensors = {}  # The first weights again, from which a site trains alone.


class Message(Packet):
    """A client answers with a message.

    It has no field for a picture, a name, a path or one person's values.
    """

    step: Step
    problem: Problem | None = None
    node: str | None = None  # Ray's id of the client's node.
    restarted: bool = False
    # open
    images: int = 0  # The site's weight in the average.
    skipped: int = 0
    layouts: tuple[str, ...] = ()
    # prepare
    anchor_dim: int = 0
    templates: Tensor | None = None
    # train
    weights: Tensors = {}
    projection: Tensor | None = None
    control: Tensors = {}
    losses: dict[str, float] = {}
    seconds: float = 0.0  # Spent on training and validating.
    validation: dict[str, float] = {}  # Of the model that was received, on held-out people.
    # calibrate: over the site's unit embeddings u, the means of u and of u uᵀ.
    mean: Tensor | None = None
    moment: Tensor | None = None
    # score
    histograms: Tensors = {}  # By dimension, (2, bins) counts of held-out pairs' cosines.
    scores: dict[str, float] = {}  # On the site's test people, under protocol III.
    intervals: dict[str, list[float]] = {}
