"""A protocol says how a data set is scored, in terms that name no data set."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Trial:
    """A trial is one draw of queries and gallery, as image paths.

    Trials with one name are averaged.
    """

    name: str
    query: frozenset[str]
    gallery: frozenset[str]
    fold: int | None = None  # The train/test split that it belongs to, where a set has several.


@dataclass(frozen=True)
class Protocol:
    """Without trials, the `query` split searches the `gallery` split once."""

    trials: tuple[Trial, ...] = ()
    by_track: bool = False
    queries_in_gallery: bool = False
    ignored_cameras: tuple[tuple[str, str], ...] = ()  # (query camera, gallery camera)
    distinct_ranks: bool = False  # A rank counts people instead of images.
