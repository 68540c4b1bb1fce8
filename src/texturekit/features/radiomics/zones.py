"""Size zone and distance zone matrices [1]_. A zone is a connected component of one grey level.

Voxels touch at a face, an edge or a corner. Zones are found by union-find: each voxel has a parent in its zone, and the
zone's root holds its size and its least distance from the edge of the mask.

References
----------
.. [1] G. Thibault, J. Angulo and F. Meyer, "Advanced Statistical Matrices for Texture Characterization: Application to
   Cell Classification", IEEE Transactions on Biomedical Engineering 61(3), 2014.
"""

from dataclasses import dataclass

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, signed, unsigned
from texturekit._core.parallel import spans
from texturekit.features.glcm.counts import SparseCounts, empty_cells
from texturekit.features.radiomics.emphasis import SIZES_A_ROUND, tabulate
from texturekit.features.radiomics.frames import (
    BACKWARD,
    CHUNK,
    LOWEST_BITS,
    Batch,
    FramedRegions,
    Parts,
    Voxels,
    map_threads,
)

_FAR = 2**15 - 1  # a distance that is not yet known; twice as far still fits 16 bits
_SPREAD_SIZE = 2**21  # places whose distances a thread finds at a time
_NO_LINK = len(BACKWARD)


def _other_links() -> np.ndarray:
    """Tabulate, for each set of equal neighbours behind a voxel, those to link it with besides the lowest.

    Neighbours that touch are linked to each other anyway, so one of each touching group is enough.
    """
    sets = np.arange(2**_NO_LINK)
    touches = np.abs(BACKWARD[:, None] - BACKWARD).max(axis=2) <= 1
    touching = np.zeros_like(sets)
    for direction, others in enumerate(touches @ (1 << np.arange(_NO_LINK))):
        touching |= others * (sets >> direction & 1)
    lowest = sets & -sets
    group = lowest
    for _ in range(_NO_LINK):
        group = touching[group] & sets
    rest = sets & ~group
    others = np.zeros_like(sets)
    while rest.any():
        others |= lowest[rest]
        rest &= ~group[rest]
    return others.astype(np.uint16)


_OTHER_LINKS = _other_links()


@dataclass(frozen=True)
class Zones:
    """The union-find forest. Both arrays are laid out like the frame. A root's parent is minus its zone's size.

    `distances` count steps along the axes to the nearest place outside the mask, and are empty if nobody wants them.
    """

    parents: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(cls, frame: FramedRegions, with_distances: bool) -> "Zones":
        distances = _edge_distances(frame) if with_distances else np.zeros(0, np.uint16)
        return cls(np.empty(frame.grey.size, np.int32), distances)

    def link(self, batch: Batch, seam: int) -> None:
        """Link each voxel with those behind it, but for the first `seam` places, which touch another thread's slab."""
        _link(batch.parts, batch.voxels, batch.likeness.behind, seam, self.parents, self.distances)

    def link_seam(self, batch: Batch) -> None:
        """Link the voxels that `link` left, once the slabs on both sides are done."""
        _link_seam(batch.parts.steps[0], batch.voxels.places, batch.likeness.behind, self.parents, self.distances)

    def count(self, batch: Batch) -> tuple[SparseCounts, SparseCounts]:
        """Count the zones whose roots each part holds, by size (row) and level (column), and again by distance."""
        voxels = batch.voxels
        by_size = empty_cells(len(voxels.histograms), voxels.places.size)
        by_distance = empty_cells(len(voxels.histograms), voxels.places.size)
        table = np.zeros((SIZES_A_ROUND + 1) * voxels.histograms.shape[1], np.int64)
        _count(batch.grey, batch.parts, voxels, self.parents, self.distances, table, by_size, by_distance)
        return by_size, by_distance


@kernel
def _link(
    parts: Parts, voxels: Voxels, behind: np.ndarray, seam: int, parents: np.ndarray, distances: np.ndarray
) -> None:
    """Link voxels to their zones. A first link needs no search, and the few other links may join two zones."""
    places = voxels.places
    steps = np.zeros(_NO_LINK + 1, np.int64)
    joining = np.empty(places.size + 1, np.uint32)
    for place in range(unsigned(parts.starts[0]), unsigned(parts.stops[-1])):
        parents[place] = -1
    for part in range(parts.starts.size):
        for direction in range(parts.steps.shape[1]):
            steps[direction] = parts.steps[part, direction]
        first = voxels.bounds[part]
        while first < voxels.bounds[part + 1] and places[first] < parts.starts[part] + seam:
            first += 1
        n_joining = 0
        for k in range(unsigned(first), unsigned(voxels.bounds[part + 1])):
            place = signed(places[k])
            neighbour = place - steps[LOWEST_BITS[behind[k]]]
            parent = signed(parents[unsigned(neighbour)])
            root = unsigned(neighbour if parent < 0 else parent)
            # A voxel with no link is its own neighbour, and comes out of this unchanged.
            size = parents[root]
            parents[unsigned(place)] = root
            parents[root] = size - (neighbour != place)
            if distances.size:
                distances[root] = min(distances[root], distances[unsigned(place)])
            joining[unsigned(n_joining)] = k
            n_joining += _OTHER_LINKS[behind[k]] != 0
        for n in range(n_joining):
            k = joining[n]
            _join_all(signed(places[k]), signed(_OTHER_LINKS[behind[k]]), steps, parents, distances)


@inner_kernel
def _link_seam(
    steps: np.ndarray, places: np.ndarray, behind: np.ndarray, parents: np.ndarray, distances: np.ndarray
) -> None:
    for k in range(places.size):
        if behind[k]:
            links = signed(_OTHER_LINKS[behind[k]]) | 1 << signed(LOWEST_BITS[behind[k]])
            _join_all(signed(places[k]), links, steps, parents, distances)


@inner_kernel
def _join_all(place: int, links: int, steps: np.ndarray, parents: np.ndarray, distances: np.ndarray) -> None:
    """Join a voxel's zone with those of the neighbours whose bits are set. The larger zone keeps its root."""
    root = _root(place, parents)
    while links:
        other = _root(place - steps[LOWEST_BITS[unsigned(links)]], parents)
        links &= links - 1
        if other != root:
            if parents[other] < parents[root]:
                root, other = other, root
            parents[root] += parents[other]
            parents[other] = root
            if distances.size:
                distances[root] = min(distances[root], distances[other])


@inner_kernel
def _root(place: int, parents: np.ndarray) -> np.uintp:
    """Return a voxel's root, and point the voxel straight at it (path compression)."""
    parent = signed(parents[unsigned(place)])
    start = place if parent < 0 else parent
    root = start
    while parents[unsigned(root)] >= 0:
        root = signed(parents[unsigned(root)])
    if root != start:
        parents[unsigned(start)] = root
        parents[unsigned(place)] = root
    return unsigned(root)


@kernel
def _count(
    grey: np.ndarray,
    parts: Parts,
    voxels: Voxels,
    parents: np.ndarray,
    distances: np.ndarray,
    table: np.ndarray,
    by_size: SparseCounts,
    by_distance: SparseCounts,
) -> None:
    roots = np.empty(voxels.places.size + 1, np.uint32)
    for part in range(parts.starts.size):
        found = 0
        for place in voxels.places[voxels.bounds[part] : voxels.bounds[part + 1]]:
            roots[unsigned(found)] = place
            found += parents[place] < 0
        side = parts.levels[part] + 1
        levels = np.empty(found, np.uint16)
        sizes = np.empty(found, np.int32)
        for k in range(found):
            levels[k] = grey[roots[k]]
            sizes[k] = -parents[roots[k]]
        by_size.starts[part + 1] = tabulate(levels, sizes, side, table, by_size, by_size.starts[part])
        if distances.size:
            for k in range(found):
                levels[k] = grey[roots[k]]
                sizes[k] = distances[roots[k]]
            by_distance.starts[part + 1] = tabulate(levels, sizes, side, table, by_distance, by_distance.starts[part])


def _edge_distances(frame: FramedRegions) -> np.ndarray:
    """Return the city-block distance transform of the whole mask, found one axis after another."""
    distances = np.empty(frame.grey.size, np.uint16)
    _mark_inside(frame.grey, distances)
    if any(region.outline is not region.grey.valid for region in frame.regions):
        for region, layout, block in zip(frame.regions, frame.layouts, frame.blocks(distances), strict=True):
            _, height, width = layout.shape
            inside = True if region.outline is None else region.outline.reshape(layout.shape)
            np.copyto(block[:, :height, :width], _FAR, where=inside)
    whole = frame.whole
    rows = whole.strides[:, -2].copy()
    if len(frame.regions) == 1 and distances.size > _SPREAD_SIZE:  # threads share the axes that lie within a slab
        outer = int(whole.strides[0, 0])
        start = whole.starts[:1]
        inner = whole.strides[:, 1:].copy()
        slabs = spans(int(whole.stops[0] - start[0]), outer * max(_SPREAD_SIZE // outer, 1))
        list(map_threads(lambda slab: _spread(distances, start + slab.start, start + slab.stop, inner, rows), slabs))
        _spread(distances, whole.starts, whole.stops, whole.strides[:, :1].copy(), rows)
    else:
        _spread(distances, whole.starts, whole.stops, whole.strides, rows)
    return distances


@kernel
def _mark_inside(grey: np.ndarray, distances: np.ndarray) -> None:
    for place in range(grey.size):
        distances[place] = _FAR if grey[place] else 0


@kernel
def _spread(
    distances: np.ndarray, starts: np.ndarray, stops: np.ndarray, strides: np.ndarray, rows: np.ndarray
) -> None:
    """d[p] = min(d[p], d[p ± stride] + 1), in a sweep forward and one back, for each of a part's strides.

    `rows` has the length of each part's rows, with their frame.
    """
    for part in range(starts.size):
        start = starts[part]
        stop = stops[part]
        for stride in strides[part]:
            if stride == 1:
                size = -(-CHUNK // rows[part]) * rows[part]
                for first in range(start, stop, size):
                    _spread_along_rows(distances[first - 1 : min(first + size, stop)])
                continue
            for first in range(start, stop, stride):
                _relax(distances[first : first + stride], distances[first - stride :], signed(1))
            for first in range(stop - stride, start - 1, -stride):
                _relax(distances[first : first + stride], distances[first + stride :], signed(1))


@inner_kernel
def _relax(line: np.ndarray, beside: np.ndarray, gap: int) -> None:
    for i in range(line.size):
        line[i] = min(line[i], np.uint16(beside[i] + gap))


@kernel
def _spread_along_rows(distances: np.ndarray) -> None:
    """Here a sweep could not use vectors. Looking 1, 2, 4, ... places to each side covers every gap as well."""
    before = np.empty_like(distances)
    gap = signed(1)
    while gap < distances.size:
        greatest = np.uint16(0)
        for i in range(distances.size):
            before[i] = distances[i]
            greatest = max(greatest, distances[i])
        if gap >= greatest:
            break
        _relax(distances[gap:], before, gap)
        _relax(distances[:-gap], before[gap:], gap)
        gap *= 2
