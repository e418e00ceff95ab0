"""Send one request to every site, keep the usable answers, and log the messages."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from cityguard_ray.federated.transport.links import Answers
from cityguard_ray.federated.transport.messages import Message, Problem


@dataclass
class Exchange:
    """The usable answers to one request, and the sites that gave none."""

    payloads: dict[str, bytes] = field(default_factory=dict)
    messages: dict[str, Message] = field(default_factory=dict)
    left_out: dict[str, Problem] = field(default_factory=dict)
    entries: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, answers: Answers, bytes_down: int) -> Self:
        found = cls()
        for site, answer in answers.items():
            found.entries[site] = {"site": site, "bytes_down": bytes_down}
            if not isinstance(answer, bytes):
                found.leave_out(site, answer)
                continue
            message = Message.decode(answer)
            found.payloads[site], found.messages[site] = answer, message
            found.entries[site] |= {
                "bytes_up": len(answer),
                "tensors": message.sizes(),
                "values": list(message.header()),
            }
            if message.problem or not _finite(message):
                found.leave_out(site, message.problem or "non-finite")
        return found

    def leave_out(self, site: str, problem: Problem) -> None:
        self.payloads.pop(site, None)
        self.messages.pop(site, None)
        self.left_out[site] = self.entries[site]["problem"] = problem

    def total(self, column: str) -> int:
        return sum(entry.get(column, 0) for entry in self.entries.values())


def _finite(message: Message) -> bool:
    tensors = all(tensor.isfinite().all() for tensor in message.tensors().values())
    return tensors and all(map(math.isfinite, message.losses.values()))
