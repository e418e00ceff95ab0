"""Small inputs for tests."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cityguard_ray.data.cameras import Camera, CameraMap
from cityguard_ray.data.embeddings import Embeddings, unit
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.governance.track_accounts import TrackAccounts
from cityguard_ray.gallery.records import Track
from cityguard_ray.gallery.store.tables import rows
from cityguard_ray.training.config import load_config

TINY = {
    "model.backbone.pretrained": False,
    "model.backbone.drop_stages": 2,
    "model.height": 32,
    "model.width": 16,
    "model.dim": 64,
    "model.fusion": True,
    "model.camera_attention.enabled": True,
    "model.temporal.enabled": True,
    "sampler.identities": 6,
    "sampler.images": 4,
    "sampler.clip": 2,
    "loss.transport.weight": 0.1,
    "loss.auxiliary_weight": 0.2,
    "optimizer.freeze": [],
    "calibration.release_dims": [8, 32],
    "calibration.release_steps": 10,
    "validation": 0.2,
    "epochs": 2,
}
REAL_DATA = Path(__file__).parents[2] / "shared" / "data"
needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="../shared/data is absent")
sqlite_only = pytest.mark.parametrize("new_store", ["sqlite"], indirect=True)


def tiny_config(changes=None):
    return load_config("demo", overrides=TINY | (changes or {}))


def write_images(root, *names):
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, 256, (16, 8, 3), np.uint8)
        Image.fromarray(pixels).save(root / name, "PNG")
    return root


def manifest_of(protocol=None, **columns):
    lines = [
        dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)
    ]
    details = {"protocol": protocol} if protocol else {}
    return Manifest.from_records(lines, Path(), "manifest", **details)


def at_angles(degrees, protocol=None, **columns):
    """Embeddings on a circle, so that a ranking can be read off the angles."""
    radians = np.radians(degrees)
    vectors = np.stack([np.cos(radians), np.sin(radians)], axis=1).astype(np.float32)
    return Embeddings(manifest_of(protocol, **columns), vectors)


def unit_vectors(count, dim=16, seed=0):
    return unit(np.random.default_rng(seed).normal(size=(count, dim))).astype(np.float32)


def tracks(count):
    return [Track(f"track-{n:04d}", f"cam{n % 3}", 1000.0 + n, f"pixels {n}") for n in range(count)]


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def moved(camera_map, east, north, degrees):
    """The same cameras, turned clockwise about the origin and then shifted."""

    def move(camera):
        place = complex(camera.x, camera.y) * np.exp(-1j * np.radians(degrees))
        heading = None if camera.heading is None else camera.heading + degrees
        return Camera(x=place.real + east, y=place.imag + north, z=camera.z, heading=heading)

    return CameraMap(cameras={name: move(camera) for name, camera in camera_map.cameras.items()})


def spent(gallery, track, camera=None):
    """By a track of this name, at any time. By default its camera is as in `tracks`."""
    seen = Track(track, camera or f"cam{int(track[-4:]) % 3}", None, "")
    with gallery.store.read() as db:
        return TrackAccounts(gallery.store, db, [seen]).spent(0).epsilon(gallery.policy.delta)


def held(gallery):
    return [record for page in rows.pages(gallery.store) for record in page]


def stored(gallery):
    """Each track's vector, straight from the store."""
    return {record.track: rows.unpack([record])[0] for record in held(gallery)}


def logged(gallery, *actions):
    """The audit log's entries, each with its detail opened."""
    entries = audit.entries(gallery.store, where=audit.Where(actions=actions))
    return [entry | json.loads(entry["detail"]) for entry in entries]
