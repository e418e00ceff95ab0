"""Explain a client's problem code to the user."""

from collections.abc import Mapping

from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.federated.site_folder import SiteFolder
from cityguard_ray.federated.transport.messages import Problem
from cityguard_ray.runtime import cluster

_REFUSALS: dict[Problem, str] = {
    "no data": "has no usable training images. It needs readable crops of two or more people, or "
    "tracks from two or more cameras.",
    "no labels": "has no identities, and pairing its tracks needs a model that already works. "
    "Give `start_from=...`.",
    "holds target": "holds images of the target, which would not be unseen. Leave the site out, "
    'or use `protocol="III"`.',
    "no test people": "has no query and gallery images for protocol III. Add some.",
    "data changed": "has other data than when the run began. Restore it, or choose another "
    "`out=...`.",
    "no state": "has lost its state. Resume with the same `pins=...` and `site_state=...`.",
    "cannot write": "cannot write its state. Give `site_state=...` a folder with room on its node.",
    "no towers": "cannot load the towers for its anchors. Point anchors.towers.weights at a local "
    "copy of CLIP, set anchors.towers.kind=stand-in, or choose a `method=...` without anchors.",
}
FAULTS: dict[Problem, str] = {
    "non-finite": "had non-finite weights",
    "outlier": "sent an update whose size is far from the others'",
    "failed": "failed",
    "timed out": "timed out",
    "died": "died",
}
_IN_LOG: tuple[Problem, ...] = ("no data", "no test people", "no towers", "failed")


def describe(site: str, problem: Problem, folder: SiteFolder) -> str:
    text = f"Site {site!r} {_REFUSALS.get(problem) or FAULTS[problem] + '.'}"
    if problem not in _IN_LOG:
        return text
    # On a private cluster the site is this machine, so its log holds nothing new to the user.
    if cluster.private_folder() and folder.log.is_file():
        return f"{text} From {folder.log}: {folder.log.read_text('utf-8').strip().splitlines()[-1]}"
    return f"{text} The cause is in {folder.log}, on its node."


def stop(
    problems: Mapping[str, Problem], folders: Mapping[str, SiteFolder], why: str = ""
) -> CityGuardError:
    text = " ".join([*(describe(site, p, folders[site]) for site, p in problems.items()), why])
    return (InputError if set(problems.values()) & set(_REFUSALS) else CityGuardError)(text.strip())
