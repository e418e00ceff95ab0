"""Check the files of a model folder and their fingerprint, without loading torch."""

import hashlib
import json
from pathlib import Path
from typing import Any

from cityguard_ray.errors import InputError
from cityguard_ray.files import read_versioned

FORMAT_VERSION = 3
CARD, WEIGHTS = "model.json", "weights.safetensors"


def fingerprint_of(folder: Path, document: dict[str, Any]) -> str:
    with (folder / WEIGHTS).open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    digest.update(json.dumps(document, sort_keys=True).encode())
    return digest.hexdigest()


def intact_card(folder: Path) -> tuple[dict[str, Any], str]:
    """Return the card's document, and the fingerprint that it and the weights have."""
    document = read_versioned(folder / CARD, "model folder", FORMAT_VERSION)
    fingerprint = document.pop("fingerprint", None)
    if not (folder / WEIGHTS).is_file() or fingerprint_of(folder, document) != fingerprint:
        raise InputError(
            f"{folder} does not match its fingerprint: a file is missing, damaged or edited. "
            "Copy the model folder again."
        )
    return document, fingerprint
