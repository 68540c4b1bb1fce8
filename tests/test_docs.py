"""The manual's examples and links. test_tutorials.py runs the tutorials, and `make docs` checks the links' anchors."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

from examples import blocks, run
from texturekit.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def code(page, language):
    return "".join(blocks(page, language))


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    run("bash", "texturekit demo --keep .", folder)
    return folder


@each_page([page for page in PAGES if page.parent.name != "tutorials" and code(page, "(?:bash|python)")])
def test_examples_run(page, tour, tmp_path, monkeypatch):
    shutil.copytree(tour, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    script = "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n" + code(page, "bash")
    run("bash", script, tmp_path)
    # In this process, the imports and the loaded kernels serve every page.
    exec(code(page, "python"), {})


@each_page([page for page in PAGES if "texturekit" in code(page, "sh")])
def test_commands_for_the_readers_own_files_parse(page):
    for line in re.findall(r"^texturekit (.*)", code(page, "sh"), re.M):
        name, *arguments = shlex.split(line, comments=True)
        app.commands[name].make_context(name, arguments, parent=click.Context(app))


@each_page(PAGES)
def test_links_lead_somewhere_and_no_example_escapes(page):
    text = page.read_text(encoding="utf-8")
    assert set(re.findall(r"^```(\S*)", text, re.M)[::2]) <= {"bash", "python", "sh", "text", "{toctree}", "{include}"}
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
