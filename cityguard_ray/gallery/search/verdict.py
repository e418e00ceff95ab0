"""The verdict is in `cityguard_ray.scoring`."""

from cityguard_ray.scoring.verdict import NO_THRESHOLD

__all__ = ["NO_THRESHOLD"]
