"""A figure of what the papers' features see in one image."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm

from texturekit._core.errors import InputError
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.running.large import BoxCutter
from texturekit.dataset.running.measuring import open_source
from texturekit.features.glcm.cooccurrence import count_pairs
from texturekit.features.glcm.offsets import ANGLES, PLANE
from texturekit.features.papers import autocorrelation
from texturekit.features.request import Request
from texturekit.features.settings import Settings
from texturekit.image.image import Image
from texturekit.image.levels import choose_levels
from texturekit.image.views import VIEWS, log_spectrum
from texturekit.io.atomic import PathLike
from texturekit.io.images.failures import naming
from texturekit.report.figures import drawing, save, short

_VIEW_TITLES = {"original": "Original", "canny": "Canny edges", "mean": "5×5 mean"}
_MOST_SHOWN = 1024


def inspect_image(path: str, output: str, masks: str | None = None, **options: Any) -> None:
    """Draw an image's views, spectra, co-occurrence matrices and autocorrelation into the file `output`."""
    request = Request.of("spectral,correlative", **options)
    request = replace(request, volumes="it is a volume or stack, and inspect takes one image")
    with naming(path):
        source = load_dataset([path], request=request, masks=masks).sources[0]
        cutter = open_source(source, replace(request, tile=_MOST_SHOWN))  # with a tile, no image is too large to open
        image = cutter.excerpt() if isinstance(cutter, BoxCutter) else cutter.whole().trimmed()
        if image is None:
            raise InputError("no pixel counts: all are masked, transparent, nodata or NaN")
        if image.channels.kind == "bands":
            raise InputError(f"it has {len(image.channels.numbers)} channels; choose one to draw with --band")
    is_excerpt = isinstance(cutter, BoxCutter) and cutter.is_large
    _write_figure(output, image.grey, path + " (an excerpt)" * is_excerpt, cutter.settings)


def _write_figure(path: PathLike, grey: Image, title: str, settings: Settings) -> None:
    with drawing(12, 13) as figure:
        figure.suptitle(short(title, 100), fontsize=12)
        views, matrices, surfaces = figure.subfigures(3, height_ratios=(2.1, 0.95, 1.15), squeeze=False)[:, 0]
        _draw_views(views, grey)
        _draw_matrices(matrices, grey, settings)
        _draw_surfaces(surfaces, grey, settings.options["max_lag"])
        save(figure, path)


def _draw_views(figure: Any, grey: Image) -> None:
    """Draw each view above its spectrum. A large image shows its middle, as shrinking would hide the texture."""
    middle = tuple(slice(max(side - _MOST_SHOWN, 0) // 2, (side + _MOST_SHOWN) // 2) for side in grey.shape)
    part = " (middle)" * (max(grey.shape) > _MOST_SHOWN)
    for (above, below), (name, title) in zip(figure.subplots(2, 3).T, _VIEW_TITLES.items(), strict=True):
        view = VIEWS[name](grey).crop(middle)
        above.imshow(
            np.ma.array(view.pixels, mask=False if view.valid is None else ~view.valid, dtype=float), cmap="gray"
        )
        above.set_title(title + part)
        spectrum = log_spectrum(view)
        below.imshow(spectrum, cmap="magma", extent=(-0.5, 0.5, 0.5, -0.5), vmin=np.percentile(spectrum, 2))
        below.set(title="Log spectrum", xlabel="Cycles a pixel")


def _draw_matrices(figure: Any, grey: Image, settings: Settings) -> None:
    counts = count_pairs(
        grey, choose_levels(grey, settings.options["levels"], settings.options["value_range"]), PLANE, symmetric=False
    )
    row = figure.subplots(1, 4)
    scale = LogNorm(1, max(counts.max(), 2))
    for axes, angle, matrix in zip(row, ANGLES, counts, strict=True):
        shown = axes.imshow(matrix, norm=scale)
        axes.set(title=f"Co-occurrence at {angle}°", xlabel="Neighbour's level")
    row[0].set_ylabel("Level")
    figure.colorbar(shown, ax=row, label="Pairs", shrink=0.8, format="%g")


def _draw_surfaces(figure: Any, grey: Image, max_lag: int) -> None:
    rho = autocorrelation.autocorrelation(grey, max_lag)[:-1]
    a1, a2, a3, b1, b2 = fitted = autocorrelation.fit_surfaces(rho, max_lag)
    lags = np.indices((max_lag + 1,) * 2)  # type: ignore[misc]
    fine = np.mgrid[0:max_lag:25j, 0:max_lag:25j]
    a_terms, b_terms = autocorrelation.surface_terms(*fine)
    panels = {
        "Autocorrelation ρ(x, y)": (*lags, rho.reshape(lags[0].shape)),
        f"exp({a1:.3g} x² {a2:+.3g} y² {a3:+.3g})": (*fine, np.exp(a_terms @ fitted[:3])),
        f"exp({b1:.3g} √(x² + y²) {b2:+.3g})": (*fine, np.exp(b_terms @ fitted[3:])),
    }
    for axes, (title, surface) in zip(
        figure.subplots(1, 3, subplot_kw={"projection": "3d"}), panels.items(), strict=True
    ):
        axes.plot_surface(*surface, cmap="viridis", vmin=0, vmax=1, alpha=0.75)
        axes.scatter(*lags.reshape(2, -1), rho, color="black", s=6)
        axes.set(
            title=title, xlabel="x, rows", ylabel="y, columns", zlim=(min(np.nanmin(rho), 0), max(1, surface[2].max()))
        )
        axes.view_init(25, 35)
        axes.set_box_aspect(None, zoom=0.88)
