"""Learn from the user's defective images, with the network that classifies painted pixels.

Its score is added to those that need only good images, so a flaw of a kind that it never saw is still found.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map, serial_libraries
from texturekit.anomaly.discriminator import Discriminator, Layers, fit_discriminator, on_and_beside
from texturekit.anomaly.drawing import Drawing, Drawn, GoodTile, draw_patches, patches_at
from texturekit.anomaly.energies import cell_means
from texturekit.anomaly.feature_maps import Cells
from texturekit.anomaly.good_images import GoodImages
from texturekit.anomaly.memory_bank import Patches
from texturekit.anomaly.scanning import NO_VALID_PIXELS, ReadTile, Scanner, in_cells, open_for_scanning, read_tiles
from texturekit.dataset.running.runner import Runner, source_name
from texturekit.dataset.running.work import ArrayWork, Failure
from texturekit.features.request import Request
from texturekit.image.image import Image
from texturekit.io.labels.masks import Mask
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source
from texturekit.learn.network import Network, Schedule

log = logging.getLogger("texturekit")

_MOST_IMAGES = 400
_MOST_TILES = 2  # of one image
_MIRRORS = ((0,), (1,), (0, 1))  # the axes that each mirror image flips
_GUESSED_CELLS = 8  # with no mask, the flaw is taken to be so many of the hottest cells
_GOOD_PATCHES = 64_000
_HOT_SHARE = 0.4  # of that number again are the hottest good cells. These hard negatives decide the false alarms
_PERCENTILES = (90.0, 99.95)  # the good patches that score 0 and 1. A low floor lets faint evidence count
_NOISE = 0.35  # in standard deviations; a few flaws would otherwise be learnt by heart
_FLAWED_SHARE = 0.2  # of each batch
_SCHEDULE = Schedule(steps=1000, rate=0.01, decay=0.2)


class Flaws(NamedTuple):
    """Patches of the defective images: those on a flaw, and sound ones where a mask tells."""

    flawed: Patches
    beside: Patches


@dataclass(frozen=True)
class _DrawingFlaws(ArrayWork):
    """Draw the patches that are `flawed` from a defective image, and those `beside` them where a mask tells."""

    scanner: Scanner
    seed: int

    @property
    def activity(self) -> str:
        return "Learning defects"

    def fingerprint(self) -> str:
        return repr((super().fingerprint(), self.scanner.fingerprint(), self.seed))

    def compute(self, source: Source, argument: None) -> dict[str, np.ndarray]:
        raster = open_for_scanning(source, self.request)
        mask = None if source.defect_mask is None else Mask(source.defect_mask, raster)
        masked = [] if mask is None else _masked_tiles(raster, mask)
        rng = np.random.default_rng(self.seed)
        found: dict[str, list[np.ndarray]] = {"flawed": [], "beside": []}
        for evidence, cover in self._marked_views(masked) if masked else self._guessed_views(raster):
            flawed, beside = on_and_beside(cover, evidence.valid, rng)
            found["flawed"].append(evidence.rows[flawed])
            found["beside"].append(evidence.rows[beside if masked else beside[:0]])
        drawn = {name: np.concatenate(rows) for name, rows in found.items()}
        return drawn | {"has_empty_mask": np.array(mask is not None and not masked)}

    def _marked_views(self, masked: list[tuple[ReadTile, np.ndarray]]) -> Iterator[tuple[Cells, np.ndarray]]:
        """Yield each tile and its mirror images, with the share of each cell that the mask covers."""
        for tile, marks in masked:
            for axes in ((), *_MIRRORS):
                evidence, _ = self.scanner.evidence(_mirrored(tile.image, axes))
                yield evidence, cell_means(np.flip(marks, axes).astype(np.float32))

    def _guessed_views(self, raster: Raster) -> Iterator[tuple[Cells, np.ndarray]]:
        """Yield the hottest tile and its mirror images, with 1 on the hottest cells of each."""
        seen = ordered_map(lambda tile: (tile, *self.scanner.evidence(tile.image)), read_tiles(raster))
        hottest = max(seen, key=lambda each: _core_peak(each[0], each[2]), default=None)
        if hottest is None:
            raise InputError(NO_VALID_PIXELS)
        tile = hottest[0]
        mirrored = (self.scanner.evidence(_mirrored(tile.image, axes)) for axes in _MIRRORS)
        for evidence, heat in chain([hottest[1:]], mirrored):
            cover = np.zeros(heat.shape, np.float32)
            cover.flat[_hottest_cells(heat, evidence.valid, _GUESSED_CELLS)] = 1
            yield evidence, cover


@dataclass(frozen=True)
class _DrawingGood(Drawing):
    """Draw `usual` and `hot` patches of a good image, as the scanner that has not learnt its fold sees them."""

    scanners: Sequence[Scanner]

    @property
    def activity(self) -> str:
        return "Comparing with good images"

    def fingerprint(self) -> str:
        return repr((super().fingerprint(), [scanner.fingerprint() for scanner in self.scanners], self.seed))

    def draw(self, tile: GoodTile, rng: np.random.Generator) -> Iterator[Drawn]:
        scanner = self.scanners[tile.fold]
        whole = (tile.image, tile.allowed, 1 / tile.quota.n_tiles)
        for image, cells, share in chain([whole], tile.crops(scanner.extractor, rng)):
            evidence, heat = scanner.evidence(image)
            usual = rng.permutation(np.flatnonzero(cells))[: round(share * _GOOD_PATCHES)]
            yield patches_at("usual", evidence, usual)
            yield patches_at("hot", evidence, _hottest_cells(heat, cells, round(_HOT_SHARE * len(usual))))


def _core_peak(tile: ReadTile, heat: np.ndarray) -> float:
    return float(heat[in_cells(tile.place.inner)][tile.valid_core].max())


def _hottest_cells(heat: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
    """Return the numbers of up to `count` allowed cells, from the hottest."""
    places = np.flatnonzero(allowed)
    return places[np.argsort(-heat.ravel()[places], kind="stable")[:count]]


def _masked_tiles(raster: Raster, mask: Mask) -> list[tuple[ReadTile, np.ndarray]]:
    """Return the first tiles that hold some of the mask, each with its marks."""
    marked = []
    has_marks = False
    for tile in read_tiles(raster):
        marks = mask.read(tile.place.box)
        has_marks |= bool(marks.any())
        if (marks if tile.image.valid is None else marks & tile.image.valid)[tile.place.inner].any():
            marked.append((tile, marks))
        if len(marked) == _MOST_TILES:
            break
    if has_marks and not marked:
        raise InputError("its defect lies wholly outside the pixels that are scanned, so there is no flaw to learn")
    return marked


def _mirrored(image: Image, axes: tuple[int, ...]) -> Image:
    valid = None if image.valid is None else np.flip(image.valid, axes).copy()
    return Image(np.flip(image.pixels, axes).copy(), valid, image.channels)


def draw_flaws(defective: Mapping[int, Source], scanner: Scanner, request: Request, runner: Runner, seed: int) -> Flaws:
    """Return the patches of the defective images, which go by their rows in the user's data."""
    if len(defective) > _MOST_IMAGES:
        log.warning("a random %d of the %s defective images are learnt", _MOST_IMAGES, f"{len(defective):,}")
    rows = sorted(np.random.default_rng(seed).permutation(list(defective))[:_MOST_IMAGES].tolist())
    outcomes = runner.outcomes(_DrawingFlaws(request, scanner, seed), [defective[row] for row in rows])
    drawn = []
    empty = []
    for row, (source, outcome) in zip(rows, outcomes, strict=True):
        if isinstance(outcome, Failure):
            runner.fail(source_name(source, row), outcome, alone=len(rows) == 1)
            continue
        drawn.append(outcome)
        if outcome["has_empty_mask"]:
            empty.append(source_name(source, row))
    if not drawn:
        raise InputError("none of the defective images could be used")
    if empty:
        log.warning("these defective images have an empty mask, and are learnt as if they had none: %s", listed(empty))

    def patches(name: str) -> Patches:
        values = np.concatenate([own[name] for own in drawn])
        in_no_fold = np.full(len(values), -1)
        return Patches(values, in_no_fold, in_no_fold)

    flaws = Flaws(patches("flawed"), patches("beside"))
    if not len(flaws.flawed.values):
        raise InputError("no flaw of the defective images is large enough to learn; check their masks, or remove them")
    return flaws


def fit_taught(
    flaws: Flaws, good: GoodImages, held_out: Sequence[Scanner], runner: Runner, seed: int
) -> tuple[Discriminator, list[Discriminator]]:
    """Fit a discriminator of real flaws; and for each fold of the good images, one that has not learnt that fold.

    The good images' heat comes from the `held_out` scanners, since a scanner finds its own images too cool.
    """
    patches = draw_patches(good, _DrawingGood(good.request, seed, held_out), runner)
    sound = Patches.joined([flaws.beside, patches.pop("hot")])
    with serial_libraries:
        return fit_discriminator(patches["usual"], flaws.flawed, sound, seed, _learn, _PERCENTILES)


def _learn(X: np.ndarray, is_flawed: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Layers:
    codes = is_flawed[rows].astype(np.int64)
    shares = (np.array([1 - _FLAWED_SHARE, _FLAWED_SHARE]) / np.bincount(codes))[codes]
    gains = np.ones(X.shape[1])
    seed = int(rng.integers(2**32))
    network = Network.fit(
        X[rows], codes, 2, gains=gains, noise=_NOISE * gains, shares=shares, schedule=_SCHEDULE, seed=seed
    )
    votes = network.outer[1] - network.outer[0]
    return Layers(network.inner.T, network.inner_bias, votes, np.diff(network.outer_bias))
