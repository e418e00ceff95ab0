"""Read the recipes that ship with the package, without importing torch."""

from pathlib import Path
from typing import Any, Literal

from cityguard_ray.errors import InputError
from cityguard_ray.settings import read_yaml

Room = Literal["training", "adaptation", "federated"]


def recipe_folder(room: Room) -> Path:
    """Return the folder that holds the recipes of one kind of job."""
    return Path(__file__).parents[1] / room / "recipes"


def recipe_names(folder: Path) -> list[str]:
    """List the recipes in a folder."""
    return sorted(path.stem for path in folder.glob("*.yaml"))


def recipe_layers(
    folder: Path, recipe: str | None, file: Path | str | None
) -> list[dict[str, Any]]:
    """Read one of the folder's recipes, then a file. Either may name its base by `recipe: NAME`."""
    layer = read_yaml(file) if file else {}
    layer["recipe"] = recipe or layer.get("recipe", "cpu")
    return _layers(folder, layer)


def _layers(folder: Path, layer: dict[str, Any]) -> list[dict[str, Any]]:
    if (base := layer.pop("recipe", None)) is None:
        return [layer]
    if base not in (names := recipe_names(folder)):
        raise InputError(f"Unknown recipe {base!r}. Choose one of {', '.join(names)}.")
    return [*_layers(folder, read_yaml(folder / f"{base}.yaml")), layer]
