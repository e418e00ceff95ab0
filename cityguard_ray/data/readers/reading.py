"""Every reader returns its result in this form."""

from dataclasses import dataclass

from cityguard_ray.data.manifest import Manifest


@dataclass(frozen=True)
class Reading:
    """A reading holds a manifest, and how it was understood, for `data inspect` to show."""

    manifest: Manifest
    levels: tuple[str, ...] = ()  # What each level of folders below the root was taken for.
    notes: tuple[str, ...] = ()
