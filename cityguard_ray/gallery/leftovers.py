"""The gallery's names for `runtime.leftovers`."""

from contextlib import nullcontext as in_use

from cityguard_ray.files import atomic as writing
from cityguard_ray.runtime.leftovers import clear_own as clear
from cityguard_ray.runtime.leftovers import scratch_folder

__all__ = ["clear", "in_use", "scratch_folder", "writing"]
