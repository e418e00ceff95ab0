"""From a command's data sets to federations: the paper's protocols, and the two references."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from cityguard_ray.errors import InputError
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.site import Site
from cityguard_ray.runtime.storage import Location, locate

MAX_SITES = 256


@dataclass(frozen=True)
class Split:
    """A split says who trains in one federation, and where its model is scored."""

    name: str
    sites: tuple[Site, ...]
    target: Site | None = None  # Unseen, and read by the command itself.
    tested: tuple[str, ...] = ()  # Sites that score the model on their own test people.


def name_sites(data: Sequence[Path | str], pins: Sequence[str] = ()) -> list[Site]:
    """Sites take their folder's or manifest's name. Nothing is read."""
    if not 1 <= len(data) <= MAX_SITES:
        raise InputError(f"A federation has 1 to {MAX_SITES} sites, and {len(data)} were given.")
    if pins and len(pins) != len(data):
        raise InputError(
            f"There are {len(data)} sites and {len(pins)} `pins=...`. Give one for each, in order."
        )
    sites: list[Site] = []
    taken: Counter[str] = Counter()
    for each, pin in zip_longest(data, pins):
        location = locate(each, data=True).absolute()
        stem = name = _name(location.path)
        while name.casefold() in taken:
            taken[stem.casefold()] += 1
            name = f"{stem}-{taken[stem.casefold()]}"
        taken[name.casefold()] = 1
        site = Site(name, (location,), pin)
        if twin := next((other for other in sites if _overlap(site, other)), None):
            raise InputError(f"{each} and {twin.data[0]} are the same data. Give it once.")
        sites.append(site)
    return sites


def make_splits(
    sites: Sequence[Site], target: Path | str | None, config: FederationConfig
) -> list[Split]:
    unseen = name_sites([target])[0] if target else None
    own = [site.name for site in sites if unseen and _overlap(site, unseen)]
    if config.protocol == "III":
        if unseen and not own:
            raise InputError(f"Protocol III scores on the sources, and {target} is none of them.")
        splits = [Split("all", tuple(sites), tested=tuple(own or [site.name for site in sites]))]
    elif own:
        raise InputError(
            f"The target {target} is also the source {own[0]!r}, so it would not be unseen. Leave "
            'it out of the sources, or use `protocol="III"` to score on its own test people.'
        )
    else:
        splits = _with_unseen_targets(sites, unseen, config.protocol)
    if (fewest := min(len(split.sites) for split in splits)) < (config.quorum or 1):
        raise InputError(f"The quorum is {config.quorum}, of only {fewest} sites. Lower it.")
    splits = [arranged for split in splits for arranged in _arrange(split, config.method)]
    if (fewest := min(len(split.sites) for split in splits)) <= 2 * config.aggregation.trim:
        raise InputError(
            f"aggregation.trim={config.aggregation.trim} would drop all {fewest} site(s). It needs "
            "more than twice as many. Lower it."
        )
    return splits


def _with_unseen_targets(
    sites: Sequence[Site], target: Site | None, protocol: str | None
) -> list[Split]:
    def without(split: Split, site: Site) -> tuple[Site, ...]:
        return tuple(other for other in split.sites if other is not site)

    if len(sites) < (needed := {None: 1, "I": 2, "II": 3}[protocol] - bool(target)):
        raise InputError(f"Protocol {protocol} needs {needed} or more DATA. Add another site.")
    splits = [whole := Split(f"to-{target.name}" if target else "all", tuple(sites), target)]
    if protocol and not target:
        # Protocol II keeps the first site as a source throughout, as the paper keeps MSMT17.
        targets = sites[1:] if protocol == "II" else sites
        splits = [Split(f"to-{site.name}", without(whole, site), site) for site in targets]
    if protocol == "II":
        return [
            Split(f"{split.name}-without-{site.name}", without(split, site), split.target)
            for split in splits
            for site in split.sites[1:]
        ]
    return splits


def _arrange(split: Split, method: str) -> list[Split]:
    if method == "alone":
        return [
            Split(f"{split.name}-from-{site.name}", (site,), split.target, tested)
            for site in split.sites
            if (tested := tuple({site.name} & {*split.tested})) or not split.tested
        ]
    if method == "pooled":
        if split.tested or any(site.resource for site in split.sites):
            raise InputError(
                "`pooled` is a reference that reads all the data in one place, for an unseen "
                'target. Leave out `pins=...` and `protocol="III"`, or use `train`.'
            )
        data = tuple(site.data[0] for site in split.sites)
        return [replace(split, sites=(Site("pooled", data),))]
    return [split]


def _name(path: Path) -> str:
    path = path.resolve()
    if path.suffix.lower() in (".csv", ".parquet"):
        path = path.parent if path.stem == "manifest" else path.with_suffix("")
    return re.sub(r"[^\w-]+", "-", path.name).strip("-")[:48] or "site"


def _overlap(one: Site, other: Site) -> bool:
    """The same path on two pinned nodes is two data sets."""

    def where(location: Location) -> Path:
        return Path(str(location)) if location.bucket else location.path.resolve()

    if one.resource and other.resource and one.resource != other.resource:
        return False
    first, second = where(one.data[0]), where(other.data[0])
    return first.is_relative_to(second) or second.is_relative_to(first)
