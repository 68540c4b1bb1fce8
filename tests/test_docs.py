"""Every example in the README and the docs, run in the folder that `texturekit demo --keep` makes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
# These are how the tests get run in the first place.
SET_UP = ("make demo", "make test", "pip install .")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    subprocess.run([sys.executable, "-m", "texturekit", "demo", "--keep", folder], check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "(?:bash|python)")], ids=lambda page: page.name)
def test_examples_run(page, tour, tmp_path):
    shutil.copytree(tour, tmp_path, dirs_exist_ok=True)
    lines = [line for line in "".join(blocks(page, "bash")).splitlines() if not line.startswith(SET_UP)]
    script = "\n".join(["trap 'kill $(jobs -p) 2>/dev/null || true' EXIT", *lines])
    for command in (["bash", "-ec", script], [sys.executable, "-c", "".join(blocks(page, "python"))]):
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_no_example_escapes(page):
    text = page.read_text(encoding="utf-8")
    assert set(re.findall(r"^```(\S*)", text, re.M)[::2]) <= {"bash", "python", "text", "{toctree}", "{include}"}
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
