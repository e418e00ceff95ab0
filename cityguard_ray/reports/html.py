"""Render pages that hold their own pictures, from templates that escape users' text."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from cityguard_ray.files import atomic
from cityguard_ray.reports import plots


def write_page(template: str, out: Path, **values: Any) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["percent"] = "{:.1%}".format
    page = templates.get_template(template).render(**values)
    with atomic(out) as scratch:
        scratch.write_text(page, "utf-8")


def embedded(figures: Mapping[str, Figure]) -> list[dict[str, Any]]:
    return [
        {"title": title, "url": plots.data_url(figure), "wide": figure.get_figwidth() > 5}
        for title, figure in figures.items()
    ]


def picture_url(image: Image.Image) -> str:
    image.save(stream := io.BytesIO(), "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(stream.getvalue()).decode()
