"""Implement `cityguard keys`."""

from typing import Annotated, Literal

from typer import Option, Typer

from cityguard_ray.cli import output
from cityguard_ray.cli.options import GalleryPath, Json

app = Typer(help="Give out and revoke keys to the service.", no_args_is_help=True)
Name = Annotated[str, Option(help="Who holds the key, as the audit log will show it.")]


@app.command()
def create(
    gallery: GalleryPath,
    name: Name,
    role: Annotated[
        Literal["search", "ingest", "aggregate", "audit", "officer", "monitor", "admin"], Option()
    ],
    budget: Annotated[float | None, Option(help="Its ε in all (default: 100 releases).")] = None,
    quota: Annotated[int, Option(help="Searches and embeddings per UTC day.")] = 10_000,
    as_json: Json = False,
) -> None:
    """Make a key. It is shown once."""
    from cityguard_ray.gallery.governance.keys import create_key
    from cityguard_ray.library.gallery import Gallery

    key = create_key(Gallery.open(gallery), name, role, budget, quota)
    output.note("Keep this key now: the gallery stores only its hash.")
    output.finish({"key": key, "name": name, "role": role}, as_json, key)


@app.command("list")
def list_all(gallery: GalleryPath, as_json: Json = False) -> None:
    """Show each key's role, spending and quota."""
    from cityguard_ray.gallery.governance.keys import list_keys
    from cityguard_ray.library.gallery import Gallery

    keys = list_keys(Gallery.open(gallery))
    if as_json:
        return output.print_json({"keys": keys})
    columns = ["name", "role", "spent", "budget", "queries_today", "quota", "revoked"]
    return output.table(columns, ([key[name] for name in columns] for key in keys))


@app.command()
def revoke(
    gallery: GalleryPath,
    name: Annotated[list[str], Option(help="Repeatable.")],
    as_json: Json = False,
) -> None:
    """Refuse a key from its next request on."""
    from cityguard_ray.gallery.governance.keys import revoke_key
    from cityguard_ray.library.gallery import Gallery

    revoke_key(Gallery.open(gallery), *name)
    revoked = ", ".join(name)
    output.finish({"revoked": revoked, "names": name}, as_json, f"Revoked {revoked}.")
