"""Pack and seal records for the store, and find them by digest and by hour."""

import math
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, Select, and_, bindparam, or_, select, true

from cityguard_ray.errors import InputError
from cityguard_ray.gallery.store.schema import records, records_with_vectors, vectors as slots
from cityguard_ray.gallery.store.secrets.vault import Vault
from cityguard_ray.gallery.store.sql import Store, chunks
from cityguard_ray.gallery.store.tables import vectors

_PAGE = 20_000
_HEAD = struct.Struct("<dd16sHH")  # Time, age_from, content, and the lengths of camera and track.
_PLACE = struct.Struct("<?dH")  # Follows if it has a recording: True, the offset and its length.
_PADDED_TO = 64  # So that a row's size says little about its names.
_ID = re.compile(r"([1-9]\d{0,17})-[0-9a-f]{8}")
_COLUMNS = records.c.sequence, records.c.model, records.c.slot, records.c.generation
WITHOUT_VECTORS = select(*_COLUMNS, records.c.details)
WITH_VECTORS = WITHOUT_VECTORS.add_columns(slots.c.vector).select_from(records_with_vectors)
_NUMBERED = records.c.sequence.in_(bindparam("numbers", expanding=True))
_BY_NUMBER = WITHOUT_VECTORS.where(_NUMBERED), WITH_VECTORS.where(_NUMBERED)


class Record(NamedTuple):
    sequence: int
    model: int
    slot: int
    track: str
    camera: str | None
    time: float | None
    age_from: float  # Its time, or when it was added if that is earlier.
    content: bytes  # A keyed digest of its images, name, camera and time.
    vector: bytes = b""
    recording: str | None = None  # The file in which it begins,
    offset: float | None = None  # and at which second.

    @property
    def id(self) -> str:
        """Return an id that is never reused.

        It has a check, so a mistyped one names nobody else.
        """
        return f"{self.sequence}-{self.content[:4].hex()}"


def sequence_of(record_id: str) -> int:
    if not (isinstance(record_id, str) and (found := _ID.fullmatch(record_id))):
        raise InputError(f"{record_id!r:.60} is no record's id. Copy one, such as 412-9f3c01ab.")
    return int(found[1])


def hour(seconds: float) -> int:
    return math.floor(max(-1e12, min(seconds, 1e12)) / 3600)


def around(since: float, until: float) -> ColumnElement[bool]:
    """Select all records that have such a time or none, and more. Only opening them tells which."""
    hours = and_(records.c.hour >= hour(since), records.c.hour <= hour(until))
    return or_(hours, records.c.aged_from_adding == true())


def readable(store: Store, record: Record) -> dict[str, Any]:
    """Return the columns that are never sealed, but for those that a `Record` holds as they are."""
    return {
        "track_digest": store.track_digest(record.track),
        "hour": hour(record.age_from),
        "aged_from_adding": record.time != record.age_from,
    }


def sealed_details(vault: Vault, record: Record) -> dict[str, Any]:
    camera, track = (record.camera or "").encode(), record.track.encode()
    time = math.nan if record.time is None else record.time
    plain = _HEAD.pack(time, record.age_from, record.content, len(camera), len(track))
    plain += camera + track
    if name := (record.recording or "").encode():
        plain += _PLACE.pack(True, record.offset or 0, len(name)) + name
    plain += bytes(-len(plain) % _PADDED_TO)
    context = b"record %d %d" % (record.sequence, record.model)
    return {"generation": vault.generation, "details": vault.seal(plain, context)}


def sealed_vector(vault: Vault, record: Record) -> bytes:
    return vault.seal(record.vector, b"vector %d" % record.sequence)


def insert(store: Store, db: Connection, new: Iterable[Record]) -> None:
    """Their vectors are in their slots already."""
    db.execute(
        records.insert(),
        [
            {"sequence": record.sequence, "model": record.model, "slot": record.slot}
            | readable(store, record)
            | sealed_details(store.vault, record)
            for record in new
        ],
    )


def opened(store: Store, found: Iterable[Sequence[Any]]) -> list[Record]:
    """Open rows of `WITHOUT_VECTORS` or `WITH_VECTORS`."""
    result, unseal, start = [], store.unseal, _HEAD.size
    for number, model, slot, generation, details, *vector in found:
        plain = unseal(generation, details, b"record %d %d" % (number, model))
        time, age_from, content, camera, track = _HEAD.unpack_from(plain)
        middle, recording, offset = start + camera, None, None
        if plain[(end := middle + track) : end + 1] == b"\1":
            _, offset, length = _PLACE.unpack_from(plain, end)
            recording = plain[end + _PLACE.size :][:length].decode()
        result.append(
            Record(
                number,
                model,
                slot,
                plain[middle:end].decode(),
                plain[start:middle].decode() or None,
                None if math.isnan(time) else time,
                age_from,
                content,
                unseal(generation, vector[0], b"vector %d" % number) if vector else b"",
                recording,
                offset,
            )
        )
    return result


def numbered(
    store: Store, db: Connection, numbers: Sequence[int], with_vectors: bool = False
) -> list[Record]:
    query = _BY_NUMBER[with_vectors]
    found = [row for some in chunks(numbers) for row in db.execute(query, {"numbers": some})]
    return opened(store, found)


def pages(
    store: Store, *conditions: ColumnElement[bool], after: int = 0, query: Select = WITH_VECTORS
) -> Iterator[list[Record]]:
    """Return records in order of sequence.

    Each page is its own transaction, so no erasure waits long.
    """
    query = query.where(*conditions).order_by(records.c.sequence).limit(_PAGE)
    while True:
        with store.read() as db:
            page = db.execute(query.where(records.c.sequence > after)).all()
        if page:
            yield opened(store, page)
        if len(page) < _PAGE:
            return
        after = page[-1].sequence


def picked(store: Store, *conditions: ColumnElement[bool]) -> Iterator[list[Record]]:
    """Page as `pages` does, without vectors, where an index picks few records out of many."""
    with store.read() as db:
        numbers = sorted(db.scalars(select(records.c.sequence).where(*conditions)))
    for some in chunks(numbers, _PAGE):
        with store.read() as db:
            page = numbered(store, db, some)
        yield sorted(page)


def unpack(page: Sequence[Record]) -> np.ndarray:
    """Return the vectors of one model's records."""
    return vectors.stacked([record.vector for record in page]).astype(np.float32)
