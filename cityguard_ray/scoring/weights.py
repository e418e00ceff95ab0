"""Weigh records by the transit prior. The weights average 1 over those searched.

A record of weight w passes if impostors reach its similarity at most w times as often as the
false-match rate allows. So the prior moves the allowance to where the person is likely to be, and
the stated rates hold even when the prior is wrong, or a filter leaves only likely records.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cityguard_ray.model.transit import HORIZON, STRAY, TransitPrior, gap_ratio

_LEAST_WEIGHT = 0.2  # People stop, ride and come back the next day, so no time rules a record out.
_RETURN = (5.0, 1.2)  # The gap of a return to the query's camera: minutes, but very loosely.
REACH = 4 * HORIZON


@dataclass(frozen=True)
class Tally:
    """A tally sums over the records that a search covered. Those of several shards add up."""

    records: int = 0
    spare: float = 0.0  # The weight that they give up, to be shared out by likelihood.
    likelihood: float = 0.0

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.records + other.records,
            self.spare + other.spare,
            self.likelihood + other.likelihood,
        )


@dataclass(frozen=True)
class TransitWeights:
    """The weights are for one query, by its camera, its time and the `TransitPrior`."""

    camera: str
    time: float
    gaps: Mapping[str, tuple[float, float]]

    @classmethod
    def for_query(
        cls, prior: TransitPrior | None, camera: str | None, time: float | None
    ) -> Self | None:
        """Return None unless the prior knows the camera and the time is given."""
        if not (prior and camera in prior.pairs) or time is None or np.isnan(time):
            return None
        return cls(camera, time, prior.pairs[camera])

    def tally(self, cameras: Sequence[str | None], codes: np.ndarray, times: np.ndarray) -> Tally:
        """Sum over the records seen at `cameras[codes]`."""
        timed = np.bincount(codes[~np.isnan(times)], minlength=len(cameras))
        near = np.abs(times - self.time) < REACH
        return self.tally_of(cameras, len(codes), timed, codes[near], times[near])

    def tally_of(
        self,
        cameras: Sequence[str | None],
        records: int,
        timed: np.ndarray,
        codes: np.ndarray,
        times: np.ndarray,
    ) -> Tally:
        """Sum from each camera's number of `timed` records, and those of them within `REACH`."""
        mean, spread, spare = self._by_camera(cameras)
        ratios = gap_ratio(times - self.time, mean[codes], spread[codes])
        likelihood = np.nansum(ratios) + STRAY * timed[~np.isnan(mean)].sum()
        return Tally(records, float(spare @ timed), float(likelihood))

    def of(self, cameras: Sequence[str | None], times: np.ndarray, searched: Tally) -> np.ndarray:
        """Give 1 where the prior knows nothing, and never less in the query's own camera."""
        if not searched.spare:
            return np.ones(len(times))
        mean, spread, spare = self._by_camera(cameras)
        gaps = times - self.time
        likelihood = gap_ratio(gaps, mean, spread) * (np.abs(gaps) < REACH) + STRAY
        return np.nan_to_num(1 - spare + searched.spare * likelihood / searched.likelihood, nan=1)

    def _by_camera(self, cameras: Sequence[str | None]) -> np.ndarray:
        """The mean and spread of the gap to each, and the weight that a record there gives up."""
        known: dict[str | None, tuple[float, float, float]] = {
            camera: (*gap, 1 - _LEAST_WEIGHT) for camera, gap in self.gaps.items()
        }
        known[self.camera] = (*_RETURN, 0)
        rows = [known.get(camera, (np.nan, np.nan, 0)) for camera in cameras]
        return np.array(rows, float).reshape(-1, 3).T
