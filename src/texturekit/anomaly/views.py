"""The descriptions of a surface that need no network. They share one pyramid."""

import numpy as np

from texturekit.anomaly import energies
from texturekit.anomaly.cells import Cells, edge_depths, regridded
from texturekit.anomaly.energies import CELL, Sums, cell_means, pyramid_sums
from texturekit.anomaly.surface import Surface

BROAD_VIEWS = {"grain": ((0, 1), 16), "pattern": ((2, 3), 32)}
"""For each view, the levels of the pyramid that it takes, and the side of its cells in pixels."""

_NOISE = 0.003**2  # an energy below this is lost in the rounding of 8-bit pixels
_SHARP_LEVELS = 2  # the cells of the levels above these hold only 2×2 pixels, and a spot would fade if they spread
_LITTLE_SPREAD = 0.05  # enough to give a value to a cell at the border, which may have no pixel of its own
_SURROUND_LEVELS = 3
_SURROUND = 32  # pixels a side of the cells that describe what lies around a place
_LEAST_SHARE = 0.25  # of a cell's pixels must count
_EDGE_REACH = 2  # in cells: nearness = exp(−depth / reach)


def local_views(surface: Surface) -> dict[str, Cells]:
    """`detail`, which shows small flaws, and the `BROAD_VIEWS`, which show a change of texture."""
    levels = pyramid_sums(surface)
    valid = valid_cells(surface.shape, surface.valid)
    views = {"detail": _detail(levels, valid)}
    for name, (chosen, side) in BROAD_VIEWS.items():
        views[name] = _broad([levels[level].coarser(side) for level in chosen], valid)
    return views


def valid_cells(shape: tuple[int, ...], valid: np.ndarray | None) -> np.ndarray:
    """Which of an image's finest cells have enough pixels that count."""
    if valid is None:
        return np.ones([-(-side // CELL) for side in shape], bool)
    return cell_means(valid.astype(np.float32)) >= _LEAST_SHARE


def _detail(levels: list[Sums], valid: np.ndarray) -> Cells:
    """Every energy at every level, and the fine ones again over the surroundings; each less its mean in the image."""
    parts = [(sums, 1.0 if level < _SHARP_LEVELS else _LITTLE_SPREAD) for level, sums in enumerate(levels)]
    parts += [(sums.coarser(_SURROUND), 1.0) for sums in levels[:_SURROUND_LEVELS]]
    grids = []
    for sums, spread in parts:
        means = sums.means(spread)
        means[..., : energies.N_ENERGIES] = _log_amplitudes(means[..., : energies.N_ENERGIES])
        features = np.delete(means, energies.WEIGHT, axis=-1)
        grids.append(regridded(features, (sums.side, sums.side), valid.shape, CELL))
    depths = edge_depths(valid)
    nearness = np.exp(depths.astype(np.float32) / -_EDGE_REACH)
    values = np.concatenate([*grids, nearness], axis=-1)
    image_means = (valid.ravel() / np.float32(np.count_nonzero(valid))) @ values.reshape(valid.size, -1)
    image_means[-depths.shape[-1] :] = 0
    values -= image_means
    return Cells(values, valid, depths, (CELL, CELL))


def _broad(levels: list[Sums], fine_valid: np.ndarray) -> Cells:
    """The energies as they are, and again as differences from the medians of their own column and their own row.

    Rolled, ground and woven surfaces differ from part to part, but each is much the same along its length.
    """
    side = levels[0].side
    valid = cell_means(fine_valid.astype(np.float32), side // CELL) > 0
    parts = []
    for sums in levels:
        means = sums.means()
        lines = means[..., energies.DARK_LINES] + means[..., energies.BRIGHT_LINES]
        parts += [_log_amplitudes(means[..., energies.EDGES]), _log_amplitudes(lines)]
    parts += [means[..., energies.BRIGHTNESS, None], means[..., energies.COLOURS :]]
    own = np.concatenate(parts, axis=-1)
    differences = [own - _median_along(own, valid, axis) for axis in (0, 1)]
    return Cells(np.concatenate([own, *differences], axis=-1), valid, edge_depths(valid), (side, side))


def _log_amplitudes(energy: np.ndarray) -> np.ndarray:
    return np.float32(0.5) * np.log(energy + np.float32(_NOISE))


def _median_along(values: np.ndarray, valid: np.ndarray, axis: int) -> np.ndarray:
    """Of the valid cells. A mean would let one flaw make its whole row and column look wrong."""
    ordered = np.sort(np.where(valid[..., None], values, values.max()), axis)  # the others go last
    counts = np.maximum(valid.sum(axis, keepdims=True), 1)[..., None]
    return (np.take_along_axis(ordered, (counts - 1) // 2, axis) + np.take_along_axis(ordered, counts // 2, axis)) / 2
