"""Put a search's answer into words.

No search can show that somebody is absent, so none says so.
"""

from cityguard_ray.library.replies import ShortlistStatus
from cityguard_ray.library.requests import Search


def summary(matches: int, shortlist: int) -> str:
    """Return the headline for so many matches within a shortlist of this length."""
    if not shortlist:
        return "No track was searched"
    if not matches:
        return "No sure match; check " + ("this one" if shortlist == 1 else f"these {shortlist}")
    found = f"{matches} match{'es' if matches > 1 else ''}"
    return f"{found}, and {shortlist - matches} more to check" if shortlist > matches else found


def advice(search: Search, status: ShortlistStatus, needed: int | None) -> list[str]:
    """Say why the shortlist is not complete, and which of the things that help were not given."""
    if status == "complete":
        return []
    seen, where = search.sighting, search.where
    helps = {
        "more pictures": True,
        "the camera that took them": bool(seen.frames) and not seen.camera,
        "the time when they were taken": bool(seen.frames) and seen.time is None,
        "fewer cameras to search": not where.cameras,
        "a narrower period": True,
    }
    *some, last = (name for name, lacking in helps.items() if lacking)
    problem = (
        f"The shortlist has {needed} tracks, and k cuts it to {search.k}. Raise k to see them all."
        if status == "cut"
        else "No list of a useful length is likely to hold the person, so they may well be further "
        "down than these."
    )
    return [problem, f"For a shorter list, give {', '.join(some)} or {last}."]
