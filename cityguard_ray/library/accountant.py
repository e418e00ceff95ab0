"""Noise a group's vectors and charge for them, as the privacy accountant's last step."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from sqlalchemy import Connection

from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import releases
from cityguard_ray.gallery.governance.admission import Admission
from cityguard_ray.gallery.store.tables import vectors

Vectors = Mapping[tuple[int, int], np.ndarray]  # By a query's place and its model's number.


def release(
    gallery: StoredGallery, admitted: Sequence[Admission], clean: Sequence[Vectors]
) -> list[Vectors | CityGuardError]:
    """Replace each vector that is due for noise. The charges commit before this returns.

    A release that was made before gets its kept reply, and costs nothing.
    """
    pairs = list(zip(admitted, clean, strict=True))
    if all(len(each.kept) == len(each.releases) for each in admitted):
        return [{**own, **_unpacked(each.kept)} for each, own in pairs]
    with gallery.store.write() as db:
        return [_settled(gallery, db, *pair) for pair in pairs]


def _settled(
    gallery: StoredGallery, db: Connection, admitted: Admission, clean: Vectors
) -> Vectors | CityGuardError:
    due = {at: each for at, each in admitted.releases.items() if at not in admitted.kept}
    try:
        releases.Balances(gallery, db, [*due.values()]).require_funds([*due.values()])
    except CityGuardError as error:  # Nothing of it has been written.
        return error
    noises = {model.number: releases.vector_mechanism(gallery, model) for model in admitted.models}
    drawn = {
        at: each.settle(db, partial(releases.noised_bytes, noises[at[1]], clean[at]))
        for at, each in due.items()
    }
    return {**clean, **_unpacked({**admitted.kept, **drawn})}


def _unpacked(replies: Mapping[tuple[int, int], bytes]) -> Vectors:
    return {at: vectors.stacked([reply])[0].astype(np.float32) for at, reply in replies.items()}
