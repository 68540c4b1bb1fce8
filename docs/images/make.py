"""Remake every picture in this folder from the results of the tutorials' own commands.

It needs the extra `dev`, Chromium and a display: `xvfb-run python docs/images/make.py`. Name tutorials after that to
remake only their pictures.
"""

import io
import os
import shutil
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from playwright.sync_api import sync_playwright

import texturekit as tk
from texturekit.segment.painted import PaintedOptions
from texturekit.segment.painter.session import open_session

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent
sys.path.append(str(DOCS.parent / "tests"))

from examples import blocks, run  # noqa: E402

MOST_BYTES = 150_000
DPI = 100
GREY = {"cmap": "gray", "vmin": 0, "vmax": 255}
PARTS = ("blot/000.png", "crack/000.png", "good/000.png", "scratch/001.png")


def save(picture, name):
    """Write a PNG file with as many colours as fit in `MOST_BYTES`."""
    for colours in (256, 192, 128, 96, 64, 48):
        reduced = picture.convert("RGB").quantize(colours, Image.Quantize.MAXCOVERAGE, kmeans=3)
        reduced.save(HERE / name, optimize=True)
        if (HERE / name).stat().st_size <= MOST_BYTES:
            return
    raise ValueError(f"{name} takes over {MOST_BYTES} bytes; make it smaller")


def drawn(figure, scale=1):
    file = io.BytesIO()
    figure.savefig(file, dpi=scale * DPI, bbox_inches="tight")
    return Image.open(file)


def panels(rows, columns, width, height):
    """Return a figure of a size in pixels, and its axes, which have no frames or ticks."""
    figure = Figure(figsize=(width / DPI, height / DPI), layout="constrained")
    return figure, bare_axes(figure, rows, columns)


def bare_axes(figure, rows, columns):
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for ax in axes:
        ax.set_axis_off()
    return axes


def show(ax, path, title=""):
    ax.imshow(tk.read_image(path), **GREY)
    ax.set_title(title, fontsize=10, pad=3)


@contextmanager
def opened(page, width=1160):
    """Open an HTML file in a window so tall that every picture in it loads."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": width, "height": 4000})
        tab.goto(Path(page).resolve().as_uri(), wait_until="networkidle")
        yield tab


def screenshot(tab, first, after):
    """Return the part of a page from one element to just before another, each given by a selector."""
    top, bottom = (tab.locator(selector).first.bounding_box()["y"] - 8 for selector in (first, after))
    clip = {"x": 0, "y": top, "width": tab.viewport_size["width"], "height": bottom - top}
    return Image.open(io.BytesIO(tab.screenshot(clip=clip)))


def classes():
    figure, axes = panels(1, 6, 840, 160)
    for ax, folder in zip(axes, sorted(Path("textures").iterdir()), strict=True):
        show(ax, min(folder.iterdir()), folder.name)
    save(drawn(figure), "classes-data.png")
    with opened("report.html") as tab:
        save(screenshot(tab, "h2:text('Confusion matrix')", "h2:text('closest classes')"), "classes-report.png")


def number():
    by_size = pd.read_csv("grains/labels.csv").sort_values("size")
    figure, axes = panels(1, 6, 840, 160)
    for ax, position in zip(axes, np.linspace(0, len(by_size) - 1, 6, dtype=int), strict=True):
        path, size = by_size.iloc[position]
        show(ax, f"grains/{path}", f"size {size}")
    save(drawn(figure), "number-data.png")
    with opened("sizes.html", 980) as tab:
        save(screenshot(tab, "h2:text('held-out answer')", ".panels + p"), "number-report.png")


def draw_strokes(ax):
    strokes = np.ma.masked_equal(tk.read_image("painted.png"), 0)
    ax.imshow(strokes, cmap="tab10", vmin=0.5, vmax=10.5, interpolation="nearest")


def segmentation():
    figure, axes = panels(1, 2, 800, 320)
    show(axes[0], "scene.png", "scene.png")
    show(axes[1], "scene.png", "with painted.png")
    draw_strokes(axes[1])
    save(drawn(figure), "segmentation-data.png")
    save(Image.open("classes_overlay.png"), "segmentation.png")
    save(painter(), "painter.png")


def painter():
    """Return a screenshot of the painter, once it has segmented the scene from the ready-made strokes."""
    from qtpy.QtWidgets import QApplication

    from texturekit.viewer.plugin import open_window

    strokes = tk.read_image("painted.png")
    with open_session("scene.png", None, PaintedOptions.of(None)) as session:
        session.labels(0, strokes.shape).write(tuple(slice(0, side) for side in strokes.shape), strokes)
        for value, name in pd.read_csv("classes.csv").itertuples(index=False):
            session.name_class(value, name)
        panel = open_window(session)
        panel.viewer.window.resize(1200, 770)
        deadline = time.monotonic() + 120
        while "Chosen" not in panel.status.text():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the painter shows no segmentation: {panel.status.text()}")
            QApplication.processEvents()
            time.sleep(0.05)
        panel.viewer.reset_view()
        QApplication.processEvents()
        pixels = panel.viewer.screenshot(canvas_only=False, flash=False)
        panel.finish()
        panel.viewer.close()
    return Image.fromarray(pixels)


def draw_parts(axes, names):
    """Draw parts with their scores, and the boxes of their defects."""
    detector = tk.load_model("parts.tkm")
    outlines = pd.read_csv("outlines.csv")
    for ax, name in zip(axes, names, strict=True):
        path = f"parts/test/{name}"
        show(ax, path, f"{Path(name).parent}: {detector.inspect(path).score:.1f}")
        for box in outlines[outlines["path"] == path].itertuples():
            ax.add_patch(Rectangle((box.x, box.y), box.width, box.height, fill=False, color="orange", lw=1.5))


def defects():
    figure, axes = panels(2, 4, 680, 360)
    draw_parts(axes[:4], PARTS)
    for ax, name in zip(axes[4:], PARTS, strict=True):
        show(ax, f"heat/{name}")
    save(drawn(figure), "defects-heat.png")
    with opened("defects.html", 980) as tab:
        save(screenshot(tab, "h2:text('Scores')", "h2:text('Try another')"), "defects-report.png")


def exploring():
    with opened("page.html") as tab:
        save(screenshot(tab, "#mapping", "#naming"), "exploring-map.png")
        tab.locator("#map").screenshot(path="map.png")  # for the overview
        clusters = pd.read_csv("clusters.csv")
        for cluster in (0, 1):
            folders = clusters["path"][clusters["cluster"] == cluster].map(lambda path: Path(path).parent.name)
            box = tab.get_by_placeholder("Name it").nth(cluster)
            box.fill(folders.mode()[0])
            box.blur()
        save(screenshot(tab, "#naming", "#clusters > :nth-child(3)"), "exploring-clusters.png")


def radiomics():
    first_scans = pd.read_csv("cohort/cases.csv").drop_duplicates("patient")
    shown = first_scans.groupby("label").head(3).sort_values(["label", "patient"])
    figure, axes = panels(1, 6, 840, 160)
    for ax, case in zip(axes, shown.itertuples(), strict=True):
        scan, mask = (tifffile.imread(f"cohort/{path}") for path in (case.path, case.mask))
        middle = len(scan) // 2
        ax.imshow(scan[middle], cmap="gray", vmin=-20, vmax=180)
        ax.contour(mask[middle], [0.5], colors="orange", linewidths=1)
        ax.set_title(f"{case.patient}, {case.label}", fontsize=10, pad=3)
    save(drawn(figure), "radiomics-data.png")
    with opened("study.html", 980) as tab:
        save(screenshot(tab, "h2:text('The probabilities')", "p:has-text('The farther')"), "radiomics-report.png")


def papers():
    picture = Image.open("weave.png")
    picture.thumbnail((900, 900))
    save(picture, "inspect.png")


def maps():
    run("bash", blocks(DOCS / "maps.md", "bash")[0], ".")
    save(Image.open("maps.png"), "maps.png")


def overview():
    """Draw one result of each of four tutorials, side by side."""
    figure = Figure(figsize=(1280 / DPI, 270 / DPI), layout="constrained")
    parts = figure.subfigures(1, 4, wspace=0.04)
    for part, title in zip(parts, ("Classify", "Segment from strokes", "Find defects", "Explore"), strict=True):
        part.suptitle(title, fontsize=14, fontweight="bold")

    paths = sorted(Path("new").glob("*/*.png"))
    answers = tk.load_model("model.tkm").predict(paths)
    for ax, path, answer in zip(bare_axes(parts[0], 2, 3), paths, answers, strict=True):
        show(ax, path, answer)

    [ax] = bare_axes(parts[1], 1, 1)
    height, width = tk.read_image("scene.png").shape
    ax.imshow(tk.read_image("classes_overlay.png")[:height, :width])  # without its legend
    draw_strokes(ax)

    axes = bare_axes(parts[2], 2, 3)
    names = ("good/000.png", "crack/000.png", "scratch/001.png")
    draw_parts(axes[:3], names)
    detector = tk.load_model("parts.tkm")
    for ax, name in zip(axes[3:], names, strict=True):
        ax.imshow(detector.heatmap(f"parts/test/{name}"), cmap="inferno", vmin=0, vmax=10)

    [ax] = bare_axes(parts[3], 1, 1)
    ax.imshow(tk.read_image("map.png"))
    save(drawn(figure, scale=1.2), "overview.png")


TUTORIALS = {draw.__name__: draw for draw in (classes, number, segmentation, defects, exploring, radiomics, papers)}


def main(names):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NAPARI_CONFIG"] = f"{folder}/napari.yaml"  # not the user's theme or window
        run("bash", blocks(DOCS / "tutorials/classes.md", "bash")[0], folder)
        with chdir(Path(folder, "tour")):
            for name in names or TUTORIALS:
                run("bash", "".join(blocks(DOCS / f"tutorials/{name}.md", "bash")[1:]), ".")
                TUTORIALS[name]()
            if not names:
                maps()
                overview()


if __name__ == "__main__":
    main(sys.argv[1:])
