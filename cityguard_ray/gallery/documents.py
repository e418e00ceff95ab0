"""A gallery describes erasures, people's records, cameras and flows in these plain dicts."""

from typing import Annotated, Literal

from typing_extensions import TypedDict  # Before Python 3.12, pydantic reads no other.

from cityguard_ray.settings import about

Warnings = Annotated[list[str], about("Anything that could make this answer misleading")]
Purpose = Annotated[str, about("As it was stated, and logged")]
Link = Annotated[str | None, about("Into the operator's video system, if that is set")]


class Receipt(TypedDict):
    """A receipt names an audit entry, which `gallery verify --head HASH` can find."""

    id: Annotated[int, about("The entry's number")]
    time: Annotated[str, about("When it was logged")]
    hash: Annotated[str, about("It covers this entry and all earlier ones")]


class StoredTrack(TypedDict):
    """A stored track is named by its id, track, camera and time."""

    id: Annotated[str, about("Of the record. Unlike a track's name, it is never used again")]
    track: Annotated[str, about("The name that it was added under")]
    camera: Annotated[str | None, about("Where it was seen")]
    time: Annotated[str | None, about("When it was first seen, in UTC")]


class Erasure(TypedDict):
    """An erasure says what matched and what was erased, with a receipt."""

    erased: Annotated[int, about("How many records are gone. It is 0 in a dry run")]
    matched: Annotated[int, about("How many met the conditions")]
    dry_run: Annotated[bool, about("Whether this is only a preview")]
    cameras: Annotated[dict[str, int], about("How many of them each camera has")]
    first: Annotated[str | None, about("The time of the oldest")]
    last: Annotated[str | None, about("The time of the newest")]
    records: Annotated[list[StoredTrack], about("The first 100 in a dry run, else the first 1,000")]
    purpose: Purpose
    receipt: Annotated[Receipt | None, about("The audit entry that completed the erasure")]
    warnings: Warnings


class HeldTrack(StoredTrack):
    """A held track is a record with all that the gallery stores about it."""

    expires: Annotated[str | None, about("When the retention period ends for it")]
    model: Annotated[str, about("The fingerprint of the model that made its vector")]
    epsilon: Annotated[float | None, about("All that this track has spent")]
    link: Link
    recording: Annotated[str | None, about("The file in which it begins")]
    offset: Annotated[float | None, about("The second of that file at which it does")]
    embedding: Annotated[list[float], about("The vector, as it is stored")]


class Access(TypedDict):
    """One audit entry says who was shown which records, and why."""

    entry: Annotated[int, about("Its number in the audit log, where the officer finds its purpose")]
    time: Annotated[str, about("When the records were shown")]
    actor: Annotated[str, about("To whom")]
    action: Annotated[str, about("As in the audit log")]
    purpose: Annotated[str | None, about("Only this request's own, since others may name people")]
    records: Annotated[list[str], about("The ids of those that were shown")]


class Disclosure(TypedDict):
    """A disclosure gives all that is held on some records, and who has seen them."""

    records: Annotated[list[HeldTrack], about("All that is held on each")]
    epsilon_total: Annotated[float | None, about("What they have spent together")]
    accesses: Annotated[list[Access], about("Searches are among them only if results are logged")]
    guarantee: Annotated[str, about("What the noise promises, in words")]
    purpose: Purpose
    receipt: Annotated[Receipt, about("The audit entry of this export")]
    warnings: Annotated[list[str], about("What the export leaves out")]


CameraState = Literal["current", "fewer-frames", "behind", "waiting", "failing", "stopped"]


class Gap(TypedDict):
    since: Annotated[str, about("When the footage breaks off")]
    until: Annotated[str, about("When it goes on")]
    seconds: Annotated[float, about("How long that is")]


class CameraError(TypedDict):
    time: Annotated[str, about("When it last happened")]
    message: Annotated[str, about("What went wrong")]


class Footage(TypedDict):
    state: Annotated[CameraState, about("How reading goes")]
    watched: Annotated[bool, about("Whether `gallery watch` follows it, or did last")]
    read_until: Annotated[str | None, about("The end of the latest footage that was read")]
    lag: Annotated[float | None, about("The seconds from then until now")]
    gaps: Annotated[list[Gap], about("The latest 100 holes in the footage, oldest first")]
    errors: Annotated[list[CameraError], about("The latest 10 different ones, oldest first")]
    error_count: Annotated[int, about("How many there have ever been")]


class CameraInfo(TypedDict):
    camera: Annotated[str, about("Its name")]
    x: Annotated[float | None, about("Metres east, if it is on the map")]
    y: Annotated[float | None, about("Metres north, if it is on the map")]
    records: Annotated[int, about("How many it has now. The number is exact")]
    last_added: Annotated[str | None, about("When it last added one, by the server's clock")]
    footage: Annotated[Footage | None, about("How far its video has been read, if it has any")]


Flow = TypedDict(
    "Flow",
    {
        "from": Annotated[str, about("The camera that people left")],
        "to": Annotated[str, about("The camera that they reached")],
        "count": Annotated[int, about("Matched crossings beyond chance, over `found`; noised")],
        "error": Annotated[int, about("The noise is within ± this, 95% of the time")],
        "chance": Annotated[int, about("How many were taken off as chance matches; noised")],
        "matching_error": Annotated[int, about("How far wrong and missed matches may move it")],
        "found": Annotated[float, about("The share of true crossings that is expected to match")],
    },
)
Flow.__doc__ = "A flow is the noised count of people who went from one camera to another."


class FlowTable(TypedDict):
    since: Annotated[str, about("The start of the period")]
    until: Annotated[str, about("Its end, which is left out")]
    epsilon: Annotated[float, about("What this table cost when it was first asked for")]
    sensitivity: Annotated[int, about("The most pairs that one camera is in")]
    counted: Annotated[str, about("When it was counted. Records added since are not in it")]
    flows: Annotated[list[Flow], about("One for each pair of cameras")]
    warnings: Warnings


LeftOut = Annotated[list[list[str]], about("The 200 nearest pairs that the default did not count")]


class FlowReply(FlowTable):
    """The reply gives one period's flows, and the ε that they cost."""

    left_out: LeftOut


class FlowSeries(TypedDict):
    periods: Annotated[list[FlowTable], about("A table for each, in order of time")]
    left_out: LeftOut
    warnings: Warnings


class FlowBalance(TypedDict):
    budget: Annotated[float, about("The ε that counts may spend on any one moment")]
    spent: Annotated[float, about("The most that they have spent on a moment of this period")]
    remaining: Annotated[float, about("What the gallery has left for the whole period")]
    key_budget: Annotated[float, about("This key's budget")]
    key_remaining: Annotated[float, about("What this key has left for the whole period")]
