"""Digest a track's images, to tell a retry from a new release."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from cityguard_ray.data.imaging.images import Box


def frame_digest(encoded: bytes, box: Box | None = None) -> str:
    return hashlib.sha256(encoded).hexdigest() + ("" if box is None else repr(box))


def filmed_digest(recording: Path, frame: int, box: Box | None) -> str:
    """Digest a track by its place and not its bytes, since a recording is large and may grow."""
    return frame_digest(f"{recording.name}#{frame}".encode(errors="replace"), box)


def content_of(frame_digests: Iterable[str]) -> str:
    """Digest the same files alike, in any order, from disk or over HTTP."""
    return hashlib.sha256("".join(sorted(frame_digests)).encode()).hexdigest()
