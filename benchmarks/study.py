"""What the benchmarks share: results that survive an interruption, and Markdown tables."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cityguard_ray.evaluation.assessment import Options, assess_model, load_test_data
from cityguard_ray.evaluation.intervals import IdentityTotals, compare
from cityguard_ray.files import write_json
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import load_model, save_model
from cityguard_ray.model.precision import default_device
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import make_plan

Summary = Mapping[str, Any]


class Study:
    """Each model and result is kept under its name, and is not made twice."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def result(self, name: str, compute: Callable[[], Any]) -> Any:
        file = self.folder / f"{name}.json"
        if not file.exists():
            write_json(file, compute())
        return json.loads(file.read_text())

    def model(
        self,
        name: str,
        data: Path,
        config: TrainConfig,
        cameras: Path | None = None,
        start_from: Path | None = None,
    ) -> Path:
        """Trains with the loop that Ray Train's workers run, without starting Ray."""
        folder = self.folder / "models" / name
        if not folder.exists():
            start = load_model(start_from) if start_from else None
            plan = make_plan([data], config, cameras=cameras, start_from=start)
            save_model(fit(plan, default_device()).model, folder)
        return folder

    def score(self, name: str, model: Path, data: Path, **options: Any) -> Summary:
        def compute() -> Summary:
            encoder = Encoder(load_model(model))
            manifest = load_test_data(data, encoder.model.card)
            return assess_model(encoder, manifest, Options(**options))[0]

        return self.result(name, compute)


def with_interval(summary: Summary, metric: str) -> str:
    low, high = summary["intervals"][metric]
    return f"{100 * summary[metric]:.1f} ({100 * low:.1f}–{100 * high:.1f})"


def gain(summary: Summary, baseline: Summary) -> str:
    """The paired difference in mAP."""
    if summary is baseline:
        return ""
    sides = ([IdentityTotals(**side["by_identity"])] for side in (summary, baseline))
    return signed(compare(*sides)["mAP"])


def signed(found: Summary) -> str:
    low, high = found["interval"]
    return f"{100 * found['difference']:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for cells in (headers, ["---"] * len(headers)):
        print("| " + " | ".join(cells) + " |")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
