"""Tell a site whether federating paid.

It stays at the site, and shows nobody.
"""

from pathlib import Path
from typing import Literal

from cityguard_ray.files import write_json
from cityguard_ray.model.card import ModelCard
from cityguard_ray.model.site import NOTICE
from cityguard_ray.settings import Settings

FORMAT_VERSION = 2
_CLEAR_CHECK = 0.05  # The check has no interval, and a few pairs move it by this much.
_VERDICTS = {
    "federated": "Federating paid: `federated` is clearly better here than `alone`.",
    "alone": "Federating did not pay: `alone` is clearly better here than `federated`.",
    "unclear": "The difference is too small for these people to show that federating paid.",
}


class Comparison(Settings):
    """The two models are scored by mAP over `count` held-out people, or over `count` pairs."""

    measure: Literal["mAP", "check"]
    count: int
    federated: float
    alone: float
    interval: tuple[float, float] | None = None  # 95%, of the difference.

    @property
    def kept(self) -> str:
        """Name the model that scores higher, however slightly."""
        return "alone" if self.alone > self.federated else "federated"

    @property
    def better(self) -> str:
        """Name the model that is better beyond doubt, or say "unclear"."""
        gain = self.federated - self.alone
        low, high = self.interval or (gain - _CLEAR_CHECK, gain + _CLEAR_CHECK)
        return "federated" if low > 0 else "alone" if high < 0 else "unclear"

    def sentence(self) -> str:
        if self.interval is None:
            return (
                f"On {self.count} held-out pairs of tracks, the mean of 1 / rank is "
                f"{self.federated:.3f} for `federated` and {self.alone:.3f} for `alone`. The "
                "models found these pairs themselves, so this compares them and is not an accuracy."
            )
        low, high = (100 * end for end in self.interval)
        return (
            f"On {self.count} held-out people, mAP is {self.federated:.1%} for `federated` and "
            f"{self.alone:.1%} for `alone`. The 95% interval of the difference is {low:+.1f} to "
            f"{high:+.1f} points."
        )


def write_report(
    folder: Path, site: str, card: ModelCard, trained_alone: bool, comparison: Comparison | None
) -> None:
    kept = comparison.kept if comparison else "federated"
    lines = [
        f"# The federated model at {site}",
        f"Use `model`, which is a copy of `{kept}`. It has {'a' if card.scores else 'no'} "
        f"threshold and {'a' if card.transit else 'no'} transit prior.",
        "`federated` is made from the shared model, and fitted to this site's cameras.",
    ]
    if not trained_alone:
        lines.append("No model was trained alone, so there is nothing to compare it with.")
    else:
        lines.append(
            "`alone` is what this site would have had by itself: the same first weights, as many "
            "steps on its own data, and the same fit."
        )
        if comparison:
            lines += [comparison.sentence(), f"**{_VERDICTS[comparison.better]}**"]
        else:
            lines.append("Too few held-out people were seen in two cameras to compare the two.")
    (folder / "report.md").write_text("\n\n".join([*lines, NOTICE]) + "\n", "utf-8")
    found = comparison and comparison.model_dump(mode="json") | {"better": comparison.better}
    facts = {"kept": kept, "threshold": bool(card.scores), "transit": card.transit is not None}
    write_json(
        folder / "report.json",
        {"format_version": FORMAT_VERSION, "site": site, **facts, "comparison": found},
    )
