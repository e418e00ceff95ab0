"""These options supply what a file of weights does not say about itself."""

from typing import Literal

from pydantic import Field

from cityguard_ray.errors import InputError, some_of
from cityguard_ray.settings import Settings

Preset = Literal["torchreid", "fast-reid"]


class ImportOptions(Settings):
    """None leaves each to the file, or to the defaults of the library that wrote it."""

    preset: Preset | None = None
    height: int | None = Field(None, ge=32, le=1024)
    width: int | None = Field(None, ge=16, le=1024)
    trained_on: str | None = Field(None, max_length=1000)
    terms: str | None = Field(None, max_length=1000)
    # Of a checkpoint:
    architecture: str | None = None
    last_stride: Literal[1, 2] | None = None
    pooling: Literal["mean", "mean+max", "gem"] | None = None
    # Of an ONNX file:
    pixel_range: Literal[1, 255] | None = None
    mean: tuple[float, float, float] | None = None
    std: tuple[float, float, float] | None = None
    bgr: bool | None = None
    output: str | None = None
    batch: int | None = Field(None, ge=1, le=1024)

    def refuse_all_but(self, allowed: tuple[str, ...], kind: str) -> None:
        """An option that has no effect must not look as if it had one."""
        given = self.model_dump(exclude_none=True)
        if others := [name for name in given if name not in ("height", "width", *allowed)]:
            raise InputError(f"{kind} does not take {some_of(others)}. Leave that out.")
