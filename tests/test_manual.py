"""The manual is true: its examples run, its links lead somewhere, and its commands exist."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer

from cityguard_ray.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "benchmarks/README.md"]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
STARTS_RAY = re.compile(r"cityguard\.(running|train)\(")
COMMANDS = typer.main.get_command(app)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    return [code for kind, code in FENCED.findall(page.read_text("utf-8")) if kind in languages]


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def unknown_words(page):
    """The commands and flags in the page's shell blocks that `cityguard` does not have."""
    script = "".join(blocks(page, "sh", "bash")).replace("\\\n", " ")
    for line in re.findall(r"(?:^|\$\(|-m )cityguard(?:_ray)? (.*)", script, re.MULTILINE):
        command, words = COMMANDS, shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands.get(name := words.pop(0))
        if command is None:
            yield name
        else:
            flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
            yield from (w for w in words if w.startswith("-") and w.split("=")[0] not in flags)


@each_page
def test_links_resolve(page):
    assert list(broken_links(page)) == []


@each_page
def test_command_lines_name_real_commands_and_flags(page):
    assert list(unknown_words(page)) == []


def test_the_checks_find_a_page_s_mistakes(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "# The `top`\n[a](#the-top) [b](page.md#end) [c](gone.md)\n"
        "```sh\ncityguard gallery fill G\nK=$(cityguard keys create G \\\n --name n --rank 1)\n```"
    )
    assert list(broken_links(page)) == ["page.md#end", "gone.md"]
    assert list(unknown_words(page)) == ["fill", "--rank"]


@pytest.fixture
def run_examples(tmp_path, monkeypatch, city, city_folder, model_folder):
    """Runs the library's examples in order, among the files that its page asks for."""
    monkeypatch.chdir(tmp_path)
    Path("city").symlink_to(city_folder)
    Path("ready").symlink_to(model_folder)
    queries = city.take((city.text("split") == "query") & (city.text("camera") == "cam01"))
    for row, name in zip(queries.tracks()[0], ("a.jpg", "b.jpg"), strict=True):
        shutil.copy(queries.source(row)[0], name)

    def run(with_ray):
        names = {"__name__": "__main__"}  # As in a script, whose classes Ray sends by value.
        for code in blocks(ROOT / "docs/library.md", "python"):
            if with_ray or not STARTS_RAY.search(code):
                exec(code, names)
        return names

    return run


def test_the_library_s_examples_embed_adapt_evaluate_and_search(run_examples, city):
    made = run_examples(with_ray=False)
    assert np.linalg.norm(made["vectors"], axis=1) == pytest.approx([1, 1])
    assert made["pooled"].vectors.shape == (1, 64)
    assert made["adapted"].summary.tracks == len(city.split("train").tracks())
    assert made["adapted"].summary.pairs > 0
    assert made["scores"].mAP > 0.6
    assert list(made["scores"].disparities) == ["camera"]
    matches = {match["track"]: match for match in made["found"]["matches"]}
    assert len(matches) == 10
    assert 0 < matches["t17"]["confidence"] <= 1
    assert (made["erased"], made["records"]) == (1, len(city.split("gallery").tracks()))
    assert "absent.jpg" in made["message"]


@pytest.mark.system
@pytest.mark.shared_cluster
def test_the_library_s_examples_serve_and_train(run_examples):
    made = run_examples(with_ray=True)
    reply = made["reply"]
    assert (len(reply["matches"]), reply["searched"]) == (5, made["records"])
    assert reply["false_alarm_rate"] == 0.05
    timm = made["cityguard"].load_model(made["run"].model)
    assert timm.card.model.backbone.name == "timm:mobilenetv3_small_050"
    assert [(epoch.number, list(epoch.losses)) for epoch in made["epochs"]] == [
        (1, ["custom"]),
        (2, ["custom"]),
    ]
    assert isinstance(made["model"].network.custom_backbone, made["SmallNet"])
