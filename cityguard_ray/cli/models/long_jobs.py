"""Prepare for `adapt`, `train`, `sweep` and `federate`, which all begin alike."""

from pathlib import Path
from typing import TYPE_CHECKING

from cityguard_ray.files import read_json
from cityguard_ray.runtime.storage import Location
from cityguard_ray.training.runs.job_folder import require_new_or_resumed

if TYPE_CHECKING:
    from cityguard_ray.training.recipe_files import Room


def check_arguments(
    room: "Room", recipe: str | None, config: Path | None, overrides: list[str] | None
) -> None:
    """Refuse what can be refused without torch, which takes seconds to import."""
    from cityguard_ray.settings import parse_overrides
    from cityguard_ray.training.recipe_files import recipe_folder, recipe_layers

    recipe_layers(recipe_folder(room), recipe, config)
    parse_overrides(overrides or [])


def require_new(out: Location, kind: str, resume: bool) -> None:
    """Refuse the folder of an earlier job of this kind, unless it is to be resumed."""
    if (out.path / f"{kind}.json").exists():
        require_new_or_resumed(out, True, resume)


def start_of(given: Path | None, record: Path) -> Path | None:
    """Return the folder of the model to start from, or None to leave that to the recipe.

    Args:
        given: What `--from` names, which may be a listed model.
        record: The file that describes the job, and exists if it is resumed.
    """
    from cityguard_ray.inference.importing import start_folder
    from cityguard_ray.model.backbones.public import DEFAULT_START
    from cityguard_ray.model.downloads import cache_folder

    if given:
        return start_folder(given)
    if record.exists():
        default, stored = cache_folder() / DEFAULT_START, read_json(record)
        had_start = stored.get("origin", stored).get("parent")  # A sweep keeps it one level down.
        return default if had_start and default.exists() else None
    return None
