"""Work out when each frame was filmed, from timestamps that recorders often get wrong."""

from dataclasses import dataclass
from datetime import timedelta
from math import inf

import numpy as np
from scipy.ndimage import median_filter

MAX_PAUSE = 1800.0  # Seconds. A recorder may wait for motion, but a longer step is its clock's.
_PAUSE = 5.0  # Shorter ones are dropped frames, and are not worth a word.
_LONE_PAUSE = 60.0  # The most that is believed after only the first frame, or before the last.
_TIGHT = 0.01  # Frames that are stamped closer than this arrived together.
_BACKWARDS = 1.0  # Smaller steps back are jitter.


@dataclass(frozen=True)
class Timeline:
    """A timeline holds the seconds of a file's frames from its start, in the order shown."""

    seconds: np.ndarray
    rate: float | None  # The usual frames per second, if anything tells it.
    repairs: tuple[str, ...] = ()  # Sentences for the user.

    @property
    def length(self) -> float:
        """Return the seconds until the last frame ends."""
        return float(self.seconds[-1]) + 1 / (self.rate or 1)

    @classmethod
    def steady(cls, frames: int, rate: float | None, *repairs: str) -> "Timeline":
        return cls(np.arange(frames) / (rate or 1), rate, repairs)


def without_wild_values(stamps: np.ndarray) -> np.ndarray:
    """Replace each timestamp that lies far outside those on both sides of it."""
    if len(stamps) < 5:
        return stamps
    usual = median_filter(stamps, 5, mode="nearest")
    tolerance = max(_BACKWARDS, 8 * float(np.median(np.abs(np.diff(stamps)))))
    sides = np.stack([stamps[:-2], stamps[2:]])
    wild = np.pad(np.abs(stamps[1:-1] - sides).min(axis=0) > tolerance, 1)
    wild &= np.abs(stamps - usual) > tolerance
    places = np.arange(len(stamps))
    return np.interp(places, places[~wild], stamps[~wild])


def repaired(stamps: np.ndarray, stated_rate: float | None, room: float = inf) -> Timeline:
    """Spread out bursts and stalls, and close the jumps of a clock.

    Args:
        stamps: Seconds, from any origin, in the order in which the frames are shown.
        stated_rate: What the file says of its frames per second, for when the stamps say nothing.
        room: The seconds until the camera's next file starts. No pause can reach past that.
    """
    given = np.diff(stamps)
    back = given < -_BACKWARDS
    steps = np.diff(np.maximum.accumulate(np.cumsum([0, *np.where(back, 0, given)])))
    firsts = np.flatnonzero(np.append(True, (steps >= _TIGHT) | back))  # Of each burst.
    sizes = np.diff(firsts, append=len(stamps))
    paces = np.add.reduceat(np.append(steps, 0), firsts) / sizes
    sound = (paces >= _TIGHT) & (paces <= _LONE_PAUSE)
    sound[-1] = False
    if sound.any():
        usual = float(np.median(np.repeat(paces[sound], sizes[sound])))
    elif stated_rate:
        usual = 1 / stated_rate
    else:
        return Timeline.steady(len(stamps), None)

    repairs, stalled = [], 0.0
    for first, size, pace in zip(
        *(each[sizes > 1] for each in (firsts, sizes, paces)), strict=True
    ):
        was = steps[first : first + size - 1].sum()
        steps[first : first + size] = pace if usual / 4 <= pace <= 3 * usual else usual
        if pace > 3 * usual and first + size <= len(steps):  # A pause follows the burst.
            steps[first + size - 1] = size * pace - (size - 1) * usual
        stalled = max(stalled, abs(steps[first : first + size - 1].sum() - was))
    if stalled > max(1.5 * usual, 0.1):
        repairs.append(
            f"Its timestamps stall or come in bursts, for up to {_span(stalled)}. Those frames "
            f"were spread out, at about {1 / usual:.3g} a second."
        )

    jumps = back | (steps > MAX_PAUSE)
    for end in (0, -1) if len(steps) else ():
        jumps[end] |= steps[end] > _LONE_PAUSE
    steps[jumps] = usual
    pause = max(_PAUSE, 4 * usual)
    while steps.sum() > room + _PAUSE and steps.max() > pause:
        jumps[longest := steps.argmax()] = True
        steps[longest] = usual
    if jumps.any():
        worst = int(np.where(jumps, np.abs(given), 0).argmax())
        repairs.append(
            f"Its clock jumps {'back' if back[worst] else 'ahead'} by {_span(abs(given[worst]))} "
            f"after frame {worst + 1}{_and_more(jumps)}. The frames were timed as if it had not."
        )
    if (pauses := steps > pause).any():
        repairs.append(
            f"It pauses for {_span(steps.max())} after frame {steps.argmax() + 1}"
            f"{_and_more(pauses)}. If its clock only jumped, give `fps=...`."
        )
    return Timeline(np.cumsum([0.0, *steps]).round(6), round(1 / usual, 4), tuple(repairs))


def _span(seconds: float) -> str:
    return (
        f"{seconds:.1f} s" if seconds < 120 else str(timedelta(seconds=round(min(seconds, 1e12))))
    )


def _and_more(places: np.ndarray) -> str:
    return f", and in {places.sum() - 1} more place(s)" if places.sum() > 1 else ""
