"""What is not in a gallery's database lives in its home: a folder, or an object store."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from cityguard_ray.gallery.homes.bucket import Bucket
from cityguard_ray.gallery.homes.folder import Folder
from cityguard_ray.runtime.objects import Objects, is_uri

Home = Folder | Bucket


def home_at(name: Path | str) -> Home:
    """Return the home that a path or a URI names."""
    if str(name).startswith("file://"):
        return Folder(Path(unquote(urlsplit(str(name)).path)))
    return Bucket(Objects(str(name))) if is_uri(name) else Folder(Path(name))
