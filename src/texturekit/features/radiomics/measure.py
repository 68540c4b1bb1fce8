"""Measuring the radiomics families in IBSI's order: re-segment, discretise, count, apply the formulas, and average.

Small regions are counted many to a call. A large one is cut into slabs, which threads count. The cuts depend on its
size alone, and counts are whole numbers, so the number of threads changes no result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.jit import kernel
from texturekit._core.parallel import job_count, ordered_map, spans, using_jobs
from texturekit.features.glcm.counts import SparseCounts, add_cells
from texturekit.features.glcm.offsets import AGGREGATES, Aggregate
from texturekit.features.glcm.statistics import cell_statistics
from texturekit.features.radiomics.emphasis import emphases
from texturekit.features.radiomics.frames import (
    BATCH_SIZE,
    Batch,
    FramedRegions,
    Parts,
    Region,
    batch_spans,
    count_levels,
    map_threads,
)
from texturekit.features.radiomics.intensities import histogram_features, resegment, statistics
from texturekit.features.radiomics.neighbours import count_dependence, count_tone_differences, tone_features
from texturekit.features.radiomics.pairs import count_pairs_and_runs
from texturekit.features.radiomics.zones import Zones
from texturekit.image.image import Image
from texturekit.image.levels import Levels, choose_levels, levels_of_width

_ZONE_FAMILIES = ("glszm", "gldzm")
_VOXEL_COUNTING = frozenset({"glrlm", "ngldm", *_ZONE_FAMILIES})  # their percentages are of the voxels
_LEAST_SLAB = 4 * BATCH_SIZE  # places
_MOST_SLAB = 2**22
_MOST_IN_HAND = 22 * 2**20  # places in all threads' slabs, at up to 30 bytes each: a 512³ volume stays under 3 GB
_MOST_SLABS = 64  # each traces its runs back through the earlier ones
_PLACES_A_CELL = 32  # a slab must dwarf its co-occurrence matrix, which costs time to list and add
_PLACES_A_SEAM = 10  # and its seam, whose zones are linked on one thread
_MOST_WAITING_CELLS = 2**22
_NO_VOXELS = np.zeros(0, np.int64)

Counts = dict[str, SparseCounts]
Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class MatrixPlan:
    """The families to measure, and how. `statistics`, `q` and `distance` are those of co-occurrence."""

    families: frozenset[str]
    aggregate: Aggregate
    statistics: tuple[str, ...] = ()
    q: float = 1.0
    distance: int = 1


class _Plan(NamedTuple):
    """What follows from the families alone.

    `binned` is any family that has grey levels. `matrices` has a plan for each distance, and `widths` has the number
    of each family's columns.
    """

    has_statistics: bool
    binned: Any
    matrices: tuple[MatrixPlan, ...]
    glcm_distances: tuple[int, ...]
    widths: dict[str, int]


@lru_cache(maxsize=64)
def _plan(families: tuple[Any, ...]) -> _Plan:
    widths = {family.name: len(family.columns()) for family in families}
    binned = {family.name: family for family in families if family.name != "statistics"}
    if not binned:
        return _Plan(True, None, (), (), widths)
    options = next(iter(binned.values()))
    shared = MatrixPlan(frozenset(binned), AGGREGATES[options.aggregate])
    if "glcm" not in binned:
        return _Plan("statistics" in widths, options, (shared,), (), widths)
    glcm = binned["glcm"]
    shared = replace(shared, statistics=tuple(feature.name for feature in glcm.chosen), q=glcm.q)
    if 1 not in glcm.distances:  # only distance 1 shares the others' frame
        shared = replace(shared, families=shared.families - {"glcm"})
    apart = [replace(shared, families=frozenset({"glcm"}), distance=each) for each in glcm.distances if each != 1]
    matrices = tuple(each for each in (shared, *apart) if each.families)
    return _Plan("statistics" in widths, options, matrices, glcm.distances, widths)


def measure_radiomics(families: Sequence[Any], images: Sequence[Image]) -> list[np.ndarray]:
    """Return each family's rows, one for each image. The families agree on the options that they share."""
    runs = [_measure_alike(tuple(families), list(run)) for _, run in groupby(images, lambda image: len(image.shape))]
    return runs[0] if len(runs) == 1 else [np.concatenate(blocks) for blocks in zip(*runs, strict=True)]


def _measure_alike(families: tuple[Any, ...], images: list[Image]) -> list[np.ndarray]:
    """Measure images that are all flat, or all volumes."""
    plan = _plan(families)
    greys = [resegment(image.grey, families[0].keep_range, families[0].drop_outliers) for image in images]
    values = {"statistics": statistics(greys)} if plan.has_statistics else {}
    if plan.binned:
        pairs = zip(greys, images, strict=True)
        regions = [Region(grey, image.valid, _levels(grey, plan.binned)) for grey, image in pairs]
        by_distance = {each.distance: _measure_matrices(regions, each) for each in plan.matrices}
        values |= by_distance.get(1, {})
        if plan.glcm_distances not in ((), (1,)):
            values["glcm"] = np.hstack([by_distance[distance]["glcm"] for distance in plan.glcm_distances])
    # Features that a family's columns leave out come last, or were not computed.
    return [values[name][:, :width] for name, width in plan.widths.items()]


def _levels(grey: Image, options: Any) -> Levels:
    if options.bin_width is None:
        return choose_levels(grey, options.levels, options.value_range)
    kept = None if grey.unfiltered else options.keep_range  # it does not bound a filter's response
    return levels_of_width(grey, options.bin_width, options.value_range or kept)


def _measure_matrices(regions: Sequence[Region], plan: MatrixPlan) -> Values:
    """Return each family's rows, one for each region. The regions are all flat, or all volumes."""
    batches = batch_spans([region.grey.pixels.size for region in regions])
    return _joined(list(map_threads(lambda batch: _measure_frame(regions[batch], plan), batches)), axis=0)


def _joined(pieces: list[Values], axis: int) -> Values:
    if len(pieces) == 1:
        return pieces[0]
    return {family: np.concatenate([piece[family] for piece in pieces], axis) for family in pieces[0]}


def _measure_frame(regions: Sequence[Region], plan: MatrixPlan) -> Values:
    frame = FramedRegions.of(regions, plan.aggregate.in_plane, plan.distance)
    zones = None if plan.families.isdisjoint(_ZONE_FAMILIES) else Zones.of(frame, "gldzm" in plan.families)
    by_slice = plan.families - {"histogram"} if plan.aggregate.by_slice else frozenset()
    whole = plan.families - by_slice
    values: Values = {}
    if whole:
        counter = _Counter(frame, zones if whole - {"histogram"} else None, whole, plan)
        values |= _means(counter.measure(frame.whole), np.array([1] * len(regions)))
    if by_slice:
        counter = _Counter(frame, zones, by_slice, plan)
        parts, depths = frame.slices()
        batches = [parts.take(rows) for rows in batch_spans((parts.stops - parts.starts).tolist())]
        values |= _means(_joined(list(map_threads(counter.measure, batches)), axis=1), depths)
    return values


@dataclass(frozen=True)
class _Counter:
    """Counts some families in the parts of one frame."""

    frame: FramedRegions
    zones: Zones | None
    families: frozenset[str]
    plan: MatrixPlan

    def measure(self, parts: Parts) -> Values:
        """Return each family's values, with a row for each feature and a column for each matrix."""
        # Pairs alone cost so little that only large slabs repay adding up.
        slabs = _slabs(parts, _MOST_SLAB if self.families == {"glcm"} else _LEAST_SLAB)
        needs_voxels = not _VOXEL_COUNTING.isdisjoint(self.families)
        if len(slabs) == 1:
            batch = Batch(self.frame.grey, parts)
            counts = self._count_and_link(batch, seam=0) | self._count_zones(batch)
            voxels = batch.voxels.bounds[1:] - batch.voxels.bounds[:-1] if needs_voxels else _NO_VOXELS
        else:
            affordable = _MOST_IN_HAND // int(slabs[0].stops[0] - slabs[0].starts[0])
            with using_jobs(min(job_count(), max(affordable, 2))):
                counts = self._count_slabs(slabs)
            places = self.frame.grey[parts.starts[0] : parts.stops[0]]
            voxels = np.array([np.count_nonzero(places)]) if needs_voxels else _NO_VOXELS
        return {family: self._features(family, counts[family], parts, voxels) for family in self.families}

    def _count_slabs(self, slabs: list[Parts]) -> Counts:
        seam = int(slabs[0].steps.max())

        def count(slab: Parts) -> Counts:
            return self._count_and_link(Batch(self.frame.grey, slab), 0 if slab is slabs[0] else seam)

        counts = _total(ordered_map(count, slabs))
        if self.zones is None:
            return counts
        for slab in slabs[1:]:
            start_of_slab = slab._replace(stops=np.minimum(slab.starts + seam, slab.stops))
            self.zones.link_seam(Batch(self.frame.grey, start_of_slab))
        return counts | _total(ordered_map(lambda slab: self._count_zones(Batch(self.frame.grey, slab)), slabs))

    def _count_and_link(self, batch: Batch, seam: int) -> Counts:
        counts = {}
        if "glcm" in self.families or "glrlm" in self.families:
            longest = self.frame.longest if "glrlm" in self.families else 0
            counts["glcm"], counts["glrlm"] = count_pairs_and_runs(batch, self.plan.aggregate.merged, longest)
        if "ngtdm" in self.families:
            counts["ngtdm"] = count_tone_differences(batch)
        if "ngldm" in self.families:
            counts["ngldm"] = count_dependence(batch)
        if "histogram" in self.families:
            counts["histogram"] = count_levels(batch)
        if self.zones is not None:
            self.zones.link(batch, seam)
        return counts

    def _count_zones(self, batch: Batch) -> Counts:
        return {} if self.zones is None else dict(zip(_ZONE_FAMILIES, self.zones.count(batch), strict=True))

    def _features(self, family: str, cells: SparseCounts, parts: Parts, voxels: np.ndarray) -> np.ndarray:
        if family == "histogram":
            return histogram_features(cells, parts.levels)
        if family == "glcm":
            levels = parts.levels.repeat((len(cells.starts) - 1) // len(parts.levels))
            return cell_statistics(cells, levels, self.plan.statistics, self.plan.q, symmetric=True)
        if family == "ngtdm":
            return tone_features(cells, parts.levels)
        if family == "glrlm" and self.plan.aggregate.merged:  # the matrix covers each voxel once a direction
            voxels = voxels * parts.steps.shape[1]
        return emphases(cells, parts.levels, voxels)


def _slabs(parts: Parts, least: int) -> list[Parts]:
    """Cut one large part into slabs. Small parts stay as they are."""
    length = parts.stops.item(0) - parts.starts.item(0)
    if len(parts.starts) > 1 or length <= least:
        return [parts]
    size = min(_PLACES_A_CELL * int(parts.levels[0]) ** 2, _MOST_SLAB)
    size = max(size, least, _PLACES_A_SEAM * int(parts.steps.max()))
    n_slabs = min(-(-length // size), _MOST_SLABS)
    cuts = spans(length, -(-length // n_slabs))
    return [parts._replace(starts=parts.starts + cut.start, stops=parts.starts + cut.stop) for cut in cuts]


def _total(slabs: Iterator[Counts]) -> Counts:
    """Add up the slabs' matrices, several at a time so that memory stays bounded."""
    waiting: dict[str, list[SparseCounts]] = {}
    for counts in slabs:
        for family, (starts, keys, numbers) in counts.items():
            terms = waiting.setdefault(family, [])
            terms.append(SparseCounts(starts, keys[: starts[-1]].copy(), numbers[: starts[-1]].copy()))
            if sum(each.keys.size for each in terms[1:]) > max(terms[0].keys.size, _MOST_WAITING_CELLS):
                waiting[family] = [add_cells(terms)]
    return {family: add_cells(terms) for family, terms in waiting.items()}


def _means(values: Values, parts_a_region: np.ndarray) -> Values:
    """Return a row for each region, with each feature's mean over that region's matrices."""
    return {
        family: each.T if each.shape[1] == len(parts_a_region) else _mean_of_runs(each, parts_a_region)
        for family, each in values.items()
    }


@kernel
def _mean_of_runs(values: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """out[region, feature] is that feature's mean, without NaN, over the matrices of the next `parts[region]` parts."""
    out = np.empty((parts.size, len(values)))
    n_parts = 0
    for count in parts:
        n_parts += count
    first = 0
    for region in range(parts.size):
        length = parts[region] * (values.shape[1] // n_parts)
        for feature in range(len(values)):
            total = 0.0
            count = 0
            for m in range(first, first + length):
                if not np.isnan(values[feature, m]):
                    total += values[feature, m]
                    count += 1
            out[region, feature] = total / count
        first += length
    return out
