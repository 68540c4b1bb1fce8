import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from texturekit.cli.main import run
from texturekit.studies.synthetic import texture, write_set

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

USUAL_NOTICES = ("texturekit: compiling kernels", "texturekit: data: ")


@pytest.fixture(scope="session")
def data():
    if "TEXTUREKIT_DATA" not in os.environ:
        pytest.skip("this test reads real data; set TEXTUREKIT_DATA to its folder")
    return Path(os.environ["TEXTUREKIT_DATA"]).resolve()


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TEXTUREKIT_CACHE", str(folder))
    monkeypatch.setenv("TEXTUREKIT_TRACEBACK", "1")
    return folder


@pytest.fixture(scope="session")
def textures(tmp_path_factory):
    """Six class folders of eight synthetic images. Tests must not change it."""
    folder = tmp_path_factory.mktemp("textures")
    write_set(folder, 8, np.random.default_rng(0), side=48)
    return folder


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder, and return its exit status, stdout and unusual lines of stderr."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status = run(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return status, out, [line for line in err.splitlines() if not line.startswith(USUAL_NOTICES)]

    return call


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("this test clicks through a page; install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Open a file in a new tab. The test fails if a page raises an error, or asks for anything but its own file."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    requests, errors, opened = [], [], []
    context.on("request", lambda request: requests.append(request.url))
    context.on("weberror", lambda error: errors.append(error.error))

    def open_file(path, width=1280):
        opened.append(Path(path).resolve().as_uri())
        tab = context.new_page()
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(opened[-1])
        return tab

    yield open_file
    context.close()
    assert errors == []
    assert [url for url in requests if url not in opened and not url.startswith(("data:", "blob:"))] == []


@pytest.fixture(scope="session")
def scene():
    """Three textures in four quarters, each pixel's index among them, and a stroke on each."""
    rng = np.random.default_rng(0)
    truth = np.kron([[0, 1], [2, 0]], np.ones((100, 120), int))
    image = np.choose(truth, [texture(name, truth.shape, rng) for name in ("weave", "pores", "fibres")])
    painted = np.zeros(truth.shape, np.uint8)
    painted[50, 20:100] = 1
    painted[20:80, 180] = 5
    painted[150, 20:100] = 7
    return image, truth, painted
