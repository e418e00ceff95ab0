"""Warn where a legal search may not be the one that was meant."""

from collections.abc import Iterator, Sequence

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.names import nearest_name
from cityguard_ray.gallery.store.tables import cameras
from cityguard_ray.library.matcher import Matcher

_CAMERAS_NAMED = 5


class QueryWarnings:
    """This knows the cameras on the map and, if need be, reads those that have had a record."""

    def __init__(self, gallery: StoredGallery) -> None:
        self._gallery, self._read = gallery, False
        self._known = set(getattr(gallery.config.camera_map, "cameras", ()))

    def of(self, matcher: Matcher) -> Iterator[str]:
        where, own = matcher.search.where, matcher.search.sighting.camera
        unknown = self._lacking(where.cameras)
        # A field is read both as one name and as a list, and only one reading can be right.
        pieces = {part.strip() for n in where.cameras if n not in unknown for part in n.split(",")}
        unknown = [
            name
            for name in unknown
            if name not in pieces and not ("," in name and _is_split(name, where.cameras))
        ]
        for name in unknown[:_CAMERAS_NAMED]:
            yield f"The filter names an unknown camera, {name!r}.{nearest_name(name, self._known)}"
        if len(unknown) > _CAMERAS_NAMED:
            yield f"The filter names {len(unknown) - _CAMERAS_NAMED} more unknown cameras."
        if own and own not in matcher.models[0].encoder.network.cameras and self._lacking([own]):
            yield f"The query's camera, {own!r}, is unknown.{nearest_name(own, self._known)}"
        if where.since is not None and where.until is not None and where.since >= where.until:
            yield "No record can meet the filter, because since is not earlier than until."
        elif where.until is not None and where.until <= (cutoff := self._gallery.retention_cutoff):
            yield f"The gallery keeps nothing from before {format_time(cutoff)}."

    def _lacking(self, names: Sequence[str]) -> list[str]:
        if not (self._read or self._known.issuperset(names)):
            with self._gallery.store.read() as db:
                self._known |= cameras.read(self._gallery.store, db).keys() - {""}
            self._read = True
        return [name for name in names if name not in self._known]


def _is_split(name: str, given: Sequence[str]) -> bool:
    return set(filter(None, map(str.strip, name.split(",")))) <= set(given)
