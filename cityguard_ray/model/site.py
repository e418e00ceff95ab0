"""A model's card keeps this record of each site that the model was adapted to."""

from typing import Literal

from cityguard_ray.settings import Settings

Step = Literal["centring", "self-training", "whitening"]
NOTICE = (
    "Adaptation read this site's crops without noise, so the model is outside the ε of those "
    "tracks. Guard it like the crops."
)


class Adaptation(Settings):
    site: str
    layout: str
    fold: int = 1
    tracks: int
    pairs: int
    kept: tuple[Step, ...]
    since: str | None = None  # The period that the tracks cover, where they have times.
    until: str | None = None
    parent: str | None = None  # The fingerprint of the model that was adapted.
    notice: str = NOTICE
