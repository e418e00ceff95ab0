"""A space says what a sweep varies and how. It is read from YAML."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, model_validator

from cityguard_ray.errors import InputError
from cityguard_ray.privacy.checks import require_epsilon
from cityguard_ray.settings import Settings, flatten, read_yaml

Config = TypeVar("Config", bound=Settings)
SPACES = Path(__file__).with_name("spaces")
MAX_TRIALS = 10_000
_OPTUNA_TRIALS = 16
_FIXED = {
    "seed": "List the seeds under `seeds`.",
    "validation": "All trials are scored on the same people.",
    "fold": "All trials are scored on the same people.",
    "validate_every": "Trials are scored after every epoch.",
    "frames": "All trials share one embedding of the tracks.",
    "device": "All trials share the same hardware.",
}


class Range(Settings):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("A range needs low < high, and low > 0 with log. Correct it.")
        return self


class ReleaseGrid(Settings):
    """Every combination is scored on each finished trial's held-out embeddings."""

    mechanism: tuple[Literal["privunit", "gaussian"], ...] = ("privunit", "gaussian")
    epsilon: tuple[float, ...] = (10, 20, 50, 100, 200, 1000)
    dim: tuple[Annotated[int, Field(ge=2)], ...] = Field((), description="Default: the model's")
    draws: int = Field(2, ge=1, le=100, description="Of the noise, for each combination")

    @model_validator(mode="after")
    def _epsilons(self) -> Self:
        for epsilon in self.epsilon:
            require_epsilon(epsilon, "release.epsilon")
        return self


class SearchConfig(Settings):
    job: Literal["train", "adapt"] = Field("train", description="Whose settings are varied")
    recipe: str | None = Field(None, description="Unless the command names one")
    search: Literal["optuna", "grid"] | None = Field(None, description="Default: grid for lists")
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS, description="Settings for Optuna to try")
    seeds: tuple[int, ...] = Field((), description="Each setting is run with each")
    metric: Literal["mAP", "rank1", "mINP", "matched", "check"] = "mAP"
    early_stopping: bool | None = Field(None, description="Default: with Optuna and one seed")
    grace: int = Field(3, ge=1, description="Epochs before a trial may be stopped")
    reduction: float = Field(6.0, gt=1, description="One in this many passes each check")
    parallel: int | None = Field(None, ge=1, description="Trials at once; default up to 4")
    release: ReleaseGrid = ReleaseGrid()

    @property
    def epoch_metric(self) -> str:
        """The share matched needs a calibrated model, so mAP stands in for it during training."""
        return "mAP" if self.metric == "matched" else self.metric


Values = list[Any] | Range


@dataclass(frozen=True)
class Space:
    """A space says which settings a sweep varies, as one mapping or as several grids."""

    options: SearchConfig
    blocks: list[dict[str, Values]]
    settings: dict[str, Any]

    @classmethod
    def parse(cls, document: Mapping[str, Any]) -> Self:
        rest = {name: value for name, value in document.items() if name not in ("vary", "settings")}
        vary, settings = document.get("vary") or {}, document.get("settings") or {}
        blocks = vary if isinstance(vary, list) else [vary]
        if not all(isinstance(part, Mapping) for part in (*blocks, settings)):
            raise InputError("`vary` and `settings` must hold `name: value` lines.")
        if rest.get("job") == "adapt":
            rest.setdefault("metric", "check")
        space = cls(
            SearchConfig.from_layers(rest),
            [dict(_values(block)) for block in blocks],
            dict(flatten(settings)),
        )
        space._check()
        return space

    def document(self) -> dict[str, Any]:
        vary = [
            {name: v.model_dump() if isinstance(v, Range) else v for name, v in block.items()}
            for block in self.blocks
        ]
        return self.options.model_dump(mode="json") | {"vary": vary, "settings": self.settings}

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for block in self.blocks for name in block))

    @property
    def is_grid(self) -> bool:
        if self.options.search:
            return self.options.search == "grid"
        return not (self.options.trials or self._has_range)

    @property
    def stops_early(self) -> bool:
        by_default = (
            not self.is_grid and len(self.options.seeds) < 2 and self.options.job == "train"
        )
        return by_default if self.options.early_stopping is None else self.options.early_stopping

    @property
    def size(self) -> int:
        """Return how many settings are tried, each with every seed."""
        return len(self.grid()) if self.is_grid else self.options.trials or _OPTUNA_TRIALS

    def grid(self) -> list[dict[str, Any]]:
        points: dict[str, dict[str, Any]] = {}
        for block in self.blocks:
            for values in product(*block.values()):
                point = dict(zip(block, values, strict=True))
                points[repr(sorted(point.items()))] = point
                if len(points) > MAX_TRIALS:
                    raise InputError(f"The grid has over {MAX_TRIALS:,} points. Set `trials`.")
        return list(points.values())

    def fixed(self) -> dict[str, Any]:
        """Return what the space sets for every trial."""
        dims = self.options.release.dim
        return ({"calibration.release_dims": list(dims)} if dims else {}) | self.settings

    def extremes(self, base: Config) -> list[Config]:
        """Return `base` with each listed value and each end of a range, which checks them all."""
        return [
            base.updated({name: value})
            for block in self.blocks
            for name, values in block.items()
            for value in ((values.low, values.high) if isinstance(values, Range) else values)
        ] + [base.updated({"seed": seed}) for seed in self.options.seeds]

    @property
    def _has_range(self) -> bool:
        return any(isinstance(v, Range) for block in self.blocks for v in block.values())

    def _check(self) -> None:
        if (self.options.job == "adapt") != (self.options.metric == "check"):
            raise InputError("Adapting has no labels, so its metric, and only its, is `check`.")
        for name in self.names:
            if name in _FIXED:
                raise InputError(f"A sweep cannot vary {name}. {_FIXED[name]}")
        if self.is_grid and (self._has_range or self.options.trials):
            raise InputError("A grid runs all of its lists, and takes no range and no `trials`.")
        if not self.is_grid and (len(self.blocks) > 1 or not self.names):
            raise InputError(
                "Optuna needs one mapping under `vary`. Leave `trials` out for a grid."
            )
        if len(set(self.options.seeds)) < len(self.options.seeds):
            raise InputError("`seeds` names a seed twice. Remove one.")
        if self.stops_early and len(self.options.seeds) > 1:
            raise InputError(
                "A mean over seeds needs every run to finish. Turn early stopping off."
            )


def space_names() -> list[str]:
    return sorted(path.stem for path in SPACES.glob("*.yaml"))


def load_space(source: str | Path = "default", changes: Mapping[str, Any] | None = None) -> Space:
    """Read what a sweep varies.

    Args:
        source: The name of a space that ships with the package, or a YAML file.
        changes: Values that replace its top-level keys, such as `trials`.

    Returns:
        The checked space, for `sweep`.

    Raises:
        InputError: There is no such space, or it is malformed.
    """
    file = SPACES / f"{source}.yaml" if source in space_names() else Path(source)
    if not file.is_file():
        raise InputError(f"{source} is neither a file nor one of {', '.join(space_names())}.")
    document = read_yaml(file)
    try:
        return Space.parse(document | dict(changes or {}))
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _values(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Values]]:
    for key, values in block.items():
        name = f"{prefix}{key}"
        if isinstance(values, Mapping) and not {"low", "high"} & values.keys():
            yield from _values(values, f"{name}.")
        elif isinstance(values, Mapping) and {"low", "high"} <= values.keys():
            try:
                yield name, Range.checked(**values)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        elif isinstance(values, list) and values:
            yield name, values
        else:
            raise InputError(
                f"{name} cannot vary over {values!r}. Write a list, or {{low: …, high: …}}."
            )
