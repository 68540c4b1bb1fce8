"""Pyradiomics' first-order and texture classes, from the kernels of our radiomics families."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise, product

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.jit import kernel, unsigned
from texturekit.features.glcm.counts import COLUMN_BITS, COLUMN_MASK, SparseCounts, add_cells
from texturekit.features.glcm.statistics import cell_statistics
from texturekit.features.radiomics import catalogue
from texturekit.features.radiomics.emphasis import emphases
from texturekit.features.radiomics.frames import BACKWARD, Batch, FramedRegions, Region, count_levels
from texturekit.features.radiomics.intensities import statistics
from texturekit.features.radiomics.neighbours import count_dependence, count_tone_differences, tone_features
from texturekit.features.radiomics.pairs import count_pairs_and_runs
from texturekit.features.radiomics.zones import Zones
from texturekit.image.image import Image
from texturekit.image.levels import Levels
from texturekit.image.limits import MAX_LEVELS
from texturekit.pyradiomics.names import GLCM, TRANSLATED
from texturekit.pyradiomics.parameters import Setting

_MOST_BINS = 2**24  # of the histogram, which has no matrix to hold
_WEIGHTED_TOTAL = 2.0**36  # our formulas take whole counts, so weighted ones are scaled to this total and rounded
_NORM_ORDERS = {"manhattan": 1, "euclidean": 2, "infinity": math.inf}
_MCC = GLCM["MCC"]

Values = dict[str, float]


class Layout:
    """What all images of one type share: the voxels to measure, and which of them are neighbours.

    The axes are turned so that the first is the one that `force2D` leaves out, as our kernels expect.
    """

    def __init__(self, inside: np.ndarray, spacing: np.ndarray, setting: Setting) -> None:
        kept = setting.texture_axes(inside.ndim)
        self._order = [axis for axis in range(inside.ndim) if axis not in kept] + kept
        self._added = () if inside.ndim == 3 else (2 - len(kept),)
        self.setting = setting
        self.in_plane = len(kept) < 3
        self.inside = self.turned(inside)
        self.voxel_volume = float(spacing.prod())
        self.spacing = np.insert(spacing[::-1][self._order], self._added, 1.0)

    def turned(self, voxels: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.expand_dims(voxels.transpose(self._order), self._added))

    @cached_property
    def places(self) -> np.ndarray:
        return np.flatnonzero(self.inside)

    @cached_property
    def offsets(self) -> np.ndarray:
        """One of each two opposite steps whose longest part is among the distances."""
        distances = self.setting.distances
        reaches = [min(max(distances), length - 1) for length in self.inside.shape]
        reaches[0] *= not self.in_plane
        steps = product(*(range(-reach, reach + 1) for reach in reaches))
        chosen = [step for step in steps if step > (0, 0, 0) and max(map(abs, step)) in distances]
        return np.array(chosen, int).reshape(-1, 3)

    def lengths(self, steps: np.ndarray) -> np.ndarray:
        """Return the length of each step, in `weightingNorm`."""
        return np.linalg.norm(steps * self.spacing, _NORM_ORDERS[str(self.setting.weightingNorm)], axis=1)

    def has_line(self, step: np.ndarray) -> bool:
        """Say whether any two voxels lie on one line in a direction. If none do, pyradiomics counts no runs in it."""
        points = np.argwhere(self.inside)
        axis = np.flatnonzero(step)[0]
        line_starts = points - np.outer(points[:, axis] * step[axis], step)
        side = 3 * max(self.inside.shape)
        return len(np.unique(line_starts @ [side * side, side, 1])) < len(points)


def measure_classes(voxels: np.ndarray, layout: Layout, classes: Mapping[str, Sequence[str]]) -> list[float]:
    """Return the chosen features of one image's box, in the order of `classes`."""
    values = layout.turned(voxels).take(layout.places)
    values = values.astype(np.result_type(values, np.float32), copy=False)
    edges = _bin_edges(float(values.min()), float(values.max()), voxels.dtype, layout.setting)
    levels = np.empty(values.size, np.uint32)
    histogram = np.zeros(len(edges), np.int64)
    _digitise(values, edges, levels, histogram)
    found = {}
    if "firstorder" in classes:
        found["firstorder"] = _first_order(values, histogram, layout)
    if classes.keys() - {"firstorder"}:
        matrices = _Matrices(levels, histogram, layout, with_runs="glrlm" in classes)
        found |= {name: matrices.features(name, classes[name]) for name in classes if name != "firstorder"}
    return [found[name][TRANSLATED[name][feature]] for name in classes for feature in classes[name]]


def _bin_edges(least: float, greatest: float, dtype: np.dtype, setting: Setting) -> np.ndarray:
    """Return rising edges, the last of which is above every value. They round as pyradiomics' do."""
    width = setting.binWidth
    if not (setting.binCount or (greatest - least) / width) <= _MOST_BINS:
        raise InputError(f"its values from {least:g} to {greatest:g} make too many bins; give a larger binWidth")
    if setting.binCount is None:
        return np.arange(least - least % width, greatest + 2 * width, width, dtype=np.float64)
    if least == greatest:
        least, greatest = least - 0.5, greatest + 0.5
    edges = np.linspace(least, greatest, setting.binCount + 1)
    if dtype == np.float32:
        edges = edges.astype(np.float32).astype(np.float64)
    edges[-1] = math.inf
    return edges


@kernel
def _digitise(values: np.ndarray, edges: np.ndarray, levels: np.ndarray, histogram: np.ndarray) -> None:
    """Set each level to the number of edges that its value reaches, and count the levels."""
    last = edges.size - 1
    scale = (last - 1) / (edges[last - 1] - edges[0]) if edges[last - 1] > edges[0] else 0.0
    for i in range(values.size):
        value = values[i]
        level = max(min(int((value - edges[0]) * scale) + 1, last), 1)  # a guess, which rounding can put one out
        while level > 1 and value < edges[unsigned(level - 1)]:
            level -= 1
        while level < last and value >= edges[unsigned(level)]:
            level += 1
        levels[i] = level
        histogram[unsigned(level)] += 1


def _first_order(values: np.ndarray, histogram: np.ndarray, layout: Layout) -> Values:
    found = _named(catalogue.STATISTICS, statistics([Image(values[None])]).T)
    shares = histogram[histogram > 0] / values.size
    mean_square = (found["mean"] + layout.setting.voxelArrayShift) ** 2 + found["variance"]
    return found | {
        "kurtosis": found["kurtosis"] + 3 if found["variance"] else 0.0,
        "standard_deviation": math.sqrt(found["variance"]),
        "energy": values.size * mean_square,
        "total_energy": values.size * mean_square * layout.voxel_volume,
        "root_mean_square": math.sqrt(mean_square),
        "entropy": float(shares @ np.log2(1 / shares)),
        "uniformity": float(shares @ shares),
    }


class _Matrices:
    """The texture matrices of one image. Our kernels count them, but for the settings that IBSI's families lack."""

    def __init__(self, levels: np.ndarray, histogram: np.ndarray, layout: Layout, with_runs: bool) -> None:
        self.number = int(np.flatnonzero(histogram)[-1])
        if self.number > MAX_LEVELS:
            raise InputError(f"it has {self.number:,} grey levels, and the limit is {MAX_LEVELS:,}; give wider bins")
        self.layout = layout
        self.setting = layout.setting
        self.histogram = histogram[: self.number + 1]
        self.own = levels
        self.grey = np.zeros(layout.inside.shape, np.uint16)
        self.grey.reshape(-1)[layout.places] = levels
        as_they_are = Levels(self.number, 1.0, 1.0, 0.0)
        self.frame = FramedRegions.of([Region(Image(self.grey, layout.inside), None, as_they_are)], layout.in_plane, 1)
        self.batch = Batch(self.frame.grey, self.frame.whole)
        self.directions = BACKWARD[: self.frame.whole.steps.shape[1]]
        self.is_adjacent = set(self.setting.distances) == {1}
        self.with_runs = with_runs

    def features(self, name: str, chosen: Sequence[str]) -> Values:
        if name == "glcm":
            return self._cooccurrence(tuple(GLCM[feature] for feature in chosen))
        return {"glrlm": self._runs, "glszm": self._zones, "gldm": self._dependence, "ngtdm": self._tones}[name]()

    @cached_property
    def _pairs_and_runs(self) -> tuple[list[SparseCounts], list[SparseCounts]]:
        pairs, runs = count_pairs_and_runs(self.batch, False, self.frame.longest * self.with_runs)
        return _split(pairs), _split(runs)

    def _neighbours(self, offsets: np.ndarray) -> Iterator[np.ndarray]:
        """Yield, for each offset, the level of every voxel's neighbour; 0 where it has none."""
        margin = int(np.abs(offsets).max(initial=0))
        padded = np.pad(self.grey, margin).astype(np.int32)
        places = np.flatnonzero(padded)
        for step in offsets @ (np.array(padded.strides) // padded.itemsize):
            yield padded.take(places + step)

    def _all_neighbours(self) -> Iterator[np.ndarray]:
        return self._neighbours(np.vstack([self.layout.offsets, -self.layout.offsets]))

    def _emphases(self, definitions: Sequence[catalogue.Definition], cells: SparseCounts, voxels: float) -> Values:
        count = len(cells.starts) - 1
        return _named(definitions, emphases(cells, np.full(count, self.number), np.full(count, round(voxels))))

    def _cooccurrence(self, names: tuple[str, ...]) -> Values:
        symmetric = self.setting.symmetricalGLCM
        if self.is_adjacent and symmetric:
            steps, matrices = self.directions, self._pairs_and_runs[0]
        else:
            steps = self.layout.offsets
            matrices = [self._pairs(neighbours, symmetric) for neighbours in self._neighbours(steps)]
        occupied = [position for position, matrix in enumerate(matrices) if matrix.keys.size]
        if not occupied:
            return dict.fromkeys(names, math.nan)
        steps, matrices = steps[occupied], [matrices[position] for position in occupied]
        if self.setting.weightingNorm == "no_weighting":
            matrices = [add_cells(matrices)]
        elif self.setting.weightingNorm:
            squares = self.layout.lengths(steps) ** 2
            matrices = [_weighted_sum(matrices, np.exp(squares.min() - squares))[0]]
        rows = cell_statistics(_joined(matrices), np.full(len(matrices), self.number), names, 1.0, symmetric)
        values = dict(zip(names, rows, strict=True))
        if _MCC in values and np.count_nonzero(self.histogram) > 1:
            values[_MCC][[_has_constant_side(matrix, symmetric) for matrix in matrices]] = 0
        if not symmetric:  # these two then describe only the first voxel of each pair
            values["joint_average"], values["variance"] = np.array(list(map(_row_moments, matrices))).T
        return {name: float(row.mean()) for name, row in values.items()}

    def _pairs(self, neighbours: np.ndarray, symmetric: bool) -> SparseCounts:
        first, second = self.own[neighbours > 0] - 1, neighbours[neighbours > 0] - 1
        if symmetric:
            first, second = np.minimum(first, second), np.maximum(first, second)
        return _tabulated(first, second)

    def _runs(self) -> Values:
        pairs, runs = self._pairs_and_runs
        kept = [d for d, step in enumerate(self.directions) if pairs[d].keys.size or self.layout.has_line(step)]
        if not kept:
            return dict.fromkeys(TRANSLATED["glrlm"].values(), math.nan)
        matrices = [runs[d] for d in kept]
        norm = self.setting.weightingNorm
        if norm is None:
            return self._emphases(catalogue.GLRLM, _joined(matrices), self.own.size)
        weights = np.ones(len(kept)) if norm == "no_weighting" else self.layout.lengths(self.directions[kept])
        merged, scale = _weighted_sum(matrices, weights)
        values = self._emphases(catalogue.GLRLM, merged, self.own.size * weights.sum() * scale)
        return values | {
            name: values[name] / scale for name in ("grey_level_non_uniformity", "run_length_non_uniformity")
        }

    def _zones(self) -> Values:
        zones = Zones.of(self.frame, False)
        zones.link(self.batch, 0)
        return self._emphases(catalogue.GLSZM, zones.count(self.batch)[0], self.own.size)

    def _dependence(self) -> Values:
        if self.is_adjacent and not self.setting.gldm_a:
            return self._emphases(catalogue.NGLDM, count_dependence(self.batch), self.own.size)
        own = self.own.astype(np.int32)
        dependence = np.ones(own.size, np.int64)
        for neighbours in self._all_neighbours():
            dependence += (neighbours > 0) & (np.abs(neighbours - own) <= self.setting.gldm_a)
        return self._emphases(catalogue.NGLDM, _tabulated(dependence, own), own.size)

    def _tones(self) -> Values:
        """Unlike IBSI, count the voxels that have no neighbour too. So row 0 is the whole histogram."""
        if self.is_adjacent:
            [cells] = _split(count_tone_differences(self.batch))
        else:
            count, total = np.zeros((2, self.own.size), np.int64)
            for neighbours in self._all_neighbours():
                count += neighbours > 0
                total += neighbours
            cells = _tabulated(count, self.own, np.abs(count * self.own - total))
        differences = _matrix(*(each[cells.keys > COLUMN_MASK] for each in (cells.keys, cells.counts)))
        whole = add_cells([count_levels(self.batch), differences])
        return _named(catalogue.NGTDM, tone_features(whole, np.array([self.number])))


def _named(definitions: Sequence[catalogue.Definition], rows: np.ndarray) -> Values:
    """Return each feature's mean over the matrices."""
    return {each.name: value for each, value in zip(definitions, rows.mean(axis=1).tolist(), strict=False)}


def _matrix(keys: np.ndarray, counts: np.ndarray) -> SparseCounts:
    return SparseCounts(np.array([0, len(keys)], np.int64), keys, counts)


def _split(cells: SparseCounts) -> list[SparseCounts]:
    return [_matrix(cells.keys[start:stop], cells.counts[start:stop]) for start, stop in pairwise(cells.starts)]


def _joined(matrices: Sequence[SparseCounts]) -> SparseCounts:
    starts = np.cumsum([0, *(matrix.keys.size for matrix in matrices)])
    keys = np.concatenate([matrix.keys for matrix in matrices])
    return SparseCounts(starts, keys, np.concatenate([matrix.counts for matrix in matrices]))


def _tabulated(rows: np.ndarray, columns: np.ndarray, amounts: np.ndarray | None = None) -> SparseCounts:
    """Return the matrix that counts each (row, column), or that adds up their whole `amounts`."""
    width = int(columns.max(initial=0)) + 1
    totals = np.bincount(rows.astype(np.int64) * width + columns, amounts)
    cells = np.flatnonzero(totals)
    return _matrix(cells // width << COLUMN_BITS | cells % width, totals[cells].astype(np.int64))


def _weighted_sum(matrices: Sequence[SparseCounts], weights: np.ndarray) -> tuple[SparseCounts, float]:
    """Return the weighted sum of some matrices in whole numbers, and the factor that it was scaled by."""
    scale = _WEIGHTED_TOTAL / float(weights @ [matrix.counts.sum() for matrix in matrices])
    terms = [
        _matrix(matrix.keys, np.rint(matrix.counts * (weight * scale)).astype(np.int64))
        for matrix, weight in zip(matrices, weights, strict=True)
    ]
    return add_cells(terms), scale


def _has_constant_side(pairs: SparseCounts, symmetric: bool) -> bool:
    """Say whether the pairs' first or second voxels all have one level."""
    sides = np.array([pairs.keys >> COLUMN_BITS, pairs.keys & COLUMN_MASK])
    return not np.ptp(sides, axis=None if symmetric else 1).all()


def _row_moments(pairs: SparseCounts) -> tuple[float, float]:
    """Return the mean and the variance of the level of the pairs' first voxels."""
    levels = (pairs.keys >> COLUMN_BITS) + 1.0
    mean = np.average(levels, weights=pairs.counts)
    return float(mean), float(np.average((levels - mean) ** 2, weights=pairs.counts))
