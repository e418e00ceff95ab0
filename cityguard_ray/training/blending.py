"""Go only part of the way from a model's first weights (Wortsman et al., 2022)."""

from collections.abc import Mapping

from torch import Tensor


def blended(
    first: Mapping[str, Tensor], trained: Mapping[str, Tensor], share: float
) -> dict[str, Tensor]:
    """Keep this share of training's change, and so more of what the first weights knew."""
    return {
        name: first[name].to(last).lerp(last, share) if last.is_floating_point() else last
        for name, last in trained.items()
    }
