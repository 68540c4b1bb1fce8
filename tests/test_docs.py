"""Every example in the README and the docs, run in the folder that `texturekit demo --keep` makes."""

import re
import shutil
from pathlib import Path

import pytest

from examples import blocks, run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))  # test_tutorials.py runs these
# These are how the tests get run in the first place.
SET_UP = ("make demo", "make test", "pip install .")


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    run("bash", "texturekit demo --keep .", folder)
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "(?:bash|python)")], ids=lambda page: page.name)
def test_examples_run(page, tour, tmp_path):
    shutil.copytree(tour, tmp_path, dirs_exist_ok=True)
    lines = [line for line in "".join(blocks(page, "bash")).splitlines() if not line.startswith(SET_UP)]
    script = "\n".join(["trap 'kill $(jobs -p) 2>/dev/null || true' EXIT", *lines])
    run("bash", script, tmp_path)
    run("python", "".join(blocks(page, "python")), tmp_path)


@pytest.mark.parametrize("page", PAGES + TUTORIALS, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_no_example_escapes(page):
    text = page.read_text(encoding="utf-8")
    assert set(re.findall(r"^```(\S*)", text, re.M)[::2]) <= {"bash", "python", "text", "{toctree}", "{include}"}
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
